//! What a unit does on every database.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;

use holdfast::unit_of_work::{DatabaseError, DatabaseErrorKind as Kind};
use holdfast::{BoxError, Isolation, Retry};

use crate::backend::{Backend, Fixture, ITEMS, NONE, insert, kind};

on_both! {
    fn work_shows_only_after_the_commit<B>() {
        let db = Fixture::<B>::new();
        let mut unit = db.units.begin().unwrap();
        insert(&mut unit, 1).unwrap();
        assert_eq!(B::numbers(&mut unit, ITEMS).unwrap(), [1]);
        assert_eq!(db.items(), NONE);
        std::thread::spawn(|| unit.commit()).join().unwrap().unwrap();
        assert_eq!(db.items(), [1]);
    }

    fn rollback_drop_and_panic_undo_the_work_and_free_the_connection<B>() {
        let db = Fixture::<B>::new();
        // More rounds than the pool has connections.
        for round in 0..36 {
            let mut unit = db.units.begin().unwrap();
            insert(&mut unit, round).unwrap();
            match round % 3 {
                0 => unit.rollback().unwrap(),
                1 => drop(unit),
                _ => drop(catch_unwind(AssertUnwindSafe(move || {
                    let _held = unit;
                    panic!("in a unit")
                }))),
            }
        }
        db.units.run(|unit| insert(unit, 99)).unwrap();
        assert_eq!(db.items(), [99]);
    }

    fn a_task_commits_and_gives_its_value_or_rolls_back_and_gives_its_error<B>() {
        let db = Fixture::<B>::new();
        assert_eq!(db.units.run(|unit| insert(unit, 1).map(|()| "done")).unwrap(), "done");
        let mut attempts = 0;
        let failed = db.units.run::<()>(|unit| {
            attempts += 1;
            insert(unit, 2)?;
            Err(std::fmt::Error.into())
        });
        assert!(failed.unwrap_err().is::<std::fmt::Error>());
        assert_eq!((attempts, db.items()), (1, vec![1]));
    }

    fn every_isolation_level_commits_and_hides_uncommitted_work<B>() {
        use Isolation::*;
        let db = Fixture::<B>::new();
        let levels = [Chaos, ReadUncommitted, ReadCommitted, RepeatableRead, Snapshot, Serializable];
        for (n, level) in (0..).zip(levels) {
            let units = db.units.clone().isolation(level);
            let mut writer = units.begin().unwrap();
            insert(&mut writer, n).unwrap();
            let seen = units.read_only().run(|unit| B::numbers(unit, ITEMS)).unwrap();
            assert_eq!(seen, Vec::from_iter(0..n), "{level:?}");
            writer.commit().unwrap();
        }
    }

    fn a_read_only_unit_refuses_to_write<B>() {
        let db = Fixture::<B>::new();
        assert!(db.units.clone().read_only().run(|unit| insert(unit, 1)).is_err());
        assert_eq!(db.items(), NONE);
    }

    fn a_nested_unit_that_fails_or_panics_undoes_only_its_own_work<B>() {
        let db = Fixture::<B>::new();
        let mut unit = db.units.begin().unwrap();
        insert(&mut unit, 1).unwrap();
        let kept = unit.nested(|unit| {
            insert(unit, 2)?;
            let duplicate = unit.nested(|unit| {
                unit.nested(|unit| insert(unit, 3))?;
                insert(unit, 1)
            });
            assert!(duplicate.is_err());
            insert(unit, 4)
        });
        kept.unwrap();
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            unit.nested::<(), BoxError>(|unit| insert(unit, 5).map(|()| panic!("nested")))
        }));
        assert!(panicked.is_err());
        insert(&mut unit, 6).unwrap();
        unit.commit().unwrap();
        assert_eq!(db.items(), [1, 2, 4, 6]);
    }

    fn a_nested_unit_that_cannot_be_rolled_back_stops_the_commit<B>() {
        let db = Fixture::<B>::new();
        let failed = db.units.run(|unit| {
            let _ = unit.nested::<(), BoxError>(|unit| {
                insert(unit, 1)?;
                B::sql(unit, "RELEASE SAVEPOINT holdfast_0")?;
                Err("too late to roll back".into())
            });
            Ok(())
        });
        assert_eq!((kind(&*failed.unwrap_err()), db.items()), (Kind::RolledBack, vec![]));
    }

    fn hooks_run_in_order_after_the_commit_and_only_for_work_that_stands<B>() {
        let db = Fixture::<B>::new();
        let (tell, told) = channel();
        let hook = |n| {
            let (tell, units) = (tell.clone(), db.units.clone());
            move || {
                let seen = units.run(|unit| B::numbers(unit, ITEMS)).unwrap();
                tell.send((n, seen)).unwrap();
            }
        };
        db.units.begin().unwrap().after_commit(hook(0));
        let mut unit = db.units.begin().unwrap();
        unit.after_commit(hook(1));
        unit.after_commit(|| panic!("in a hook"));
        for (n, result) in [(2, Err("failed")), (3, Ok(()))] {
            let _ = unit.nested::<(), BoxError>(|unit| {
                unit.after_commit(hook(n));
                Ok(result?)
            });
        }
        insert(&mut unit, 7).unwrap();
        unit.commit().unwrap();
        assert_eq!(Vec::from_iter(told.try_iter()), [(1, vec![7]), (3, vec![7])]);
    }

    fn a_commit_that_breaks_a_deferred_constraint_fails_and_calls_no_hook<B>() {
        let db = Fixture::<B>::new();
        db.sql("CREATE TABLE parts (item BIGINT REFERENCES items DEFERRABLE INITIALLY DEFERRED)");
        let (tell, told) = channel();
        let mut unit = db.units.begin().unwrap();
        unit.after_commit(move || tell.send(()).unwrap());
        B::sql(&mut unit, "INSERT INTO items VALUES (1); INSERT INTO parts VALUES (2)").unwrap();
        let error = unit.commit().unwrap_err();
        assert_eq!(error.kind(), Kind::Other);
        assert!(error.to_string().to_lowercase().contains("foreign key"), "{error}");
        db.units.run(|unit| insert(unit, 3)).unwrap();
        assert_eq!((db.items(), told.try_recv().ok()), (vec![3], None));
    }

    fn a_unit_that_was_ended_through_the_driver_does_not_report_a_commit<B>() {
        let db = Fixture::<B>::new();
        let ended = db.units.run(|unit| B::sql(unit, "INSERT INTO items VALUES (1); ROLLBACK"));
        assert!(ended.unwrap_err().to_string().contains("sent through the driver"));
        assert_eq!(db.items(), NONE);
    }

    fn conflicts_are_retried_as_far_as_the_policy_says<B>() {
        let db = Fixture::<B>::new();
        let units = db.units.clone().retry(Retry::times(2).fixed(Default::default()));
        let attempts = |mark: fn(BoxError) -> BoxError, kind| {
            let mut count = 0;
            let _ = units.run::<()>(|unit| {
                insert(unit, 1).unwrap();
                count += 1;
                Err(mark(DatabaseError::new(kind, "staged").into()))
            });
            count
        };
        assert_eq!(attempts(|error| error, Kind::Conflict), 3);
        assert_eq!(attempts(holdfast::nothing_happened, Kind::Conflict), 3);
        assert_eq!(attempts(holdfast::permanent, Kind::Conflict), 1);
        assert_eq!(attempts(|error| error, Kind::OutcomeUnknown), 1);
    }

    fn units_that_read_and_then_write_lose_no_update<B>() {
        let db = Fixture::<B>::new();
        db.sql("INSERT INTO items VALUES (0)");
        // Two pools, as two processes would have.
        let pools = [db.units.clone(), holdfast::UnitFactory::new(B::connect(&db.url))];
        std::thread::scope(|scope| {
            for units in pools.iter().cycle().take(4).cloned() {
                let retry = Retry::forever().fixed(std::time::Duration::from_millis(1));
                let units = units.isolation(Isolation::Serializable).retry(retry);
                scope.spawn(move || {
                    for _ in 0..25 {
                        let counted = units.run(|unit| {
                            let n = B::numbers(unit, ITEMS)?[0];
                            B::sql(unit, &format!("UPDATE items SET n = {}", n + 1))
                        });
                        counted.unwrap();
                    }
                });
            }
        });
        assert_eq!(db.items(), [100]);
    }
}
