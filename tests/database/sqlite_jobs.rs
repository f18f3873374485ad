//! An app's tables, runs and jobs in one SQLite file.

use std::sync::mpsc::{Receiver, channel};

use holdfast::scheduler::{Kind, Scheduler, SchedulerBuilder};
use holdfast::sqlite::{Sqlite, SqliteStore};
use holdfast::store::{MemoryStore, Store};
use holdfast::{BoxError, Outcome, Recovery, Transaction, Unit, UnitFactory};

use crate::backend::{Backend, Fixture, insert};
use crate::common::{Child, child_argument, say};

const MAIL: Kind<i64> = Kind::new("mail");

fn mailer(store: impl Store) -> (SchedulerBuilder, Receiver<i64>) {
    let (send, sent) = channel();
    let builder = Scheduler::builder().workers(1).store(store);
    (builder.handle(&MAIL, move |n, _| Ok(send.send(n)?)), sent)
}

fn order(scheduler: &Scheduler, unit: &mut Unit<Sqlite>, n: i64) -> Result<(), BoxError> {
    insert(unit, n)?;
    scheduler.durable(&MAIL, &n).schedule_in(unit)?;
    Ok(())
}

#[test]
fn a_job_scheduled_in_a_unit_runs_if_and_only_if_the_unit_commits() {
    let db = Fixture::<Sqlite>::new();
    let (scheduler, sent) = mailer(SqliteStore::new(db.units.database()).unwrap());
    let scheduler = scheduler.build().unwrap();
    order(&scheduler, &mut db.units.begin().unwrap(), 1).unwrap();
    let mut unit = db.units.begin().unwrap();
    order(&scheduler, &mut unit, 2).unwrap();
    unit.nested(|unit| order(&scheduler, unit, 3).and(insert(unit, 2)))
        .unwrap_err();
    order(&scheduler, &mut unit, 4).unwrap();
    assert_eq!(scheduler.stored().unwrap().list().unwrap().len(), 0);
    unit.commit().unwrap();
    scheduler.wait_all();
    assert_eq!(
        (Vec::from_iter(sent.try_iter()), db.items()),
        (vec![2, 4], vec![2, 4])
    );
}

#[test]
fn a_job_for_a_store_elsewhere_is_refused() {
    let db = Fixture::<Sqlite>::new();
    let other_file = SqliteStore::open(db.folder.path().join("other.db")).unwrap();
    for (scheduler, _) in [mailer(other_file), mailer(MemoryStore::new())] {
        let scheduler = scheduler.build().unwrap();
        let error = db.units.run(|unit| order(&scheduler, unit, 1)).unwrap_err();
        assert!(error.to_string().contains("the unit's own file"), "{error}");
    }
}

/// A step that orders and schedules a mail. `committed` runs before the store learns of that.
fn app(url: &str, committed: fn()) -> (Transaction<i64>, Scheduler, Receiver<i64>) {
    let units = UnitFactory::new(Sqlite::connect(url));
    let store = SqliteStore::new(units.database()).unwrap();
    let (scheduler, sent) = mailer(store.clone());
    let scheduler = scheduler.paused().build().unwrap();
    let for_step = scheduler.clone();
    let step = units.step("order", move |n: &mut i64, unit, _| {
        unit.after_commit(committed);
        *n += 1;
        order(&for_step, unit, *n)
    });
    let transaction = Transaction::builder("order")
        .step(step.build())
        .store(store);
    (transaction.build().unwrap(), scheduler, sent)
}

#[test]
fn a_step_killed_right_after_its_commit_keeps_its_row_its_job_and_its_data_once() {
    if let Some(url) = child_argument() {
        let (transaction, ..) = app(&url, || {
            say("committed");
            let _parent_is_gone = std::io::stdin().read_line(&mut String::new());
        });
        return drop(transaction.run(6));
    }
    let db = Fixture::<Sqlite>::new();
    Child::spawn(&db.url).hear().unwrap();
    let (transaction, scheduler, sent) = app(&db.url, || {});
    let report = transaction.recover(Recovery::Continue).unwrap().remove(0);
    assert_eq!(
        (report.outcome(), report.data()),
        (Outcome::Success, Some(&7))
    );
    scheduler.resume();
    scheduler.wait_all();
    assert_eq!(
        (Vec::from_iter(sent.try_iter()), db.items()),
        (vec![7], vec![7])
    );
}

/// The sample is a dump of what version 1 left when killed at that same point. Never change it.
#[test]
fn a_file_of_version_1_is_recovered() {
    let db = Fixture::<Sqlite>::new();
    db.sql(include_str!("samples/version-1.sql"));
    let (transaction, scheduler, sent) = app(&db.url, || panic!("the step ran again"));
    let report = transaction.recover(Recovery::Continue).unwrap().remove(0);
    assert_eq!(
        (report.outcome(), report.data()),
        (Outcome::Success, Some(&7))
    );
    assert_eq!(
        transaction
            .status("kept")
            .unwrap()
            .unwrap()
            .data::<i64>()
            .unwrap(),
        2
    );
    scheduler.resume();
    scheduler.wait_all();
    assert_eq!(
        (Vec::from_iter(sent.try_iter()), db.items()),
        (vec![2, 7], vec![2, 7])
    );
    assert_eq!(
        (
            scheduler.stored().unwrap().list().unwrap().len(),
            db.markers()
        ),
        (1, 0)
    );
}
