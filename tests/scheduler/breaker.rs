//! Jobs that are tied to a breaker, in memory and durable.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use holdfast::scheduler::*;
use holdfast::store::MemoryStore;
use holdfast::testing::ManualClock;
use holdfast::{BoxError, Breaker, BreakerState, Retry, permanent};

use crate::common::{PATIENCE, next};
use crate::stores::AnyStore;
use crate::support::*;
use crate::trouble::hooked;

/// A job that fails even when the dependency is up.
const POISON: u32 = 666;
/// One that says so.
const REJECTED: u32 = 400;
/// One that waits until it is asked to stop.
const HANGS: u32 = 504;

/// Jobs with no retries, which call a dependency whose breaker opens at the first failure.
struct Rig {
    scheduler: Scheduler,
    clock: ManualClock,
    breaker: Breaker,
    online: Arc<AtomicBool>,
    calls: Log,
}

fn call(online: &AtomicBool, number: u32, cx: &JobContext) -> Result<(), BoxError> {
    match number {
        HANGS => until_stopped(cx),
        REJECTED => Err(permanent("rejected")),
        _ if number == POISON || !online.load(SeqCst) => Err("unreachable".into()),
        _ => Ok(()),
    }
}

impl Rig {
    fn new(store: Option<AnyStore>, workers: usize, error_threshold: u32) -> Self {
        let (clock, calls) = (ManualClock::new(), Log::default());
        let breaker = Breaker::builder("api").error_threshold(error_threshold);
        let breaker = breaker
            .reset_timeout(MINUTE)
            .clock(clock.clone())
            .build()
            .unwrap();
        let online = Arc::new(AtomicBool::new(false));
        let builder = Scheduler::builder().workers(workers).clock(clock.clone());
        let builder = builder.retry(&NUMBER, Retry::never().fixed(SECOND));
        let mut builder = builder.breaker(&NUMBER, breaker.clone());
        if let Some(store) = store {
            let online = online.clone();
            let handler = calls.handler_with(move |number, cx| call(&online, number, cx));
            builder = builder.store(store).handle(&NUMBER, handler);
        }
        let scheduler = builder.build().unwrap();
        Self {
            scheduler,
            clock,
            breaker,
            online,
            calls,
        }
    }

    fn schedule(&self, number: u32, priority: Priority) {
        if self.scheduler.stored().is_ok() {
            submit(self.scheduler.durable(&NUMBER, &number).priority(priority));
        } else {
            let online = self.online.clone();
            let handler = self
                .calls
                .handler_with(move |number, cx| call(&online, number, cx));
            let job = self.scheduler.job(move |cx| handler(number, cx));
            job.kind(&NUMBER).priority(priority).schedule().unwrap();
        }
    }

    /// Waits until this many calls have been made and recorded.
    fn await_calls(&self, calls: usize) {
        let recorded = || {
            let jobs = self.scheduler.snapshot().unwrap();
            jobs.iter().all(|job| job.state != JobState::Running)
        };
        eventually(|| self.calls.len() >= calls && recorded());
        assert_eq!(self.calls.len(), calls);
    }
}

fn an_outage_spends_no_attempt_and_each_reset_releases_one_trial(store: Option<AnyStore>) {
    let rig = Rig::new(store, 4, 1);
    rig.schedule(0, Priority::Medium);
    rig.await_calls(1);
    (1..20).for_each(|number| rig.schedule(number, Priority::Medium));
    let others: Vec<_> = (0..4).map(|_| occupy(&rig.scheduler)).collect();
    drop(others);
    for calls in 2..30 {
        rig.clock.advance(MINUTE);
        rig.await_calls(calls);
        assert_eq!(rig.breaker.state(), BreakerState::Open);
    }
    rig.online.store(true, SeqCst);
    rig.clock.advance(MINUTE);
    rig.scheduler.wait_all();
    let mut delivered = rig.calls.read().split_off(29);
    delivered.sort_unstable();
    assert_eq!(delivered, (0..20).collect::<Vec<_>>());
    assert_eq!(rig.breaker.state(), BreakerState::Closed);
}

fn a_job_that_always_fails_does_not_hold_the_others_back(store: Option<AnyStore>) {
    let rig = Rig::new(store, 1, 1);
    rig.online.store(true, SeqCst);
    rig.schedule(POISON, Priority::High);
    rig.await_calls(1);
    rig.scheduler.pause();
    (1..4).for_each(|number| rig.schedule(number, Priority::Low));
    rig.clock.advance(MINUTE);
    rig.scheduler.resume();
    rig.await_calls(2);
    rig.clock.advance(MINUTE);
    rig.await_calls(6);
    assert_eq!(rig.calls.read(), [POISON, POISON, 1, 2, POISON, 3]);
}

