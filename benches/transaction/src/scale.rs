//! How the journal's costs follow its size and its history.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use harness::{Row, seconds, selected};
use holdfast::journal::{Durability, Journal};
use holdfast::store::{Change, Key, Reason, Record, Store, Write};
use holdfast::{Step, Transaction};
use tempfile::{TempDir, tempdir};

use crate::{Order, ours};

const UNFINISHED: usize = 10_000;

fn size(folder: impl AsRef<Path>) -> u64 {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|e| e.unwrap().metadata().unwrap().len()).sum()
}

/// The folder as a crash would leave it, if its journal is open and not compacting.
fn copy(folder: &Path) -> TempDir {
    let copy = tempdir().unwrap();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let to = copy.path().join(entry.file_name());
        fs::copy(entry.path(), to).unwrap();
    }
    copy
}

/// Journals of 10,000 suspended runs after `finished` others: crashed at five moments across the
/// last stretch of that history, and closed.
fn with_history(finished: usize) -> (Vec<TempDir>, TempDir) {
    let folder = tempdir().unwrap();
    let open = || Journal::open_with(&folder, Durability::ProcessCrash).unwrap();
    let journal = open();
    let wait = Step::new("wait", |_: &mut Order, cx| {
        cx.suspend();
        Ok(())
    });
    let waiting = Transaction::builder("waiting")
        .step(wait)
        .steps(ours::steps());
    let waiting = waiting.store(journal.clone()).build().unwrap();
    (0..UNFINISHED).for_each(|id| drop(waiting.run(Order::new(id))));
    // Closing compacts, so that what these runs wrote on their way is no history of its own.
    journal.close().unwrap();
    let journal = open();
    let checkout = ours::checkout(&journal, false);
    let mut crashed = Vec::new();
    for runs in [finished, 211, 211, 211, 211].map(|runs| runs.min(finished)) {
        (0..runs).for_each(|id| ours::check(checkout.run(Order::new(id))));
        crashed.push(copy(folder.path()));
    }
    journal.close().unwrap();
    (crashed, folder)
}

fn ms_to_open(folder: &TempDir) -> f64 {
    let (copy, mut journal) = (copy(folder.path()), None);
    for entry in fs::read_dir(&copy).unwrap().map(Result::unwrap) {
        fs::File::open(entry.path()).unwrap().sync_all().unwrap();
    }
    let time = seconds(|| journal = Some(Journal::open(&copy).unwrap()));
    assert_eq!(
        journal.unwrap().list("run:waiting").unwrap().len(),
        UNFINISHED
    );
    time * 1e3
}

pub fn opening() {
    let title = |how, what| format!("opening 10,000 unfinished runs, {how}: {what}");
    let rows = ["closed", "crashed"].map(|how| [title(how, "time"), title(how, "size")]);
    if !rows.iter().flatten().any(|title| selected(title)) {
        return;
    }
    let [old, new] = [1_000_000, 1].map(|finished| {
        let (crashed, closed) = with_history(finished);
        [closed, crashed.into_iter().max_by_key(|f| size(f)).unwrap()]
    });
    for (([time, bytes], old), new) in rows.iter().zip(&old).zip(&new) {
        Row::cost(time, "ms")
            .with("after a million finished runs", || ms_to_open(old))
            .against("with no history", 1.0 / 1.5, || ms_to_open(new))
            .run();
        Row::cost(bytes, "MB")
            .with("after a million finished runs", || size(old) as f64 / 1e6)
            .against("with no history", 1.0 / 1.5, || size(new) as f64 / 1e6)
            .run();
    }
}

/// The seconds that it takes to put `records` of `bytes` each, `passes` times over, and to reopen.
fn churn(records: usize, bytes: usize, passes: usize) -> f64 {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let (space, data) = (Arc::<str>::from("jobs"), "\"data\",".repeat(bytes / 7));
    let put = |id| {
        let change = Change::Put(Record::new("()", "()", &*data));
        Write::new(
            Key::new(space.clone(), format!("{id:036}")),
            change,
            Reason::Start,
        )
    };
    let per_batch = (100_000 / bytes).max(1);
    seconds(|| {
        for first in (0..passes).flat_map(|_| (0..records).step_by(per_batch)) {
            let ids = first..records.min(first + per_batch);
            journal.write(ids.map(put).collect()).unwrap();
        }
        drop(journal);
        let journal = Journal::open(&folder).unwrap();
        assert_eq!(journal.list("jobs").unwrap().len(), records);
    })
}

pub fn large_and_many() {
    Row::cost("many live records: put twice, then reopen", "µs a record")
        .with("1,000,000 records", || churn(1_000_000, 100, 2))
        .with("100,000 records", || churn(100_000, 100, 2) * 10.0)
        .run();
    Row::rate("large records: put twenty times, then reopen", "MB/s")
        .with("10 MB", || 200.0 / churn(1, 10_000_000, 20))
        .with("1 MB", || 20.0 / churn(1, 1_000_000, 20))
        .run();
}
