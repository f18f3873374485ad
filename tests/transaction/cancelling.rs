//! Cancelling from outside.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::store::{Reason, StoreErrorKind};
use holdfast::transaction::Cancellation::{Accepted, TooLate};
use holdfast::transaction::Error;
use holdfast::{Retry, Step};

use crate::common::next;
use crate::rig::{Rig, errors, inbox};

on_every_store! {
    fn a_cancel_takes_effect_between_steps(rig) {
        let (tx, gate) = (rig.tx(), rig.gate("S2"));
        let launch = tx.prepare(Vec::new());
        let handle = launch.handle();
        let caller = std::thread::spawn(move || launch.run());
        gate.reached();
        assert_eq!(handle.cancel().unwrap(), Accepted);
        assert_eq!((handle.outcome(), handle.wait_timeout(Duration::ZERO)), (None, None));
        gate.open();
        rig.expect(&caller.join().unwrap(), "S0 S1 S2 U2 U1 U0", Cancelled);
        assert_eq!((handle.wait(), handle.cancel().unwrap()), (Cancelled, Accepted));
        rig.expect_empty_store();
    }

    fn a_long_step_sees_the_cancel_on_any_thread_and_its_undo_is_not_told_to_stop(rig) {
        let gate = rig.gate_then("S1", |_, cx| {
            let token = cx.stop_token();
            std::thread::spawn(move || token.wait()).join().unwrap();
            assert!(cx.is_cancelled());
            Ok(cx.stop_if_asked()?)
        });
        rig.once("U1", |_, cx| Ok(cx.stop_if_asked()?));
        let (tx, (tell, told)) = (rig.tx(), inbox());
        let handle = tx.start(Vec::new(), tell);
        gate.reached();
        gate.open();
        assert_eq!(tx.cancel(handle.run_id()).unwrap(), Accepted);
        let report = next(&told);
        rig.expect(&report, "S0 S1 U1 U0", Cancelled);
        assert!(report.errors().is_empty());
    }

    fn an_acknowledged_cancel_outlives_a_crash(rig) {
        let die = rig.death();
        let (tx, gate) = (rig.tx(), rig.gate_then("S2", move |_, _| die()));
        let handle = tx.start(Vec::new(), drop);
        gate.reached();
        assert_eq!(handle.cancel().unwrap(), Accepted);
        gate.open();
        handle.wait();
        rig.expect(&rig.recover(&rig.tx(), Continue), "U2 U1 U0", Cancelled);
        rig.expect_empty_store();
    }

    fn a_cancel_that_cannot_be_recorded_is_not_acknowledged(rig) {
        let (tx, gate) = (rig.tx(), rig.gate("S0"));
        rig.break_store(|batch| (batch[0].reason == Reason::Signal).then_some(StoreErrorKind::Full));
        let handle = tx.start(Vec::new(), drop);
        gate.reached();
        assert!(matches!(handle.cancel(), Err(Error::Store(_))));
        gate.open();
        assert_eq!(handle.wait(), Cancelled);
    }

    fn a_cancel_is_too_late_at_the_point_of_no_return_and_in_the_posts(rig) {
        let tx = rig.tx_with(&[2], Step::point_of_no_return);
        for (tx, call) in [(&tx, "S2"), (&tx, "S4"), (&rig.tx(), "P0")] {
            let (gate, (tell, told)) = (rig.gate(call), inbox());
            let handle = tx.start(Vec::new(), drop);
            gate.reached();
            handle.start_cancel(tell);
            assert_eq!(next(&told).unwrap(), TooLate);
            gate.open();
            assert_eq!((handle.wait(), handle.cancel().unwrap()), (Success, TooLate));
        }
    }

    fn a_cancel_cuts_a_retrys_wait_short(rig) {
        let tx = rig.tx_with(&[1], |step| step.retry(Retry::forever()));
        for blocking in [true, false] {
            let (launch, (tell, told)) = (rig.fail("S1").tx_with(&[1], |step| step.retry(Retry::forever())).prepare(Vec::new()), inbox());
            let handle = launch.handle();
            if blocking { drop(std::thread::spawn(move || tell(launch.run()))) } else { drop(launch.start(tell)) }
            rig.clock.wait_for_sleeper();
            assert_eq!(handle.cancel().unwrap(), Accepted);
            rig.expect(&next(&told), "S0 S1 U1 U0", Cancelled);
        }
        assert!(matches!(tx.cancel("nobody"), Err(Error::UnknownRun(_))));
    }

    fn a_cancel_in_the_last_step_or_while_going_back_still_undoes_everything(rig) {
        for (call, trace) in [("S5", "S0 S1 S2 S3 S4 S5 U5 U4 U3 U2 U1 U0"), ("U2", "S0 S1 S2 U2 U1 U0")] {
            if call == "U2" {
                rig.ask("S2", |cx| cx.go_back(2));
            }
            let (gate, (tell, told)) = (rig.gate(call), inbox());
            let handle = rig.tx().start(Vec::new(), tell);
            gate.reached();
            assert_eq!(handle.cancel().unwrap(), Accepted);
            gate.open();
            rig.expect(&next(&told), trace, Cancelled);
        }
    }

    fn a_step_that_fails_because_of_the_cancel_is_not_retried(rig) {
        let (gate, (tell, told)) = (rig.gate_then("S0", |_, _| Err("aborted".into())), inbox());
        let handle = rig.tx_with(&[0], |step| step.retry(Retry::forever())).start(Vec::new(), tell);
        gate.reached();
        handle.cancel().unwrap();
        gate.open();
        let report = next(&told);
        rig.expect(&report, "S0 U0", Cancelled);
        assert_eq!(errors(&report), [r#"step "0" failed: aborted"#]);
    }

    fn a_run_that_rests_in_the_store_is_cancelled_by_id(rig) {
        let (tell, told) = inbox();
        let tx = rig.tx().to_builder().on_late_report(tell).build().unwrap();
        rig.crash("S1").run_and_die(&tx);
        assert_eq!(tx.cancel(&tx.runs().unwrap()[0].id).unwrap(), Accepted);
        rig.expect(&next(&told), "U1 U0", Cancelled);
        rig.expect_empty_store();
    }
}

#[test]
fn a_run_that_is_cancelled_before_it_starts_does_nothing() {
    let rig = Rig::memory();
    let launch = rig.tx().prepare(Vec::new());
    assert_eq!(launch.handle().cancel().unwrap(), Accepted);
    rig.expect(&launch.run(), "", Cancelled);
    assert!(rig.writes().is_empty());
    let never_started = rig.tx().prepare(Vec::new()).handle();
    assert_eq!(never_started.wait(), Cancelled);
}

#[test]
fn a_step_that_stops_its_own_token_has_failed() {
    let rig = Rig::memory();
    rig.once("S0", |_, cx| {
        cx.stop_token().stop();
        Ok(cx.stop_if_asked()?)
    });
    rig.expect(&rig.tx().run(Vec::new()), "S0 U0", Failed);
}

#[test]
fn a_cancel_before_a_keyed_start_answers_for_the_run_that_has_the_key() {
    let rig = Rig::memory();
    let tx = rig.fail("S3").tx_with(&[1], Step::point_of_no_return);
    let launch = |key| tx.prepare(Vec::new()).key(key).owned();
    assert_eq!(launch("old").run().outcome(), Stuck);
    for (key, answer, outcome) in [("old", TooLate, Success), ("new", Accepted, Cancelled)] {
        let launch = launch(key);
        assert_eq!(
            (launch.handle().cancel().unwrap(), launch.run().outcome()),
            (answer, outcome)
        );
    }
}

#[test]
fn a_cancel_stays_too_late_until_the_record_has_left_the_point_of_no_return() {
    let (rig, (tell, told)) = (Rig::memory(), inbox());
    let launch = rig
        .fail("S2")
        .tx_with(&[2], Step::point_of_no_return)
        .prepare(Vec::new());
    let mut handle = Some(launch.handle());
    rig.break_store(move |batch| {
        let handle = handle.take_if(|_| batch[0].reason == Reason::Undo)?;
        handle.start_cancel(tell.clone());
        assert_eq!(next(&told).unwrap(), TooLate);
        None
    });
    rig.expect(&launch.run(), "S0 S1 S2 U2 U1 U0", Failed);
}
