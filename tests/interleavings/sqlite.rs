//! The SQLite store's group commit, and its turns with units at the one writing connection.

use std::sync::Arc;

use holdfast::UnitFactory;
use holdfast::sqlite::{Sqlite, SqliteStore};
use holdfast::store::{Change, Key, Reason, Record, Store, Write};
use shuttle::sync::mpsc;
use shuttle::thread;
use tempfile::TempDir;

use crate::explore_at_most;

/// Each opening starts r2d2's real threads, which outlive it by up to half a minute.
const SCHEDULES: usize = 300;

fn put(id: &str, data: &str) -> Vec<Write> {
    let change = Change::Put(Record::new("", "", data));
    vec![Write::new(Key::new("notes", id), change, Reason::Step)]
}

fn data(store: &SqliteStore, id: &str) -> Option<String> {
    let record = store.read(&Key::new("notes", id)).unwrap();
    record.map(|record| record.data.to_string())
}

/// Syncs are no scheduling points, so a folder in memory explores the same and is much quicker.
fn folder() -> TempDir {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
    folder.unwrap()
}

#[test]
fn writers_completions_and_units_all_get_their_turn_and_batches_keep_their_order() {
    explore_at_most(SCHEDULES, || {
        let folder = folder();
        let database = Sqlite::open(folder.path().join("test.db")).unwrap();
        let store = SqliteStore::new(&database).unwrap();
        let unit = thread::spawn(move || UnitFactory::new(database).run(|_| Ok(())).unwrap());
        let callers = ["a", "b"].map(|id| {
            let store = store.clone();
            thread::spawn(move || {
                store.write(put(id, "")).unwrap();
                assert!(data(&store, id).is_some());
            })
        });
        let (inner, (tell, told)) = (store.clone(), mpsc::channel());
        let done = move |_| tell.send(inner.write(put("inner", ""))).unwrap();
        store.submit(put("c", "first"), Box::new(done));
        store.write_lazily(put("c", "last")).unwrap();
        told.recv().unwrap().unwrap();
        callers.into_iter().for_each(|c| c.join().unwrap());
        unit.join().unwrap();
        assert_eq!(data(&store, "c").unwrap(), "last");
        assert_eq!(store.list("notes").unwrap().len(), 4);
    });
}

#[test]
fn dropping_the_store_commits_the_queue_and_lets_go_of_the_database() {
    explore_at_most(SCHEDULES, || {
        let (folder, in_database) = (folder(), Arc::new(()));
        let (path, alive) = (folder.path().join("test.db"), Arc::downgrade(&in_database));
        let database = Sqlite::builder(&path).on_connect(move |_| {
            let _ = &in_database;
            Ok(())
        });
        let store = SqliteStore::new(&database.open().unwrap()).unwrap();
        for id in ["a", "b"] {
            store.submit(put(id, ""), Box::new(Result::unwrap));
        }
        assert_eq!(alive.strong_count(), 1);
        drop(store);
        assert_eq!(alive.strong_count(), 0);
        let reopened = SqliteStore::open(path).unwrap();
        assert_eq!(reopened.list("notes").unwrap().len(), 2);
    });
}
