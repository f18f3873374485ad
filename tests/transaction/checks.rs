//! Checks, checkpoints and the point of no return.

use holdfast::Outcome::*;
use holdfast::Recovery::{Continue, Restart, Undo};
use holdfast::Step;
use holdfast::transaction::Check::{Done, NotDone, Unknown};
use holdfast::transaction::{Cancellation, Error, Status};

use crate::rig::{engine_error, errors};

const REST: &str = "S3 S4 S5 P0 P1 P2 P3 P4 P5";

on_every_store! {
    fn after_a_crash_the_check_decides_whether_the_action_runs_again(rig) {
        for (answer, trace) in [(Done, "C2"), (NotDone, "C2 S2")] {
            let tx = rig.tx_with(&[1, 2, 3], |step| rig.checked(step, &[answer]));
            rig.crash("S2").run_and_die(&tx);
            rig.once("C2", |data, _| { data.push(42); Ok(()) });
            let report = rig.recover(&tx, Continue);
            rig.expect(&report, &format!("{trace} {REST}"), Success);
            assert!(report.data().unwrap().contains(&42));
        }
    }

    fn a_check_that_cannot_tell_leaves_the_run_stuck_until_it_can(rig) {
        let tx = rig.tx_with(&[2], |step| rig.checked(step, &[Unknown, Unknown, Unknown, Done]));
        rig.crash("S2").run_and_die(&tx);
        assert_eq!(errors(&rig.fail("C2").recover(&tx, Continue)), [r#"the check of step "2" failed: C2 broke"#]);
        for _ in 0..3 {
            let report = rig.recover(&tx, Continue);
            rig.expect(&report, "C2", Stuck);
            assert!(matches!(engine_error(&report), Error::InDoubt));
        }
        rig.expect(&rig.recover(&tx, Continue), &format!("C2 {REST}"), Success);
    }

    fn a_long_step_resumes_from_its_checkpoint_and_each_one_forgives_its_deaths(rig) {
        let (tx, die) = (rig.tx(), rig.death());
        rig.always("S0", move |data, cx| {
            if data.len() == 5 {
                return Ok(());
            }
            data.push(10 + data.len() as u32);
            cx.checkpoint(data)?;
            data.push(99);
            die()
        });
        rig.run_and_die(&tx);
        for _ in 0..4 {
            assert_eq!(rig.recover(&tx, Continue).outcome(), Stuck);
        }
        assert_eq!(rig.recover(&tx, Continue).into_result().unwrap(), [10, 11, 12, 13, 14, 0, 1, 2, 3, 4, 5]);
    }

    fn a_checkpoint_in_work_that_recovery_undoes_forgives_no_death(rig) {
        let die = rig.death();
        rig.always("S1", move |data, cx| {
            cx.checkpoint(data)?;
            die()
        });
        for (tx, mode) in [(rig.tx(), Restart), (rig.tx_with(&[1], Step::undo_on_recover), Continue)] {
            rig.run_and_die(&tx);
            assert_eq!([0; 3].map(|_| rig.recover(&tx, mode).outcome()), [Stuck, Stuck, Failed]);
        }
    }

    fn before_and_at_the_point_of_no_return_a_failure_undoes_the_run(rig) {
        let tx = rig.tx_with(&[2], Step::point_of_no_return);
        rig.fail("S2");
        rig.expect(&tx.run(Vec::new()), "S0 S1 S2 U2 U1 U0", Failed);
        rig.crash("S1").run_and_die(&tx);
        rig.expect(&rig.recover(&tx, Undo), "U1 U0", Cancelled);
    }

    fn past_the_point_of_no_return_a_failure_is_stuck_and_every_mode_continues(rig) {
        let tx = rig.tx_with(&[2], Step::point_of_no_return);
        for mode in [Continue, Restart, Undo] {
            rig.fail("S3");
            let report = tx.run(Vec::new());
            rig.expect(&report, "S0 S1 S2 S3", Stuck);
            assert_eq!(tx.cancel(report.run_id()).unwrap(), Cancellation::TooLate);
            let report = rig.recover(&tx, mode);
            rig.expect(&report, REST, Success);
            assert!(report.errors().is_empty());

            rig.crash("S2").run_and_die(&tx);
            rig.expect(&rig.recover(&tx, mode), &format!("S2 {REST}"), Success);
        }
    }

    fn past_the_point_of_no_return_a_step_can_neither_cancel_nor_go_back(rig) {
        let tx = rig.tx_with(&[2], Step::point_of_no_return);
        rig.ask("S3", |cx| { cx.cancel(); assert!(!cx.is_cancelled()) });
        rig.expect(&tx.run(Vec::new()), &format!("S0 S1 S2 {REST}"), Success);
        let report = rig.ask("S4", |cx| cx.go_back(3)).tx_with(&[2], Step::point_of_no_return).run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 S4", Stuck);
        assert!(matches!(engine_error(&report), Error::PastNoReturn));
    }

    fn past_the_point_of_no_return_a_deadly_step_is_set_aside_and_not_undone(rig) {
        let tx = rig.tx_with(&[2], Step::point_of_no_return).to_builder().max_deaths(1).build().unwrap();
        rig.crash("S3").run_and_die(&tx);
        let report = rig.recover(&tx, Undo);
        assert_eq!((report.status(), rig.trace().as_str()), (Status::SetAside, ""));
        rig.expect(&tx.retry(report.run_id()).unwrap(), REST, Success);
    }

    fn a_commit_points_answer_overrides_the_mode(rig) {
        for (answer, mode, trace, outcome) in [
            (Done, Undo, format!("C2 {REST}"), Success),
            (Done, Restart, format!("C2 {REST}"), Success),
            (NotDone, Undo, "C2 U2 U1 U0".into(), Cancelled),
            (NotDone, Continue, format!("C2 S2 {REST}"), Success),
            (Unknown, Undo, "C2".into(), Stuck),
        ] {
            let tx = rig.tx_with(&[2], |step| rig.checked(step, &[answer]).point_of_no_return());
            rig.crash("S2").run_and_die(&tx);
            rig.expect(&rig.recover(&tx, mode), &trace, outcome);
        }
    }

    fn a_commit_point_that_fails_is_asked_whether_it_happened(rig) {
        for (answer, trace, outcome) in [(Done, REST, Success), (NotDone, "U2 U1 U0", Failed), (Unknown, "", Stuck)] {
            let tx = rig.fail("S2").tx_with(&[2], |step| rig.checked(step, &[answer]).point_of_no_return());
            let report = tx.run(Vec::new());
            rig.expect(&report, format!("S0 S1 S2 C2 {trace}").trim(), outcome);
            assert_eq!(errors(&report).contains(&r#"step "2" failed: S2 broke"#.to_owned()), answer != Done);
        }
    }

    fn work_that_dies_with_the_process_is_undone_unless_it_was_committed(rig) {
        for (crash, answer, trace, outcome) in [
            ("S1", NotDone, "U1 U0".to_owned(), Cancelled),
            ("S2", NotDone, "C2 U2 U1 U0".into(), Cancelled),
            ("S2", Done, format!("C2 {REST}"), Success),
        ] {
            let tx = rig.tx_with(&[2], |step| rig.checked(step, &[answer]).point_of_no_return());
            let tx = tx.to_builder().undo_unless_committed().build().unwrap();
            rig.crash(crash).run_and_die(&tx);
            rig.expect(&rig.recover(&tx, Continue), &trace, outcome);
        }
    }
}

#[test]
fn a_commit_point_in_doubt_is_not_undone_by_a_cancel_or_a_failing_store() {
    let rig = crate::rig::Rig::memory();
    let tx = rig.tx_with(&[2], |step| rig.checked(step, &[Done]).point_of_no_return());
    let attempt = || tx.prepare(Vec::new()).key("k").owned();
    let _ = rig
        .crash("S2")
        .tx_with(&[2], Step::point_of_no_return)
        .prepare(Vec::new())
        .key("k")
        .owned()
        .run();
    rig.restart();
    let mut refusals = [holdfast::store::StoreErrorKind::Full].into_iter();
    rig.break_store(move |_| refusals.next());
    rig.expect(&attempt().run(), "", Stuck);

    let cancelled = attempt();
    assert_eq!(cancelled.handle().cancel().unwrap(), Cancellation::TooLate);
    rig.expect(&cancelled.run(), &format!("C2 {REST}"), Success);
}
