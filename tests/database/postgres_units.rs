//! What is particular to units on PostgreSQL: anomalies, conflicts and failed statements.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering};

use holdfast::postgres::Postgres;
use holdfast::unit_of_work::{DatabaseErrorKind as Kind, Markers};
use holdfast::{BoxError, Isolation, Unit};

use crate::backend::{Backend, Fixture, ITEMS, NONE, insert};

/// Interleaves two units over the items 1 and 2, and says whether the anomaly showed.
type Anomaly = fn(Unit<Postgres>, Unit<Postgres>) -> Result<bool, BoxError>;

fn read(unit: &mut Unit<Postgres>, query: &str) -> Vec<i64> {
    Postgres::numbers(unit, query).unwrap()
}

fn dirty_read(mut a: Unit<Postgres>, mut b: Unit<Postgres>) -> Result<bool, BoxError> {
    insert(&mut a, 3)?;
    Ok(read(&mut b, ITEMS).contains(&3))
}

/// Whether `a` sees a change that `b` commits between two reads.
fn rereads(mut a: Unit<Postgres>, mut b: Unit<Postgres>, change: &str) -> Result<bool, BoxError> {
    let before = read(&mut a, "SELECT stock FROM items ORDER BY n");
    b.batch_execute(change)?;
    b.commit()?;
    Ok(read(&mut a, "SELECT stock FROM items ORDER BY n") != before)
}

/// Whether both can commit a write that is based on a stale read of every item.
fn both_write(
    mut a: Unit<Postgres>,
    mut b: Unit<Postgres>,
    items: [i64; 2],
) -> Result<bool, BoxError> {
    let totals =
        [&mut a, &mut b].map(|unit| read(unit, "SELECT stock FROM items").iter().sum::<i64>());
    let write = "UPDATE items SET stock = $1 WHERE n = $2";
    a.execute(write, &[&totals[0], &items[0]])?;
    a.commit()?;
    b.execute(write, &[&totals[1], &items[1]])?;
    b.commit()?;
    Ok(true)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_isolation_level_shows_exactly_the_anomalies_that_it_allows() {
    use Isolation::*;
    let anomalies: [(&str, Anomaly); 5] = [
        ("dirty read", dirty_read),
        ("non-repeatable read", |a, b| {
            rereads(a, b, "UPDATE items SET stock = 9")
        }),
        ("phantom", |a, b| {
            rereads(a, b, "INSERT INTO items VALUES (3)")
        }),
        ("lost update", |a, b| both_write(a, b, [1, 1])),
        ("write skew", |a, b| both_write(a, b, [1, 2])),
    ];
    let weak = [
        "non-repeatable read",
        "phantom",
        "lost update",
        "write skew",
    ];
    let db = Fixture::<Postgres>::new();
    db.sql("ALTER TABLE items ADD stock BIGINT DEFAULT 5");
    for (level, allowed) in [
        (Chaos, &weak[..]),
        (ReadUncommitted, &weak),
        (ReadCommitted, &weak),
        (RepeatableRead, &["write skew"]),
        (Snapshot, &["write skew"]),
        (Serializable, &[]),
    ] {
        let units = db.units.clone().isolation(level);
        let shown = anomalies.iter().filter(|(_, shows)| {
            db.sql("DELETE FROM items; INSERT INTO items VALUES (1), (2)");
            shows(units.begin().unwrap(), units.begin().unwrap()).unwrap_or_else(|error| {
                assert!(
                    format!("{error:?}").contains("could not serialize"),
                    "{error:?}"
                );
                false
            })
        });
        assert_eq!(
            Vec::from_iter(shown.map(|(name, _)| *name)),
            allowed,
            "{level:?}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commit_fails_after_a_failed_statement_was_ignored() {
    let db = Fixture::<Postgres>::new();
    let mut unit = db.units.begin().unwrap();
    insert(&mut unit, 1).unwrap();
    insert(&mut unit, 1).unwrap_err();
    let error = unit.commit().unwrap_err();
    assert_eq!(error.kind(), Kind::RolledBack);
    assert!(error.to_string().contains("ignored"), "{error}");
    assert_eq!(db.items(), NONE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_nested_unit_fails_after_a_failed_statement_was_ignored_and_the_outer_one_goes_on() {
    let db = Fixture::<Postgres>::new();
    let mut unit = db.units.begin().unwrap();
    insert(&mut unit, 1).unwrap();
    let nested = unit.nested(|unit| insert(unit, 2).map(|()| drop(insert(unit, 1))));
    assert!(nested.is_err());
    unit.commit().unwrap();
    assert_eq!(db.items(), [1]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_serialization_failure_at_the_commit_runs_the_whole_task_again() {
    let db = Fixture::<Postgres>::new();
    let units = db.units.clone().isolation(Isolation::Serializable);
    let mut finished = 0;
    let counted = units.run(|unit| {
        let count = read(unit, ITEMS).len() as i64;
        insert(unit, 10 + count)?;
        if finished == 0 {
            units.run(|rival| {
                Postgres::sql(rival, "INSERT INTO items SELECT count(*) FROM items")
            })?;
        }
        finished += 1;
        Ok(())
    });
    counted.unwrap();
    assert_eq!((finished, db.items()), (2, vec![0, 11]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_loser_of_a_deadlock_runs_again() {
    let db = Fixture::<Postgres>::new();
    db.sql("INSERT INTO items VALUES (1), (2)");
    let (both_hold_one, attempts) = (Barrier::new(2), AtomicU32::new(0));
    let lock = "SELECT FROM items WHERE n = $1 FOR UPDATE";
    let lock_both = |first: i64, second: i64| {
        let locked = db.units.run(|unit| {
            unit.execute(lock, &[&first])?;
            if attempts.fetch_add(1, Ordering::SeqCst) < 2 {
                both_hold_one.wait();
            }
            Ok(unit.execute(lock, &[&second])?)
        });
        locked.unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| lock_both(1, 2));
        lock_both(2, 1);
    });
    assert!(attempts.into_inner() > 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ten_pools_create_the_marker_table_at_once() {
    let (db, together) = (Fixture::<Postgres>::new(), Barrier::new(10));
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                let database = Postgres::connect(&db.url).unwrap();
                together.wait();
                database.prepare_markers().unwrap();
            });
        }
    });
    assert_eq!(db.numbers("SELECT count(*) FROM holdfast_markers"), [0]);
}
