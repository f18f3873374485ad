//! Shutting down with runs in flight.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::transaction::{Error, Status};
use holdfast::{Retry, Transaction};

use crate::common::next;
use crate::rig::{Rig, Tx, engine_error, inbox};

/// A transaction that a single counted death would fail.
fn frail(rig: &Rig) -> Tx {
    rig.tx_with(&[1], |step| step.retry(Retry::forever()))
        .to_builder()
        .max_deaths(1)
        .build()
        .unwrap()
}

on_every_store! {
    fn a_run_stops_at_its_next_step_stays_stored_and_counts_no_death(rig) {
        let (tx, (tell, told)) = (frail(rig), inbox());
        let gate = rig.gate_then("S2", |_, cx| { assert!(!cx.stop_token().is_stopped()); Ok(()) });
        tx.start(Vec::new(), tell);
        gate.reached();
        assert!(!tx.shutdown(Duration::ZERO));
        gate.open();
        assert!(tx.shutdown(Duration::MAX));
        let report = next(&told);
        rig.expect(&report, "S0 S1 S2", Stuck);
        assert_eq!(report.status(), Status::Interrupted);

        assert!(matches!(engine_error(&tx.run(Vec::new())), Error::ShutDown));
        assert!(matches!(tx.recover(Continue), Err(Error::ShutDown)));
        rig.expect(&rig.recover(&frail(rig), holdfast::Recovery::Undo), "U2 U1 U0", Cancelled);
        rig.expect_empty_store();
    }

    fn a_long_step_stops_at_its_next_checkpoint(rig) {
        let (tx, (tell, told)) = (frail(rig), inbox());
        let gate = rig.gate_then("S5", |data, cx| { data.push(50); cx.checkpoint(data)?; panic!("it was to stop") });
        tx.start(Vec::new(), tell);
        gate.reached();
        tx.shutdown(Duration::ZERO);
        gate.open();
        assert!(next(&told).errors().is_empty());
        assert_eq!(rig.recover(&frail(rig), Continue).into_result().unwrap(), [0, 1, 2, 3, 4, 50, 5]);
    }

    fn a_run_that_misses_the_deadline_counts_no_death_that_once(rig) {
        let die = rig.death();
        let (tx, gate) = (frail(rig), rig.gate_then("S2", move |_, _| die()));
        let handle = tx.start(Vec::new(), drop);
        gate.reached();
        let closer = std::thread::spawn(move || tx.shutdown(Duration::from_secs(5)));
        rig.clock.advance(rig.clock.wait_for_sleeper());
        assert!(!closer.join().unwrap());
        gate.open();
        handle.wait();

        let _ = rig.crash("S2").recover(&frail(rig), Continue);
        assert_eq!(rig.trace(), "S2");
        rig.expect(&rig.recover(&frail(rig), Continue), "U2 U1 U0", Failed);
    }

    fn a_run_that_waits_to_retry_stops_at_once(rig) {
        let (tx, (tell, told)) = (frail(rig), inbox());
        rig.fail("S1");
        tx.start(Vec::new(), tell);
        rig.clock.wait_for_sleeper();
        assert!(tx.shutdown(Duration::MAX));
        rig.expect(&next(&told), "S0 S1", Stuck);
        assert_eq!(rig.recover(&frail(rig), Continue).outcome(), Success);
    }

    fn a_run_that_is_being_undone_stops_at_its_next_undo(rig) {
        let (tx, gate, (tell, told)) = (frail(rig), rig.fail("S2").gate("U2"), inbox());
        tx.start(Vec::new(), tell);
        gate.reached();
        tx.shutdown(Duration::ZERO);
        gate.open();
        rig.expect(&next(&told), "S0 S1 S2 U2", Stuck);
        rig.expect(&rig.recover(&frail(rig), Continue), "U1 U0", Failed);
    }
}

#[test]
fn without_a_store_a_shutdown_cancels() {
    let rig = Rig::memory();
    let (tx, gate) = (
        Transaction::builder("bare")
            .steps((0..3).map(|id| rig.step(id)))
            .build()
            .unwrap(),
        rig.gate("S1"),
    );
    let handle = tx.start(Vec::new(), drop);
    gate.reached();
    assert!(!tx.shutdown(Duration::ZERO));
    gate.open();
    assert_eq!(
        (handle.wait(), rig.trace().as_str()),
        (Cancelled, "S0 S1 U1 U0")
    );
}

#[test]
fn a_shutdown_between_attempts_does_not_pass_the_point_of_no_return() {
    let rig = Rig::memory();
    let make = || {
        rig.tx_with(&[2], |step| {
            step.point_of_no_return().retry(Retry::forever())
        })
    };
    let tx = make();
    rig.fail("S2");
    tx.start(Vec::new(), drop);
    rig.clock.wait_for_sleeper();
    assert!(tx.shutdown(Duration::MAX));
    rig.expect(
        &rig.recover(&make(), holdfast::Recovery::Undo),
        "U2 U1 U0",
        Cancelled,
    );
}

#[test]
fn a_check_that_stops_for_a_shutdown_is_asked_again_by_the_next_recovery() {
    let (rig, (tell, told)) = (Rig::memory(), inbox());
    let make = || {
        rig.tx_with(&[5], |step| {
            rig.checked(step, &[holdfast::transaction::Check::Done])
        })
    };
    let (tx, gate) = (make(), rig.gate_then("C5", |_, cx| Ok(cx.stop_if_asked()?)));
    rig.crash("S5").run_and_die(&tx);
    tx.recovery(Continue).start(tell);
    gate.reached();
    tx.shutdown(Duration::ZERO);
    gate.open();
    assert_eq!(next(&told).unwrap()[0].status(), Status::Interrupted);
    rig.expect(
        &rig.recover(&make(), Continue),
        "C5 P0 P1 P2 P3 P4 P5",
        Success,
    );
}
