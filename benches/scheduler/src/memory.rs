//! Jobs in memory: how many a second, and how late.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use harness::{Row, seconds};
use holdfast::Scheduler;
use scheduled_thread_pool::ScheduledThreadPool;

use crate::WORKERS;

fn scheduler(workers: usize) -> Scheduler {
    Scheduler::builder().workers(workers).build().unwrap()
}

/// Times `jobs` calls of `schedule` through to the end of the last job.
fn empty_jobs(jobs: usize, schedule: impl Fn(Tick)) -> f64 {
    let left = &*Box::leak(Box::new((AtomicUsize::new(jobs), std::thread::current())));
    let time = seconds(|| {
        (0..jobs).for_each(|_| schedule(Tick(left)));
        while left.0.load(Relaxed) > 0 {
            std::thread::park();
        }
    });
    jobs as f64 / time
}

#[derive(Clone, Copy)]
struct Tick(&'static (AtomicUsize, std::thread::Thread));

impl Tick {
    fn run(self) {
        if self.0.0.fetch_sub(1, Relaxed) == 1 {
            self.0.1.unpark();
        }
    }
}

type Probe = Box<dyn Fn() + Send>;

/// The 99th percentile over 1,000 jobs that are due a millisecond apart.
fn lateness(schedule: impl Fn(Duration, Probe)) -> f64 {
    let (told, heard) = mpsc::sync_channel(1000);
    for step in 0..1000 {
        let (told, delay) = (told.clone(), Duration::from_millis(20 + step));
        let due = Instant::now() + delay;
        let late = move || {
            Instant::now()
                .checked_duration_since(due)
                .expect("never early")
        };
        schedule(delay, Box::new(move || told.send(late()).unwrap()));
    }
    std::thread::sleep(Duration::from_millis(1030));
    let mut late: Vec<_> = heard.iter().take(1000).collect();
    late.sort_unstable();
    late[989].as_secs_f64() * 1e6
}

pub fn rows() {
    // The peer wakes every idle worker for each job, so it is at its best with few.
    for (jobs, workers) in [
        (1_000_000, 1),
        (1_000_000, 2),
        (1_000_000, WORKERS),
        (100_000, 2),
    ] {
        Row::rate(
            &format!("{jobs} empty jobs on {workers} worker(s)"),
            "jobs/s",
        )
        .with("holdfast", || {
            let scheduler = scheduler(workers);
            empty_jobs(jobs, |tick| {
                let job = scheduler.job(move |_| {
                    tick.run();
                    Ok(())
                });
                job.schedule().unwrap();
            })
        })
        .against("scheduled-thread-pool", 2.0, || {
            let pool = ScheduledThreadPool::new(workers);
            empty_jobs(jobs, |tick| drop(pool.execute(move || tick.run())))
        })
        .run();
    }
    Row::cost("lateness of delayed jobs, p99", "µs")
        .with("holdfast", || {
            let scheduler = scheduler(WORKERS);
            lateness(|delay, probe| {
                let job = scheduler.job(move |_| {
                    probe();
                    Ok(())
                });
                job.delay(delay).schedule().unwrap();
            })
        })
        .against("scheduled-thread-pool", 1.0, || {
            let pool = ScheduledThreadPool::new(WORKERS);
            lateness(|delay, probe| drop(pool.execute_after(delay, probe)))
        })
        .run();
}
