//! What callers are told when the disk fills up or fails.

use std::sync::mpsc;

use super::{Journal, Policy, folder, open, tiny};
use crate::fs::sim::{Disk, Fault};
use crate::journal::Snapshot;
use crate::store::{Change, Key, Reason, Record, Store, StoreError, StoreErrorKind, Write};

fn key(id: usize) -> Key {
    Key::new("runs", id.to_string())
}

fn start(id: usize) -> Vec<Write> {
    let record = Record::new("head", "started", "d".repeat(200));
    vec![Write::new(key(id), Change::Put(record), Reason::Start)]
}

fn advance(id: usize, state: &str) -> Vec<Write> {
    let (state, data) = (state.into(), Some("e".repeat(200).into()));
    let change = Change::Update { state, data };
    vec![Write::new(key(id), change, Reason::Undo)]
}

fn end(id: usize) -> Vec<Write> {
    vec![Write::new(key(id), Change::Remove, Reason::End)]
}

fn kind(ended: Result<(), StoreError>) -> Option<StoreErrorKind> {
    ended.err().map(|error| error.kind())
}

fn fill(disk: &Disk) {
    disk.inject(disk.calls(), Fault::Full);
}

#[test]
fn a_full_disk_refuses_new_work_lets_work_in_flight_end_and_works_again_with_room() {
    let disk = Disk::new(0);
    let journal = open(&disk, Policy::default()).unwrap();
    (0..200).for_each(|id| journal.write(start(id)).unwrap());
    fill(&disk);
    let refused = (200..5000).find_map(|id| Some((id, journal.write(start(id)).err()?)));
    let (started, error) = refused.expect("a start is refused");
    assert_eq!(error.kind(), StoreErrorKind::Full);
    assert!(error.to_string().contains("journal-0000000001.ron"));
    assert_eq!(journal.read(&key(started)).unwrap(), None);

    for id in 0..started {
        (0..6).for_each(|_| journal.write(advance(id, "undoing")).unwrap());
        journal.write(end(id)).unwrap();
    }
    disk.make_room();
    journal.write(start(0)).unwrap();
    assert_eq!(journal.list("runs").unwrap().len(), 1);
}

#[test]
fn runs_that_start_in_one_group_can_all_end_on_a_disk_that_then_fills() {
    let disk = Disk::new(0);
    let journal = open(&disk, Policy::default()).unwrap();
    (1..500).for_each(|id| journal.submit(start(id), Box::new(Result::unwrap)));
    journal.write(start(0)).unwrap();
    fill(&disk);
    for id in 0..500 {
        (0..3).for_each(|_| journal.write(advance(id, "undoing")).unwrap());
        journal.write(end(id)).unwrap();
    }
}

#[test]
fn in_one_group_on_a_full_disk_only_the_starts_are_refused() {
    let disk = Disk::new(0);
    let journal = open(&disk, Policy::default()).unwrap();
    fill(&disk);
    let next = (0..).find(|&id| journal.write(start(id)).is_err()).unwrap();
    let (done, told) = mpsc::channel();
    journal.submit(start(next), Box::new(move |e| done.send(e).unwrap()));
    journal.write(advance(0, "undoing")).unwrap();
    assert_eq!(kind(told.try_recv().unwrap()), Some(StoreErrorKind::Full));
}

#[test]
fn after_a_crash_on_a_full_disk_the_journal_opens_and_records_the_undo() {
    let disk = Disk::new(0);
    let journal = open(&disk, Policy::default()).unwrap();
    journal.write(start(1)).unwrap();
    disk.lose_power(0);
    drop(journal);
    fill(&disk);
    let journal = open(&disk, Policy::default()).unwrap();
    journal.write(advance(1, "undoing")).unwrap();
    assert_eq!(&*journal.read(&key(1)).unwrap().unwrap().state, "undoing");
}

