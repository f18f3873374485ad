//! A unit of work beside the same transaction on the bare driver.
//!
//! Both sides have the same table, the same settings and a prepared statement.
//! The bare driver keeps its connection; a unit takes one from the pool each time.

#[path = "../../../tests/common/postgres.rs"]
mod server;

use std::cell::Cell;

use harness::{Row, seconds, syncs};
use holdfast::UnitFactory;
use holdfast::postgres::Postgres;
use holdfast::sqlite::Sqlite;
use holdfast::sqlite::driver::{Connection, TransactionBehavior};
use postgres::GenericClient;

const CREATE: &str = "CREATE TABLE orders (number BIGINT, item TEXT)";
const INSERT: &str = "INSERT INTO orders VALUES ($1, $2)";
const COUNT: &str = "SELECT count(*) FROM orders";
const ITEM: &str = "forty metres of rope";
const SIZES: [i64; 3] = [1, 100, 1000];

/// Times both sides in many short turns, since the speed of a disk drifts within a second.
fn compare(
    title: &str,
    inserts: i64,
    mut ours: impl FnMut(),
    mut bare: impl FnMut(),
    take_count: impl Fn() -> i64,
) {
    let title = format!("unit of work: {title}, {inserts} inserts");
    if !harness::selected(&title) {
        return;
    }
    let turns = 2000 / inserts.isqrt();
    // Whichever contender goes first in a round measures both.
    let (our_side, bare_side) = (Cell::new(None), Cell::new(None));
    let round = std::cell::RefCell::new(|| {
        let (mut spent, mut flushes) = ([0.0; 2], [0; 2]);
        for _ in 0..turns {
            let first = fastrand::usize(..2);
            for side in [first, 1 - first] {
                let before = syncs::flushes();
                spent[side] += seconds(|| if side == 0 { ours() } else { bare() });
                flushes[side] += syncs::flushes() - before;
            }
        }
        assert_eq!(take_count(), 2 * turns * inserts);
        our_side.set(Some((spent[0], flushes[0])));
        bare_side.set(Some((spent[1], flushes[1])));
    });
    let take = |side: &Cell<Option<(f64, u64)>>| {
        if side.get().is_none() {
            round.borrow_mut()();
        }
        let (spent, flushes) = side.take().unwrap();
        syncs::note(flushes, turns as usize);
        turns as f64 / spent
    };
    Row::rate(&title, "units/s")
        .with("holdfast", || take(&our_side))
        .against("bare driver", 0.95, || take(&bare_side))
        .run();
}

fn sqlite(synchronous: &'static str, inserts: i64) {
    let folder = tempfile::tempdir().unwrap();
    let set_up = move |connection: &mut Connection| {
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON"
        ))
    };
    let paths = ["ours.db", "bare.db"].map(|name| folder.path().join(name));
    let units = UnitFactory::new(
        Sqlite::builder(&paths[0])
            .on_connect(set_up)
            .open()
            .unwrap(),
    );
    let mut bare = Connection::open(&paths[1]).unwrap();
    set_up(&mut bare).unwrap();
    let checkers = paths.map(|path| Connection::open(path).unwrap());
    for checker in &checkers {
        checker.execute_batch(CREATE).unwrap();
    }
    let work = |connection: &Connection| {
        let mut insert = connection.prepare_cached(INSERT).unwrap();
        for number in 0..inserts {
            insert.execute((number, ITEM)).unwrap();
        }
    };
    let take_count = |checker: &Connection| {
        let count: i64 = checker.query_row(COUNT, [], |row| row.get(0)).unwrap();
        checker.execute("DELETE FROM orders", []).unwrap();
        count
    };
    compare(
        &format!("SQLite, synchronous={synchronous}"),
        inserts,
        || {
            let task = units.run(|unit| {
                work(unit);
                Ok(())
            });
            task.unwrap();
        },
        || {
            let transaction = bare
                .transaction_with_behavior(TransactionBehavior::Immediate)
                .unwrap();
            work(&transaction);
            transaction.commit().unwrap();
        },
        || checkers.iter().map(take_count).sum(),
    );
}

fn postgres(server: &server::Server, inserts: i64) {
    fn work(client: &mut impl GenericClient, insert: &postgres::Statement, inserts: i64) {
        for number in 0..inserts {
            client.execute(insert, &[&number, &ITEM]).unwrap();
        }
    }
    let url = server.database();
    let mut bare = server::client(&url);
    bare.batch_execute(CREATE).unwrap();
    let bare_insert = bare.prepare(INSERT).unwrap();
    // A prepared statement belongs to its connection, so the pool has just the one.
    let units = UnitFactory::new(
        Postgres::builder(&url)
            .max_connections(1)
            .connect()
            .unwrap(),
    );
    let our_insert = units.run(|unit| Ok(unit.prepare(INSERT)?)).unwrap();
    compare(
        "PostgreSQL",
        inserts,
        || {
            let task = units.run(|unit| {
                work(&mut **unit, &our_insert, inserts);
                Ok(())
            });
            task.unwrap();
        },
        || {
            let mut transaction = bare.transaction().unwrap();
            work(&mut transaction, &bare_insert, inserts);
            transaction.commit().unwrap();
        },
        || {
            let mut checker = server::client(&url);
            let count = checker.query_one(COUNT, &[]).unwrap().get(0);
            checker.batch_execute("TRUNCATE orders").unwrap();
            count
        },
    );
}

fn main() {
    for synchronous in ["FULL", "NORMAL"] {
        SIZES
            .into_iter()
            .for_each(|inserts| sqlite(synchronous, inserts));
    }
    let server = server::Server::new();
    SIZES
        .into_iter()
        .for_each(|inserts| postgres(&server, inserts));
}
