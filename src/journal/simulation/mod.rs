//! The journal on the simulated disk.
//!
//! ```text
//! CRASH_STATES=10000000 cargo test --release --lib journal::simulation -- --nocapture
//! ```
//!
//! A failure names its seed, and `SEED` starts from that one. The journals here have no writer
//! thread, so that the seed decides the order of every call.

mod batches;
mod faults;
mod life;
mod runs;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::policy::Policy;
use super::{Journal, JournalError};
use crate::fs::sim::{Disk, Fault, setting};

const FAULTS: [Fault; 3] = [Fault::Error, Fault::Full, Fault::Crash];

fn disk(seed: u64) -> Disk {
    // The last sort refuses some of the direct writes that it is given.
    let direct = [None, Some(1), Some(2), Some(4)][seed as usize % 4];
    let disk = Disk::new(seed).with_sector([32, 128, 512][seed as usize % 3]);
    disk.with_direct_writes(direct)
}

/// Calls `scenario` with one seed after another, until it has checked its share of `CRASH_STATES`.
fn explore(what: &str, percent: u64, scenario: impl Fn(u64) -> Result<u64, String> + Sync) {
    let wanted = setting("CRASH_STATES", 10_000) * percent / 100;
    let (seeds, states) = (AtomicU64::new(setting("SEED", 0)), AtomicU64::new(0));
    let work = || {
        while states.load(Relaxed) < wanted {
            let seed = seeds.fetch_add(1, Relaxed);
            let checked = scenario(seed).unwrap_or_else(|why| {
                // Stops the other threads.
                states.fetch_add(wanted, Relaxed);
                panic!("SEED={seed}: {why}")
            });
            states.fetch_add(checked, Relaxed);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    println!("{} crash states checked: {what}", states.into_inner());
}

/// Two levels down, so that opening has parents to create.
fn folder(disk: &Disk) -> PathBuf {
    disk.root().join("app/state")
}

/// Sizes so small that a dozen writes grow the file and compact it.
fn tiny() -> Policy {
    Policy {
        unit: 8,
        ..Policy::default()
    }
}

fn open(disk: &Disk, policy: Policy) -> Result<Journal, JournalError> {
    Journal::without_writer(&folder(disk), policy)
}
