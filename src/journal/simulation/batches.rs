//! Bare batches: whatever was acknowledged is there, and nothing is there in part.

use std::rc::Rc;

use fastrand::Rng;

use super::life::{Allowed, live};
use super::{FAULTS, Policy, disk, explore, tiny};
use crate::fs::sim::{Disk, Fault};

fn nothing() -> Allowed {
    vec![Rc::default()]
}

/// A row of processes, each of which starts from a crash of the one before, with or without power
/// loss between. Power loss is tried at every moment of each.
fn generations(disk: &Disk, seed: u64) -> Result<u64, String> {
    let mut rng = Rng::with_seed(seed);
    let (mut allowed, mut states) = (nothing(), 0);
    for _ in 0..6 {
        if rng.u8(..4) == 0 {
            disk.inject(disk.calls(), Fault::Full);
        }
        for _ in 0..rng.usize(..3) {
            disk.inject(disk.calls() + rng.u64(..50), FAULTS[rng.usize(..3)]);
        }
        let policy = Policy {
            sync: rng.u8(..8) > 0,
            ..tiny()
        };
        let mut moments = live(disk, rng.u64(..), policy, allowed)?;
        for moment in moments.iter().flat_map(|moment| [moment; 2]) {
            moment.check(disk, rng.u64(..))?;
            states += 1;
        }
        let last = moments.len() - 1;
        let end = moments.swap_remove(if rng.u8(..3) == 0 {
            last
        } else {
            rng.usize(..=last)
        });
        disk.restore(&end.disk);
        if rng.bool() {
            disk.lose_power(rng.u64(..));
        }
        allowed = end.allowed;
    }
    Ok(states)
}

/// The process is killed at each moment in turn, and the next one finds the disk full.
fn killed_then_full(disk: &Disk, seed: u64) -> Result<u64, String> {
    let (mut rng, mut states) = (Rng::with_seed(seed), 0);
    for killed in live(disk, rng.u64(..), tiny(), nothing())? {
        disk.restore(&killed.disk);
        disk.inject(disk.calls(), Fault::Full);
        for moment in live(disk, rng.u64(..), tiny(), killed.allowed)? {
            moment.check(disk, rng.u64(..))?;
            states += 1;
        }
    }
    Ok(states)
}

fn both(disk: &Disk, seed: u64) -> Result<u64, String> {
    let scenario = if seed % 4 == 3 {
        killed_then_full
    } else {
        generations
    };
    scenario(disk, seed)
}

#[test]
fn what_was_acknowledged_survives_any_row_of_faults_crashes_and_power_losses() {
    explore("bare batches", 70, |seed| both(&disk(seed), seed));
}

#[test]
fn what_was_acknowledged_survives_each_fault_at_every_call() {
    explore("a fault at every call", 20, |seed| {
        let (disk, mut rng, mut states) = (disk(seed), Rng::with_seed(seed), 0);
        let mut earlier = live(&disk, rng.u64(..), tiny(), nothing())?;
        let start = earlier.swap_remove(rng.usize(..earlier.len()));
        for fault in FAULTS {
            for call in start.disk.calls.. {
                disk.restore(&start.disk);
                disk.inject(call, fault);
                let moments = live(&disk, seed, tiny(), start.allowed.clone())?;
                if disk.clear_faults() {
                    break;
                }
                let from = moments.partition_point(|moment| moment.disk.calls <= call);
                for moment in &moments[from - 1..] {
                    let checked = moment.check(&disk, rng.u64(..));
                    checked.map_err(|why| format!("{fault:?} at call {call}: {why}"))?;
                    states += 1;
                }
            }
        }
        Ok(states)
    });
}

#[test]
fn leaving_out_any_one_sync_is_caught() {
    let sites_of = |seed| {
        let disk = disk(seed);
        both(&disk, seed).unwrap();
        disk.sync_sites()
    };
    let sites: std::collections::BTreeSet<_> = (0..40).flat_map(sites_of).collect();
    // The folder's parents, a draft, its name, a batch, a torn tail, a resumed file and its name,
    // and unsynced batches at closing.
    assert_eq!(sites.len(), 8, "{sites:#?}");
    for site in sites {
        let caught = (0..500).find(|&seed| {
            let disk = disk(seed);
            disk.skip_sync(Some(site));
            both(&disk, seed).is_err()
        });
        let seed = caught.unwrap_or_else(|| panic!("the sync at {site} is never missed"));
        both(&disk(seed), seed).expect("the same seed passes with the sync");
        println!("without the sync at {site}, seed {seed} fails");
    }
}
