//! Runs per second beside the peers, and what a journal costs to open.
//!
//! A run has five empty steps that each change about 200 bytes of data, so it needs six syncs.
//! Files go to the system's temporary folder: point `TMPDIR` at the disk to measure.

mod logs;
mod ours;
mod sagas;
mod scale;

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use harness::{Row, seconds_for};
use sagas::Keep;
use serde::{Deserialize, Serialize};

const STEPS: [&str; 5] = ["reserve", "charge", "pack", "ship", "notify"];

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Order {
    id: u64,
    steps_done: usize,
    customer: String,
    address: String,
    items: Vec<u32>,
    receipt: Option<String>,
}

impl Order {
    fn new(id: usize) -> Self {
        Self {
            id: id as u64,
            steps_done: 0,
            customer: "customer-000123@example.com".into(),
            address: "Flat 4, 221 Long Example Street, Exampletown EX1 2MP".into(),
            items: vec![10_001, 10_002, 10_003],
            receipt: Some("rcpt_0123456789abcdef".into()),
        }
    }
}

/// Shares `runs` among `callers` threads, and gives the runs per second.
fn rate(runs: usize, callers: usize, run: impl Fn(usize) + Sync) -> f64 {
    let (next, ready) = (AtomicUsize::new(0), Barrier::new(callers + 1));
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&id| id < runs);
    std::thread::scope(|scope| {
        let caller = || {
            ready.wait();
            std::iter::from_fn(take).for_each(&run);
        };
        let threads: Vec<_> = (0..callers).map(|_| scope.spawn(caller)).collect();
        let time = seconds_for(runs, || {
            ready.wait();
            threads.into_iter().for_each(|t| t.join().unwrap());
        });
        runs as f64 / time
    })
}

fn main() {
    Row::rate("one caller", "durable runs/s")
        .rounds(41)
        .with("holdfast", || ours::blocking(500, 1, false))
        .against("floor", 0.9, || logs::floor(500, 6))
        .with("direct floor", || logs::direct_floor(500, 6))
        .with("holdfast's journal alone", || logs::journal(500, 1))
        .with("okaywal", || logs::okaywal(500, 1))
        .with("SQLite", || logs::sqlite(500, 1))
        .against("steno", 4.0, || sagas::steno(100, 1, Keep::Appending))
        .with("steno, overwriting", || {
            sagas::steno(100, 1, Keep::Overwriting)
        })
        .with("duroxide", || sagas::duroxide(20))
        .run();
    Row::rate("one caller, steps in a group", "durable runs/s")
        .rounds(75)
        .with("holdfast", || ours::blocking(1500, 1, true))
        .against("floor", 0.9, || logs::floor(1500, 2))
        .with("direct floor", || logs::direct_floor(1500, 2))
        .run();
    Row::rate("64 blocking callers", "durable runs/s")
        .with("holdfast", || ours::blocking(12_000, 64, false))
        .with("holdfast's journal alone", || logs::journal(12_000, 64))
        .against("okaywal", 2.0, || logs::okaywal(6000, 64))
        .with("SQLite", || logs::sqlite(500, 64))
        .against("steno", 20.0, || sagas::steno(320, 64, Keep::Appending))
        .with("steno, overwriting", || {
            sagas::steno(320, 64, Keep::Overwriting)
        })
        .run();
    Row::rate("1,000 callback runs in flight", "durable runs/s")
        .rounds(25)
        .with("holdfast", || ours::callbacks(30_000, 1000))
        .against("okaywal, 64 callers", 4.0, || logs::okaywal(6000, 64))
        .run();
    Row::rate("no store, one caller", "runs/s")
        .with("holdfast", || ours::without_store(300_000))
        .against("steno", 100.0, || sagas::steno(2000, 1, Keep::InMemory))
        .run();
    scale::opening();
    scale::large_and_many();
}
