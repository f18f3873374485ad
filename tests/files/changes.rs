//! What each kind of change does, and what is refused.

use std::fs;
use std::sync::{Arc, Mutex, mpsc};

use holdfast::files::{self, Changes, FileError, FileStep, Summary};
use holdfast::transaction::Stage;
use holdfast::{Journal, Outcome, Panic};

use crate::sandbox::{Sandbox, assert_is, failure, meddling, succeeded, then, tree};

#[test]
fn writes_appends_copies_renames_and_removals_land_together() {
    let it = Sandbox::with("conf=old log=1 doc/a=a doc/empty/ junk/x=x draft=d");
    let summary = it.apply(
        Changes::new()
            .write(it.at("conf"), "new")
            .append(it.at("log"), "2")
            .append(it.at("fresh/deep/log"), "1")
            .copy(it.at("doc"), it.at("backup/doc"))
            .rename(it.at("draft"), it.at("doc/final"))
            .remove(it.at("junk"))
            .remove(it.at("never/there"))
            .create_dir(it.at("cache/empty"))
            .create_dir(it.at("doc")),
    );
    assert_eq!(
        it.listing(),
        "backup/doc/a=a backup/doc/empty/ cache/empty/ conf=new doc/a=a doc/empty/ doc/final=d \
         fresh/deep/log=1 log=12"
    );
    let Summary {
        written,
        created,
        renamed,
        removed,
        ..
    } = summary;
    assert_eq!([written, created, renamed, removed], [4, 7, 1, 1]);
}

#[test]
fn each_change_sees_those_before_it() {
    let it = Sandbox::with("a=A b=B old/keep=k old/drop=d old/sub/x=1");
    it.apply(
        Changes::new()
            .rename(it.at("a"), it.at("spare"))
            .rename(it.at("b"), it.at("a"))
            .rename(it.at("spare"), it.at("b"))
            .append(it.at("old/sub/x"), "2")
            .rename(it.at("old/sub"), it.at("new/sub"))
            .append(it.at("new/sub/x"), "3")
            .rename(it.at("old/keep"), it.at("kept"))
            .remove(it.at("old"))
            .copy(it.at("new/sub/x"), it.at("old")),
    );
    assert_eq!(it.listing(), "a=B b=A kept=k new/sub/x=123 old=123");
}

#[test]
fn a_folder_and_a_file_replace_each_other_only_after_a_removal() {
    let it = Sandbox::with("file=f folder/x=x other/");
    let (file, folder, other) = (&it.at("file"), &it.at("folder"), &it.at("other"));
    assert_is!(
        it.refused(Changes::new().write(folder, "")),
        FileError::InTheWay { .. }
    );
    assert_is!(
        it.refused(Changes::new().rename(other, folder)),
        FileError::InTheWay { .. }
    );
    assert_is!(
        it.refused(Changes::new().copy(folder, file)),
        FileError::InTheWay { .. }
    );
    assert_is!(
        it.refused(Changes::new().append(folder, "")),
        FileError::NotAFile { .. }
    );
    assert_is!(
        it.refused(Changes::new().create_dir(file)),
        FileError::NotAFolder { .. }
    );
    assert_is!(
        it.refused(Changes::new().write(file.join("x"), "")),
        FileError::NotAFolder { .. }
    );
    it.apply(
        Changes::new()
            .remove(folder)
            .write(folder, "1")
            .remove(file)
            .write(file.join("x"), "2"),
    );
    assert_eq!(it.listing(), "file/x=2 folder=1 other/");
}

#[test]
fn a_bad_change_refuses_the_whole_list_and_names_the_path() {
    let it = Sandbox::with("a/b=b");
    let start = || Changes::new().write(it.at("first"), "1").clone();
    let missing = it.refused(start().copy(it.at("missing"), it.at("c")));
    assert!(
        missing.to_string().ends_with("missing\" does not exist"),
        "{missing}"
    );
    assert_is!(
        it.refused(start().rename(it.at("a"), it.at("a/c"))),
        FileError::Nested { .. }
    );
    assert_is!(
        it.refused(start().mirror(it.at("a"), it.root())),
        FileError::Nested { .. }
    );
    assert_is!(
        it.refused(start().mirror(it.at("a/b"), it.at("c"))),
        FileError::NotAFolder { .. }
    );
    assert_is!(it.refused(start().remove("")), FileError::BadPath { .. });
    assert_is!(
        it.refused(start().write(it.at("a\0b"), "")),
        FileError::Io { .. }
    );
    let outside = it.refused(start().mirror_except(it.at("a"), it.at("c"), ["../x"]));
    assert_is!(outside, FileError::BadPath { .. });
    let deep = it.at("d/".repeat(files::MAX_DEPTH));
    assert_is!(
        it.refused(start().create_dir(deep)),
        FileError::TooDeep { .. }
    );
}

