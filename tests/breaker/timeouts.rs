//! Timed calls, and what becomes of those that are given up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use holdfast::BreakerState::{Closed, HalfOpen, Open};
use holdfast::executor::{PinnedThread, Task};
use holdfast::testing::ManualClock;
use holdfast::{Breaker, CallError, StopToken};

use crate::common::next;
use crate::{Answer, RESET, SECOND, SlowCall, TICK, announce_exit, breaker, breaker_with, succeed};

/// A breaker whose executor leaves it to the test to run each task.
fn with_queue() -> (Breaker, ManualClock, Receiver<Task>) {
    let (queue, tasks) = channel();
    let executor = move |task: Task| queue.send(task).unwrap();
    let (breaker, clock) = breaker_with(|b| b.error_threshold(1).executor(executor));
    (breaker, clock, tasks)
}

fn quick(breaker: &Breaker) -> Answer {
    breaker.call(|| Ok(7))
}

#[test]
fn a_call_runs_on_a_worker_and_gives_its_value_or_its_own_error() {
    let (breaker, _) = breaker();
    let worker = breaker.call(|| Ok::<_, ()>(std::thread::current()));
    assert_eq!(worker.unwrap().name(), Some("api"));
    assert_eq!(
        breaker.call(|| Err::<(), _>(404)),
        Err(CallError::Failed(404))
    );
}

#[test]
fn a_call_may_take_just_under_the_default_second() {
    let (breaker, clock) = breaker();
    let mut call = SlowCall::running(&breaker);
    clock.advance(SECOND - TICK);
    call.finish.send(Ok(1)).unwrap();
    assert_eq!(call.answer(), Ok(1));
}

#[test]
fn at_the_timeout_the_caller_returns_and_the_call_is_told_to_stop() {
    let (breaker, clock) = breaker();
    let mut call = SlowCall::send(&breaker);
    let stop = next(&call.started);
    assert!(!stop.is_stopped());
    clock.advance(SECOND);
    let error = call.answer().unwrap_err();
    assert!(matches!(
        error,
        CallError::Timeout {
            after: SECOND,
            counted: true,
            ..
        }
    ));
    assert_eq!(
        error.to_string(),
        "a call through breaker \"api\" timed out after 1s"
    );
    assert!(stop.is_stopped());
    let seen = breaker.snapshot();
    assert_eq!((seen.abandoned, seen.failures, seen.timeouts), (1, 1, 1));

    call.end_late(Ok(9));
    let seen = breaker.snapshot();
    assert_eq!(
        (seen.abandoned, seen.successes, seen.consecutive_failures),
        (0, 0, 1)
    );
}

