//! Durable jobs on each store, by how many are pending.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use harness::seconds;
use holdfast::Scheduler;
use holdfast::scheduler::{Cancel, DurableHandle, Kind};

use crate::stores::{Place, STORES};
use crate::table::{heading, line, table};

const TEXT: Kind<String> = Kind::new("text");
const CANCELLED: usize = 200;

pub fn schedule(scheduler: &Scheduler, jobs: usize, bytes: usize) -> Vec<DurableHandle> {
    let payload = "x".repeat(bytes);
    let batch = |first| {
        let jobs = (first..jobs.min(first + 500)).map(|_| scheduler.durable(&TEXT, &payload));
        scheduler.schedule_batch(jobs).unwrap()
    };
    (0..jobs).step_by(500).flat_map(batch).collect()
}

/// Starts a scheduler on the store, and waits until it has run this many jobs, which are all.
fn drain(place: &Place, jobs: usize) {
    let ran = Arc::new(AtomicUsize::new(0));
    let counter = ran.clone();
    let scheduler = place.scheduler().handle(&TEXT, move |_, _| {
        counter.fetch_add(1, Relaxed);
        Ok(())
    });
    scheduler.build().unwrap().wait_all();
    assert_eq!(ran.load(Relaxed), jobs);
}

/// µs a job to schedule, to cancel, and to start again and run.
fn life(store: &str, jobs: usize) -> [f64; 3] {
    let (place, mut handles) = (Place::new(store), Vec::new());
    let producer = place.scheduler().build().unwrap();
    let scheduling = seconds(|| handles = schedule(&producer, jobs, 100));
    let cancel = |job: &DurableHandle| assert_eq!(job.cancel().unwrap(), Cancel::Cancelled);
    let cancelling = seconds(|| handles.iter().step_by(jobs / CANCELLED).for_each(cancel));
    drop(producer);
    let running = seconds(|| drain(&place, jobs - CANCELLED));
    [(scheduling, jobs), (cancelling, CANCELLED), (running, jobs)]
        .map(|(time, count)| time * 1e6 / count as f64)
}

pub fn tables() {
    let (stores, pending) = (&STORES[1..], [10_000, 100_000, 1_000_000]);
    if heading("µs a durable job, by jobs pending", &pending) {
        for store in stores {
            let lives = pending.map(|jobs| life(store, jobs));
            for (index, what) in ["schedule", "cancel", "restart and run"].iter().enumerate() {
                line(
                    &format!("{store}, {what}"),
                    lives.iter().map(|life| life[index]),
                );
            }
        }
    }
    let names = Vec::from_iter(stores.iter().map(ToString::to_string));
    let (title, sizes) = (
        "µs a durable job and each KB, by bytes of payload",
        [100, 10_000, 1_000_000, 10_000_000],
    );
    table(title, &sizes, &names, |store, bytes| {
        let (place, jobs) = (Place::new(stores[store]), (20_000_000 / bytes).min(2000));
        let time = seconds(|| {
            schedule(&place.scheduler().build().unwrap(), jobs, bytes);
            drain(&place, jobs);
        });
        time * 1e9 / (jobs * bytes) as f64
    });
    let title = "µs a durable job that is scheduled singly, by threads";
    table(title, &[1, 16, 256], &names, |store, threads| {
        let (place, each) = (Place::new(stores[store]), (500 / threads).max(8));
        let producer = place.scheduler().build().unwrap();
        let produce = || (0..each).for_each(|_| drop(schedule(&producer, 1, 100)));
        let time = crate::on_threads(threads, produce);
        drop(producer);
        drain(&place, each * threads);
        time * 1e6 / (each * threads) as f64
    });
}
