//! Durable jobs, from the first scheduling to the last recorded end.
//!
//! holdfast syncs before it acknowledges a job and before each attempt. effectum has no setting for
//! that, and runs at its own `synchronous=NORMAL`; apalis-sqlite is set to `FULL`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use harness::{Row, seconds_for, syncs};
use holdfast::scheduler::Kind;
use holdfast::{Journal, Scheduler};

use crate::WORKERS;

/// The async peers claim as many jobs at once as they may run. Each is at its best with about so many.
const EFFECTUM_TASKS: u16 = 500;
const APALIS_TASKS: usize = 100;

/// apalis-sqlite slows down with every finished job that it keeps, so it is given few.
const APALIS_JOBS: usize = 500;

const NUMBER: Kind<usize> = Kind::new("number");

fn holdfast(jobs: usize, batch: usize) -> f64 {
    let (folder, ran) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    let (counter, journal) = (ran.clone(), Journal::open(folder.path()).unwrap());
    let scheduler = Scheduler::builder()
        .workers(WORKERS)
        .store(journal.clone())
        .handle(&NUMBER, move |_, _| {
            counter.fetch_add(1, Relaxed);
            Ok(())
        });
    let scheduler = scheduler.build().unwrap();
    let time = seconds_for(jobs, || {
        for first in (0..jobs).step_by(batch) {
            let jobs = (first..first + batch).map(|number| scheduler.durable(&NUMBER, &number));
            scheduler.schedule_batch(jobs).unwrap();
        }
        scheduler.wait_all();
    });
    assert_eq!(
        (ran.load(Relaxed), scheduler.snapshot().unwrap().len()),
        (jobs, 0)
    );
    let synced = journal.stats().syncs + 2 * journal.stats().compactions;
    assert!(synced as usize > jobs / batch, "a sync was left out");
    jobs as f64 / time
}

fn effectum(jobs: usize, batch: usize) -> f64 {
    use effectum::{Job, JobRunner, Queue, RunningJob, Worker};
    async fn count(job: RunningJob, ran: Arc<AtomicUsize>) -> Result<(), effectum::Error> {
        job.json_payload::<usize>().unwrap();
        ran.fetch_add(1, Relaxed);
        Ok(())
    }
    let (folder, ran) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let queue = Queue::new(&folder.path().join("jobs.db")).await.unwrap();
        let worker = Worker::builder(&queue, ran.clone()).max_concurrency(EFFECTUM_TASKS);
        let worker = worker.jobs([JobRunner::builder("number", count).build()]);
        let worker = worker.build().await.unwrap();
        let (counting, start) = (syncs::counting(jobs), std::time::Instant::now());
        for first in (0..jobs).step_by(batch) {
            let job = |number| {
                Job::builder("number")
                    .json_payload(&number)
                    .unwrap()
                    .build()
            };
            match batch {
                1 => drop(queue.add_job(job(first)).await.unwrap()),
                _ => drop(
                    queue
                        .add_jobs((first..first + batch).map(job).collect())
                        .await
                        .unwrap(),
                ),
            }
        }
        while worker.counts().finished < jobs as u64 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let rate = jobs as f64 / start.elapsed().as_secs_f64();
        drop(counting);
        assert_eq!(ran.load(Relaxed), jobs);
        queue.close(Duration::from_secs(10)).await.unwrap();
        rate
    })
}

fn apalis(jobs: usize, batch: usize) -> f64 {
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/apalis");
    let _syncs = syncs::counting(jobs);
    harness::figure_of(package, &[&jobs, &batch, &APALIS_TASKS])
}

pub fn rows() {
    for (how, jobs, batch) in [("singly", 1000, 1), ("500 at a time", 10_000, 500)] {
        Row::rate(
            &format!("durable jobs through to done, scheduled {how}"),
            "jobs/s",
        )
        .with("holdfast", || holdfast(jobs, batch))
        .with("holdfast, ten times as many", || holdfast(10 * jobs, batch))
        .against("effectum", 10.0, || effectum(jobs, batch))
        .against("apalis-sqlite", 2.0, || apalis(APALIS_JOBS, batch))
        .run();
    }
}
