//! Retries, backoff, and breakers around steps.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::{Breaker, BreakerState, CallError, Retry, nothing_happened, permanent};

use crate::common::next;
use crate::rig::{Rig, errors, inbox};

const SECOND: Duration = Duration::from_secs(1);
const AT_ONCE: Retry = Retry::times(2).fixed(Duration::ZERO);

on_every_store! {
    fn an_action_an_undo_and_a_post_each_have_their_own_retries(rig) {
        let tx = rig.tx_with(&[1], |step| step.retry(AT_ONCE).retry_undo(AT_ONCE).retry_post(AT_ONCE));
        rig.fail("S1").fail("S1").ask("S1", |cx| { assert_eq!(cx.attempt(), 3); cx.go_forward(5) }).fail("P1");
        let report = tx.run(Vec::new());
        rig.expect(&report, "S0 S1 S1 S1 S5 P0 P1 P1 P5", Success);
        assert!(report.errors().is_empty());

        let report = rig.fail("S1").fail("S1").fail("S1").fail("U1").fail("U1").fail("U1").tx_with(&[1], |step| step.retry(AT_ONCE).retry_undo(AT_ONCE)).run(Vec::new());
        rig.expect(&report, "S0 S1 S1 S1 U1 U1 U1", Stuck);
        assert_eq!(report.errors().len(), 2);
        rig.fail("U1");
        rig.expect(&rig.recover(&tx, Continue), "U1 U1 U0", Failed);
    }

    fn backoff_waits_on_the_clock_and_grows(rig) {
        let tx = rig.tx_with(&[0], |step| step.retry(Retry::times(3).backoff(SECOND, SECOND * 3).no_jitter()));
        for blocking in [true, false] {
            rig.fail("S0").fail("S0").fail("S0").ask("S0", |cx| cx.go_forward(5));
            let (tx, (tell, told)) = (tx.clone(), inbox());
            if blocking { drop(std::thread::spawn(move || tell(tx.run(Vec::new())))) } else { drop(tx.start(Vec::new(), tell)) }
            for wait in [1, 2, 3] {
                assert_eq!(rig.clock.wait_for_sleeper(), SECOND * wait);
                assert_eq!(rig.trace(), "S0");
                rig.clock.advance(SECOND * wait);
            }
            rig.expect(&next(&told), "S0 S5 P0 P5", Success);
        }
    }

    fn a_permanent_error_is_not_retried_and_comes_back_as_itself(rig) {
        rig.once("S1", |_, _| Err(permanent(std::fmt::Error)));
        let report = rig.tx_with(&[1], |step| step.retry(AT_ONCE)).run(Vec::new());
        rig.expect(&report, "S0 S1 U1 U0", Failed);
        assert!(report.errors()[0].downcast_ref::<std::fmt::Error>().is_some() && report.errors()[0].is_permanent());
    }

    fn a_step_that_did_nothing_is_not_undone_unless_an_earlier_attempt_may_have(rig) {
        let tx = rig.tx_with(&[1], |step| step.retry(AT_ONCE));
        rig.always("S1", |_, _| Err(nothing_happened("no stock")));
        rig.expect(&tx.run(Vec::new()), "S0 S1 S1 S1 U0", Failed);
        rig.fail("S1");
        rig.expect(&tx.run(Vec::new()), "S0 S1 S1 S1 U1 U0", Failed);
        rig.crash("S1").run_and_die(&tx);
        rig.once("S1", |_, _| Err(permanent(nothing_happened("no stock"))));
        rig.expect(&rig.recover(&tx, Continue), "S1 U1 U0", Failed);
    }

    fn attempts_outlive_a_crash_and_a_crash_is_not_one(rig) {
        let tx = rig.tx_with(&[1], |step| step.retry(AT_ONCE));
        rig.fail("S1").crash("S1").run_and_die(&tx);
        assert_eq!(tx.runs().unwrap()[0].attempts, 1);
        rig.fail("S1").fail("S1");
        rig.expect(&rig.recover(&tx, Continue), "S1 S1 U1 U0", Failed);
    }
}

