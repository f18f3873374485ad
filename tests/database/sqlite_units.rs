//! What is particular to units on SQLite.

use std::sync::Barrier;
use std::time::Duration;

use holdfast::UnitFactory;
use holdfast::sqlite::Sqlite;
use holdfast::unit_of_work::DatabaseErrorKind as Kind;

use crate::backend::{Backend, Fixture, ITEMS, NONE, insert};

#[test]
fn after_sqlite_rolls_back_by_itself_nothing_autocommits_and_commit_fails() {
    let fill_the_disk = "PRAGMA max_page_count = 20; INSERT INTO blobs VALUES (zeroblob(1000000))";
    for cause in [
        "INSERT OR ROLLBACK INTO items VALUES (1)",
        fill_the_disk,
        "COMMIT",
    ] {
        let db = Fixture::<Sqlite>::new();
        db.sql("CREATE TABLE blobs (b)");
        let mut unit = db.units.begin().unwrap();
        insert(&mut unit, 1).unwrap();
        assert!(unit.execute_batch(cause).is_err());
        assert!(unit.is_autocommit(), "{cause}");
        assert!(insert(&mut unit, 2).is_err());
        assert!(unit.nested(|unit| insert(unit, 3)).is_err());
        unit.execute_batch("BEGIN; INSERT INTO items VALUES (4)")
            .unwrap();
        assert_eq!(unit.commit().unwrap_err().kind(), Kind::RolledBack);
        db.units.run(|unit| insert(unit, 5)).unwrap();
        assert_eq!(db.items(), [5]);
    }
}

#[test]
fn a_statement_that_merely_fails_leaves_the_unit_whole() {
    let db = Fixture::<Sqlite>::new();
    let mut unit = db.units.begin().unwrap();
    insert(&mut unit, 1).unwrap();
    insert(&mut unit, 1).unwrap_err();
    unit.commit().unwrap();
    assert_eq!(db.items(), [1]);
}

#[test]
fn a_unit_holds_the_write_lock_from_its_start_and_others_time_out_with_the_reason() {
    let db = Fixture::<Sqlite>::new();
    let hasty = Sqlite::builder(&db.url).timeout(Duration::from_millis(50));
    let hasty = UnitFactory::new(hasty.open().unwrap());
    for (holder, reason) in [(&db.units, "locked"), (&hasty, "SQLite has one writer")] {
        let _held = holder.begin().unwrap();
        let error = hasty.begin().unwrap_err();
        assert_eq!(error.kind(), Kind::Unavailable);
        assert!(error.to_string().contains(reason), "{error}");
    }
    hasty.run(|unit| insert(unit, 1)).unwrap();
}

#[test]
fn a_read_only_unit_keeps_its_snapshot() {
    let db = Fixture::<Sqlite>::new();
    let mut reader = db.units.clone().read_only().begin().unwrap();
    assert_eq!(Sqlite::numbers(&mut reader, ITEMS).unwrap(), NONE);
    db.sql("INSERT INTO items VALUES (1)");
    assert_eq!(Sqlite::numbers(&mut reader, ITEMS).unwrap(), NONE);
}

#[test]
fn commits_are_synced_unless_the_app_says_otherwise() {
    let db = Fixture::<Sqlite>::new();
    let level = |units: &UnitFactory<_>| {
        units
            .run(|unit| Sqlite::numbers(unit, "PRAGMA synchronous"))
            .unwrap()
    };
    assert_eq!(level(&db.units), [2]);
    let relaxed =
        Sqlite::builder(&db.url).on_connect(|new| new.pragma_update(None, "synchronous", 1));
    assert_eq!(level(&UnitFactory::new(relaxed.open().unwrap())), [1]);
}

#[test]
fn many_openers_of_a_new_file_all_start() {
    for _ in 0..10 {
        let (path, together) = (tempfile::tempdir().unwrap(), Barrier::new(6));
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    together.wait();
                    Sqlite::connect(&Sqlite::create(&path))
                });
            }
        });
    }
}

#[test]
fn what_is_not_a_database_file_is_refused_with_the_cause_and_no_password() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
    let notes = "not a database, and long enough to have a header".repeat(9);
    std::fs::write(path("notes.txt"), &notes).unwrap();
    for (given, cause) in [
        (path("notes.txt"), "not a database"),
        (path("no/folder.db"), "unable to open"),
        (path("shop.db "), "white space"),
        (String::new(), "empty"),
        (":memory:".into(), "temporary file"),
        ("postgres://app:hunter2@127.0.0.1/shop".into(), "URL"),
        (
            "Data Source=shop.db;Password=hunter2".into(),
            "list of settings",
        ),
    ] {
        let error = Sqlite::open(given).unwrap_err();
        assert_eq!(error.kind(), Kind::Configuration);
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert_eq!(std::fs::read_to_string(path("notes.txt")).unwrap(), notes);
    let builder = Sqlite::builder(path("shop.db"));
    assert!(builder.clone().max_connections(0).open().is_err());
    assert!(builder.clone().timeout(Duration::ZERO).open().is_err());
    let patient = UnitFactory::new(builder.timeout(Duration::MAX).open().unwrap());
    patient.read_only().begin().unwrap().commit().unwrap();
}
