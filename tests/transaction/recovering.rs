//! Recovery after a crash.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::{self, Continue, Restart, Undo};
use holdfast::transaction::{Actions, Error, Inspector, Phase, Status};
use holdfast::{Step, Transaction};

use crate::common::next;
use crate::rig::{Cx, Data, Rig, engine_error, errors, inbox};

const MODES: [Recovery; 3] = [Continue, Restart, Undo];
const POSTS: &str = "P0 P1 P2 P3 P4 P5";

on_every_store! {
    fn each_mode_picks_up_a_run_that_died_in_step_2(rig) {
        let tx = rig.tx();
        for (mode, trace, outcome) in [
            (Continue, format!("S2 S3 S4 S5 {POSTS}"), Success),
            (Restart, format!("U2 U1 U0 S0 S1 S2 S3 S4 S5 {POSTS}"), Success),
            (Undo, "U2 U1 U0".to_owned(), Cancelled),
        ] {
            rig.crash("S2").run_and_die(&tx);
            let report = rig.recover(&tx, mode);
            rig.expect(&report, &trace, outcome);
            assert!(report.is_recovered() && report.errors().is_empty());
            assert_eq!(report.data().unwrap().len(), if outcome == Success { 6 } else { 0 });
        }
        assert!(tx.recover(Continue).unwrap().is_empty());
    }

    fn undo_on_recover_reaches_back_through_flagged_steps(rig) {
        for (flagged, trace) in [(&[2][..], "U2 S2"), (&[1, 2], "U2 U1 S1 S2"), (&[0, 2], "U2 S2"), (&[1, 3], "S2")] {
            let tx = rig.tx_with(flagged, Step::undo_on_recover);
            rig.crash("S2").run_and_die(&tx);
            rig.expect(&rig.recover(&tx, Continue), &format!("{trace} S3 S4 S5 {POSTS}"), Success);
        }
    }

    fn not_run_on_recovered_only_stops_the_action_from_starting(rig) {
        for (flagged, failing, trace, outcome) in [
            (3, false, "S2 S4 S5 P0 P1 P2 P4 P5", Success),
            (1, false, "S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success),
            (2, false, "S3 S4 S5 P0 P1 P3 P4 P5", Success),
            (2, true, "S3 S4 U4 U3 U2 U1 U0", Failed),
            (3, true, "S2 S4 U4 U2 U1 U0", Failed),
        ] {
            let tx = rig.tx_with(&[flagged], Step::not_run_on_recovered);
            rig.crash("S2").run_and_die(&tx);
            if failing {
                rig.fail("S4");
            }
            rig.expect(&rig.recover(&tx, Continue), trace, outcome);
        }
    }

    fn a_recovered_action_sees_the_data_as_last_recorded_and_knows_it_is_recovered(rig) {
        let (tx, die) = (rig.tx(), rig.death());
        rig.once("S2", move |data, cx| {
            assert!(!cx.is_recovered());
            data.push(99);
            die()
        });
        rig.run_and_die(&tx);
        rig.once("S2", |data, cx| {
            assert!(*data == [0, 1] && cx.is_recovered());
            Ok(())
        });
        assert_eq!(rig.recover(&tx, Continue).into_result().unwrap(), [0, 1, 2, 3, 4, 5]);
    }

    fn a_run_that_had_failed_or_was_cancelled_finishes_its_undo_in_every_mode(rig) {
        let tx = rig.tx();
        for mode in MODES {
            rig.fail("S3").crash("U2").run_and_die(&tx);
            let report = rig.recover(&tx, mode);
            rig.expect(&report, "U2 U1 U0", Failed);
            assert_eq!(errors(&report), [r#"step "3" failed: S3 broke"#]);

            rig.ask("S3", |cx| cx.cancel()).crash("U2").run_and_die(&tx);
            rig.expect(&rig.recover(&tx, mode), "U2 U1 U0", Cancelled);

            rig.crash("S3").run_and_die(&tx);
            let _ = rig.crash("U2").recover(&tx, Undo);
            rig.expect(&rig.recover(&tx, mode), "U2 U1 U0", Cancelled);
        }
    }

    fn a_run_that_was_going_back_finishes_that_undo_first(rig) {
        let tx = rig.tx();
        for (mode, trace, outcome) in [
            (Continue, format!("U3 U2 S2 S3 S4 S5 {POSTS}"), Success),
            (Restart, format!("U3 U2 U1 U0 S0 S1 S2 S3 S4 S5 {POSTS}"), Success),
            (Undo, "U3 U2 U1 U0".to_owned(), Cancelled),
        ] {
            rig.ask("S4", |cx| cx.go_back(2)).crash("U3").run_and_die(&tx);
            rig.expect(&rig.recover(&tx, mode), &trace, outcome);
        }
    }

    fn a_run_that_died_in_its_posts_stays_a_success_in_every_mode(rig) {
        let tx = rig.tx();
        for mode in MODES {
            rig.ask("S1", |cx| cx.go_forward(4)).crash("P4").run_and_die(&tx);
            rig.expect(&rig.recover(&tx, mode), "P0 P1 P4 P5", Success);
        }
    }

    fn a_second_crash_during_recovery_still_ends_right(rig) {
        let tx = rig.tx();
        rig.crash("S2").run_and_die(&tx);
        let _ = rig.crash("U1").recover(&tx, Restart);
        let _ = rig.crash("S4").recover(&tx, Continue);
        assert_eq!(rig.trace(), "U1 U0 S0 S1 S2 S3 S4");
        rig.expect(&rig.recover(&tx, Undo), "U4 U3 U2 U1 U0", Cancelled);
    }

    fn the_idempotency_key_changes_only_when_a_step_runs_again_after_its_undo(rig) {
        let (tell, keys) = inbox();
        let (tx, die) = (rig.tx_with(&[2], |step| step.retry(holdfast::Retry::times(1).fixed(Duration::ZERO))), rig.death());
        let note = move |cx: &mut crate::rig::Cx| tell(cx.idempotency_key());
        let (failing, dying) = (note.clone(), note.clone());
        rig.once("S2", move |_, cx| { failing(cx); Err("once".into()) }).once("S2", move |_, cx| { dying(cx); die() });
        rig.ask("S2", note.clone()).ask("S3", |cx| cx.go_back(2)).ask("U2", note.clone());
        rig.ask("S2", note.clone()).ask("S4", note.clone()).ask("P2", note.clone());
        rig.run_and_die(&tx);
        assert_eq!(rig.recover(&tx, Continue).outcome(), Success);
        let _ = rig.ask("S2", note).tx().run(Vec::new());

        let keys: Vec<_> = keys.try_iter().collect();
        let [first, retried, recovered, undone, again, other_step, post, other_run] = keys[..] else { panic!("{keys:?}") };
        assert_eq!([retried, recovered, undone, post], [first, first, first, again]);
        assert_eq!(std::collections::HashSet::from([first, again, other_step, other_run]).len(), 4);
    }

    fn three_deaths_in_an_action_fail_the_run_whatever_the_mode(rig) {
        for (mode, flagged) in [(Continue, &[][..]), (Continue, &[2]), (Restart, &[])] {
            let tx = rig.tx_with(flagged, Step::undo_on_recover);
            rig.crash("S2").run_and_die(&tx);
            for _ in 0..2 {
                let _ = rig.crash("S2").recover(&tx, mode);
                assert!(rig.trace().ends_with("S2"));
            }
            let report = rig.recover(&tx, mode);
            rig.expect(&report, "U2 U1 U0", Failed);
            assert_eq!(errors(&report), [r#"step "2" failed: the process died here 3 times"#]);
        }
    }

    fn deaths_are_counted_for_each_step_and_the_limit_can_be_set(rig) {
        let tx = rig.tx().to_builder().max_deaths(2).build().unwrap();
        rig.crash("S1").run_and_die(&tx);
        for step in ["S2", "S3", "S4", "S4"] {
            let _ = rig.crash(step).recover(&tx, Continue);
        }
        rig.expect(&rig.recover(&tx, Continue), "U4 U3 U2 U1 U0", Failed);
    }

    fn three_deaths_in_an_undo_or_a_post_set_the_run_aside_until_it_is_retried(rig) {
        let tx = rig.tx();
        for (deadly, phase, rest, outcome) in [("U2", Phase::Undo, "U2 U1 U0", Failed), ("P2", Phase::Post, "P2 P3 P4 P5", Success)] {
            if phase == Phase::Undo {
                rig.fail("S3");
            }
            rig.crash(deadly).run_and_die(&tx);
            for _ in 0..2 {
                let _ = rig.crash(deadly).recover(&tx, Continue);
            }
            for mode in MODES {
                let report = rig.recover(&tx, mode);
                rig.expect(&report, "", Stuck);
                assert_eq!(report.status(), Status::SetAside);
                assert!(report.to_string().ends_with("the process died here 3 times"), "{report}");
            }
            let [run] = &tx.runs().unwrap()[..] else { panic!() };
            assert_eq!((run.status, run.place.clone(), run.deaths), (Status::SetAside, Some(("2".into(), phase)), 3));
            let report = tx.retry(&run.id).unwrap();
            rig.expect(&report, rest, outcome);
            assert!(!report.to_string().contains("died"), "{report}");
        }
    }

    fn an_inspector_with_no_code_retries_and_discards(rig) {
        let tx = rig.tx().to_builder().max_deaths(1).build().unwrap();
        for _ in 0..2 {
            rig.fail("S1").crash("U0").run_and_die(&tx);
        }
        assert!(tx.recover(Continue).unwrap().iter().all(|report| report.status() == Status::SetAside));
        let inspector = Inspector::new(&rig.store);
        let runs = inspector.runs().unwrap();
        assert_eq!((runs.len(), runs[0].transaction.as_str(), runs[0].data_text()), (2, "six", "[0]"));
        inspector.retry("six", &runs[0].id).unwrap();
        inspector.discard("six", &runs[1].id).unwrap();
        assert!(matches!(inspector.discard("six", &runs[1].id), Err(Error::UnknownRun(_))));
        rig.expect(&rig.recover(&tx, Continue), "U0", Failed);
    }

    fn runs_that_died_together_are_rerun_one_at_a_time_so_the_innocent_are_not_blamed(rig) {
        let tx = rig.tx();
        rig.crash("S1").run_and_die(&tx);
        rig.crash("S4").run_and_die(&tx);
        for _ in 0..2 {
            let _ = rig.crash("S1").tx().recover(Continue);
            assert_eq!(rig.trace(), "S1");
            rig.restart();
        }
        let outcomes: Vec<_> = tx.recover(Continue).unwrap().iter().map(|report| report.outcome()).collect();
        assert_eq!(outcomes, [Failed, Success]);
    }

    fn runs_to_undo_go_first_and_newest_first_then_the_rest_oldest_first(rig) {
        let tx = rig.tx();
        for name in ["go 1", "undo 1", "go 2", "undo 2", "go 3"] {
            if name.starts_with("undo") { rig.fail("S1").crash("U0") } else { rig.crash("S1") };
            let _ = tx.prepare(Vec::new()).key(name).run();
            rig.restart();
            rig.clock.advance(Duration::from_micros(u64::from(name == "go 2")));
        }
        let listed: Vec<_> = tx.runs().unwrap().iter().map(|run| run.id.to_string()).collect();
        assert_eq!(listed, ["go 1", "undo 1", "go 2", "undo 2", "go 3"]);
        let order: Vec<_> = tx.recover(Continue).unwrap().iter().map(|report| report.run_id().to_string()).collect();
        assert_eq!(order, ["undo 2", "undo 1", "go 1", "go 2", "go 3"]);
    }

    fn one_run_can_be_recovered_in_its_own_mode_or_discarded(rig) {
        let tx = rig.tx();
        rig.crash("S1").run_and_die(&tx);
        rig.crash("S2").run_and_die(&tx);
        let runs = tx.runs().unwrap();
        assert_eq!((runs[1].status, runs[1].place.clone()), (Status::Interrupted, Some(("2".into(), Phase::Action))));
        assert_eq!(runs[1].data::<Vec<u32>>().unwrap(), [0, 1]);
        rig.expect(&tx.recovery(Undo).only(&runs[1].id).run().unwrap()[0], "U2 U1 U0", Cancelled);
        assert!(matches!(tx.recovery(Undo).only(&runs[1].id).run(), Err(Error::UnknownRun(_))));
        tx.discard(&runs[0].id).unwrap();
        assert_eq!(rig.trace(), "");
        rig.expect_empty_store();
    }

    fn a_run_whose_steps_have_changed_is_kept_and_blocks_no_other(rig) {
        let old = rig.tx();
        let with = |ids: &[u32]| rig.builder().steps(ids.iter().map(|id| rig.step(*id))).build().unwrap();
        rig.crash("S2").run_and_die(&old);
        for changed in [&[0, 9, 1, 2, 3][..], &[0, 2, 3], &[0, 2, 1, 3], &[0, 1]] {
            rig.crash("S0").run_and_die(&old);
            rig.writes();
            let reports = with(changed).recover(Continue).unwrap();
            assert_eq!([reports[0].outcome(), reports[1].outcome()], [Stuck, Success]);
            assert!(matches!(engine_error(&reports[0]), Error::StepsChanged { .. }));
            assert!(rig.writes().iter().all(|write| &*write.key.id != reports[0].run_id().as_str()));
        }
        // What lies ahead of the run may change freely, even if it then dies again.
        let new = with(&[0, 1, 2, 7, 8]);
        let _ = rig.crash("S8").recover(&new, Continue);
        rig.expect(&rig.recover(&new, Undo), "U8 U7 U2 U1 U0", Cancelled);
    }

    fn recovery_leaves_live_runs_alone_and_two_recoveries_share_the_rest(rig) {
        let tx = rig.tx();
        for _ in 0..8 {
            rig.crash("S5").run_and_die(&tx);
        }
        let gate = rig.gate("S0");
        let live = tx.start(Vec::new(), drop);
        gate.reached();
        assert_eq!(tx.status(live.run_id()).unwrap().unwrap().status, Status::Running);
        assert!(matches!(tx.retry(live.run_id()), Err(Error::Busy(_))));
        assert!(matches!(rig.tx().discard(live.run_id()), Err(Error::Busy(_))));
        assert!(matches!(rig.tx().cancel(live.run_id()), Err(Error::Busy(_))));

        let recoveries = [tx.clone(), tx.clone(), rig.tx()].map(|tx| std::thread::spawn(move || tx.recover(Continue).unwrap().len()));
        assert_eq!(recoveries.map(|thread| thread.join().unwrap()).iter().sum::<usize>(), 8);
        assert_eq!(rig.trace().matches("S5").count(), 8);
        gate.open();
        assert_eq!(live.wait(), Success);
    }

    fn after_a_crash_in_a_group_the_whole_group_is_undone_first(rig) {
        let tx = rig.builder().step(rig.step(0)).group((1..4).map(|id| rig.step(id))).step(rig.step(4)).build().unwrap();
        for crash in ["S1", "S2", "S3"] {
            rig.crash(crash).run_and_die(&tx);
            rig.expect(&rig.recover(&tx, Continue), "U3 U2 U1 S1 S2 S3 S4 P0 P1 P2 P3 P4", Success);
        }
        rig.crash("S4").run_and_die(&tx);
        rig.expect(&rig.recover(&tx, Continue), "S4 P0 P1 P2 P3 P4", Success);
        rig.expect(&rig.fail("S2").tx_with(&[], |step| step).run(Vec::new()), "S0 S1 S2 U2 U1 U0", Failed);

        rig.crash("S2").run_and_die(&tx);
        for _ in 0..2 {
            let _ = rig.crash("S3").recover(&tx, Continue);
        }
        rig.expect(&rig.recover(&tx, Continue), "U3 U2 U1 U0", Failed);
    }

    fn recovery_with_a_callback_reports_once_on_its_executor(rig) {
        let (tx, (tell, told)) = (rig.tx(), inbox());
        rig.crash("S5").run_and_die(&tx);
        let thread = holdfast::executor::PinnedThread::new("callback");
        tx.recovery(Continue).callback_on(thread).start(move |reports| tell((reports, crate::threads::here())));
        let (reports, thread) = next(&told);
        rig.expect(&reports.unwrap()[0], &format!("S5 {POSTS}"), Success);
        assert_eq!(thread, "callback");
        assert!(told.recv().is_err());
    }
}

#[test]
fn recovering_without_a_store_is_an_error_that_says_so() {
    let tx: Transaction<()> = Transaction::builder("bare").build().unwrap();
    assert_eq!(
        tx.recover(Continue).unwrap_err().to_string(),
        r#"transaction "bare" has no store; give it one with `store` when building it"#
    );
}

#[test]
fn transactions_that_share_a_store_recover_only_their_own_runs() {
    let rig = Rig::memory();
    rig.crash("S2").run_and_die(&rig.tx());
    let other = Transaction::builder("other")
        .step(rig.step(0))
        .store(rig.store.clone())
        .build()
        .unwrap();
    assert!(other.recover(Undo).unwrap().is_empty());
    assert_eq!(rig.tx().runs().unwrap().len(), 1);
}

#[test]
fn a_step_with_no_undo_keeps_its_key_through_recovery_but_not_through_going_back() {
    struct Bill<F>(F);
    impl<F: Fn(&mut Cx) + Send + Sync + 'static> Actions<Data, u32> for Bill<F> {
        fn action(&self, _: &mut Data, cx: &mut Cx) -> Result<(), holdfast::BoxError> {
            self.0(cx);
            Ok(())
        }
    }
    for (mode, typed) in [(Continue, false), (Restart, false), (Continue, true)] {
        let (rig, (tell, keys)) = (Rig::memory(), inbox());
        let bill = Bill(move |cx: &mut Cx| tell(cx.idempotency_key()));
        let bill = if typed {
            Step::of(0, bill)
        } else {
            Step::new(0, move |data, cx| bill.action(data, cx))
        };
        let tx = rig.builder().group([bill, rig.step(1)]).build().unwrap();
        rig.crash("S1")
            .ask("S1", |cx| cx.go_back(0))
            .run_and_die(&tx);
        assert_eq!(rig.recover(&tx, mode).outcome(), Success);
        let [first, recovered, again] = [(); 3].map(|()| next(&keys));
        assert!(first == recovered && first != again);
    }
}
