//! Sagas whose steps share a unit.

use std::sync::mpsc::channel;

use holdfast::store::{Change, MemoryStore, Reason, Store, Write};
use holdfast::testing::ManualClock;
use holdfast::transaction::Context;
use holdfast::unit_of_work::UnitActions;
use holdfast::{BoxError, Outcome, Recovery, Retry, Unit};

use crate::backend::{Backend, Fixture, ITEMS, NONE, insert};
use crate::sagas::{Calls, calls, note};

/// Inserts an item. Its undo notes the items that it sees, and adds one that must never be kept.
pub struct Insert(pub i64);

impl<B: Backend> UnitActions<Calls, B> for Insert {
    fn action(
        &self,
        calls: &mut Calls,
        unit: &mut Unit<B>,
        _: &mut Context<Calls, String>,
    ) -> Result<(), BoxError> {
        note(calls, format!("S{}", self.0))?;
        insert(unit, self.0)
    }

    fn undo(
        &self,
        calls: &mut Calls,
        unit: &mut Unit<B>,
        _: &mut Context<Calls, String>,
    ) -> Result<(), BoxError> {
        let seen = B::numbers(unit, ITEMS)?;
        insert(unit, 100 + calls.len() as i64)?;
        note(
            calls,
            format!(
                "U{}{:?}",
                self.0,
                Vec::from_iter(seen.into_iter().filter(|n| *n < 100))
            ),
        )
    }
}