#[test]
fn names_and_depths_at_the_limit_work() {
    let (it, long) = (Sandbox::with(""), "n".repeat(255));
    it.apply(Changes::new().write(it.at(&long), "1"));
    it.apply(Changes::new().append(it.at(&long), "2"));
    assert_eq!(it.listing(), format!("{long}=12"));
    it.refused(Changes::new().write(it.at("new").join(long + "n"), "1"));

    let depth = files::MAX_DEPTH - 1 - it.root().canonicalize().unwrap().components().count();
    it.apply(Changes::new().write(it.at("a").join(vec!["d"; depth].join("/")), "deep"));
    it.apply(Changes::new().mirror(it.at("a"), it.at("b")));
    assert_eq!(tree(&it.at("a")), tree(&it.at("b")));
}

#[test]
fn a_mirror_touches_only_what_differs() {
    let it = Sandbox::with(
        "from/same=1 from/edited=new from/added/x=x from/empty/ from/was-file/x=x from/was-folder=f \
         to/same=1 to/edited=old to/extra/x=x to/was-file=f to/was-folder/x=x",
    );
    let long_ago = std::time::SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30);
    // Equal sizes and times must not hide a difference.
    for path in ["to/same", "to/edited", "from/edited"] {
        let file = fs::File::options().write(true).open(it.at(path)).unwrap();
        file.set_modified(long_ago).unwrap();
    }
    let mirror = Changes::new().mirror(it.at("from"), it.at("to")).clone();
    assert_eq!(it.apply(&mirror).written, 4);
    assert_eq!(tree(&it.at("to")), tree(&it.at("from")));
    assert_eq!(
        fs::metadata(it.at("to/same")).unwrap().modified().unwrap(),
        long_ago
    );
    assert_eq!(it.apply(&mirror), Summary::default());
}

#[test]
fn a_mirror_neither_copies_nor_removes_its_exceptions() {
    let it = Sandbox::with(
        "from/app=2 from/conf=default from/skip=s to/conf=mine to/data/saves/1=s to/data/tmp=t to/gone/x=x",
    );
    let except = ["conf", "skip", "data/saves", "gone/absent"];
    it.apply(
        Changes::new()
            .mirror_except(it.at("from"), it.at("to"), except)
            .remove(it.at("from")),
    );
    assert_eq!(it.listing(), "to/app=2 to/conf=mine to/data/saves/1=s");
}

#[test]
fn an_open_journal_is_never_moved_or_removed() {
    let it = Sandbox::with("from/app=2 to/app=1");
    let _journal = Journal::open(it.at("to/state")).unwrap();
    let (from, to) = (&it.at("from"), &it.at("to"));
    let run = |changes: &mut Changes| files::steps().run(changes.clone());
    assert_is!(
        failure(run(Changes::new().mirror(from, to))),
        FileError::HoldsJournal { .. }
    );
    assert_is!(
        failure(run(Changes::new().rename(to, it.at("x")))),
        FileError::HoldsJournal { .. }
    );
    succeeded(run(Changes::new().mirror_except(from, to, ["state"])));
    assert_eq!(fs::read(to.join("app")).unwrap(), b"2");
    assert!(to.join("state").exists());
}

#[test]
fn thousands_of_files_land_or_are_undone_together() {
    let (it, mut changes) = (Sandbox::with("0/0=old"), Changes::new());
    for number in 0..2000 {
        changes.write(
            it.at(format!("{}/{number}", number % 20)),
            number.to_string(),
        );
    }
    assert_eq!(it.apply(&changes).written, 2000);
    assert_eq!(tree(it.root()).len(), 2020);
    assert_eq!(fs::read(it.at("19/1999")).unwrap(), b"1999");
}

#[test]
fn content_is_streamed_with_progress_and_stays_out_of_the_store() {
    let it = Sandbox::with("log=start");
    let seen = Arc::new(Mutex::new(0));
    let noted = seen.clone();
    let transaction = files::transaction("save")
        .store(Journal::open(it.state()).unwrap())
        .on_progress(move |progress| {
            if let Stage::Advanced { done, .. } = progress.stage {
                *noted.lock().unwrap() = done;
            }
        });
    let mut changes = Changes::new();
    changes
        .write(it.at("key"), "secret")
        .append_with(it.at("log"), |file| {
            (0..200_000).try_for_each(|_| Ok(file.write_all(b"secret")?))
        });
    assert!(!format!("{changes:?}").contains("secret"));
    succeeded(transaction.build().unwrap().run(changes));
    assert_eq!(
        fs::read_to_string(it.at("log")).unwrap(),
        "start".to_owned() + &"secret".repeat(200_000)
    );
    assert_eq!(*seen.lock().unwrap(), 6 + 5 + 1_200_000);
    let stored = fs::read_dir(it.state())
        .unwrap()
        .filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    let stored: String = stored.collect();
    assert!(stored.contains("Append") && !stored.contains("secret") && !stored.contains("115,101"));
}

