//! Listeners, the log and the counters.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use holdfast::Breaker;
use holdfast::BreakerState::{Closed, HalfOpen, Open};
use holdfast::breaker::{Cause, Subscription, Transition};

use crate::{RESET, breaker, breaker_with, fail, refusal, succeed};

pub fn listen(breaker: &Breaker) -> (Subscription, Receiver<Transition>) {
    let (tell, heard) = channel();
    (
        breaker.subscribe(move |change| tell.send(change.clone()).unwrap()),
        heard,
    )
}

#[test]
fn listeners_hear_every_transition_with_its_cause() {
    let (tell, heard) = channel();
    let (breaker, clock) =
        breaker_with(|b| b.on_transition(move |t| tell.send((t.from, t.to, t.cause)).unwrap()));
    fail(&breaker).or(fail(&breaker)).unwrap_err();
    clock.advance(RESET);
    fail(&breaker).unwrap_err();
    clock.advance(RESET);
    succeed(&breaker).and(succeed(&breaker)).unwrap();
    breaker.force(Closed);
    breaker.hold_open();
    let expected = [
        (Closed, Open, Cause::Failures),
        (Open, HalfOpen, Cause::ResetTimeout),
        (HalfOpen, Open, Cause::TrialFailed),
        (Open, HalfOpen, Cause::ResetTimeout),
        (HalfOpen, Closed, Cause::TrialsSucceeded),
        (Closed, Closed, Cause::Forced),
        (Closed, Open, Cause::Held),
    ];
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), expected);
}

#[test]
fn transitions_from_many_threads_are_heard_in_order() {
    let (breaker, _) = breaker();
    let (_subscription, heard) = listen(&breaker);
    let force = || {
        [Open, HalfOpen, Closed]
            .repeat(100)
            .into_iter()
            .for_each(|s| breaker.force(s))
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(force))));
    let heard: Vec<_> = heard.try_iter().collect();
    assert_eq!(heard.len(), 2400);
    assert!(heard.windows(2).all(|pair| pair[0].to == pair[1].from));
}

#[test]
fn a_listener_may_call_the_breaker_or_panic() {
    let (breaker, _) = breaker();
    let same = breaker.clone();
    let _meddler = breaker.subscribe(move |change| {
        if change.to == Open {
            refusal(&same);
            same.force(Closed);
        }
        panic!("a bad listener");
    });
    let (_subscription, heard) = listen(&breaker);
    breaker.force(Open);
    assert_eq!(
        heard.try_iter().map(|t| t.to).collect::<Vec<_>>(),
        [Open, Closed]
    );
    assert_eq!(succeed(&breaker), Ok(7));
}

#[test]
fn dropping_a_subscription_drops_its_listener() {
    let (breaker, _) = breaker();
    let owned = Arc::new(());
    let held = owned.clone();
    drop(breaker.subscribe(move |_| drop(held.clone())));
    assert_eq!(Arc::strong_count(&owned), 1);
}

#[test]
fn every_transition_is_logged_on_one_line_without_the_error() {
    struct Lines(Mutex<Vec<String>>);
    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            let line = format!("{} {}", record.level(), record.args());
            if line.contains("logged") {
                self.0.lock().unwrap().push(line);
            }
        }
        fn flush(&self) {}
    }
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Info);

    let breaker = Breaker::builder("logged\n")
        .reset_timeout(RESET * 1000)
        .build()
        .unwrap();
    fail(&breaker).or(fail(&breaker)).unwrap_err();
    breaker.force(HalfOpen);
    let expected = [
        r#"WARN breaker "logged\n" went from closed to open: too many calls failed"#,
        r#"INFO breaker "logged\n" went from open to half-open: it was forced"#,
    ];
    assert_eq!(*LINES.0.lock().unwrap(), expected);
}

#[test]
fn the_snapshot_counts_every_call_once() {
    let (breaker, _) = breaker();
    (0..5).for_each(|_| drop(succeed(&breaker)));
    drop(breaker.permit());
    breaker.permit().unwrap().timed_out();
    assert_eq!(breaker.snapshot().consecutive_failures, 1);
    (0..4).for_each(|_| drop(fail(&breaker)));
    let seen = breaker.snapshot();
    assert_eq!(
        (seen.state, seen.retry_after, seen.times_opened),
        (Open, Some(RESET), 1)
    );
    let calls = [
        seen.successes,
        seen.ignored,
        seen.failures,
        seen.timeouts,
        seen.refused,
    ];
    assert_eq!(calls, [5, 1, 2, 1, 3]);
}

#[test]
fn no_success_is_lost_among_threads_that_come_and_go() {
    let (breaker, _) = breaker();
    let all = std::sync::Barrier::new(40);
    let count = || {
        succeed(&breaker).unwrap();
        all.wait();
        (1..10_000).for_each(|_| drop(succeed(&breaker)));
    };
    for _ in 0..3 {
        std::thread::scope(|scope| (0..40).for_each(|_| drop(scope.spawn(count))));
    }
    assert_eq!(breaker.snapshot().successes, 1_200_000);
}
