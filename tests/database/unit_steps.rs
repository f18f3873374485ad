//! Steps with a unit of their own.

use std::sync::atomic::{AtomicBool, Ordering};

use holdfast::store::MemoryStore;
use holdfast::transaction::{Phase, Stage};
use holdfast::unit_of_work::{DatabaseError, DatabaseErrorKind};
use holdfast::{Outcome, Recovery, Step, Transaction, UnitFactory};

use crate::backend::{Backend, Fixture, NONE, insert};
use crate::sagas::{Calls, calls, note};

pub fn inserting<B: Backend>(units: &UnitFactory<B>, n: i64) -> Step<Calls, i64> {
    units
        .step(n, move |calls, unit, _| {
            note(calls, format!("S{n}")).and(insert(unit, n))
        })
        .undo(move |calls, unit, _| {
            note(calls, format!("U{n}"))?;
            B::sql(unit, &format!("DELETE FROM items WHERE n = {n}"))
        })
        .post(move |calls, _| note(calls, format!("P{n}")))
        .build()
}

on_both! {
    fn each_step_commits_and_no_marker_outlasts_the_run<B>() {
        let db = Fixture::<B>::new();
        let steps = Transaction::builder("two").steps([1, 2].map(|n| inserting(&db.units, n)));
        let report = steps.build().unwrap().run(vec![]);
        assert_eq!((report.outcome(), calls(&report)), (Outcome::Success, "S1 S2 P1 P2".into()));
        assert_eq!((db.items(), db.markers()), (vec![1, 2], 0));
    }

    fn only_steps_that_committed_are_undone_and_a_failed_one_leaves_the_data_alone<B>() {
        let db = Fixture::<B>::new();
        db.sql("INSERT INTO items VALUES (3)");
        let steps = Transaction::builder("three").steps([1, 2, 3].map(|n| inserting(&db.units, n)));
        let report = steps.build().unwrap().run(vec![]);
        assert_eq!((report.outcome(), calls(&report)), (Outcome::Failed, "S1 S2 U2 U1".into()));
        assert_eq!((db.items(), db.markers()), (vec![3], 0));
    }

    fn a_step_without_an_undo_keeps_its_work_and_leaves_no_marker_when_the_run_fails<B>() {
        let db = Fixture::<B>::new();
        let kept = db.units.step(1, |_: &mut (), unit, _| insert(unit, 1)).build();
        let steps = Transaction::builder("kept").steps([kept, Step::new(2, |_, _| Err("no".into()))]);
        assert_eq!(steps.build().unwrap().run(()).outcome(), Outcome::Failed);
        assert_eq!((db.items(), db.markers()), (vec![1], 0));
    }

    fn a_recovery_that_undoes_a_step_without_an_undo_leaves_no_marker_and_no_failure<B>() {
        let (db, (tell, events)) = (Fixture::<B>::new(), std::sync::mpsc::channel());
        let kept = db.units.step(1, |_: &mut (), unit, _| insert(unit, 1)).build();
        let wait = Step::new(2, |_, cx| {
            cx.suspend();
            Ok(())
        });
        let steps = Transaction::builder("kept").steps([kept, wait]).store(MemoryStore::new());
        let steps = steps.on_progress(move |event| _ = tell.send(event)).build().unwrap();
        let id = steps.run(()).run_id().clone();
        let reports = steps.recovery(Recovery::Undo).only(id).run().unwrap();
        assert_eq!((reports[0].outcome(), db.markers()), (Outcome::Cancelled, 0));
        let undos: Vec<_> = events.try_iter().filter(|event| event.phase == Phase::Undo).collect();
        assert_eq!(Vec::from_iter(undos.iter().map(|event| event.stage)), [Stage::Started, Stage::Finished]);
    }

    fn a_conflict_is_retried_from_the_data_as_it_was<B>() {
        let (db, first) = (Fixture::<B>::new(), AtomicBool::new(true));
        let step = db.units.step("count", move |count: &mut i64, unit, _| {
            *count += 1;
            insert(unit, *count)?;
            match first.swap(false, Ordering::SeqCst) {
                true => Err(DatabaseError::new(DatabaseErrorKind::Conflict, "staged").into()),
                false => Ok(()),
            }
        });
        let counted = Transaction::builder("conflict").step(step.build()).build().unwrap().run(0);
        assert_eq!((counted.into_result().unwrap(), db.items()), (1, vec![1]));
    }

    fn a_step_that_is_gone_back_over_is_undone_and_happens_anew<B>() {
        let db = Fixture::<B>::new();
        let back = Step::new(9, |calls: &mut Calls, cx| {
            if calls.len() == 1 {
                cx.go_back(1);
            }
            Ok(())
        });
        let steps = Transaction::builder("back").steps([inserting(&db.units, 1), back]);
        assert_eq!(calls(&steps.build().unwrap().run(vec![])), "S1 U1 S1 P1");
        assert_eq!((db.items(), db.markers()), (vec![1], 0));
    }

    fn data_that_could_not_be_read_back_stops_the_commit<B>() {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct OneWay(#[serde(serialize_with = "negated")] u8);
        fn negated<S: serde::Serializer>(n: &u8, to: S) -> Result<S::Ok, S::Error> {
            to.serialize_i16(-i16::from(*n))
        }
        let db = Fixture::<B>::new();
        let step = db.units.step("spoil", |data: &mut OneWay, unit, _| {
            data.0 = 1;
            insert(unit, 1)
        });
        let report = Transaction::builder("one way").step(step.build()).build().unwrap().run(OneWay(0));
        assert_eq!(report.outcome(), Outcome::Failed);
        assert!(report.to_string().contains("not read back"), "{report}");
        assert_eq!(db.items(), NONE);
    }
}
