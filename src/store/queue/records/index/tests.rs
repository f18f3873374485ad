//! The index against the rules of [`Queue::exchange`](crate::store::queue::Queue::exchange), applied
//! to a plain list under random changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Index;
use crate::store::queue::{Job, Priority, Standing, Want};

const KINDS: [&str; 2] = ["a", "b"];

fn is_waiting(job: &Job) -> bool {
    job.standing == Standing::Waiting && !job.paused
}

/// Those that need only be due and wanted, best first.
fn ready(jobs: &BTreeMap<u64, Job>) -> Vec<&Job> {
    let has_turn = |job: &Job| {
        let line = jobs.values().filter(|other| other.serial == job.serial);
        let mut line = line.filter(|other| other.standing != Standing::Failed);
        let begun = |other: &&Job| other.standing == Standing::Running || other.interruptions > 0;
        let first = line.clone().find(begun).or(line.next());
        job.serial.is_none() || first.is_some_and(|first| first.id == job.id)
    };
    let mut ready = Vec::from_iter(jobs.values().filter(|job| is_waiting(job) && has_turn(job)));
    ready.sort_by_key(|job| (job.priority, job.due, job.id));
    ready
}

fn expected_pick(jobs: &BTreeMap<u64, Job>, want: &Want) -> Vec<u64> {
    let mut room: BTreeMap<_, _> = want.kinds.iter().cloned().collect();
    let mut fits = |job: &Job| match room.get_mut(&job.kind) {
        Some(left @ 1..) => {
            *left -= 1;
            true
        }
        _ => false,
    };
    let picked = ready(jobs).into_iter();
    let picked = picked.filter(|job| job.due <= want.now && fits(job));
    picked.map(|job| job.id).take(want.most).collect()
}

fn any_job(rng: &mut fastrand::Rng, id: u64) -> Job {
    let mut key = || rng.bool().then(|| Arc::from(rng.u8(..3).to_string()));
    Job {
        id,
        unique: key(),
        serial: key(),
        kind: KINDS[rng.usize(..2)].into(),
        priority: Priority::ALL[rng.usize(..3)],
        due: rng.u64(..20),
        dormant: rng.bool(),
        ..Job::default()
    }
}

/// Ends a lease, or edits a job that has none.
fn change(rng: &mut fastrand::Rng, job: &mut Job) {
    match (job.standing, rng.u8(..3)) {
        (Standing::Running, 0) => (job.standing, job.interruptions) = (Standing::Waiting, 1),
        (Standing::Running, 1) => {
            (job.standing, job.interruptions, job.unique) = (Standing::Failed, 0, None);
        }
        (Standing::Running | Standing::Failed, _) => {
            (job.standing, job.interruptions, job.due) = (Standing::Waiting, 0, rng.u64(..20));
        }
        (Standing::Waiting, 0) => job.unique = None,
        (Standing::Waiting, _) => job.paused = !job.paused,
    }
}

#[test]
fn the_index_agrees_with_a_plain_list() {
    for seed in 0..100 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut index, mut jobs) = (Index::default(), BTreeMap::<u64, Job>::new());
        for step in 1..400 {
            let some = rng.choice(jobs.keys().copied());
            match (rng.u8(..8), some) {
                (0..2, _) | (_, None) => {
                    let job = any_job(rng, step);
                    let same = |old: &&Job| (&old.kind, &old.unique) == (&job.kind, &job.unique);
                    let holder = jobs.values().find(same).filter(|_| job.unique.is_some());
                    assert_eq!(index.holder(&job), holder.map(|job| job.id), "seed {seed}");
                    if holder.is_none() {
                        index.put(jobs.entry(step).or_insert(job));
                    }
                }
                (2, Some(id)) => {
                    jobs.remove(&id);
                    index.remove(id);
                }
                (_, Some(id)) => {
                    change(rng, jobs.get_mut(&id).unwrap());
                    index.put(&jobs[&id]);
                }
            }
            let want = Want {
                now: rng.u64(..20),
                most: rng.usize(..4),
                kinds: KINDS.map(|kind| (kind.into(), rng.usize(..3))).into(),
                history: 0,
            };
            let later = ready(&jobs).into_iter().map(|job| job.due);
            let later = later.filter(|due| *due > want.now).min();
            assert_eq!(index.next_due(&want), later, "seed {seed}");
            let busy = jobs
                .values()
                .filter(|job| *job.kind == *KINDS[0])
                .any(|job| {
                    let awaited = is_waiting(job) && (!job.dormant || job.due <= want.now);
                    awaited || job.standing == Standing::Running
                });
            assert_eq!(index.is_busy(KINDS[0], want.now), busy, "seed {seed}");
            let picked = index.pick(&want);
            assert_eq!(picked, expected_pick(&jobs, &want), "seed {seed}");
            for id in picked {
                jobs.get_mut(&id).unwrap().standing = Standing::Running;
                index.set_standing(id, Standing::Running);
            }
        }
    }
}
