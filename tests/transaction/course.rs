//! The course of a run that no crash interrupts.

use holdfast::Outcome::*;
use holdfast::store::{Change, Reason};
use holdfast::transaction::{Error, Phase, Status};
use holdfast::{Panic, Recovery, Step, Transaction};

use crate::rig::{Rig, engine_error, errors};

on_every_store! {
    fn when_all_is_well_every_action_runs_and_then_every_post(rig) {
        let report = rig.tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success);
        assert!(report.errors().is_empty() && !report.is_recovered());
        assert_eq!(report.into_result().unwrap(), [0, 1, 2, 3, 4, 5]);
        rig.expect_empty_store();
    }

    fn a_failing_step_is_undone_with_all_before_it(rig) {
        rig.once("S3", |_, _| Err(std::fmt::Error.into()));
        let report = rig.tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 U3 U2 U1 U0", Failed);
        let [error] = report.errors() else { panic!("{report:?}") };
        assert_eq!((error.step(), error.phase()), (Some("3"), Phase::Action));
        assert!(error.downcast_ref::<std::fmt::Error>().is_some());
        assert_eq!(report.into_result().unwrap_err().outcome(), Failed);
    }

    fn a_panic_is_a_failure(rig) {
        rig.once("S3", |_, _| panic!("on purpose"));
        let report = rig.tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 U3 U2 U1 U0", Failed);
        assert_eq!(report.errors()[0].downcast_ref::<Panic>().unwrap().message(), "on purpose");
    }

    fn a_step_cancels_with_no_error(rig) {
        rig.ask("S1", |cx| cx.cancel()).ask("U0", |cx| assert!(cx.is_cancelled()));
        let report = rig.tx().run(Vec::new());
        rig.expect(&report, "S0 S1 U1 U0", Cancelled);
        assert!(report.errors().is_empty());
    }

    fn a_failed_undo_leaves_the_run_stuck_there_until_the_next_recovery(rig) {
        let tx = rig.fail("S3").fail("U2").tx();
        let report = tx.run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 U3 U2", Stuck);
        assert_eq!(report.status(), Status::Stuck);
        assert_eq!(errors(&report), [r#"step "3" failed: S3 broke"#, r#"the undo of step "2" failed: U2 broke"#]);

        let report = rig.recover(&tx, Recovery::Continue);
        rig.expect(&report, "U2 U1 U0", Failed);
        assert_eq!(errors(&report), [r#"step "3" failed: S3 broke"#]);
    }

    fn a_failed_post_is_reported_and_later_posts_run(rig) {
        let report = rig.fail("P1").tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success);
        assert_eq!(errors(&report), [r#"the post of step "1" failed: P1 broke"#]);
    }

    fn going_back_undoes_down_to_the_target_and_runs_again(rig) {
        let report = rig.ask("S5", |cx| cx.go_back(1)).tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 S4 S5 U5 U4 U3 U2 U1 S1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success);
    }

    fn a_step_can_go_back_to_itself(rig) {
        let report = rig.ask("S3", |cx| cx.go_back(3)).tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S2 S3 U3 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success);
    }

    fn a_skipped_step_gets_no_post(rig) {
        let report = rig.ask("S1", |cx| cx.go_forward(5)).tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S5 P0 P1 P5", Success);
    }

    fn a_skipped_step_gets_no_undo(rig) {
        let report = rig.ask("S1", |cx| cx.go_forward(5)).fail("S5").tx().run(Vec::new());
        rig.expect(&report, "S0 S1 S5 U5 U1 U0", Failed);
    }

    fn a_move_to_an_unknown_id_or_the_wrong_way_fails_and_names_the_id(rig) {
        let moves = [(true, 9, "no step has that id"), (false, 9, "no step has that id"),
            (true, 4, "it lies the other way"), (false, 1, "it lies the other way"), (false, 2, "it lies the other way")];
        for (back, id, why) in moves {
            rig.ask("S2", move |cx| if back { cx.go_back(id) } else { cx.go_forward(id) });
            let report = rig.tx().run(Vec::new());
            rig.expect(&report, "S0 S1 S2 U2 U1 U0", Failed);
            assert_eq!(errors(&report), [format!(r#"step "2" failed: cannot move to step "{id}": {why}"#)]);
        }
    }

    fn an_error_beats_a_cancel_a_cancel_beats_a_move_and_the_last_move_wins(rig) {
        rig.once("S1", |_, cx| { cx.cancel(); Err("no".into()) });
        rig.expect(&rig.tx().run(Vec::new()), "S0 S1 U1 U0", Failed);
        rig.ask("S1", |cx| { cx.go_forward(4); cx.cancel(); cx.go_forward(5) });
        rig.expect(&rig.tx().run(Vec::new()), "S0 S1 U1 U0", Cancelled);
        rig.ask("S1", |cx| { cx.go_back(0); cx.go_forward(99); cx.go_forward(5) });
        rig.expect(&rig.tx().run(Vec::new()), "S0 S1 S5 P0 P1 P5", Success);
    }

    fn an_undo_or_a_post_cannot_steer(rig) {
        rig.fail("S1").ask("U1", |cx| cx.go_forward(5));
        rig.expect(&rig.tx().run(Vec::new()), "S0 S1 U1 U0", Failed);
        rig.ask("S0", |cx| cx.go_forward(5)).ask("P0", |cx| cx.cancel());
        rig.expect(&rig.tx().run(Vec::new()), "S0 S5 P0 P5", Success);
    }

    fn going_back_for_ever_meets_a_limit_and_the_record_does_not_grow(rig) {
        rig.always("S1", |_, cx| { cx.go_back(0); Ok(()) });
        let report = rig.tx().to_builder().max_moves_back(60).build().unwrap().run(Vec::new());
        rig.expect(&report, &["S0 S1 U1 U0"; 61].join(" "), Failed);
        assert!(matches!(engine_error(&report), Error::TooManyMoves(60)));
        let sizes: Vec<_> = rig.writes().iter().map(|write| write.change.size()).collect();
        assert_eq!(sizes[44..48], sizes[204..208]);
    }

    fn the_store_is_told_why_each_write_happens(rig) {
        use Reason::*;
        let _ = rig.tx().run(Vec::new());
        assert_eq!(rig.reasons(), [Start, Step, Step, Step, Step, Step, Post, End]);
        let _ = rig.fail("S1").tx().run(Vec::new());
        assert_eq!(rig.reasons(), [Start, Step, Undo, Undo, End]);
    }
}

#[test]
fn a_run_of_n_steps_costs_n_plus_one_syncs_and_a_group_counts_as_one_step() {
    let folder = tempfile::tempdir().unwrap();
    let journal = holdfast::Journal::open(folder.path()).unwrap();
    let steps = || (0..5).map(|id| Step::new(id, |_: &mut (), _| Ok(())));
    for (steps, syncs) in [(steps().collect(), 6), (Step::group(steps()), 2)] {
        let tx = Transaction::builder("count")
            .steps(steps)
            .store(journal.clone())
            .build()
            .unwrap();
        let before = journal.stats().syncs;
        assert_eq!(tx.run(()).outcome(), Success);
        assert_eq!(journal.stats().syncs - before, syncs);
    }
}

#[test]
fn an_errors_message_includes_what_its_sources_add() {
    #[derive(Debug, thiserror::Error)]
    #[error("db error")]
    struct Terse(#[source] std::io::Error);
    let rig = Rig::memory();
    rig.once("S0", |_, _| {
        Err(Terse(std::io::Error::other("no such table")).into())
    })
    .fail("U0");
    let expected = r#"step "0" failed: db error: no such table"#;
    assert_eq!(errors(&rig.tx().run(Vec::new()))[0], expected);
    assert_eq!(rig.tx().runs().unwrap()[0].errors[0].to_string(), expected);
}

#[test]
fn data_that_a_step_did_not_change_is_not_written_again() {
    let rig = Rig::memory();
    let steps = [rig.step(0), Step::new(1, |_, _| Ok(())), rig.step(2)];
    let _ = rig.builder().steps(steps).build().unwrap().run(Vec::new());
    let updates = rig
        .writes()
        .into_iter()
        .filter_map(|write| match write.change {
            Change::Update { data, .. } => Some(data),
            _ => None,
        });
    assert_eq!(
        updates.collect::<Vec<_>>(),
        [Some("[0]".into()), None, Some("[0,2]".into())]
    );
}

#[test]
fn without_a_store_the_data_and_ids_need_no_serde() {
    #[derive(Debug, PartialEq)]
    struct Id;
    struct Counter(std::cell::Cell<u8>);
    let step = Step::new(Id, |counter: &mut Counter, _| {
        counter.0.set(1);
        Ok(())
    });
    let tx = Transaction::builder("plain").step(step).build().unwrap();
    assert_eq!(tx.run(Counter(0.into())).into_data().unwrap().0.get(), 1);
}

#[test]
fn a_transaction_with_no_steps_succeeds_and_stores_nothing() {
    let rig = Rig::memory();
    rig.expect(&rig.builder().build().unwrap().run(Vec::new()), "", Success);
    assert!(rig.writes().is_empty());
}

#[test]
fn a_resource_belongs_to_one_run_and_is_dropped_before_the_report() {
    let (rig, witness) = (Rig::memory(), std::sync::Arc::new(()));
    let held = std::sync::Arc::downgrade(&witness);
    rig.ask("S0", move |cx| cx.set_resource(held.upgrade().unwrap()));
    rig.ask("S1", |cx| cx.set_resource(7u8))
        .fail("S2")
        .fail("U0");
    rig.ask("U1", |cx| {
        assert_eq!(cx.take_resource::<u8>(), Some(7));
        assert!(cx.resource::<u8>().is_none() && cx.resource::<std::sync::Arc<()>>().is_some());
    });
    rig.expect(&rig.tx().run(Vec::new()), "S0 S1 S2 U2 U1 U0", Stuck);
    assert_eq!(std::sync::Arc::strong_count(&witness), 1);
}
