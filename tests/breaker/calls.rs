//! Panics, classifiers, the limit on concurrent calls, and retrying.

use std::io::{self, ErrorKind};
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use holdfast::BreakerState::{Closed, HalfOpen, Open};
use holdfast::breaker::{BreakerBuilder, CountAs};
use holdfast::clock::Clock;
use holdfast::testing::ManualClock;
use holdfast::{BoxError, Breaker, CallError, Outcome, Retry, Step, Transaction, permanent};

use crate::{RESET, SECOND, SlowCall, breaker, breaker_with, fail, succeed};

#[derive(Debug, thiserror::Error)]
#[error("cannot load")]
struct Load(#[source] io::Error);

fn expecting_errors(builder: BreakerBuilder) -> BreakerBuilder {
    builder.classify(|error: &io::Error| match error.kind() {
        ErrorKind::NotFound => CountAs::Success,
        ErrorKind::Interrupted => CountAs::Nothing,
        _ => CountAs::Failure,
    })
}

fn io_error(breaker: &Breaker, kind: ErrorKind) -> Result<(), CallError<io::Error>> {
    breaker.call(move || Err(kind.into()))
}

#[test]
fn a_panic_counts_as_a_failure_and_reaches_the_caller_as_it_was() {
    let (breaker, _) = breaker();
    let work = || -> Result<(), ()> { std::panic::panic_any(42_u8) };
    let timed = catch_unwind(|| breaker.call(work)).unwrap_err();
    let inline = catch_unwind(|| breaker.call_inline(work)).unwrap_err();
    assert_eq!(
        [timed.downcast_ref(), inline.downcast_ref()],
        [Some(&42_u8); 2]
    );
    assert_eq!((breaker.state(), breaker.snapshot().failures), (Open, 2));
}

#[test]
fn a_permit_held_by_a_thread_that_panics_is_a_failure() {
    let (breaker, _) = breaker();
    let permit = breaker.permit().unwrap();
    let holder = std::thread::spawn(move || {
        let _permit = permit;
        panic!("boom");
    });
    holder.join().unwrap_err();
    assert_eq!(breaker.snapshot().failures, 1);
}

#[test]
fn successes_of_a_closed_circuit_read_no_clock() {
    struct Counting(Arc<AtomicUsize>);
    impl Clock for Counting {
        fn now(&self) -> SystemTime {
            SystemTime::UNIX_EPOCH + self.monotonic()
        }
        fn monotonic(&self) -> Duration {
            self.0.fetch_add(1, SeqCst);
            Duration::ZERO
        }
    }
    let reads = Arc::new(AtomicUsize::new(0));
    let clock = Counting(reads.clone());
    let (breaker, _) = breaker_with(|b| b.clock(clock).failure_rate(0.5, 10).max_concurrent(1));
    fail(&breaker).unwrap_err();
    assert_eq!(reads.swap(0, SeqCst), 1);
    succeed(&breaker).unwrap();
    breaker.permit().unwrap().success();
    assert_eq!((breaker.state(), reads.load(SeqCst)), (Closed, 0));
}

#[test]
fn an_expected_error_counts_as_a_success_or_as_nothing_and_still_reaches_the_caller() {
    for (kind, state) in [
        (ErrorKind::NotFound, Closed),
        (ErrorKind::Interrupted, Open),
    ] {
        let (breaker, _) = breaker_with(expecting_errors);
        io_error(&breaker, ErrorKind::TimedOut).unwrap_err();
        assert!(matches!(io_error(&breaker, kind), Err(CallError::Failed(e)) if e.kind() == kind));
        assert_eq!(breaker.state(), Closed);
        io_error(&breaker, ErrorKind::TimedOut).unwrap_err();
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn a_classifier_finds_its_type_in_a_box_behind_a_mark_and_among_sources() {
    let (breaker, _) = breaker_with(expecting_errors);
    let missing = || io::Error::from(ErrorKind::NotFound);
    let errors: [BoxError; 4] = [
        missing().into(),
        permanent(missing()),
        Load(missing()).into(),
        permanent(Load(missing())),
    ];
    for error in errors {
        assert_eq!(breaker.permit().unwrap().error(&*error), CountAs::Success);
        breaker.call_inline(|| Err::<(), _>(error)).unwrap_err();
    }
    assert_eq!(breaker.snapshot().successes, 8);
    assert_eq!(
        breaker.permit().unwrap().error(&std::fmt::Error),
        CountAs::Failure
    );
}

#[test]
fn an_error_that_is_its_own_source_does_not_hang_the_classifier() {
    #[derive(Debug)]
    struct Cycle;
    impl std::fmt::Display for Cycle {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("cycle")
        }
    }
    impl std::error::Error for Cycle {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(self)
        }
    }
    let ((breaker, _), (done, counted)) =
        (breaker_with(expecting_errors), std::sync::mpsc::channel());
    std::thread::spawn(move || done.send(breaker.permit().unwrap().error(&Cycle)));
    assert_eq!(crate::common::next(&counted), CountAs::Failure);
}

#[test]
fn a_classifier_can_be_for_any_type_and_its_panic_is_a_failure() {
    let (breaker, _) = breaker_with(|b| {
        expecting_errors(b).classify_value(|status: &u16| match status {
            404 => CountAs::Success,
            _ => panic!("unknown status"),
        })
    });
    for status in [404_u16, 500] {
        assert_eq!(
            breaker.call_inline(|| Err::<(), _>(status)),
            Err(CallError::Failed(status))
        );
    }
    assert_eq!(
        (breaker.snapshot().successes, breaker.snapshot().failures),
        (1, 1)
    );
}

#[test]
fn one_call_can_classify_its_own_result() {
    let (breaker, _) = breaker();
    let text = String::from("borrowed");
    let borrowed = breaker.call_inline_with(|| Err::<(), _>(text.as_str()), |_| CountAs::Nothing);
    assert_eq!(borrowed, Err(CallError::Failed("borrowed")));
    let unavailable = breaker
        .prepare(|_| Ok::<_, ()>(503))
        .classify(|_| CountAs::Failure);
    assert_eq!(unavailable.call(), Ok(503));
    assert_eq!(
        (breaker.snapshot().ignored, breaker.snapshot().failures),
        (1, 1)
    );
}

#[test]
fn the_limit_on_concurrent_calls_counts_permits_and_abandoned_calls() {
    let (breaker, clock) = breaker_with(|b| b.max_concurrent(2));
    let (_permit, mut call) = (breaker.permit().unwrap(), SlowCall::running(&breaker));
    assert!(matches!(
        succeed(&breaker),
        Err(CallError::Busy { limit: 2, .. })
    ));
    clock.advance(SECOND);
    call.answer().unwrap_err();
    breaker.force(HalfOpen);
    assert!(breaker.permit().unwrap_err().retry_after().is_some());
    call.end_late(Ok(1));
    assert_eq!(
        succeed(&breaker),
        Ok(7),
        "the refused call did not keep the trial slot"
    );
}

#[test]
fn retrying_waits_out_an_open_circuit_without_spending_attempts() {
    let clock = ManualClock::automatic();
    let (breaker, _) = breaker_with(|b| b.clock(clock.clone()));
    let mut times = Vec::new();
    let mut attempt = || {
        times.push(clock.monotonic());
        Err::<(), _>("down")
    };
    let answer = breaker.retry(Retry::times(3).fixed(SECOND), || {
        breaker.call_inline(&mut attempt)
    });
    assert_eq!(answer, Err(CallError::Failed("down")));
    assert_eq!(
        times,
        [Duration::ZERO, SECOND, SECOND + RESET, SECOND + RESET * 2]
    );
}

#[test]
fn retrying_stops_at_an_expected_or_a_permanent_error() {
    for error in [
        io::Error::from(ErrorKind::NotFound).into(),
        permanent("no such card"),
    ] {
        let (breaker, _) = breaker_with(|b| expecting_errors(b).clock(ManualClock::automatic()));
        let mut once = Some(error);
        let mut attempt = || Err::<(), BoxError>(once.take().expect("only one attempt"));
        let answer = breaker.retry(Retry::times(3), || breaker.call_inline(&mut attempt));
        assert!(matches!(answer, Err(CallError::Failed(_))));
    }
}

#[test]
fn a_call_error_goes_through_the_question_mark_whatever_it_holds() {
    let (breaker, _) = breaker_with(|b| b.error_threshold(1));
    let step =
        || -> Result<(), BoxError> { Ok(breaker.call(|| Err::<(), BoxError>("down".into()))?) };
    assert_eq!(step().unwrap_err().to_string(), "down");
    assert_eq!(
        step().unwrap_err().to_string(),
        "breaker \"api\" is open; try again in 10.0s"
    );
    let boxed = succeed(&breaker).unwrap_err().into_boxed();
    assert_eq!(
        boxed.downcast_ref::<CallError>().unwrap().retry_after(),
        Some(RESET)
    );
}

#[test]
fn a_step_waits_out_its_open_breaker_and_reports_to_it() {
    let clock = ManualClock::automatic();
    let (breaker, _) = breaker_with(|b| b.clock(clock.clone()).success_threshold(1));
    breaker.force(Open);
    let step = Step::new("fetch", |(): &mut (), _| Ok(())).breaker(breaker.clone());
    let builder = Transaction::builder("page").clock(clock.clone());
    let page = builder.step(step.retry(Retry::times(1))).build().unwrap();
    assert_eq!(page.run(()).outcome(), Outcome::Success);
    assert_eq!((breaker.state(), clock.monotonic()), (Closed, RESET));
}
