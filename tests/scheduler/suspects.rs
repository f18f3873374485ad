//! Jobs that were in flight at more than one crash.

use std::sync::mpsc;

use holdfast::scheduler::*;
use holdfast::store::MemoryStore;
use holdfast::testing::ManualClock;
use holdfast::{BoxError, Breaker};

use crate::common::{PATIENCE, next};
use crate::stores::AnyStore;
use crate::support::*;
use crate::trouble::Unreliable;

fn on(disk: &MemoryStore, clock: &ManualClock) -> SchedulerBuilder {
    let builder = Scheduler::builder().workers(2);
    builder.store(disk.clone()).clock(clock.clone())
}

/// Starts this many jobs, and then stops with nothing more recorded, as a crash does.
fn crash_in(jobs: usize, disk: &MemoryStore, clock: &ManualClock) {
    let (unreliable, log) = (Unreliable::new(disk), Log::default());
    let builder = durable(&(unreliable.clone() as AnyStore), clock).workers(jobs);
    let handler = log.handler_with(|_, cx| until_stopped(cx));
    let _scheduler = builder.handle(&NUMBER, handler).build().unwrap();
    eventually(|| log.len() == jobs);
    unreliable.fail_after(0);
}

/// A store with so many jobs, numbered from 0, that were in flight at so many crashes.
pub fn interrupted(jobs: u32, crashes: usize, clock: &ManualClock) -> MemoryStore {
    let disk = MemoryStore::new();
    let producer = on(&disk, clock).build().unwrap();
    let batch = (0..jobs).map(|number| producer.durable(&NUMBER, &number));
    producer.schedule_batch(batch).unwrap();
    drop(producer);
    (0..crashes).for_each(|_| crash_in(jobs as usize, &disk, clock));
    disk
}

#[test]
fn a_suspect_that_never_ends_holds_up_no_other_job_and_other_suspects_for_a_minute() {
    let (clock, log) = (ManualClock::new(), Log::default());
    let handler = log.handler_with(|number, cx| match number {
        0 => until_stopped(cx),
        _ => Ok(()),
    });
    let scheduler = on(&interrupted(6, 2, &clock), &clock).handle(&NUMBER, handler);
    let scheduler = scheduler.build().unwrap();
    eventually(|| log.len() == 1);
    let other = scheduler.durable(&NUMBER, &9).schedule().unwrap();
    assert!(other.wait_timeout(PATIENCE).unwrap().is_some());
    assert_eq!(log.read(), [0, 9]);
    clock.advance(MINUTE);
    eventually(|| log.len() == 7);
    assert_eq!(log.read(), [0, 9, 1, 2, 3, 4, 5]);
}

#[test]
fn suspects_can_wait_for_each_other() {
    let (clock, disk) = (ManualClock::new(), MemoryStore::new());
    let producer = on(&disk, &clock).build().unwrap();
    let job = |number: u32| {
        producer
            .durable(&NUMBER, &number)
            .unique(number.to_string())
    };
    producer.schedule_batch((0..6).map(job)).unwrap();
    drop(producer);
    (0..2).for_each(|_| crash_in(6, &disk, &clock));
    let handler = |number: u32, cx: &JobContext| -> Result<(), BoxError> {
        if number.is_multiple_of(2) {
            let (scheduler, next) = (cx.scheduler(), number + 1);
            let child = scheduler.durable(&NUMBER, &next).unique(next.to_string());
            child.schedule()?.wait()?;
        }
        Ok(())
    };
    let scheduler = on(&disk, &clock).handle(&NUMBER, handler).build().unwrap();
    assert!(scheduler.wait_all_timeout(PATIENCE));
}

#[test]
fn a_suspect_is_cancelled_without_waiting_for_its_turn() {
    let (clock, log) = (ManualClock::new(), Log::default());
    let handler = log.handler_with(|_, cx| until_stopped(cx));
    let scheduler = on(&interrupted(2, 2, &clock), &clock).handle(&NUMBER, handler);
    let scheduler = scheduler.build().unwrap();
    eventually(|| log.len() == 1);
    let jobs = scheduler.stored().unwrap();
    let second = jobs.list().unwrap()[1].info.id;
    jobs.cancel(second).unwrap();
    eventually(|| jobs.state(second).unwrap() == JobState::Cancelled);
    assert_eq!(log.read(), [0]);
}

#[test]
fn suspects_whose_breaker_has_opened_are_handed_back() {
    let (clock, log) = (ManualClock::new(), Log::default());
    let breaker = Breaker::builder("api")
        .error_threshold(1)
        .clock(clock.clone());
    let scheduler = on(&interrupted(5, 2, &clock), &clock).workers(5);
    let scheduler = scheduler.breaker(&NUMBER, breaker.build().unwrap());
    let handler = log.handler_with(|_, _| Err("unreachable".into()));
    let scheduler = scheduler.handle(&NUMBER, handler).build().unwrap();
    let waits = |job: &JobInfo| job.state != JobState::Running;
    eventually(|| log.len() == 1 && scheduler.snapshot().unwrap().iter().all(waits));
}

#[test]
fn after_a_death_a_job_stays_away_and_keeps_its_count_of_attempts() {
    let (clock, (told, heard)) = (ManualClock::new(), mpsc::channel());
    let disk = interrupted(1, 3, &clock);
    let scheduler = on(&disk, &clock).handle(&NUMBER, move |_, cx| Ok(told.send(cx.attempt())?));
    let scheduler = scheduler.build().unwrap();
    eventually(|| scheduler.snapshot().unwrap()[0].state == JobState::Scheduled);
    clock.advance(SECOND * 19 / 10);
    assert_eq!(scheduler.snapshot().unwrap()[0].state, JobState::Scheduled);
    clock.advance(SECOND * 21 / 10);
    assert_eq!(next(&heard), 4);
}

#[test]
fn cancelling_a_job_that_stays_away_leaves_the_undoing_to_its_handler() {
    let clock = ManualClock::new();
    let disk = interrupted(1, 3, &clock);
    let scheduler = on(&disk, &clock).handle(&NUMBER, |_, _| Err("it must not run".into()));
    let scheduler = scheduler.build().unwrap();
    eventually(|| scheduler.snapshot().unwrap()[0].state == JobState::Scheduled);
    let jobs = scheduler.stored().unwrap();
    let id = jobs.list().unwrap()[0].info.id;
    assert_eq!(jobs.cancel(id).unwrap(), Cancel::Stopping);
    scheduler.wait_all();
    assert_eq!(jobs.state(id).unwrap(), JobState::Cancelled);
}

#[test]
fn suspects_that_wait_for_their_turn_are_handed_back_at_the_end() {
    let (clock, log) = (ManualClock::new(), Log::default());
    let disk = interrupted(3, 2, &clock);
    let handler = log.handler_with(|_, cx| until_stopped(cx));
    let scheduler = on(&disk, &clock).handle(&NUMBER, handler).build().unwrap();
    let is_leased = |job: &JobInfo| job.state == JobState::Running;
    eventually(|| log.len() == 1 && scheduler.snapshot().unwrap().iter().all(is_leased));
    drop(scheduler);
    let jobs = StoredJobs::open(disk, "default").unwrap().list().unwrap();
    let attempts = Vec::from_iter(jobs.iter().map(|job| job.info.attempts));
    assert_eq!((attempts, log.read()), (vec![3, 2, 2], vec![0]));
}
