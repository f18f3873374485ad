//! The SQLite store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;

use holdfast::sqlite::{Sqlite, SqliteStore};
use holdfast::store::{Change, Key, Reason, Record, Store, StoreErrorKind, Write};

use crate::backend::{Backend, Fixture, insert};
use crate::common::{Child, child_argument, next, say};

fn key(id: impl ToString) -> Key {
    Key::new("notes", id.to_string())
}

fn put(id: impl ToString, data: &str) -> Vec<Write> {
    vec![Write::new(
        key(id),
        Change::Put(Record::new("", "", data)),
        Reason::Start,
    )]
}

fn store_in(db: &Fixture<Sqlite>) -> SqliteStore {
    SqliteStore::new(db.units.database()).unwrap()
}

#[test]
fn the_store_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    holdfast::testing::check_durable_store(|| SqliteStore::open(Sqlite::create(&folder)).unwrap());
}

#[test]
fn one_process_owns_the_store_others_may_look_and_the_lock_dies_with_its_holder() {
    if let Some(path) = child_argument() {
        let store = SqliteStore::open(path).unwrap();
        store.write(put(1, "kept")).unwrap();
        say("written");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = Sqlite::create(&folder);
    let mut owner = Child::spawn(&path);
    owner.hear().unwrap();
    let error = SqliteStore::open(folder.path().join("./test.db"))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("locked") && error.contains("test.db"),
        "{error}"
    );
    let inspector = SqliteStore::open_read_only(&path).unwrap();
    assert_eq!(&*inspector.read(&key(1)).unwrap().unwrap().data, "kept");
    assert!(
        inspector
            .write(put(2, ""))
            .unwrap_err()
            .to_string()
            .contains("read-only")
    );
    owner.kill();
    SqliteStore::open(&path).unwrap().write(put(2, "")).unwrap();
    assert_eq!(inspector.list("notes").unwrap().len(), 2);
}

#[test]
fn looking_creates_neither_a_file_nor_a_store() {
    let db = Fixture::<Sqlite>::new();
    let absent = db.folder.path().join("absent.db");
    assert!(SqliteStore::open_read_only(&absent).is_err() && !absent.exists());
    let error = SqliteStore::open_read_only(&db.url).unwrap_err();
    assert!(error.to_string().contains("no holdfast store"), "{error}");
}

#[test]
fn the_tables_are_prefixed_and_a_newer_version_is_refused() {
    let db = Fixture::<Sqlite>::new();
    drop(store_in(&db));
    let others = "SELECT count(*) FROM sqlite_master WHERE tbl_name NOT GLOB 'holdfast_*' AND tbl_name <> 'items'";
    assert_eq!(
        (db.numbers(others), db.numbers("PRAGMA user_version")),
        (vec![0], vec![0])
    );
    db.sql("UPDATE holdfast_version SET version = 2");
    for opened in [
        SqliteStore::open(&db.url),
        SqliteStore::open_read_only(&db.url),
    ] {
        assert!(opened.unwrap_err().to_string().contains("version 2"));
    }
}

#[test]
fn batches_that_wait_together_share_a_commit_and_closing_waits_for_them() {
    let db = Fixture::<Sqlite>::new();
    let store = store_in(&db);
    let log_size = || std::fs::metadata(format!("{}-wal", db.url)).unwrap().len();
    let (before, in_the_way, (done, results)) = (log_size(), db.units.begin().unwrap(), channel());
    for id in 0..200 {
        let done = done.clone();
        store.submit(
            put(id, ""),
            Box::new(move |result| done.send(result).unwrap()),
        );
    }
    drop((in_the_way, store));
    assert_eq!(results.try_iter().filter(Result::is_ok).count(), 200);
    // Each commit adds at least one page to the log.
    assert!(log_size() - before < 20 * 4096);
}

#[test]
fn a_batch_that_finds_the_disk_full_fails_alone_and_all_works_once_there_is_room() {
    let db = Fixture::<Sqlite>::new();
    let (store, large) = (store_in(&db), "x".repeat(1 << 20));
    db.sql("PRAGMA max_page_count = 30");
    let (in_the_way, (done, results)) = (db.units.begin().unwrap(), channel());
    for batch in [
        put(0, ""),
        put(1, ""),
        [put(2, ""), put(3, &large)].concat(),
        put(4, ""),
    ] {
        let done = done.clone();
        store.submit(batch, Box::new(move |result| done.send(result).unwrap()));
    }
    drop(in_the_way);
    let kinds = [(); 4].map(|()| next(&results).err().map(|error| error.kind()));
    assert_eq!(kinds, [None, None, Some(StoreErrorKind::Full), None]);
    assert_eq!(store.read(&key(2)).unwrap(), None);
    db.sql("PRAGMA max_page_count = 10000");
    store.write(put(3, &large)).unwrap();
}

#[test]
fn a_lazy_write_leaves_later_commits_synced() {
    let db = Fixture::<Sqlite>::new();
    store_in(&db).write_lazily(put(1, "")).unwrap();
    let level = db
        .units
        .run(|unit| Sqlite::numbers(unit, "PRAGMA synchronous"));
    assert_eq!(level.unwrap(), [2]);
}

#[test]
fn a_loop_of_units_does_not_keep_the_store_from_writing() {
    let db = Fixture::<Sqlite>::new();
    let (store, stop) = (store_in(&db), Arc::new(AtomicBool::new(false)));
    let (units, stopped) = (db.units.clone(), stop.clone());
    let busy = std::thread::spawn(move || {
        for n in (0..).take_while(|_| !stopped.load(Ordering::SeqCst)) {
            units.run(|unit| insert(unit, n)).unwrap();
        }
    });
    let written = (0..100).try_for_each(|id| store.write(put(id, "")));
    stop.store(true, Ordering::SeqCst);
    busy.join().unwrap();
    written.unwrap();
}

#[test]
fn a_completion_can_write() {
    let db = Fixture::<Sqlite>::new();
    let (store, (done, results)) = (store_in(&db), channel());
    let inner = store.clone();
    let then = move |_| done.send(inner.write(put(2, ""))).unwrap();
    store.submit(put(1, ""), Box::new(then));
    next(&results).unwrap();
    assert_eq!(store.list("notes").unwrap().len(), 2);
}

#[test]
fn a_store_that_a_completion_closes_writes_nothing_under_its_next_owner() {
    let db = Fixture::<Sqlite>::new();
    let (store, url, (tell, seen)) = (store_in(&db), db.url.clone(), channel());
    let (give, given) = channel::<SqliteStore>();
    let close = move |_| {
        let last = next(&given);
        last.submit(put(2, ""), Box::new(drop));
        drop(last);
        let next_owner = SqliteStore::open(url).unwrap();
        tell.send(next_owner.list("notes").unwrap().len()).unwrap();
    };
    store.submit(put(1, ""), Box::new(close));
    give.send(store).unwrap();
    assert_eq!(next(&seen), 2);
}
