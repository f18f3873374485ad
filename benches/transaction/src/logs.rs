//! Logs that are given a run's six records as ready bytes, with no engine above them.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use holdfast::Journal;
use holdfast::store::{Change, Key, Reason, Record, Store, Write};
use tempfile::tempdir;

use crate::{Order, rate};

const RECORDS: usize = 6;

fn record() -> String {
    ron::to_string(&Order::new(0)).unwrap()
}

pub fn filled(path: &Path, bytes: usize) -> File {
    let file = File::create(path).unwrap();
    // A page at a time: a file that was filled in larger writes can be slower to overwrite.
    for offset in (0..bytes).step_by(4096) {
        file.write_all_at(&[b'\n'; 4096], offset as u64).unwrap();
    }
    file.sync_all().unwrap();
    file
}

/// Overwrites a filled file and syncs.
pub fn floor(runs: usize, syncs: usize) -> f64 {
    let (folder, record) = (tempdir().unwrap(), record());
    let file = filled(&folder.path().join("floor"), runs * syncs * record.len());
    rate(runs, 1, |run| {
        for index in run * syncs..(run + 1) * syncs {
            let offset = (index * record.len()) as u64;
            file.write_all_at(record.as_bytes(), offset).unwrap();
            file.sync_data().unwrap();
        }
    })
}

/// The same past the page cache, as holdfast writes on Linux: the least that a record can cost.
pub fn direct_floor(runs: usize, syncs: usize) -> f64 {
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    let (folder, length, block) = (tempdir().unwrap(), record().len(), Block([b'x'; 4096]));
    let path = folder.path().join("floor");
    filled(&path, runs * syncs * length);
    let file = File::options()
        .write(true)
        .custom_flags(libc::O_DIRECT)
        .open(path)
        .unwrap();
    rate(runs, 1, |run| {
        for index in run * syncs..(run + 1) * syncs {
            let offset = index * length / 4096 * 4096;
            file.write_all_at(&block.0, offset as u64).unwrap();
            file.sync_data().unwrap();
        }
    })
}

pub fn journal(runs: usize, callers: usize) -> f64 {
    let folder = tempdir().unwrap();
    let (journal, record) = (Journal::open(&folder).unwrap(), record());
    let space = Arc::<str>::from("runs");
    rate(runs, callers, |run| {
        let key = Key::new(space.clone(), format!("{run:036}"));
        let batch = |change, reason| vec![Write::new(key.clone(), change, reason)];
        let put = Change::Put(Record::new("()", "()", &*record));
        journal.write(batch(put, Reason::Start)).unwrap();
        for _ in 1..RECORDS {
            let (state, data) = ("()".into(), Some(record.as_str().into()));
            let update = Change::Update { state, data };
            journal.write(batch(update, Reason::Step)).unwrap();
        }
        let remove = batch(Change::Remove, Reason::End);
        journal.write_lazily(remove).unwrap();
    })
}

pub fn okaywal(runs: usize, callers: usize) -> f64 {
    let (folder, record) = (tempdir().unwrap(), record());
    let log = okaywal::WriteAheadLog::recover(folder.path(), okaywal::LogVoid).unwrap();
    let rate = rate(runs, callers, |_| {
        for _ in 0..RECORDS {
            let mut entry = log.begin_entry().unwrap();
            entry.write_chunk(record.as_bytes()).unwrap();
            entry.commit().unwrap();
        }
    });
    log.shutdown().unwrap();
    rate
}

/// SQLite has one writer at a time, so callers share a connection instead of polling for its lock.
pub fn sqlite(runs: usize, callers: usize) -> f64 {
    let (folder, record) = (tempdir().unwrap(), record());
    let connection = rusqlite::Connection::open(folder.path().join("runs.db")).unwrap();
    let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                 CREATE TABLE runs (id INTEGER PRIMARY KEY, step INTEGER, data TEXT)";
    connection.execute_batch(setup).unwrap();
    let connection = Mutex::new(connection);
    rate(runs, callers, |run| {
        for step in 0..RECORDS {
            let connection = connection.lock().unwrap();
            let statement = connection.prepare_cached("REPLACE INTO runs VALUES (?, ?, ?)");
            let row = (run as i64, step as i64, &record);
            assert_eq!(statement.unwrap().execute(row), Ok(1));
        }
    })
}
