//! Steps that take too long.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::executor::{Executor, PinnedThread, UiQueue};
use holdfast::transaction::{Check, Error, Status};
use holdfast::{Breaker, BreakerState, Recovery, Retry};

use crate::common::next;
use crate::rig::{Gate, Rig, engine_error, inbox};

const SECOND: Duration = Duration::from_secs(1);

/// Makes a call hang until its token is stopped, and then succeed.
fn hang(rig: &Rig, call: &str) -> Gate {
    let gate = rig.gate_then(call, |_, cx| {
        cx.stop_token().wait();
        Ok(())
    });
    gate.open();
    gate
}

on_every_store! {
    fn a_step_that_times_out_is_told_to_stop_and_has_failed_whatever_it_returns(rig) {
        let (tx, gate, (tell, told)) = (rig.tx_with(&[1], |step| step.timeout(SECOND)), hang(rig, "S1"), inbox());
        std::thread::spawn(move || tell(tx.run(Vec::new())));
        gate.reached();
        rig.clock.advance(SECOND);
        let report = next(&told);
        rig.expect(&report, "S0 S1 U1 U0", Failed);
        assert!(matches!(engine_error(&report), Error::TimedOut(SECOND)));
    }

    fn neither_a_retry_nor_an_undo_overtakes_a_step_that_is_still_running(rig) {
        let ((tell, told), (tell_late, told_late)) = (inbox(), inbox());
        let tx = rig.tx_with(&[1], |step| step.timeout(SECOND).grace(SECOND * 5).retry(Retry::times(1).fixed(Duration::ZERO)));
        let tx = tx.to_builder().on_late_report(tell_late).build().unwrap();
        let (gate, caller) = (rig.gate("S1"), tx.clone());
        std::thread::spawn(move || tell(caller.run(Vec::new())));
        gate.reached();
        rig.clock.advance(SECOND);
        assert_eq!(rig.clock.wait_for_sleeper(), SECOND * 5);
        assert!(told.try_recv().is_err());
        rig.clock.advance(SECOND * 5);

        let report = next(&told);
        rig.expect(&report, "S0 S1", Stuck);
        assert!(report.status() == Status::Running && matches!(engine_error(&report), Error::Overdue(SECOND)));
        assert!(rig.tx().recover(Recovery::Undo).unwrap().is_empty());

        rig.fail("S1");
        gate.open();
        rig.expect(&next(&told_late), "S1 U1 U0", Failed);
    }

    fn after_a_timeout_the_check_is_asked_first(rig) {
        for (answer, trace, outcome) in [
            (Check::Done, "S0 S1 C1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success),
            (Check::NotDone, "S0 S1 C1 S1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success),
            (Check::Unknown, "S0 S1 C1", Stuck),
        ] {
            let tx = rig.tx_with(&[1], |step| rig.checked(step, &[answer]).timeout(SECOND).retry(Retry::times(1).fixed(Duration::ZERO)));
            let (gate, (tell, told)) = (hang(rig, "S1"), inbox());
            tx.start(Vec::new(), tell);
            gate.reached();
            rig.clock.advance(SECOND);
            rig.expect(&next(&told), trace, outcome);
        }
    }
}

#[test]
fn a_step_that_returns_in_time_hands_the_run_back_to_its_thread() {
    let (rig, caller) = (Rig::memory(), std::thread::current().id());
    rig.ask("S1", move |_| {
        assert_ne!(std::thread::current().id(), caller)
    });
    rig.ask("S2", move |cx| {
        assert_eq!(std::thread::current().id(), caller);
        cx.go_forward(5);
    });
    let tx = rig.tx_with(&[1, 5], |step| step.timeout(Duration::MAX));
    rig.expect(&tx.run(Vec::new()), "S0 S1 S2 S5 P0 P1 P2 P5", Success);
}

#[test]
fn an_undo_or_a_post_can_time_out() {
    let rig = Rig::memory();
    let tx = rig.tx_with(&[0], |step| step.timeout_undo(SECOND).timeout_post(SECOND));
    for (call, trace, outcome) in [("P0", "S0 S5 P0 P5", Success), ("U0", "S0 U0", Stuck)] {
        rig.ask("S0", move |cx| {
            if call == "P0" {
                cx.go_forward(5)
            } else {
                cx.cancel()
            }
        });
        let (gate, (tell, told)) = (hang(&rig, call), inbox());
        tx.start(Vec::new(), tell);
        gate.reached();
        rig.clock.advance(SECOND);
        let report = next(&told);
        rig.expect(&report, trace, outcome);
        assert!(matches!(engine_error(&report), Error::TimedOut(SECOND)));
    }
}

#[test]
fn a_task_that_its_executor_does_not_start_in_time_never_starts() {
    let (rig, queue, (tell, told)) = (Rig::memory(), UiQueue::new(|| {}), inbox());
    rig.tx_with(&[1], |step| {
        step.on(queue.handle())
            .undo_on(|task: holdfast::executor::Task| task())
            .timeout(SECOND)
    })
    .start(Vec::new(), tell);
    rig.clock.advance(rig.clock.wait_for_sleeper());
    let report = next(&told);
    queue.drain(&mut ());
    rig.expect(&report, "S0 U0", Failed);
    assert!(matches!(engine_error(&report), Error::NotStarted(SECOND)));
}

#[test]
fn a_timed_task_for_the_callers_own_thread_does_not_go_inline_and_does_not_deadlock() {
    let (rig, thread, (tell, told)) = (Rig::memory(), PinnedThread::new("pinned"), inbox());
    let tx = rig.tx_with(&[0], |step| step.on(thread.clone()).timeout(SECOND));
    thread.execute(Box::new(move || tell(tx.run(Vec::new()))));
    rig.clock.advance(rig.clock.wait_for_sleeper());
    rig.expect(&next(&told), "", Failed);
}

#[test]
fn a_breaker_hears_of_a_timeout_while_the_step_still_hangs() {
    let (rig, (tell, told)) = (Rig::memory(), inbox());
    let breaker = Breaker::builder("api")
        .error_threshold(1)
        .clock(rig.clock.clone())
        .build()
        .unwrap();
    let gate = rig.gate("S0");
    rig.tx_with(&[0], |step| step.breaker(breaker.clone()).timeout(SECOND))
        .start(Vec::new(), tell);
    gate.reached();
    rig.clock.advance(SECOND * 2);
    assert_eq!(next(&told).status(), Status::Running);
    assert_eq!(breaker.state(), BreakerState::Open);
    gate.open();
}

#[test]
fn a_second_start_of_a_key_does_not_wait_for_a_step_past_its_grace() {
    let (rig, (tell, told)) = (Rig::memory(), inbox());
    let (tx, gate) = (
        rig.tx_with(&[0], |step| step.timeout(SECOND)),
        rig.gate("S0"),
    );
    for _ in 0..2 {
        tx.prepare(Vec::new()).key("k").start(tell.clone());
    }
    gate.reached();
    rig.clock.advance(SECOND * 2);
    let statuses = [
        next(&told),
        next(&told),
        tx.prepare(Vec::new()).key("k").run(),
    ]
    .map(|report| report.status());
    assert_eq!(statuses, [Status::Running; 3]);
    gate.open();
}
