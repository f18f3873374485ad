//! Group commit: every caller is told once, after its batch is in the file, and nobody hangs.

use holdfast::journal::{Durability, Journal, Snapshot};
use holdfast::store::{Change, Key, Reason, Record, Store, Write};
use shuttle::sync::mpsc;
use shuttle::thread;
use tempfile::TempDir;

use crate::explore;

fn key(id: &str) -> Key {
    Key::new("notes", id)
}

fn put(id: &str, data: &str) -> Vec<Write> {
    let change = Change::Put(Record::new("", "", data));
    vec![Write::new(key(id), change, Reason::Step)]
}

fn data(store: &impl Store, id: &str) -> Option<String> {
    let record = store.read(&key(id)).unwrap();
    record.map(|record| record.data.to_string())
}

/// Syncs are no scheduling points, so a folder in memory explores the same and is much quicker.
fn open() -> (TempDir, Journal) {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
    let folder = folder.unwrap();
    let journal = Journal::open_with(&folder, Durability::ProcessCrash).unwrap();
    (folder, journal)
}

fn assert_written(journal: &Journal, id: &str) {
    assert!(data(journal, id).is_some());
    assert!(data(&Snapshot::of(journal.path()).unwrap(), id).is_some());
}

#[test]
fn blocking_and_submitting_callers_are_each_told_after_their_batch_is_written() {
    explore(|| {
        let (_folder, journal) = open();
        let callers = ["a", "b", "c"].map(|id| {
            let journal = journal.clone();
            thread::spawn(move || {
                journal.write(put(id, "")).unwrap();
                assert_written(&journal, id);
            })
        });
        let (tell, told) = mpsc::channel();
        for id in ["d", "e"] {
            let tell = tell.clone();
            let done = move |ended| tell.send((id, ended)).unwrap();
            journal.submit(put(id, ""), Box::new(done));
        }
        for (id, ended) in told.iter().take(2) {
            ended.unwrap();
            assert_written(&journal, id);
        }
        callers.into_iter().for_each(|c| c.join().unwrap());
    });
}

#[test]
fn a_lazy_write_shows_at_once_and_keeps_its_place() {
    explore(|| {
        let (folder, journal) = open();
        let other = journal.clone();
        let other = thread::spawn(move || other.write(put("other", "")).unwrap());
        journal.submit(put("a", "first"), Box::new(drop));
        journal.write_lazily(put("a", "lazy")).unwrap();
        assert_eq!(data(&journal, "a").unwrap(), "lazy");
        assert_eq!(data(&journal, "a").unwrap(), "lazy");
        journal.write(put("a", "last")).unwrap();
        other.join().unwrap();
        assert_eq!(data(&journal, "a").unwrap(), "last");
        assert_eq!(data(&Snapshot::of(&folder).unwrap(), "a").unwrap(), "last");
    });
}

#[test]
fn a_write_that_races_with_closing_is_stored_exactly_if_it_succeeds() {
    explore(|| {
        let (folder, journal) = open();
        let (writer, closer) = (journal.clone(), journal.clone());
        let writer = thread::spawn(move || writer.write(put("a", "")).is_ok());
        let closer = thread::spawn(move || closer.close().unwrap());
        let (tell, told) = mpsc::channel();
        journal.submit(put("b", ""), Box::new(move |e| tell.send(e).unwrap()));
        journal.close().unwrap();
        let reopened = Journal::open(&folder).unwrap();
        assert_eq!(writer.join().unwrap(), data(&reopened, "a").is_some());
        assert_eq!(told.recv().unwrap().is_ok(), data(&reopened, "b").is_some());
        closer.join().unwrap();
    });
}

#[test]
fn whichever_thread_drops_the_last_clone_writes_the_queue_and_frees_the_folder() {
    explore(|| {
        let (folder, journal) = open();
        let (tell, told) = mpsc::channel();
        for id in ["a", "b"] {
            let (clone, tell) = (journal.clone(), tell.clone());
            let done = move |_| {
                drop(clone);
                tell.send(()).unwrap();
            };
            journal.submit(put(id, ""), Box::new(done));
        }
        journal.write_lazily(put("c", "")).unwrap();
        drop((journal, tell));
        assert_eq!(told.iter().count(), 2);
        let reopened = Journal::open(&folder).unwrap();
        assert_eq!(reopened.list("notes").unwrap().len(), 3);
    });
}

#[test]
fn a_completion_can_write_while_another_caller_has_the_turn() {
    explore(|| {
        let (_folder, journal) = open();
        let (inner, (tell, told)) = (journal.clone(), mpsc::channel());
        let done = move |_| tell.send(inner.write(put("inner", ""))).unwrap();
        journal.submit(put("outer", ""), Box::new(done));
        journal.write(put("other", "")).unwrap();
        told.recv().unwrap().unwrap();
        assert_written(&journal, "inner");
    });
}
