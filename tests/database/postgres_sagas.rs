//! Sagas and steps whose PostgreSQL connection fails them.

use std::sync::Barrier;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use holdfast::postgres::Postgres;
use holdfast::store::MemoryStore;
use holdfast::unit_of_work::Markers;
use holdfast::{Isolation, Outcome, Recovery, Report, Retry, Transaction, UnitFactory};

use crate::backend::{Backend, Fixture, ITEMS, NONE, insert};
use crate::common::{PATIENCE, next};
use crate::sagas::{Calls, calls, note};
use crate::server::{Intercepted, Proxy, Server};
use crate::unit_sagas::Insert;
use crate::unit_steps::inserting;

fn behind_a_proxy(timeout: Duration) -> (Fixture<Postgres>, Proxy, UnitFactory<Postgres>) {
    let (db, proxy) = (Fixture::<Postgres>::new(), Proxy::new(Server::shared()));
    let database = Postgres::builder(proxy.url(&db.url))
        .timeout(timeout)
        .connect()
        .unwrap();
    database.prepare_markers().unwrap();
    (db, proxy, UnitFactory::new(database))
}

/// Starts a run, cuts it off at its commit, and returns once it waits to learn that commit's fate.
fn cut_off_at_commit<I>(
    db: &Fixture<Postgres>,
    proxy: &Proxy,
    transaction: &Transaction<Calls, I>,
) -> (Intercepted, Receiver<Report<Calls>>) {
    let (commits, (tell, reports)) = (proxy.intercept("; COMMIT"), channel());
    transaction.start(vec![], move |report| tell.send(report).unwrap());
    let commit = next(&commits);
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";
    while db.numbers(waiting) == [0] {
        assert!(
            reports.try_recv().is_err(),
            "the run did not wait for its commit"
        );
    }
    (commit, reports)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_saga_waits_for_a_commit_in_flight_and_follows_its_fate() {
    for (arrives, outcome, noted) in [
        (true, Outcome::Success, "S1"),
        (false, Outcome::Failed, "S1 U1[]"),
    ] {
        let ((db, proxy, units), (tell, hooks)) = (behind_a_proxy(PATIENCE), channel());
        let saga = units
            .saga("in flight")
            .step_of(Insert(1))
            .step(move |_, unit, _| {
                let tell = tell.clone();
                unit.after_commit(move || tell.send(()).unwrap());
                Ok(())
            });
        let (commit, reports) = cut_off_at_commit(&db, &proxy, &saga.build().unwrap());
        if arrives {
            commit.deliver()
        } else {
            drop(commit)
        }
        let report = next(&reports);
        assert_eq!((report.outcome(), calls(&report)), (outcome, noted.into()));
        assert_eq!(
            (db.items().len(), hooks.try_iter().count()),
            (arrives.into(), arrives.into())
        );
        assert_eq!(db.markers(), 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_in_a_unit_waits_for_a_commit_in_flight_and_follows_its_fate() {
    for (arrives, outcome, noted) in [
        (true, Outcome::Success, "S1 P1"),
        (false, Outcome::Failed, ""),
    ] {
        let (db, proxy, units) = behind_a_proxy(PATIENCE);
        let step = Transaction::builder("in flight").step(inserting(&units, 1));
        let (commit, reports) = cut_off_at_commit(&db, &proxy, &step.build().unwrap());
        if arrives {
            commit.deliver()
        } else {
            drop(commit)
        }
        let report = next(&reports);
        assert_eq!((report.outcome(), calls(&report)), (outcome, noted.into()));
        assert_eq!((db.items().len(), db.markers()), (arrives.into(), 0));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_stays_in_flight_leaves_the_saga_stuck_until_recovery_can_tell() {
    let (db, proxy, units) = behind_a_proxy(Duration::from_secs(5));
    let saga = units
        .saga("in doubt")
        .step_of(Insert(1))
        .store(MemoryStore::new())
        .build()
        .unwrap();
    let (commit, reports) = cut_off_at_commit(&db, &proxy, &saga);
    let report = next(&reports);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Stuck, "S1".into())
    );
    assert!(format!("{report:?}").contains("still open"), "{report:?}");
    commit.deliver();
    assert_eq!(
        saga.recover(Recovery::Undo).unwrap()[0].outcome(),
        Outcome::Success
    );
    assert_eq!((db.items(), db.markers()), (vec![1], 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn outside_undos_run_while_the_database_is_down() {
    let (db, proxy, units) = behind_a_proxy(PATIENCE);
    let saga = units
        .saga("down")
        .step(|_, unit, _| insert(unit, 1))
        .outside_step(move |calls, _| {
            proxy.refuse(true);
            proxy.cut();
            note(calls, "charge")
        })
        .outside_undo(|calls, _| note(calls, "refund"));
    let report = saga.build().unwrap().run(vec![]);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Failed, "charge refund".into())
    );
    assert_eq!(db.items(), NONE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_that_cannot_reach_its_database_fails_without_getting_stuck() {
    let (_db, proxy, units) = behind_a_proxy(PATIENCE);
    proxy.refuse(true);
    proxy.cut();
    let step = Transaction::builder("down").step(inserting(&units, 1));
    assert_eq!(step.build().unwrap().run(vec![]).outcome(), Outcome::Failed);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn undos_still_run_after_a_serialization_failure_has_doomed_the_unit() {
    let db = Fixture::<Postgres>::new();
    let units = db.units.clone().isolation(Isolation::Serializable);
    let saga = units
        .saga("doomed")
        .step_of(Insert(7))
        .step(move |_, unit, _| {
            Postgres::numbers(unit, ITEMS)?;
            units.run(|rival| {
                Postgres::sql(rival, "INSERT INTO items SELECT count(*) FROM items")
            })?;
            insert(unit, 8)
        });
    let report = saga.build().unwrap().run(vec![]);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Failed, "S7 U7[0]".into())
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_keeps_the_apps_own_lock_timeout() {
    let db = Fixture::<Postgres>::new();
    let units = UnitFactory::new(
        Postgres::connect(format!("{}?options=-c%20lock_timeout%3D77", db.url)).unwrap(),
    );
    let step = units.step("show", |shown: &mut String, unit, _| {
        *shown = unit.query_one("SHOW lock_timeout", &[])?.get(0);
        Ok(())
    });
    let show = Transaction::builder("show")
        .step(step.build())
        .build()
        .unwrap();
    assert_eq!(show.run(String::new()).into_result().unwrap(), "77ms");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_saga_may_be_stored_in_its_own_database_even_with_one_pooled_connection() {
    let db = Fixture::<Postgres>::new();
    let database = Postgres::builder(&db.url)
        .max_connections(1)
        .connect()
        .unwrap();
    let store = holdfast::postgres::PostgresStore::open(&database).unwrap();
    let saga = UnitFactory::new(database)
        .saga("at home")
        .step_of(Insert(1))
        .store(store);
    saga.build().unwrap().run(vec![]).into_result().unwrap();
    assert_eq!((db.items(), db.markers()), (vec![1], 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn markers_do_not_make_unrelated_serializable_steps_conflict() {
    let db = Fixture::<Postgres>::new();
    db.units.database().prepare_markers().unwrap();
    // Known to be small, as it soon is in use, the table is scanned whole by any statement that reads.
    db.sql("INSERT INTO holdfast_markers VALUES ('', ''); ANALYZE holdfast_markers");
    let units = db.units.clone().isolation(Isolation::Serializable);
    let (units, both) = (units.retry(Retry::never()), Barrier::new(2));
    let step = units.step("own row", move |n: &mut i64, unit, _| {
        both.wait();
        *n += 10;
        insert(unit, *n)
    });
    let steps = Transaction::builder("apart").step(step.build());
    let steps = &steps.build().unwrap();
    std::thread::scope(|scope| {
        for n in [1, 2] {
            scope.spawn(move || steps.run(n).into_result().unwrap());
        }
    });
    assert_eq!(db.items(), [11, 12]);
}
