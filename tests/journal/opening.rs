use std::fs;
use std::sync::mpsc;

use holdfast::journal::{Durability, Journal, JournalError};
use holdfast::store::{Store, StoreErrorKind};
use tempfile::tempdir;

use crate::common::{Child, child_argument, next, say};
use crate::{files, key, notes, put, segment};

/// Why the folder is refused, having checked that the refusal changed nothing.
pub fn refusal(folder: &std::path::Path) -> JournalError {
    let before = files(folder);
    let error = Journal::open(folder).unwrap_err();
    assert!(files(folder) == before, "{error}: the folder was changed");
    error
}

#[test]
fn a_new_journal_is_small_and_private_and_does_not_grow_from_being_opened() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("a/b/state");
    drop(Journal::open(&folder).unwrap());
    let first = files(&folder);
    assert!(first.values().map(Vec::len).sum::<usize>() < 70_000);
    drop(Journal::open(&folder).unwrap());
    assert!(files(&folder) == first);
    #[cfg(unix)]
    for path in first.keys().chain([&folder]) {
        use std::os::unix::fs::MetadataExt;
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_second_process_is_locked_out_until_the_first_dies() {
    if let Some(folder) = child_argument() {
        let _journal = Journal::open(folder).unwrap();
        say("open");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let folder = tempdir().unwrap();
    let mut child = Child::spawn(folder.path().to_str().unwrap());
    assert_eq!(child.hear().as_deref(), Some("open"));
    let error = refusal(folder.path());
    assert!(matches!(&error, JournalError::Locked { folder: at } if at == folder.path()));
    assert!(error.to_string().contains(&format!("{:?}", folder.path())));
    child.kill();
    Journal::open(&folder).unwrap();
}

#[test]
fn a_killed_process_loses_nothing_that_it_was_told_is_written() {
    if let Some(argument) = child_argument() {
        let (durability, folder) = match argument.split_at(1) {
            ("0", folder) => (Durability::PowerLoss, folder),
            (_, folder) => (Durability::ProcessCrash, folder),
        };
        let journal = Journal::open_with(folder, durability).unwrap();
        for count in 0.. {
            let text = format!("{count:>50000}");
            journal
                .write([put("a", &text), put("b", &text)].concat())
                .unwrap();
            say(&count.to_string());
        }
    }
    let (folder, mut rng) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
    for round in 0..10 {
        let mut child = Child::spawn(&format!("{}{}", round % 2, folder.path().display()));
        let mut told = (0..rng.usize(1..50)).map(|_| child.hear().unwrap()).last();
        child.kill();
        told = std::iter::from_fn(|| child.hear()).last().or(told);
        let found = notes(&Journal::open(&folder).unwrap());
        assert!(found["a"] == found["b"]);
        let count = |text: &str| text.trim().parse::<u32>().unwrap();
        assert!(count(&found["a"]) >= count(&told.unwrap()));
    }
}

#[test]
fn a_folder_of_other_files_is_refused() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("thesis.txt"), "mine").unwrap();
    let error = refusal(folder.path());
    assert!(matches!(error, JournalError::Foreign { .. }));
    assert!(error.to_string().contains("thesis.txt"), "{error}");

    let error = Journal::open(folder.path().join("thesis.txt")).unwrap_err();
    assert!(error.to_string().contains("thesis.txt"), "{error}");
    assert!(Journal::open("").is_err());
}

#[test]
fn what_a_desktop_drops_into_the_folder_is_left_alone() {
    let folder = tempdir().unwrap();
    let litter = [".DS_Store", "Thumbs.db", "Desktop.ini", "._holdfast.lock"];
    for name in litter {
        fs::write(folder.path().join(name), "litter").unwrap();
    }
    Journal::open(&folder).unwrap().write(put(1, "x")).unwrap();
    fs::write(folder.path().join("notes to self.txt"), "litter").unwrap();
    assert_eq!(notes(&Journal::open(&folder).unwrap())["1"], "x");
    let left = files(&folder).into_values().filter(|c| c == b"litter");
    assert_eq!(left.count(), 5);
}

#[test]
fn a_newer_format_is_refused_without_even_a_lock_file_being_made() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("journal-0000000007.ron");
    fs::write(file, "Journal(format: 2, whatever: [])\n").unwrap();
    let error = refusal(folder.path());
    assert!(matches!(error, JournalError::NewerFormat { format: 2, .. }));
}

#[test]
fn a_segment_under_another_number_is_refused() {
    let folder = tempdir().unwrap();
    drop(Journal::open(&folder).unwrap());
    let renamed = folder.path().join("journal-0000000002.ron");
    fs::rename(segment(&folder), renamed).unwrap();
    let error = refusal(folder.path());
    assert!(matches!(error, JournalError::Damaged { line: 1, .. }));
}

#[test]
fn dropping_the_last_clone_writes_what_was_queued_and_frees_the_folder() {
    let folder = tempdir().unwrap();
    for round in 0..20 {
        let journal = Journal::open(&folder).unwrap();
        assert_eq!(notes(&journal).len(), 2 * round);
        journal.submit(put(round, "submitted"), Box::new(Result::unwrap));
        journal.write_lazily(put(100 + round, "lazy")).unwrap();
        std::thread::spawn(|| drop(journal)).join().unwrap();
    }
}

#[test]
fn the_last_clone_can_be_dropped_and_the_folder_reopened_on_the_writer_thread() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let (path, (give, last), (tell, told)) =
        (folder.path().to_owned(), mpsc::channel(), mpsc::channel());
    let reopen = move |_| {
        drop::<Journal>(next(&last));
        tell.send(notes(&Journal::open(path).unwrap())).unwrap();
    };
    journal.submit(put(1, "first"), Box::new(reopen));
    journal.submit(put(2, "second"), Box::new(drop));
    give.send(journal).unwrap();
    assert_eq!(next(&told).len(), 2);
}

#[test]
fn closing_frees_the_folder_while_clones_exist_and_they_say_so() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    journal.clone().close().unwrap();
    let second = Journal::open(&folder).unwrap();
    let error = journal.write(put(1, "late")).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Unavailable);
    assert!(error.to_string().contains("is closed"), "{error}");
    assert!(journal.read(&key(1)).is_err() && journal.reopen().is_err());
    drop(journal);
    second.write(put(1, "fine")).unwrap();
}

#[test]
fn the_example_in_the_manual_is_a_journal() {
    let manual = include_str!("../../docs/journal-format.md");
    let example = manual.split("```text\n").nth(1).unwrap();
    let folder = tempdir().unwrap();
    let file = folder.path().join("journal-0000000001.ron");
    fs::write(file, example.split("```").next().unwrap()).unwrap();
    assert!(
        holdfast::journal::Snapshot::of(&folder)
            .unwrap()
            .was_closed()
    );
}
