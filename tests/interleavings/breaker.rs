//! The timeout hand-off and the half-open trial.

use std::sync::Arc;
use std::time::Duration;

use holdfast::BreakerState::{Closed, HalfOpen, Open};
use holdfast::breaker::{BreakerBuilder, BreakerSnapshot};
use holdfast::executor::Task;
use holdfast::testing::ManualClock;
use holdfast::{Breaker, CallError};
use shuttle::sync::Mutex;
use shuttle::sync::mpsc::channel;
use shuttle::thread;

use crate::explore;

const SECOND: Duration = Duration::from_secs(1);

fn builder(clock: &ManualClock) -> BreakerBuilder {
    Breaker::builder("api").clock(clock.clone())
}

fn on_threads<T: Send + 'static>(
    count: usize,
    body: impl Fn() -> T + Clone + Send + 'static,
) -> Vec<T> {
    let threads: Vec<_> = (0..count).map(|_| thread::spawn(body.clone())).collect();
    threads.into_iter().map(|t| t.join().unwrap()).collect()
}

#[test]
fn a_result_is_returned_or_late_or_never_made_and_the_call_counts_once() {
    let endings = Arc::new(std::sync::Mutex::new([false; 4]));
    let reached = endings.clone();
    explore(move || {
        let clock = ManualClock::new();
        let breaker = builder(&clock).max_concurrent(1).build().unwrap();
        let time = thread::spawn(move || (0..3).for_each(|_| clock.advance(SECOND / 2)));
        let ((start, started), (deliver, late)) = (channel(), channel());
        let call = breaker.prepare(move |stop| start.send(stop.clone()).map(|()| 7));
        let answer = call
            .on_late(move |result| deliver.send(result.ok()).unwrap())
            .call();
        let (stop, late) = (started.recv().ok(), late.recv().ok().flatten());
        time.join().unwrap();

        // The timer's thread may be the one that counts a call that started late.
        let all =
            |seen: &BreakerSnapshot| seen.successes + seen.failures + seen.ignored + seen.refused;
        while all(&breaker.snapshot()) == 0 {
            thread::yield_now();
        }
        let seen = breaker.snapshot();
        let (ending, expected, total) = match answer {
            Ok(7) => (0, (Some(false), None), seen.successes),
            Err(CallError::NoWorker { .. }) => (1, (None, None), seen.refused),
            Err(CallError::Timeout { counted: true, .. }) => {
                (2, (Some(true), Some(7)), seen.timeouts)
            }
            Err(CallError::Timeout { .. }) => {
                (3, (Some(true), Some(7)), seen.ignored + seen.timeouts)
            }
            other => panic!("{other:?}"),
        };
        assert_eq!((stop.map(|stop| stop.is_stopped()), late), expected);
        assert_eq!((total, all(&seen), seen.abandoned), (1, 1, 0));
        breaker.permit().expect("the call has left").success();
        reached.lock().unwrap()[ending] = true;
    });
    assert_eq!(*endings.lock().unwrap(), [true; 4]);
}

#[test]
fn a_call_that_waits_for_its_stop_token_gets_it() {
    explore(|| {
        let clock = ManualClock::new();
        let breaker = builder(&clock).error_threshold(1).build().unwrap();
        let call = breaker.prepare(move |stop| {
            clock.advance(SECOND);
            stop.wait();
            Ok::<_, ()>(())
        });
        assert!(matches!(
            call.call(),
            Err(CallError::Timeout { counted: true, .. })
        ));
        assert_eq!(breaker.state(), Open);
    });
}

#[test]
fn a_task_dropped_on_another_thread_wakes_its_caller() {
    explore(|| {
        let refuse = |task: Task| drop(thread::spawn(move || drop(task)));
        let breaker = builder(&ManualClock::new())
            .executor(refuse)
            .build()
            .unwrap();
        let answer = breaker.call(|| Ok::<_, ()>(()));
        assert!(matches!(answer, Err(CallError::NoWorker { .. })));
    });
}

#[test]
fn threads_that_find_the_reset_timeout_over_get_one_trial() {
    explore(|| {
        let clock = ManualClock::new();
        let breaker = builder(&clock).build().unwrap();
        breaker.force(Open);
        clock.advance(SECOND * 10);
        let permits = on_threads(3, move || breaker.permit().ok());
        assert_eq!(permits.iter().flatten().count(), 1);
    });
}

#[test]
fn trials_never_overlap_and_close_the_circuit_at_the_threshold() {
    explore(|| {
        let breaker = builder(&ManualClock::new()).build().unwrap();
        breaker.force(HalfOpen);
        let (same, alone) = (breaker.clone(), Arc::new(Mutex::new(())));
        let trials = on_threads(4, move || {
            let permit = same.permit().ok().filter(|permit| permit.is_trial())?;
            drop(alone.try_lock().expect("no other trial"));
            permit.success();
            Some(())
        });
        let trials = trials.iter().flatten().count();
        assert!(matches!(
            (trials, breaker.state()),
            (1, HalfOpen) | (2, Closed)
        ));
    });
}

#[test]
fn racing_failures_open_it_once_and_listeners_hear_transitions_in_order() {
    explore(|| {
        let (tell, heard) = channel();
        let listening =
            builder(&ManualClock::new()).on_transition(move |t| tell.send((t.from, t.to)).unwrap());
        let breaker = listening.build().unwrap();
        let same = breaker.clone();
        on_threads(3, move || same.call_inline(|| Err::<(), _>(())));
        let same = breaker.clone();
        on_threads(2, move || same.force(HalfOpen));
        drop(breaker);
        let heard: Vec<_> = heard.iter().collect();
        assert_eq!(
            heard,
            [(Closed, Open), (Open, HalfOpen), (HalfOpen, HalfOpen)]
        );
    });
}