fn once_others_have_succeeded_a_job_that_always_fails_no_longer_opens_the_breaker(
    store: Option<AnyStore>,
) {
    let rig = Rig::new(store, 1, 1);
    rig.online.store(true, SeqCst);
    rig.schedule(POISON, Priority::Medium);
    rig.await_calls(1);
    rig.schedule(1, Priority::High);
    rig.clock.advance(MINUTE);
    rig.await_calls(3);
    for round in 0..5 {
        // No time passes, so an open breaker would hold this job for ever.
        rig.schedule(2, Priority::Low);
        rig.await_calls(4 + 2 * round);
        rig.clock.advance(MINUTE);
        rig.await_calls(5 + 2 * round);
        assert_eq!(rig.breaker.state(), BreakerState::Closed);
    }
    assert_eq!(rig.calls.read()[..5], [POISON, 1, POISON, 2, POISON]);
    assert_eq!(rig.breaker.snapshot().failures, 1);
}

fn many_jobs_that_fail_again_after_a_success_are_an_outage(store: Option<AnyStore>) {
    let rig = Rig::new(store, 1, 21);
    (0..20).for_each(|number| rig.schedule(number, Priority::Medium));
    rig.await_calls(20);
    rig.breaker.permit().unwrap().success();
    rig.clock.advance(SECOND);
    rig.await_calls(40);
    // Eight were excused, and the other twelve go on counting.
    rig.clock.advance(SECOND);
    rig.await_calls(49);
    assert_eq!(rig.breaker.state(), BreakerState::Open);
}

fn any_number_of_jobs_that_always_fail_come_to_leave_the_breaker_alone(store: Option<AnyStore>) {
    let rig = Rig::new(store, 1, 100);
    (0..20).for_each(|_| rig.schedule(POISON, Priority::Medium));
    for round in 1..=6 {
        rig.await_calls(20 * round);
        rig.breaker.permit().unwrap().success();
        rig.clock.advance(MINUTE);
    }
    rig.await_calls(140);
    // All counted at first, and then eight fewer after each success.
    assert_eq!(rig.breaker.snapshot().failures, 20 + 12 + 4);
    // With no further success it is an outage, as far as anyone can tell.
    rig.clock.advance(MINUTE);
    rig.await_calls(160);
    assert_eq!(rig.breaker.snapshot().failures, 20 + 12 + 4 + 12);
}

fn a_job_that_failed_a_trial_has_its_priority_back_once_the_breaker_closes(
    store: Option<AnyStore>,
) {
    let rig = Rig::new(store, 1, 1);
    rig.schedule(0, Priority::High);
    rig.await_calls(1);
    rig.clock.advance(MINUTE);
    rig.await_calls(2);
    (1..50).for_each(|number| rig.schedule(number, Priority::Medium));
    rig.online.store(true, SeqCst);
    rig.clock.advance(MINUTE);
    rig.scheduler.wait_all();
    assert_eq!(rig.calls.read()[..6], [0, 0, 1, 2, 0, 3]);
}

fn counted_failures_back_off_and_a_permanent_error_is_not_counted(store: Option<AnyStore>) {
    let rig = Rig::new(store, 1, 100);
    rig.schedule(REJECTED, Priority::Medium);
    rig.scheduler.wait_all();
    assert_eq!(rig.breaker.snapshot().failures, 0);
    rig.schedule(1, Priority::Medium);
    for calls in 2..6 {
        rig.await_calls(calls);
        assert_eq!(
            rig.scheduler.snapshot().unwrap()[0].state,
            JobState::Scheduled
        );
        rig.online.store(calls == 5, SeqCst);
        rig.clock.advance(SECOND);
    }
    rig.scheduler.wait_all();
    assert_eq!(rig.calls.read(), [REJECTED, 1, 1, 1, 1, 1]);
}

fn closing_the_breaker_by_hand_releases_the_jobs(store: Option<AnyStore>) {
    let rig = Rig::new(store, 2, 1);
    rig.online.store(true, SeqCst);
    rig.breaker.hold_open();
    (0..3).for_each(|number| rig.schedule(number, Priority::Medium));
    assert!(!rig.scheduler.wait_all_timeout(Duration::from_millis(30)));
    assert_eq!(rig.calls.len(), 0);
    rig.breaker.force(BreakerState::Closed);
    rig.scheduler.wait_all();
    assert_eq!(rig.calls.len(), 3);
}

#[test]
fn jobs_keep_to_a_breakers_limit_on_calls_without_being_refused() {
    let clock = ManualClock::new();
    let breaker = Breaker::builder("api").max_concurrent(1).build().unwrap();
    let scheduler = Scheduler::builder().workers(2).clock(clock);
    let scheduler = scheduler.breaker("call", breaker).build().unwrap();
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let first = scheduler.job(move |_| {
        started.send(())?;
        Ok(released.recv()?)
    });
    first.kind("call").schedule().unwrap();
    next(&has_started);
    let second = scheduler.job(|_| Ok(())).kind("call").schedule().unwrap();
    scheduler.job(|_| Ok(())).schedule().unwrap().wait();
    release.send(()).unwrap();
    // No time passes, so a refusal would hold this job for ever.
    assert_eq!(second.wait_timeout(PATIENCE), Some(JobState::Succeeded));
}

