use holdfast::journal::{Journal, JournalError, Snapshot};
use holdfast::store::{Change, MAX_RECORD_BYTES, Record, Store, StoreErrorKind};
use tempfile::tempdir;

use crate::{change, key, put, sealed, segment};

#[test]
fn a_record_that_updates_have_grown_past_the_limit_of_a_write_survives_compaction() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let large = |letter: &str| letter.repeat(MAX_RECORD_BYTES * 3 / 4);
    let record = Record::new(large("h"), large("s"), large("d"));
    let update = |state, data| change(1, Change::Update { state, data });
    for batch in [
        change(1, Change::Put(Record::new(record.head.clone(), "", ""))),
        update("".into(), Some(record.data.clone())),
        update(record.state.clone(), None),
        put(2, &large("x")),
        change(2, Change::Remove),
    ] {
        journal.write(batch).unwrap();
    }
    journal.close().unwrap();
    assert!(journal.stats().compactions > 0);
    assert_eq!(
        Journal::open(&folder).unwrap().read(&key(1)).unwrap(),
        Some(record)
    );
}

#[test]
fn a_record_whose_escapes_would_not_fit_a_line_is_refused() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let error = journal.write(put(1, &"\x1b".repeat(22 << 20))).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::TooLarge);
    journal.write(put(1, "still works")).unwrap();
}

#[test]
fn deep_nesting_is_text_in_a_record_and_refused_as_a_line() {
    let (folder, deep) = (tempdir().unwrap(), "([".repeat(500_000));
    Journal::open(&folder)
        .unwrap()
        .write(put(1, &deep))
        .unwrap();
    let stored = Snapshot::of(&folder).unwrap().read(&key(1)).unwrap();
    assert!(*stored.unwrap().data == deep);

    let header = sealed("Journal(format: 1, segment: 1)", 0);
    for start in ["", "Put(space: ", "Put(extra: ", "Update(data: Some("] {
        let line = sealed(&format!("{start}{deep}"), header.len());
        std::fs::write(segment(&folder), header.clone() + &line).unwrap();
        let error = Snapshot::of(&folder).unwrap_err();
        assert!(
            matches!(error, JournalError::Damaged { line: 2, .. }),
            "{error}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_line_of_any_length_is_refused_within_a_cap_on_memory() {
    use crate::common::{Child, child_argument, say};
    use std::io::Write as _;

    if let Some(folder) = child_argument() {
        say(&Journal::open(folder).unwrap_err().to_string());
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split("VmHWM:").nth(1).unwrap();
        return say(peak.split_whitespace().next().unwrap());
    }
    let folder = tempdir().unwrap();
    let mut file = std::fs::File::create(folder.path().join("journal-0000000001.ron")).unwrap();
    write!(file, "{}Put(", sealed("Journal(format: 1, segment: 1)", 0)).unwrap();
    file.set_len(600 << 20).unwrap();
    let mut child = Child::spawn(folder.path().to_str().unwrap());
    let message = child.hear().unwrap();
    assert!(
        message.contains("line 2") && message.contains("size limit"),
        "{message}"
    );
    let peak_kib: usize = child.hear().unwrap().parse().unwrap();
    assert!(peak_kib < 300 << 10, "{peak_kib} KiB");
}

#[cfg(unix)]
#[test]
fn a_journal_that_cannot_grow_clears_its_dead_lines_although_callers_keep_trying() {
    use crate::common::{Child, child_argument, say};
    use holdfast::store::{Reason, Write};

    if let Some(folder) = child_argument() {
        let journal = Journal::open(folder).unwrap();
        let text = "x".repeat(40_000);
        for id in 0..200 {
            let start = || {
                vec![Write::new(
                    key(id % 20),
                    Change::Put(Record::new("", "", &*text)),
                    Reason::Start,
                )]
            };
            assert!((0..3).any(|_| journal.write(start()).is_ok()), "write {id}");
        }
        return say("passed");
    }
    let folder = tempdir().unwrap();
    let limits = "trap '' XFSZ; ulimit -f 6002";
    assert!(Child::passes_under(limits, folder.path().to_str().unwrap()));
}