#[test]
fn a_writer_that_fails_or_panics_among_many_fails_the_change() {
    let (it, mut many) = (Sandbox::with("a=old"), Changes::new());
    for number in 0..100 {
        many.write(it.at(format!("z{number}")), "");
    }
    let failed = it.refused(
        many.clone()
            .write_with(it.at("a"), |_| Err("offline".into())),
    );
    assert_is!(&failed, FileError::Content { error, .. } if error.to_string() == "offline");
    let panicked = it.refused(many.write_with(it.at("z50"), |_| panic!("broken")));
    assert_is!(&panicked, FileError::Content { error, .. } if error.is::<Panic>());
}

#[test]
fn a_cancel_stops_an_endless_writer_and_leaves_nothing() {
    let (it, (started, has_started)) = (Sandbox::with("a=old"), mpsc::channel());
    let mut changes = Changes::new();
    changes.write_with(it.at("a"), move |file| {
        started.send(())?;
        while file.write_all(b"x").and_then(|()| file.flush()).is_ok() {}
        Ok(())
    });
    let handle = files::steps().start(changes, drop);
    crate::common::next(&has_started);
    handle.cancel().unwrap();
    assert_eq!(handle.wait(), Outcome::Cancelled);
    assert_eq!(it.listing(), "a=old");
}

#[test]
fn later_steps_see_the_new_files() {
    let it = Sandbox::with("a=old");
    let path = it.at("a");
    let check = then(move || {
        (fs::read(&path)? == b"new")
            .then_some(())
            .ok_or("old".into())
    });
    succeeded(check.run(Changes::new().write(it.at("a"), "new").clone()));
}

#[test]
fn whatever_changes_under_a_run_fails_it_and_is_kept() {
    for (before, path, expected) in [
        (FileStep::Stage, "from/a", "from/a=meddled from/b=b to/a=1"),
        (FileStep::SetAside, "to/a", "from/a=2 from/b=b to/a=meddled"),
        (
            FileStep::PutIn,
            "to/b",
            "from/a=2 from/b=b to/a=1 to/b=meddled",
        ),
    ] {
        let it = Sandbox::with("from/a=2 from/b=b to/a=1");
        let meddled = it.at(path);
        let transaction = meddling(before, move || fs::write(&meddled, "meddled").unwrap());
        let error =
            failure(transaction.run(Changes::new().mirror(it.at("from"), it.at("to")).clone()));
        assert_is!(&error, FileError::Changed { path: named } if named.ends_with(path));
        assert_eq!(it.listing(), expected);
    }
}

#[test]
fn staging_that_someone_deleted_fails_the_change() {
    let it = Sandbox::with("a=old");
    let root = it.root().to_owned();
    let transaction = meddling(FileStep::SetAside, move || {
        let is_slot = |path: &std::path::PathBuf| path.to_string_lossy().ends_with("-0");
        fs::remove_file(root.join(tree(&root).into_keys().find(is_slot).unwrap())).unwrap();
    });
    let error = failure(transaction.run(Changes::new().write(it.at("a"), "new").clone()));
    assert_is!(error, FileError::Changed { .. });
    assert_eq!(it.listing(), "a=old");
}

#[test]
fn work_saved_in_a_folder_that_is_about_to_go_fails_the_change_and_is_kept() {
    for (path, expected) in [
        ("old/sub/a", "old/keep=k old/sub/a=saved"),
        ("old/sub/b", "old/keep=k old/sub/a=1 old/sub/b=saved"),
    ] {
        let it = Sandbox::with("old/keep=k old/sub/a=1");
        let saved = it.at(path);
        let transaction = meddling(FileStep::SetAside, move || {
            fs::write(&saved, "saved").unwrap()
        });
        let mut changes = Changes::new();
        changes
            .rename(it.at("old/keep"), it.at("kept"))
            .copy(it.at("old"), it.at("new"))
            .remove(it.at("old"));
        let error = failure(transaction.run(changes));
        assert_is!(&error, FileError::Changed { path } if path.ends_with("old"));
        assert_eq!(it.listing(), expected);
    }
}

#[test]
fn a_path_that_ends_in_a_slash_takes_only_a_folder() {
    let it = Sandbox::with("a=1 b=2 folder/x=x");
    let into = it.at("archive/");
    for changes in [
        Changes::new()
            .rename(it.at("a"), &into)
            .rename(it.at("b"), &into),
        Changes::new().copy(it.at("a"), it.at("b/")),
        Changes::new().write(&into, ""),
    ] {
        assert_is!(it.refused(changes), FileError::BadPath { .. });
    }
    it.apply(Changes::new().rename(it.at("folder/"), &into));
    assert_eq!(it.listing(), "a=1 archive/x=x b=2");
}