#[test]
fn a_crash_while_waiting_to_retry_is_no_death() {
    let rig = Rig::memory();
    let die = rig.death();
    let tx = rig.tx_with(&[1], |step| {
        step.retry(Retry::forever().fixed(Duration::ZERO))
    });
    let dying = tx.to_builder().max_deaths(1).on_progress(move |event| {
        if let holdfast::transaction::Stage::Retrying(_) = event.stage {
            let _ = die();
        }
    });
    let dying = dying.build().unwrap();
    rig.fail("S1").run_and_die(&dying);
    assert_eq!(rig.recover(&dying, Continue).outcome(), Success);
}

fn breaker(rig: &Rig) -> Breaker {
    Breaker::builder("api")
        .error_threshold(2)
        .success_threshold(1)
        .reset_timeout(SECOND * 10)
        .clock(rig.clock.clone())
        .build()
        .unwrap()
}

#[test]
fn a_steps_failures_open_its_breaker_which_then_fails_the_step_without_calling_it() {
    let rig = Rig::memory();
    let breaker = breaker(&rig);
    let tx = rig.tx_with(&[1], |step| step.breaker(breaker.clone()));
    rig.fail("S1").once("S1", |_, _| panic!("on purpose"));
    for _ in 0..2 {
        rig.expect(&tx.run(Vec::new()), "S0 S1 U1 U0", Failed);
    }
    assert_eq!(breaker.state(), BreakerState::Open);
    let report = tx.run(Vec::new());
    rig.expect(&report, "S0 U0", Failed);
    assert!(
        matches!(
            report.errors()[0].downcast_ref::<CallError>(),
            Some(CallError::Open { .. })
        ),
        "{:?}",
        errors(&report)
    );
}

#[test]
fn a_step_with_a_retry_waits_out_an_open_circuit_without_spending_attempts() {
    let rig = Rig::memory();
    let breaker = breaker(&rig);
    let tx = rig.tx_with(&[0], |step| {
        step.breaker(breaker.clone())
            .retry(Retry::times(1).fixed(SECOND))
    });
    rig.ask("S0", |cx| {
        assert_eq!(cx.attempt(), 1);
        cx.go_forward(5);
    });
    breaker.force(BreakerState::Open);
    let (tell, told) = inbox();
    tx.start(Vec::new(), tell);
    assert_eq!(rig.clock.wait_for_sleeper(), SECOND * 10);
    rig.clock.advance(SECOND * 5);
    breaker.force(BreakerState::Open);
    for _ in 0..2 {
        assert_eq!(
            (rig.clock.wait_for_sleeper(), rig.trace().as_str()),
            (SECOND * 5, "")
        );
        rig.clock.advance(SECOND * 5);
    }
    rig.expect(&next(&told), "S0 S5 P0 P5", Success);
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[test]
fn delays_saturate_and_jitter_stays_within_a_half() {
    let huge = Retry::forever().backoff(Duration::MAX, Duration::MAX);
    assert_eq!(huge.delay_after(u32::MAX), Some(Duration::MAX));
    let delays: Vec<_> = (0..200)
        .map(|_| Retry::forever().delay_after(1000).unwrap())
        .collect();
    assert!(
        delays
            .iter()
            .all(|delay| (SECOND * 30..=SECOND * 60).contains(delay))
    );
    assert!(delays.iter().any(|delay| *delay != delays[0]));
}

#[test]
fn a_step_that_waits_for_a_breaker_writes_nothing_meanwhile() {
    let rig = Rig::memory();
    let breaker = breaker(&rig);
    breaker.hold_open();
    let handle = rig
        .tx_with(&[0], |step| step.breaker(breaker.clone()).retry(AT_ONCE))
        .start(Vec::new(), drop);
    rig.clock.wait_for_sleeper();
    rig.writes();
    for _ in 0..5 {
        rig.clock.advance(SECOND * 10);
        rig.clock.wait_for_sleeper();
    }
    assert!(rig.writes().is_empty());
    breaker.force(BreakerState::Closed);
    rig.clock.advance(SECOND * 10);
    assert_eq!(handle.wait(), Success);
}