#[test]
fn a_shutdown_does_not_wait_for_a_breaker_that_opens_meanwhile() {
    let rig = Rig::new(None, 1, 1);
    let (release, _) = occupy(&rig.scheduler);
    (0..5).for_each(|number| rig.schedule(number, Priority::Medium));
    let tomorrow = rig.scheduler.job(|_| Ok(())).delay(DAY).schedule().unwrap();
    std::thread::scope(|scope| {
        let ended = scope.spawn(|| rig.scheduler.shutdown(PATIENCE));
        tomorrow.wait();
        drop(release);
        assert!(ended.join().unwrap());
    });
    assert_eq!(rig.calls.read(), [0]);
}

on_every_store! {
    fn a_job_that_hangs_from_before_the_outage_does_not_put_off_the_trial(store) {
        let (clock, calls) = (ManualClock::new(), Log::default());
        let breaker = Breaker::builder("api").reset_timeout(MINUTE).clock(clock.clone()).build().unwrap();
        let handler = calls.handler_with(|number, cx| {
            if number == 0 {
                cx.stop_token().wait();
            }
            Ok(())
        });
        let scheduler = durable(&store, &clock).workers(2).breaker(&NUMBER, breaker.clone());
        let scheduler = scheduler.handle(&NUMBER, handler).build().unwrap();
        scheduler.durable(&NUMBER, &0).schedule().unwrap();
        eventually(|| calls.len() == 1);
        breaker.force(BreakerState::Open);
        let trial = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        clock.advance(MINUTE);
        assert_eq!(trial.wait_timeout(PATIENCE).unwrap(), Some(JobState::Succeeded));
    }
}

fn a_trial_that_hangs_keeps_the_next_out_only_for_the_trial_timeout(store: Option<AnyStore>) {
    let rig = Rig::new(store, 2, 1);
    rig.online.store(true, SeqCst);
    rig.breaker.force(BreakerState::HalfOpen);
    rig.schedule(HANGS, Priority::Medium);
    eventually(|| rig.calls.len() == 1);
    (1..4).for_each(|number| rig.schedule(number, Priority::Medium));
    rig.clock.advance(MINUTE - SECOND);
    assert!(!rig.scheduler.wait_all_timeout(Duration::from_millis(30)));
    assert_eq!(rig.calls.len(), 1);
    rig.clock.advance(SECOND);
    eventually(|| rig.calls.len() == 4);
    assert_eq!(rig.breaker.state(), BreakerState::Closed);
    rig.scheduler.shutdown(Duration::ZERO);
}

#[test]
fn nothing_is_written_while_another_caller_has_the_trial() {
    let writes = Log::default();
    let written = writes.clone();
    let store = hooked(&MemoryStore::new(), move |_| written.count(0) > 0);
    let rig = Rig::new(Some(store), 1, 1);
    rig.online.store(true, SeqCst);
    rig.breaker.force(BreakerState::HalfOpen);
    let trial = rig.breaker.permit().unwrap();
    rig.schedule(1, Priority::Medium);
    // The job is stored, leased, refused and handed back.
    eventually(|| writes.len() == 3);
    for _ in 0..5 {
        rig.clock.advance(rig.clock.wait_for_sleeper());
    }
    rig.clock.wait_for_sleeper();
    assert_eq!((writes.len(), rig.calls.len()), (3, 0));
    trial.success();
    rig.clock.advance(SECOND);
    rig.await_calls(1);
}

macro_rules! of_both_sorts {
    ($($name:ident),*) => {
        mod not_stored {$(
            #[test]
            fn $name() {
                super::$name(None);
            }
        )*}

        mod stored {
            on_every_store! {$(
                fn $name(store) {
                    super::$name(Some(store));
                }
            )*}
        }
    };
}

of_both_sorts!(
    an_outage_spends_no_attempt_and_each_reset_releases_one_trial,
    a_job_that_always_fails_does_not_hold_the_others_back,
    once_others_have_succeeded_a_job_that_always_fails_no_longer_opens_the_breaker,
    a_job_that_failed_a_trial_has_its_priority_back_once_the_breaker_closes,
    many_jobs_that_fail_again_after_a_success_are_an_outage,
    any_number_of_jobs_that_always_fail_come_to_leave_the_breaker_alone,
    counted_failures_back_off_and_a_permanent_error_is_not_counted,
    closing_the_breaker_by_hand_releases_the_jobs,
    a_trial_that_hangs_keeps_the_next_out_only_for_the_trial_timeout
);
