//! Runs that wait in the store for an input or a deadline.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::{Continue, Restart, Undo};
use holdfast::clock::Clock;
use holdfast::transaction::{Cancellation, Error, Status};
use holdfast::{Step, Transaction};

use crate::common::next;
use crate::rig::{Rig, engine_error, inbox};

const HOUR: Duration = Duration::from_secs(3600);
const REST: &str = "S4 S5 P0 P1 P2 P3 P4 P5";

/// Step 4 waits for a number, or notes 0 when its time runs out.
fn ask(rig: &Rig, wait: Duration) {
    rig.always("S4", move |data, cx| {
        match cx.input()? {
            Some(answer) => data.push(answer),
            None if cx.deadline_passed() => data.push(0),
            None => cx.suspend_for(wait),
        }
        Ok(())
    });
}

on_every_store! {
    fn a_parked_run_outlives_restarts_and_recoveries_until_it_is_resumed(rig) {
        ask(rig, Duration::MAX);
        let parked = rig.tx().run(Vec::new());
        rig.expect(&parked, "S0 S1 S2 S3 S4", Stuck);
        assert_eq!(parked.status(), Status::Suspended { until: None });
        for mode in [Continue, Restart, Undo] {
            assert!(rig.tx().recover(mode).unwrap().is_empty());
        }
        assert_eq!(rig.tx().runs().unwrap()[0].status, parked.status());

        let report = rig.tx().resume(parked.run_id(), 42).unwrap().unwrap();
        rig.expect(&report, REST, Success);
        assert!(report.data().unwrap().contains(&42) && !report.is_recovered());
        assert!(matches!(rig.tx().resume(parked.run_id(), 43), Err(Error::UnknownRun(_))));
        rig.expect_empty_store();
    }

    fn a_resume_that_comes_early_is_not_lost(rig) {
        ask(rig, Duration::MAX);
        let tx = rig.tx();
        // The second transaction stands for another process.
        for resumer in [tx.clone(), rig.tx()] {
            let (gate, (tell, told)) = (rig.gate("S1"), inbox());
            let handle = tx.start(Vec::new(), tell);
            gate.reached();
            assert!(resumer.resume(handle.run_id(), 42).unwrap().is_none());
            assert!(matches!(resumer.resume(handle.run_id(), 43), Err(Error::AlreadyResumed(_))));
            gate.open();
            let report = next(&told);
            rig.expect(&report, &format!("S0 S1 S2 S3 S4 {REST}"), Success);
            assert!(report.data().unwrap().contains(&42));
            rig.expect_empty_store();
        }
    }

    fn an_input_outlives_a_crash_before_or_after_it_is_taken(rig) {
        ask(rig, Duration::MAX);
        let tx = rig.tx();
        rig.crash("S1").run_and_die(&tx);
        assert!(tx.resume(&tx.runs().unwrap()[0].id, 42).unwrap().is_none());
        let _ = rig.ask("S4", |cx| cx.suspend()).crash("S4").recover(&tx, Continue);
        let report = rig.recover(&tx, Continue);
        rig.expect(&report, REST, Success);
        assert!(report.data().unwrap().contains(&42));
    }

    fn an_input_that_is_never_taken_goes_with_its_run(rig) {
        let tx = rig.tx();
        for resumer in [tx.clone(), rig.tx()] {
            let gate = rig.gate("S1");
            let handle = tx.start(Vec::new(), drop);
            gate.reached();
            resumer.resume(handle.run_id(), 42).unwrap();
            gate.open();
            assert_eq!(handle.wait(), Success);
        }
        assert!(tx.recover(Continue).unwrap().is_empty());
        rig.expect_empty_store();
    }

    fn a_deadline_wakes_the_run_with_no_input(rig) {
        ask(rig, HOUR);
        let (tell, told) = inbox();
        let late = || rig.tx().to_builder().on_late_report(tell.clone()).build().unwrap();
        for restart in [false, true] {
            let mut tx = late();
            assert_eq!(tx.run(Vec::new()).status(), Status::Suspended { until: Some(rig.clock.now() + HOUR) });
            if restart {
                tx = late();
                assert!(tx.recover(Continue).unwrap().is_empty());
            }
            rig.trace();
            // A laptop's sleep: wall time leaps, and monotonic time goes on from where it was.
            rig.clock.set_wall(rig.clock.now() + HOUR);
            rig.clock.advance(Duration::from_secs(10));
            let report = next(&told);
            rig.expect(&report, REST, Success);
            assert_eq!(report.data().unwrap()[5], 0);
        }
    }

    fn recovery_wakes_a_run_whose_deadline_passed_while_the_app_was_closed(rig) {
        ask(rig, HOUR);
        let _ = rig.tx().run(Vec::new());
        rig.clock.advance(HOUR);
        rig.expect(&rig.recover(&rig.tx(), Undo), REST, Success);
    }

    fn a_parked_run_can_be_cancelled_or_undone(rig) {
        ask(rig, HOUR);
        let (tell, told) = inbox();
        let tx = rig.tx().to_builder().on_late_report(tell).build().unwrap();
        let handle = tx.start(Vec::new(), drop);
        assert_eq!((handle.wait(), rig.trace().as_str()), (Stuck, "S0 S1 S2 S3 S4"));
        assert_eq!(handle.cancel().unwrap(), Cancellation::Accepted);
        rig.expect(&next(&told), "U4 U3 U2 U1 U0", Cancelled);

        let parked = tx.run(Vec::new());
        rig.trace();
        assert_eq!(tx.retry(parked.run_id()).unwrap().status(), parked.status());
        rig.expect(&tx.recovery(Undo).only(parked.run_id()).run().unwrap()[0], "U4 U3 U2 U1 U0", Cancelled);
    }

    fn each_suspension_gets_its_own_input(rig) {
        ask(rig, Duration::MAX);
        rig.ask("S1", |cx| cx.suspend()).ask("S1", |cx| { assert_eq!(cx.input().unwrap(), Some(1)); cx.suspend() });
        let (tx, (tell, told)) = (rig.tx(), inbox());
        let id = tx.run(Vec::new()).run_id().clone();
        let outcomes = [1, 2, 3].map(|input| {
            tx.start_resume(&id, input, tell.clone());
            next(&told).unwrap().unwrap().outcome()
        });
        assert_eq!(outcomes, [Stuck, Stuck, Success]);
    }
}

#[test]
fn suspending_without_a_store_fails_the_run() {
    let step = Step::new("ask", |_: &mut (), cx| {
        cx.suspend();
        Ok(())
    });
    let report = Transaction::builder("bare")
        .step(step)
        .build()
        .unwrap()
        .run(());
    assert!(report.outcome() == Failed && matches!(engine_error(&report), Error::CannotSuspend));
}

#[test]
fn more_resumed_runs_than_there_are_threads_can_wait_to_retry() {
    let (rig, (tell, told)) = (Rig::memory(), inbox());
    rig.always("S0", move |_, cx| {
        if cx.input::<()>()?.is_none() {
            cx.suspend();
            return Ok(());
        }
        tell(());
        Err("later".into())
    });
    let tx = rig
        .builder()
        .step(rig.step(0).retry(holdfast::Retry::forever()))
        .build()
        .unwrap();
    (0..600).for_each(|_| tx.start_resume(tx.run(Vec::new()).run_id(), (), drop));
    (0..600).for_each(|_| next(&told));
    assert!(tx.shutdown(Duration::MAX));
}
