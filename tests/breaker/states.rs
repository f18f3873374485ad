//! Closed, open and half-open, and the ways between them.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use holdfast::BreakerState::{Closed, HalfOpen, Open};
use holdfast::CallError;

use crate::{RESET, SECOND, TICK, breaker, breaker_with, fail, refusal, succeed};

#[test]
fn by_default_two_errors_open_it_for_ten_seconds_and_two_successes_close_it() {
    let (breaker, clock) = breaker();
    assert_eq!(fail(&breaker), Err(CallError::Failed("down")));
    assert_eq!(breaker.state(), Closed);
    assert_eq!(fail(&breaker), Err(CallError::Failed("down")));
    assert_eq!(breaker.state(), Open);
    clock.advance(RESET - TICK);
    assert_eq!(breaker.state(), Open);
    clock.advance(TICK);
    assert_eq!(breaker.state(), HalfOpen);
    assert_eq!(succeed(&breaker), Ok(7));
    assert_eq!(breaker.state(), HalfOpen);
    assert_eq!(succeed(&breaker), Ok(7));
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn a_success_on_any_thread_clears_the_count() {
    let (breaker, _) = breaker();
    for _ in 0..40 {
        fail(&breaker).unwrap_err();
        std::thread::scope(|scope| drop(scope.spawn(|| succeed(&breaker).unwrap())));
    }
    assert_eq!(
        (breaker.state(), breaker.snapshot().successes),
        (Closed, 40)
    );
}

#[test]
fn refusals_say_how_long_is_left_and_neither_count_nor_extend_it() {
    let (breaker, clock) = breaker();
    breaker.force(Open);
    for left in (1..=10).rev() {
        assert_eq!(refusal(&breaker), SECOND * left);
        clock.advance(SECOND);
    }
    assert_eq!(
        (breaker.state(), breaker.snapshot().failures),
        (HalfOpen, 0)
    );
}

#[test]
fn one_failed_trial_opens_it_again_and_earlier_successes_are_forgotten() {
    let (breaker, clock) = breaker();
    breaker.force(HalfOpen);
    succeed(&breaker).unwrap();
    assert_eq!(fail(&breaker), Err(CallError::Failed("down")));
    assert_eq!(refusal(&breaker), RESET);
    clock.advance(RESET);
    succeed(&breaker).unwrap();
    assert_eq!(breaker.state(), HalfOpen);
}

#[test]
fn a_hundred_threads_that_arrive_when_half_open_get_one_trial() {
    let (breaker, clock) = breaker();
    breaker.force(Open);
    clock.advance(RESET);
    let start = Barrier::new(100);
    let answers: Vec<_> = std::thread::scope(|scope| {
        let arrive = || {
            start.wait();
            breaker.permit()
        };
        let threads: Vec<_> = (0..100).map(|_| scope.spawn(arrive)).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    });
    let is_open = |answer: &&Result<_, _>| matches!(answer, Err(CallError::Open { .. }));
    assert_eq!(answers.iter().filter(is_open).count(), 99);
    assert!(answers.iter().flatten().next().unwrap().is_trial());
    assert_eq!(refusal(&breaker), Duration::from_millis(100));
}

#[test]
fn sixty_four_threads_against_a_flapping_dependency_never_see_two_trials_at_once() {
    // The clock never runs far enough for a trial to lose its slot.
    let (breaker, clock) = breaker_with(|b| b.trial_timeout(Duration::MAX));
    let (in_trial, overlapped) = (AtomicBool::new(false), AtomicBool::new(false));
    let (calls, trials) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let hammer = || {
        while trials.load(SeqCst) < 300 {
            let Ok(permit) = breaker.permit() else {
                clock.advance(SECOND);
                std::thread::yield_now();
                continue;
            };
            if permit.is_trial() {
                overlapped.fetch_or(in_trial.swap(true, SeqCst), SeqCst);
                trials.fetch_add(1, SeqCst);
                std::thread::yield_now();
                in_trial.store(false, SeqCst);
            }
            match calls.fetch_add(1, SeqCst) % 10 {
                ..6 => permit.success(),
                _ => permit.failure(),
            }
        }
    };
    std::thread::scope(|scope| (0..64).for_each(|_| drop(scope.spawn(hammer))));
    assert!(!overlapped.into_inner());
    let totals = breaker.snapshot();
    assert!(totals.times_opened > 50);
    assert_eq!(
        totals.successes + totals.failures,
        calls.into_inner() as u64
    );
}

#[test]
fn a_dropped_permit_frees_the_slot_and_counts_as_nothing() {
    let (breaker, _) = breaker();
    breaker.force(HalfOpen);
    for _ in 0..3 {
        drop(breaker.permit().unwrap());
    }
    assert_eq!((breaker.state(), breaker.snapshot().ignored), (HalfOpen, 3));
}

#[test]
fn a_trial_that_panics_opens_it_and_the_next_trial_gets_the_slot() {
    let (breaker, clock) = breaker();
    breaker.force(HalfOpen);
    std::panic::catch_unwind(|| breaker.call_inline::<(), ()>(|| panic!("boom"))).unwrap_err();
    assert_eq!(breaker.state(), Open);
    clock.advance(RESET);
    assert_eq!(succeed(&breaker), Ok(7));
}

#[test]
fn a_trial_that_never_ends_loses_its_slot_in_time() {
    let (breaker, clock) = breaker();
    breaker.force(HalfOpen);
    let slow = breaker.permit().unwrap();
    clock.advance(RESET - TICK);
    refusal(&breaker);
    clock.advance(TICK);
    let next = breaker.permit().unwrap();
    slow.success();
    refusal(&breaker);
    next.success();
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn a_call_from_before_a_transition_does_not_count_after_it() {
    for state in [Closed, Open, HalfOpen] {
        let (breaker, _) = breaker_with(|b| b.error_threshold(1).success_threshold(1));
        let (good, bad) = (breaker.permit().unwrap(), breaker.permit().unwrap());
        breaker.force(state);
        good.success();
        assert_eq!(breaker.state(), state);
        bad.failure();
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn an_old_success_does_not_clear_the_new_count() {
    let (breaker, _) = breaker();
    let old = breaker.permit().unwrap();
    breaker.force(Closed);
    fail(&breaker).unwrap_err();
    old.success();
    fail(&breaker).unwrap_err();
    assert_eq!(breaker.state(), Open);
}

#[test]
fn forcing_starts_the_counts_and_the_timer_afresh() {
    let (breaker, clock) = breaker();
    fail(&breaker).unwrap_err();
    breaker.force(Closed);
    fail(&breaker).unwrap_err();
    assert_eq!(breaker.state(), Closed);

    breaker.force(Open);
    clock.advance(SECOND * 9);
    breaker.force(Open);
    assert_eq!(refusal(&breaker), RESET);
    clock.advance(RESET);

    succeed(&breaker).unwrap();
    breaker.force(HalfOpen);
    succeed(&breaker).unwrap();
    assert_eq!(breaker.state(), HalfOpen);
}

#[test]
fn a_circuit_that_is_held_open_stays_so_until_it_is_forced() {
    let (breaker, clock) = breaker();
    breaker.hold_open();
    clock.advance(Duration::MAX);
    assert_eq!((breaker.state(), refusal(&breaker)), (Open, RESET));
    breaker.force(Closed);
    assert_eq!(succeed(&breaker), Ok(7));
}

#[test]
fn the_reset_timeout_doubles_up_to_its_limit_until_the_circuit_closes() {
    let (breaker, clock) = breaker_with(|b| b.error_threshold(1).max_reset_timeout(SECOND * 50));
    for seconds in [10, 20, 40, 50, 50] {
        fail(&breaker).unwrap_err();
        assert_eq!(refusal(&breaker), SECOND * seconds);
        clock.advance(SECOND * seconds);
    }
    succeed(&breaker).and(succeed(&breaker)).unwrap();
    fail(&breaker).unwrap_err();
    assert_eq!(refusal(&breaker), RESET);
}

#[test]
fn a_failure_rate_applies_once_there_are_enough_calls() {
    let (breaker, _) = breaker_with(|b| b.failure_rate(0.5, 10).minimum_calls(6));
    for call in [fail, fail, succeed, succeed, succeed] {
        let _ = call(&breaker);
    }
    assert_eq!(breaker.snapshot().failure_rate, None);
    assert_eq!(fail(&breaker), Err(CallError::Failed("down")));
    assert_eq!(breaker.state(), Open);
}

#[test]
fn old_failures_leave_the_window() {
    let (breaker, _) = breaker_with(|b| b.failure_rate(0.5, 10));
    for _ in 0..20 {
        (0..4).for_each(|_| drop(fail(&breaker)));
        (0..6).for_each(|_| drop(succeed(&breaker)));
        assert_eq!(breaker.snapshot().failure_rate, Some(0.4));
    }
}