#[test]
fn timeouts_open_the_circuit_and_a_trial_that_times_out_opens_it_again() {
    let (breaker, clock) = breaker();
    for (wait, state) in [(TICK, Closed), (TICK, Open), (RESET, Open)] {
        clock.advance(wait);
        let mut call = SlowCall::running(&breaker);
        clock.advance(SECOND);
        assert!(matches!(call.answer(), Err(CallError::Timeout { .. })));
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn a_call_whose_caller_gave_up_never_starts_and_is_no_failure() {
    let (breaker, clock, tasks) = with_queue();
    breaker.force(HalfOpen);
    let mut call = SlowCall::send(&breaker);
    let task = next(&tasks);
    clock.advance(SECOND);
    assert!(matches!(call.answer(), Err(CallError::NoWorker { .. })));
    let dropped = Some(std::sync::mpsc::TryRecvError::Disconnected);
    assert_eq!(call.started.try_recv().err(), dropped);
    task();
    assert_eq!((succeed(&breaker), breaker.snapshot().failures), (Ok(7), 0));
}

/// A call that waited half the timeout for its worker, and whose caller has just left.
fn cut_short() -> (Breaker, ManualClock, SlowCall, StopToken) {
    let (breaker, clock, tasks) = with_queue();
    let mut call = SlowCall::send(&breaker);
    let task = next(&tasks);
    clock.advance(SECOND / 2);
    std::thread::spawn(task);
    let stop = next(&call.started);
    clock.advance(SECOND / 2);
    assert!(matches!(
        call.answer(),
        Err(CallError::Timeout { counted: false, .. })
    ));
    (breaker, clock, call, stop)
}

#[test]
fn time_spent_waiting_for_a_worker_is_not_held_against_the_dependency() {
    let (breaker, clock, call, _) = cut_short();
    clock.advance(SECOND / 2 - TICK);
    call.end_late(Ok(1));
    clock.advance(SECOND);
    let seen = breaker.snapshot();
    assert_eq!((seen.state, seen.failures, seen.ignored), (Closed, 0, 1));
}

#[test]
fn a_dependency_that_hangs_opens_the_circuit_though_every_call_waited_for_a_worker() {
    let (breaker, clock, call, stop) = cut_short();
    let (_subscription, heard) = crate::monitoring::listen(&breaker);
    assert!(!stop.is_stopped(), "stopped now, it could never count");
    clock.advance(SECOND / 2);
    assert_eq!(next(&heard).to, Open);
    assert!(stop.is_stopped());
    call.end_late(Err("stopped"));
    let seen = breaker.snapshot();
    assert_eq!((seen.timeouts, seen.ignored, seen.abandoned), (1, 0, 0));
}

#[test]
fn a_call_that_starts_a_little_late_still_gets_its_whole_time() {
    let (breaker, clock, tasks) = with_queue();
    let mut call = SlowCall::send(&breaker);
    let task = next(&tasks);
    clock.advance(SECOND / 10);
    std::thread::spawn(task);
    next(&call.started);
    clock.advance(SECOND - TICK);
    assert_eq!(clock.wait_for_sleeper(), TICK);
    clock.advance(TICK);
    assert!(matches!(
        call.answer(),
        Err(CallError::Timeout { counted: true, .. })
    ));
}

#[test]
fn more_callers_than_workers_are_all_served() {
    let (breaker, _) = breaker_with(|b| b.workers(2));
    let calls = || (0..50).for_each(|_| assert_eq!(quick(&breaker), Ok(7)));
    std::thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(calls))));
    assert_eq!(breaker.snapshot().successes, 800);
}

#[test]
fn at_the_cap_of_abandoned_calls_it_refuses_at_once_and_other_breakers_are_unaffected() {
    let builder = |b: holdfast::breaker::BreakerBuilder| b.error_threshold(9).max_abandoned(2);
    let ((breaker, clock), (other, _)) = (breaker_with(builder), breaker_with(builder));
    let mut hung = [SlowCall::running(&breaker), SlowCall::running(&breaker)];
    clock.advance(SECOND);
    hung.iter_mut()
        .for_each(|call| assert!(call.answer().is_err()));
    assert!(matches!(
        quick(&breaker),
        Err(CallError::TooManyAbandoned { limit: 2, .. })
    ));
    assert_eq!((quick(&other), succeed(&breaker)), (Ok(7), Ok(7)));
    hung[0].end_late(Ok(1));
    assert_eq!(quick(&breaker), Ok(7));
}

#[test]
fn ten_thousand_calls_to_a_dependency_that_hangs_keep_few_threads_and_no_closures() {
    let (breaker, clock) = breaker_with(|b| b.error_threshold(u32::MAX));
    let (started, release) = (Arc::new(AtomicUsize::new(0)), StopToken::new());
    for _ in 0..10_000 {
        let (started, release, clock) = (started.clone(), release.clone(), clock.clone());
        let answer: Answer = breaker.call(move || {
            started.fetch_add(1, SeqCst);
            clock.advance(SECOND);
            release.wait();
            Ok(1)
        });
        assert!(answer.is_err());
    }
    assert_eq!(
        (started.load(SeqCst), Arc::strong_count(&started)),
        (64, 65)
    );
    let seen = breaker.snapshot();
    assert_eq!(
        (seen.abandoned, seen.timeouts, seen.refused),
        (64, 64, 9_936)
    );
    release.stop();
}

