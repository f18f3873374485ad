//! The journal, and the contract that it shares with every store.

#[path = "../common/mod.rs"]
mod common;

mod contract;
mod damage;
mod inspecting;
mod json_store;
mod limits;
mod opening;
mod writing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdfast::store::{Change, Key, Reason, Record, Store, Write};

fn key(id: impl ToString) -> Key {
    Key::new("notes", id.to_string())
}

fn change(id: impl ToString, change: Change) -> Vec<Write> {
    vec![Write::new(key(id), change, Reason::Step)]
}

fn put(id: impl ToString, data: &str) -> Vec<Write> {
    change(id, Change::Put(Record::new("head", "state", data)))
}

/// Each record's id and data.
fn notes(store: &impl Store) -> BTreeMap<String, String> {
    let records = store.list("notes").unwrap().into_iter();
    let note = |(key, record): (Key, Record)| (key.id.to_string(), record.data.to_string());
    records.map(note).collect()
}

/// Every file of a folder, with its content.
fn files(folder: impl AsRef<Path>) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = std::fs::read_dir(folder).unwrap();
    let paths = paths.map(|entry| entry.unwrap().path());
    // Windows refuses to read a locked file, and the lock file is empty anyway.
    let content = |path: PathBuf| (path.clone(), std::fs::read(path).unwrap_or_default());
    paths.map(content).collect()
}

/// The journal's one segment.
fn segment(folder: impl AsRef<Path>) -> PathBuf {
    let paths = std::fs::read_dir(folder).unwrap();
    let paths = paths.map(|entry| entry.unwrap().path());
    let mut found: Vec<_> = paths
        .filter(|p| p.extension() == Some("ron".as_ref()))
        .collect();
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

/// A line as the format describes it, to stand at `offset` of the first segment.
fn sealed(body: &str, offset: usize) -> String {
    let covered = [
        body.as_bytes(),
        &1u64.to_le_bytes(),
        &(offset as u64).to_le_bytes(),
    ];
    format!("{body} // {:08x}\n", crc32fast::hash(&covered.concat()))
}
