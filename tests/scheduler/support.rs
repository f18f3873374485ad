//! What the scheduler's tests share.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use holdfast::BoxError;
use holdfast::scheduler::{
    InStore, JobBuilder, JobContext, JobHandle, JobState, Kind, Scheduler, SchedulerBuilder,
};
use holdfast::testing::ManualClock;

use crate::common::{PATIENCE, next};
use crate::stores::AnyStore;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

pub const NUMBER: Kind<u32> = Kind::new("number");

pub fn on_manual_clock(workers: usize) -> (Scheduler, ManualClock) {
    let clock = ManualClock::new();
    let builder = Scheduler::builder().workers(workers).clock(clock.clone());
    (builder.build().unwrap(), clock)
}

/// A builder with one worker, so that the order of jobs shows.
pub fn durable(store: &AnyStore, clock: &ManualClock) -> SchedulerBuilder {
    let builder = Scheduler::builder().workers(1);
    builder.store(store.clone()).clock(clock.clone())
}

/// Waits for something that must come about, and that no channel reports.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came about");
        std::thread::park_timeout(Duration::from_micros(200));
    }
}

/// Waits for all jobs. Time passes only while every one of them is waiting for it.
pub fn finish(scheduler: &Scheduler, clock: &ManualClock) {
    eventually(|| {
        let jobs = scheduler.snapshot().unwrap();
        if jobs.iter().all(|job| job.state == JobState::Scheduled) {
            clock.advance(MINUTE);
        }
        scheduler.wait_all_timeout(Duration::from_millis(10))
    });
}

/// The numbers of the jobs that have run, in order.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u32>>>);

impl Log {
    pub fn push(&self, number: u32) {
        self.count(number);
    }

    /// Logs the number, and says how many have been logged.
    pub fn count(&self, number: u32) -> usize {
        let mut numbers = self.0.lock().unwrap();
        numbers.push(number);
        numbers.len()
    }

    pub fn read(&self) -> Vec<u32> {
        self.0.lock().unwrap().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn job(&self, number: u32) -> impl FnMut(&JobContext) -> Result<(), BoxError> + use<> {
        let handler = self.handler();
        move |cx| handler(number, cx)
    }

    pub fn handler(&self) -> impl Fn(u32, &JobContext) -> Result<(), BoxError> + use<> {
        self.handler_with(|_, _| Ok(()))
    }

    /// Logs the number, and then does `rest`.
    pub fn handler_with<F: Fn(u32, &JobContext) -> Result<(), BoxError>>(
        &self,
        rest: F,
    ) -> impl Fn(u32, &JobContext) -> Result<(), BoxError> + use<F> {
        let log = self.clone();
        move |number, cx| {
            log.push(number);
            rest(number, cx)
        }
    }
}

/// Stores a job between two of the scheduler's looks at its queue, so that a look which began
/// before a pause, or while a worker was free, cannot take it.
pub fn submit(job: JobBuilder<InStore>) {
    let (told, heard) = mpsc::channel();
    job.submit(move |stored| told.send(stored.is_ok()).unwrap());
    assert!(next(&heard));
}

/// Takes up a worker until the sender is dropped.
pub fn occupy(scheduler: &Scheduler) -> (Sender<()>, JobHandle<()>) {
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel());
    let job = scheduler.job(move |_| {
        started.send(())?;
        let _ = released.recv();
        Ok(())
    });
    let job = job.schedule().unwrap();
    next(&has_started);
    (release, job)
}

/// Waits to be told to stop, and then stops.
pub fn until_stopped(cx: &JobContext) -> Result<(), BoxError> {
    assert!(cx.stop_token().wait_timeout(PATIENCE) && cx.is_cancelled());
    Err("stopped".into())
}