#[test]
fn an_executor_that_is_stuck_is_not_given_tasks_without_end() {
    let (queue, tasks) = channel();
    let builder = Breaker::builder("api").clock(ManualClock::automatic());
    let breaker = builder
        .executor(move |task: Task| queue.send(task).unwrap())
        .build()
        .unwrap();
    let tasks_after = |calls| {
        (0..calls)
            .for_each(|_| assert!(matches!(quick(&breaker), Err(CallError::NoWorker { .. }))));
        tasks.try_iter().count()
    };
    assert_eq!((tasks_after(10_000), tasks_after(3)), (1024, 3));
}

#[test]
fn an_executor_that_drops_the_task_or_panics_leaves_nobody_waiting() {
    let executors: [fn(Task); 2] = [drop, |_| panic!("shut down")];
    for executor in executors {
        let (breaker, _) = breaker_with(|b| b.executor(executor));
        assert!(matches!(quick(&breaker), Err(CallError::NoWorker { .. })));
        assert_eq!(breaker.snapshot().failures, 0);
    }
}

#[test]
fn a_call_runs_on_the_executor_that_was_given() {
    let (breaker, _) = breaker_with(|b| b.executor(PinnedThread::new("mine")));
    let worker = breaker.call(|| Ok::<_, ()>(std::thread::current()));
    assert_eq!(worker.unwrap().name(), Some("mine"));
}

#[test]
fn a_call_that_overran_is_a_timeout_even_if_it_ended_before_the_caller_looked() {
    let (breaker, clock) = breaker_with(|b| b.executor(|task: Task| task()));
    let (deliver, late) = channel();
    let call = breaker.prepare(move |_| {
        clock.advance(SECOND);
        Ok::<_, ()>(5)
    });
    let answer = call
        .on_late(move |result| deliver.send((result, std::thread::current().id())).unwrap())
        .call();
    assert!(matches!(
        answer,
        Err(CallError::Timeout { counted: true, .. })
    ));
    let (result, thread) = next(&late);
    assert_eq!(result, Ok(5));
    // There it could keep the caller past the timeout, or want a lock that the caller holds.
    assert_ne!(thread, std::thread::current().id());
}

#[test]
fn a_timeout_of_never_waits_as_long_as_it_takes() {
    let (breaker, clock) = breaker_with(|b| b.invocation_timeout(Duration::MAX));
    let mut call = SlowCall::running(&breaker);
    clock.advance(SECOND * u32::MAX);
    call.finish.send(Ok(1)).unwrap();
    assert_eq!(call.answer(), Ok(1));
}

#[test]
fn the_timeout_fires_on_the_system_clock_too() {
    let breaker = Breaker::builder("api").invocation_timeout(Duration::from_millis(20));
    let answer = SlowCall::send(&breaker.build().unwrap()).answer();
    // On a loaded machine the worker may not even start in that time.
    assert!(matches!(
        answer,
        Err(CallError::Timeout { .. } | CallError::NoWorker { .. })
    ));
}

#[test]
fn the_worker_of_a_breaker_with_no_more_traffic_ends() {
    let (breaker, _) = breaker();
    let (exit, exited) = channel();
    let work = move || {
        announce_exit(exit);
        Ok::<_, ()>(())
    };
    breaker.call(work).unwrap();
    next(&exited);
    assert_eq!(quick(&breaker), Ok(7));
}

#[test]
fn a_hung_call_does_not_block_the_drop() {
    let (breaker, clock) = breaker();
    let mut call = SlowCall::running(&breaker);
    clock.advance(SECOND);
    call.answer().unwrap_err();
    drop(breaker);
    call.end_late(Ok(1));
}