on_both! {
    fn the_work_of_an_attempt_that_timed_out_is_not_committed_beside_its_retrys<B>() {
        let (db, clock, (tell, told)) = (Fixture::<B>::new(), ManualClock::new(), channel());
        let (time, second) = (clock.clone(), std::time::Duration::from_secs(1));
        let saga = db.units.saga("slow").step_of(Insert(1)).step(move |_, unit, cx| {
            let (attempt, tell) = (i64::from(cx.attempt()), tell.clone());
            insert(unit, 10 + attempt)?;
            unit.after_commit(move || tell.send(attempt).unwrap());
            if attempt < 3 {
                time.advance(second);
                cx.stop_token().wait();
            }
            Ok(())
        });
        let retry = Retry::times(2).fixed(std::time::Duration::ZERO);
        let saga = saga.with(move |step| step.timeout(second).retry(retry)).build().unwrap();
        let saga = saga.to_builder().clock(clock).build().unwrap();
        saga.run(vec![]).into_result().unwrap();
        assert_eq!(db.units.run(|unit| B::numbers(unit, ITEMS)).unwrap(), [1, 13]);
        assert_eq!(Vec::from_iter(told.try_iter()), [3]);
    }

    fn success_commits_once_at_the_end_and_then_calls_hooks<B>() {
        let db = Fixture::<B>::new();
        let (readers, (tell, told)) = (db.units.clone().read_only(), channel());
        let saga = db.units.saga("fine").step_of(Insert(1)).step_of(Insert(2)).step(move |_, unit, _| {
            assert_eq!(B::numbers(unit, ITEMS)?, [1, 2]);
            assert_eq!(readers.run(|other| B::numbers(other, ITEMS))?, NONE);
            let (readers, tell) = (readers.clone(), tell.clone());
            unit.after_commit(move || tell.send(readers.run(|other| B::numbers(other, ITEMS))).unwrap());
            Ok(())
        });
        saga.build().unwrap().run(vec![]).into_result().unwrap();
        assert_eq!(Vec::from_iter(told.try_iter().flatten()), [[1, 2]]);
        assert_eq!(db.markers(), 0);
        db.units.saga("empty").build().unwrap().run(()).into_result().unwrap();
    }

    fn after_a_failed_statement_the_undos_use_the_unit_and_then_it_rolls_back<B>() {
        let db = Fixture::<B>::new();
        let saga = db.units.saga("failing").step_of(Insert(1)).step_of(Insert(2)).step_of(Insert(1));
        let report = saga.build().unwrap().run(vec![]);
        assert_eq!(calls(&report), "S1 S2 S1 U1[1, 2] U2[1, 2] U1[1, 2]");
        assert_eq!((report.outcome(), db.items()), (Outcome::Failed, vec![]));
    }

    fn a_panic_or_a_cancel_undoes_and_rolls_back<B>() {
        let db = Fixture::<B>::new();
        let start = || db.units.saga("ended").step_of(Insert(1));
        let panics = start().step(|_, unit, _| insert(unit, 2).map(|()| panic!("in a step")));
        let cancels = start().outside_step(|_, cx| {
            cx.cancel();
            Ok(())
        });
        for (saga, outcome) in [(panics, Outcome::Failed), (cancels, Outcome::Cancelled)] {
            let report = saga.build().unwrap().run(vec![]);
            assert_eq!((report.outcome(), calls(&report)), (outcome, "S1 U1[1]".into()));
            assert_eq!(db.items(), NONE);
        }
    }

    fn a_retried_step_starts_from_its_savepoint_on_any_thread<B>() {
        let db = Fixture::<B>::new();
        let saga = db.units.saga("retried").step_of(Insert(1)).step(|_, unit, cx| {
            insert(unit, 2)?;
            if cx.attempt() < 3 { insert(unit, 1) } else { Ok(()) }
        });
        let elsewhere = holdfast::executor::Pool::new("elsewhere", 1);
        let saga = saga.with(|step| step.retry(Retry::times(2).fixed(Default::default())).on(elsewhere));
        saga.build().unwrap().run(vec![]).into_result().unwrap();
        assert_eq!(db.items(), [1, 2]);
    }

    fn a_failed_commit_runs_the_undos_on_a_fresh_unit_that_is_rolled_back<B>() {
        let db = Fixture::<B>::new();
        db.sql("CREATE TABLE parts (item BIGINT REFERENCES items DEFERRABLE INITIALLY DEFERRED)");
        let saga = db.units.saga("refused").step_of(Insert(1)).step_of(Insert(2));
        let saga = saga.step(|_, unit, _| B::sql(unit, "INSERT INTO parts VALUES (9)"));
        let report = saga.build().unwrap().run(vec![]);
        assert_eq!((report.outcome(), calls(&report)), (Outcome::Failed, "S1 S2 U2[] U1[]".into()));
        assert_eq!(report.errors()[0].step(), Some("commit unit"));
        assert_eq!((db.items(), db.markers()), (vec![], 0));
    }

    fn a_unit_that_is_lost_midway_is_never_replaced_for_going_forward<B>() {
        let db = Fixture::<B>::new();
        let saga = db.units.saga("lost").step_of(Insert(1)).step(|_, unit, cx| match cx.attempt() {
            1 => B::sql(unit, "ROLLBACK"),
            _ => insert(unit, 2),
        });
        let saga = saga.with(|step| step.retry(Retry::times(1).fixed(Default::default())));
        let report = saga.build().unwrap().run(vec![]);
        assert_eq!((report.outcome(), calls(&report)), (Outcome::Failed, "S1 U1[]".into()));
        assert_eq!(db.items(), NONE);
    }

    fn a_failed_undo_still_rolls_the_unit_back_and_recovery_goes_on_with_a_fresh_one<B>() {
        let db = Fixture::<B>::new();
        let saga = db.units.saga("stuck").step_of(Insert(1)).outside_step(|_, _| Err("no stock".into()));
        let saga = saga.outside_undo(|_, cx| if cx.is_recovered() { Ok(()) } else { Err("no refund".into()) });
        let saga = saga.store(MemoryStore::new()).build().unwrap();
        let report = saga.run(vec![]);
        assert_eq!((report.outcome(), report.errors().len()), (Outcome::Stuck, 2));
        db.sql("INSERT INTO items VALUES (1)");
        let report = saga.recover(Recovery::Continue).unwrap().remove(0);
        assert_eq!((report.outcome(), calls(&report)), (Outcome::Failed, "S1 U1[1]".into()));
        assert_eq!(db.items(), [1]);
    }

    fn a_step_type_without_an_undo_keeps_its_key_through_a_restart<B>() {
        struct Keyed;
        impl<B: Backend> UnitActions<Calls, B> for Keyed {
            fn action(&self, calls: &mut Calls, _: &mut Unit<B>, cx: &mut Context<Calls, String>) -> Result<(), BoxError> {
                note(calls, cx.idempotency_key())
            }
        }
        let (db, store, crashed) = (Fixture::<B>::new(), MemoryStore::new(), MemoryStore::new());
        let (from, to) = (store.clone(), crashed.clone());
        let saga = || db.units.saga("keyed").step_of(Keyed);
        // What a crash in the second step would leave.
        let first = saga().outside_step(move |_, _| {
            let runs = from.list("run:keyed")?.into_iter();
            Ok(to.write(runs.map(|(key, run)| Write::new(key, Change::Put(run), Reason::Start)).collect())?)
        });
        let key = first.store(store).build().unwrap().run(vec![]).into_result().unwrap().remove(0);
        let again = saga().outside_step(|_, _| Ok(())).store(crashed).build().unwrap();
        assert_eq!(calls(&again.recover(Recovery::Restart).unwrap()[0]), format!("{key} {key}"));
    }

    fn callback_runs_that_wait_for_a_connection_do_not_starve_those_that_hold_one<B>() {
        let db = Fixture::<B>::new();
        let journal = holdfast::Journal::open(db.folder.path().join("journal")).unwrap();
        let saga = db.units.saga("crowd").step(|n: &mut i64, unit, _| insert(unit, *n));
        let (saga, (tell, outcomes)) = (saga.store(journal).build().unwrap(), channel());
        // More runs than the library has background threads.
        for n in 0..400 {
            let tell = tell.clone();
            saga.start(n, move |report| tell.send(report.outcome()).unwrap());
        }
        (0..400).for_each(|_| assert_eq!(crate::common::next(&outcomes), Outcome::Success));
        assert_eq!(db.items().len(), 400);
    }

    fn a_point_of_no_return_before_the_commit_is_refused<B>() {
        let saga = Fixture::<B>::new().units.saga("early").step_of(Insert(1));
        let error = saga.with(|step| step.point_of_no_return()).build().unwrap_err();
        assert!(error.to_string().contains("is its commit"), "{error}");
    }
}

#[test]
#[cfg(feature = "sqlite")]
fn a_store_in_the_units_own_sqlite_file_is_refused_before_any_step() {
    use holdfast::sqlite::{Sqlite, SqliteStore};

    let db = Fixture::<Sqlite>::new();
    let same_file = SqliteStore::open(db.folder.path().join("./test.db")).unwrap();
    let same_file: std::sync::Arc<dyn Store> = std::sync::Arc::new(same_file);
    let saga = || db.units.saga("same").step_of(Insert(1));
    let error = saga().store(same_file.clone()).build().unwrap_err();
    assert!(error.to_string().contains("same file"), "{error}");

    let given_later = saga().build().unwrap().to_builder().store(same_file);
    let report = given_later.build().unwrap().run(vec![]);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Failed, String::new())
    );
    assert!(report.to_string().contains("same file"), "{report}");

    let other_file = SqliteStore::open(db.folder.path().join("runs.db")).unwrap();
    saga()
        .store(other_file)
        .build()
        .unwrap()
        .run(vec![])
        .into_result()
        .unwrap();
}
