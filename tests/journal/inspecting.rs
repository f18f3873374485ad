use holdfast::journal::{Durability, Journal, JournalError, Salvage, Snapshot, salvage};
use holdfast::store::Store;
use tempfile::tempdir;

use crate::damage::Sample;
use crate::{files, key, notes, put};

#[test]
fn a_snapshot_changes_nothing_and_takes_no_writes() {
    let sample = Sample::new();
    for (bytes, closed) in [(&sample.closed[..], true), (&sample.crashed[..500], false)] {
        sample.store(bytes);
        let before = files(&sample.folder);
        let snapshot = Snapshot::of(&sample.folder).unwrap();
        assert_eq!(
            (snapshot.was_closed(), snapshot.torn_tail().is_none()),
            (closed, closed)
        );
        let error = snapshot.write(put(9, "x")).unwrap_err();
        assert!(error.to_string().contains("read-only"), "{error}");
        assert!(files(&sample.folder) == before);
    }
    let nowhere = sample.folder.path().join("nowhere");
    assert!(matches!(
        Snapshot::of(&nowhere),
        Err(JournalError::Missing { .. })
    ));
    assert!(!nowhere.exists());
}

#[test]
fn snapshots_of_a_busy_journal_hold_whole_batches_and_never_go_back() {
    let folder = tempdir().unwrap();
    let journal = Journal::open_with(&folder, Durability::PowerLoss).unwrap();
    let write = |count: u32| {
        let text = format!("{count:>9000}");
        journal
            .write([put("a", &text), put("b", &text)].concat())
            .unwrap();
    };
    write(0);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (1..1500).for_each(write));
        let mut latest = 0;
        while !writer.is_finished() {
            let found = notes(&Snapshot::of(&folder).unwrap());
            let count: u32 = found["a"].trim().parse().unwrap();
            assert!(found["a"] == found["b"] && count >= latest);
            latest = count;
        }
    });
    assert!(journal.stats().compactions > 2);
}

/// Salvages the sample with `word` spoiled, and gives the report and the ids that were kept.
fn salvaged(word: &str) -> (Salvage, Vec<String>) {
    let (sample, rescued) = (Sample::new(), tempdir().unwrap());
    let text = String::from_utf8(sample.closed.clone()).unwrap();
    sample.store(text.replacen(word, &word.to_uppercase(), 1).as_bytes());
    let before = files(&sample.folder);
    let report = salvage(&sample.folder, &rescued).unwrap();
    assert!(files(&sample.folder) == before);
    let kept = notes(&Journal::open(&rescued).unwrap());
    assert_eq!(kept.len(), report.kept);
    (report, kept.into_keys().collect())
}

#[test]
fn salvage_keeps_every_intact_line_and_says_what_is_lost_or_in_doubt() {
    // The sample puts 1 and 2, updates 1, then removes 2 and puts 3.
    for (word, lost_lines, kept, lost, doubtful) in [
        ("no such word", None, "13", "", ""),
        ("Journal", Some(1..=1), "13", "", ""),
        ("one", Some(3..=3), "3", "1", ""),
        ("two", Some(4..=4), "13", "", ""),
        ("next", Some(6..=6), "13", "", "1"),
        ("Remove", Some(8..=8), "123", "", "12"),
    ] {
        let (report, ids) = salvaged(word);
        let keys = |ids: &str| ids.chars().map(key).collect::<Vec<_>>();
        assert_eq!(report.lost_lines, Vec::from_iter(lost_lines), "{word}");
        assert_eq!(ids.concat(), kept, "{word}");
        assert_eq!(
            (report.lost, report.doubtful),
            (keys(lost), keys(doubtful)),
            "{word}"
        );
    }
}

#[test]
fn salvage_never_writes_over_a_journal() {
    let sample = Sample::new();
    let before = files(&sample.folder);
    let error = salvage(&sample.folder, &sample.folder).unwrap_err();
    assert!(error.to_string().contains("already exists"), "{error}");
    assert!(files(&sample.folder) == before);
}

#[test]
fn salvage_reports_lines_that_were_zeroed_with_their_newlines() {
    let (sample, rescued) = (Sample::new(), tempdir().unwrap());
    let text = String::from_utf8(sample.closed.clone()).unwrap();
    let mut lines = text.split_inclusive('\n');
    let removal = lines.find(|line| line.starts_with("Remove")).unwrap();
    sample.store(
        text.replace(removal, &"\0".repeat(removal.len()))
            .as_bytes(),
    );
    let report = salvage(&sample.folder, &rescued).unwrap();
    assert_eq!(report.lost_lines, [8..=8]);
    assert_eq!(report.doubtful, [key(1), key(2)]);
}
