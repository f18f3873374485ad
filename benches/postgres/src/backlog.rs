//! Whether a million waiting jobs slow claiming.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use harness::Row;
use holdfast::store::Store;
use holdfast::store::queue::{Job, Priority, Queue, Settle, Settlement, Want};

use crate::jobs::{DONE, schedule, worker};
use crate::{Database, open};

const MILLION: usize = 1_000_000;
const DRAINED: usize = 50_000;
const CLAIMS: usize = 500;

pub fn rows() {
    let filled = |jobs| {
        LazyCell::new(move || {
            let database = Database::new();
            schedule(&database.0, jobs);
            database
        })
    };
    let [long, short] = [MILLION, 2000].map(filled);
    Row::rate("postgres: backlog, running the next 50,000 jobs", "jobs/s")
        .with("a million more are due", || drain_some(&long))
        .against("2,000 more are due", 0.9, || drain_some(&short))
        .run();
    drop((long, short));

    let [long, short] = [MILLION, 1000].map(|jobs| LazyCell::new(move || obstructed(jobs)));
    Row::cost(
        "postgres: backlog, ending one job and claiming the next",
        "µs",
    )
    .with("past a million that must wait", || claim_singly(&long.0))
    .against("past 1,000 that must wait", 0.9, || claim_singly(&short.0))
    .run();
    Row::cost("postgres: backlog, claiming 100 scattered jobs", "µs a job")
        .with("past a million that must wait", || claim_scattered(&long.0))
        .against("past 1,000 that must wait", 0.9, || {
            claim_scattered(&short.0)
        })
        .run();
}

fn drain_some(database: &Database) -> f64 {
    schedule(&database.0, DRAINED);
    database.settle();
    let (store, mut scheduler) = (open(&database.0), None);
    DONE.store(0, Ordering::Relaxed);
    let seconds = harness::seconds(|| {
        scheduler = Some(worker(store));
        while DONE.load(Ordering::Relaxed) < DRAINED {
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    drop(scheduler);
    DRAINED as f64 / seconds
}

/// A queue whose most urgent jobs cannot be claimed, each for one of the four reasons there are.
fn obstructed(jobs: usize) -> (Arc<dyn Queue>, Database) {
    let database = Database::new();
    let queue = open(&database.0).queue("default").unwrap().unwrap();
    let urgent = Job {
        priority: Priority::High,
        ..job("a")
    };
    let obstacles = [
        Job {
            kind: "unknown".into(),
            ..urgent.clone()
        },
        Job {
            due: 1,
            ..urgent.clone()
        },
        Job {
            paused: true,
            ..urgent.clone()
        },
        Job {
            serial: Some("busy".into()),
            ..urgent
        },
    ];
    for _ in 0..jobs / 1000 {
        queue
            .add(obstacles.iter().cycle().take(1000).cloned().collect())
            .unwrap();
    }
    let holds_the_serial_key = queue.exchange(&[], &want(10)).unwrap().leases;
    assert_eq!(holds_the_serial_key.len(), 1);
    database.settle();
    (queue, database)
}

fn claim_singly(queue: &Arc<dyn Queue>) -> f64 {
    queue.add(vec![job("a"); CLAIMS]).unwrap();
    claim(queue, CLAIMS, 1)
}

/// No two of the jobs have neighbouring ids.
fn claim_scattered(queue: &Arc<dyn Queue>) -> f64 {
    let pairs = (0..2 * CLAIMS).flat_map(|_| [job("a"), job("unknown")]);
    queue.add(pairs.collect()).unwrap();
    claim(queue, 2 * CLAIMS, 100)
}

/// µs a job, to claim and end them so many at a time.
fn claim(queue: &Arc<dyn Queue>, jobs: usize, at_once: usize) -> f64 {
    let (mut settled, mut claimed) = (Vec::new(), 0);
    let seconds = harness::seconds(|| {
        for _ in 0..=jobs / at_once {
            let leases = queue.exchange(&settled, &want(at_once)).unwrap().leases;
            claimed += leases.len();
            let remove = leases.iter().map(|lease| Settlement {
                id: lease.job.id,
                fence: lease.fence,
                settle: Settle::Remove,
                execution: None,
            });
            settled = remove.collect();
        }
    });
    assert_eq!(claimed, jobs);
    seconds * 1e6 / jobs as f64
}

fn job(kind: &str) -> Job {
    Job {
        kind: kind.into(),
        ..Job::default()
    }
}

fn want(most: usize) -> Want {
    let kinds = vec![("a".into(), most), ("b".into(), most)];
    Want {
        most,
        kinds,
        ..Want::default()
    }
}
