//! Commands on a journal's files.

use std::path::Path;

use holdfast::BoxError;
use holdfast::journal::Snapshot;
use holdfast::store::{Key, Store};
use serde_json::Value;

use crate::output::{Answer, object};

/// A database's URL may hold a password, so the text is not repeated.
fn need_folder(path: &Path) -> Result<&Path, BoxError> {
    if path.is_dir() {
        Ok(path)
    } else {
        Err("that is not a folder; give a journal's folder".into())
    }
}

pub fn verify(folder: &Path) -> Result<Answer, BoxError> {
    let snapshot = Snapshot::of(need_folder(folder)?)?;
    let mut records = 0;
    for space in snapshot.spaces()? {
        records += snapshot.list(&space)?.len();
    }
    let tail = snapshot.torn_tail().map(|tail| {
        object(vec![
            ("line", tail.line.into()),
            ("bytes", tail.bytes.into()),
        ])
    });
    Ok(Answer::Item(vec![
        ("journal", "sound".into()),
        ("file", snapshot.file().to_string_lossy().into()),
        ("records", records.into()),
        ("closed_cleanly", snapshot.was_closed().into()),
        ("unfinished_write", tail.into()),
    ]))
}

pub fn salvage(from: &Path, to: &Path) -> Result<Answer, BoxError> {
    let salvage = holdfast::journal::salvage(need_folder(from)?, to)?;
    let lines = salvage.lost_lines.iter().map(|lines| {
        object(vec![
            ("from", (*lines.start()).into()),
            ("to", (*lines.end()).into()),
        ])
    });
    let keys = |keys: &[Key]| -> Value {
        keys.iter()
            .map(|key| {
                object(vec![
                    ("space", (*key.space).into()),
                    ("id", (*key.id).into()),
                ])
            })
            .collect()
    };
    Ok(Answer::Item(vec![
        ("read_from", salvage.file.to_string_lossy().into()),
        ("records_kept", salvage.kept.into()),
        ("lost_lines", lines.collect()),
        ("lost_records", keys(&salvage.lost)),
        ("doubtful_records", keys(&salvage.doubtful)),
    ]))
}