#[test]
fn a_lazy_write_that_finds_no_room_is_neither_overtaken_nor_forgotten() {
    let disk = Disk::new(0);
    let journal = open(&disk, tiny()).unwrap();
    (1..3).for_each(|id| journal.write(start(id)).unwrap());
    fill(&disk);
    journal.write_lazily(advance(1, &"x".repeat(9000))).unwrap();
    assert_eq!(kind(journal.write(end(2))), Some(StoreErrorKind::Full));
    disk.make_room();
    journal.write(end(2)).unwrap();
    disk.lose_power(0);
    drop(journal);
    let records = open(&disk, tiny()).unwrap().list("runs").unwrap();
    assert_eq!((records.len(), records[0].1.state.len()), (1, 9000));
}

#[test]
fn an_earlier_lazy_write_never_lands_on_a_later_one_that_a_snapshot_holds() {
    let long = "x".repeat(9000);
    for call in 0..20 {
        let disk = Disk::new(0);
        let journal = open(&disk, tiny()).unwrap();
        (1..3).for_each(|id| journal.write(start(id)).unwrap());
        // Enough garbage that the next turn compacts first.
        let garbage = [start(3), advance(3, &long.repeat(3)), end(3)];
        journal.write(garbage.concat()).unwrap();
        journal.write_lazily(advance(1, "earlier")).unwrap();
        let later = [advance(1, "later"), advance(2, &long)];
        journal.write_lazily(later.concat()).unwrap();
        disk.inject(disk.calls() + call, Fault::Full);
        let _ = journal.write(end(3));
        disk.clear_faults();
        let stored = Snapshot::of(folder(&disk)).unwrap();
        let state = |id| stored.read(&key(id)).unwrap().unwrap().state;
        assert_eq!(&*state(1) == "later", *state(2) == long, "call {call}");
    }
}

#[test]
fn a_lazy_write_stays_on_top_of_an_earlier_write_that_was_still_waiting() {
    let disk = Disk::new(0);
    let journal = open(&disk, tiny()).unwrap();
    journal.submit(start(1), Box::new(Result::unwrap));
    journal.write_lazily(advance(1, "lazy")).unwrap();
    journal.write(start(2)).unwrap();
    assert_eq!(&*journal.read(&key(1)).unwrap().unwrap().state, "lazy");
}

#[test]
fn after_a_failed_sync_every_waiter_hears_and_nothing_is_written_until_reopening() {
    let disk = Disk::new(0);
    let journal = open(&disk, Policy::default()).unwrap();
    journal.write(start(1)).unwrap();
    let (done, told) = mpsc::channel();
    journal.submit(start(2), Box::new(move |e| done.send(e).unwrap()));
    disk.inject(disk.calls() + 1, Fault::Error);
    let error = journal.write(start(3)).unwrap_err();
    assert!(error.to_string().starts_with("cannot sync"), "{error}");
    assert_eq!(error.kind(), StoreErrorKind::Other);
    assert_eq!(kind(told.try_recv().unwrap()), Some(StoreErrorKind::Other));

    let later = journal.write(start(4)).unwrap_err();
    assert_eq!(later.kind(), StoreErrorKind::Unavailable);
    assert!(later.to_string().contains("until it is reopened"));
    assert!(journal.write_lazily(end(1)).is_err() && journal.failure().is_some());

    journal.reopen().unwrap();
    journal.write(start(5)).unwrap();
    disk.lose_power(0);
    drop(journal);
    let journal = Journal::open(folder(&disk)).unwrap();
    let stored = |id| journal.read(&key(id)).unwrap().is_some();
    assert_eq!(
        [1, 2, 3, 4, 5].map(stored),
        [true, false, false, false, true]
    );
}

#[test]
fn closing_reports_a_lazy_write_that_it_could_not_store() {
    let disk = Disk::new(0);
    let journal = open(&disk, Policy::default()).unwrap();
    journal.write_lazily(end(1)).unwrap();
    disk.inject(disk.calls(), Fault::Error);
    let error = journal.close().unwrap_err().to_string();
    assert!(error.contains("without its last writes"), "{error}");
    open(&disk, Policy::default()).expect("the folder is free");
}
