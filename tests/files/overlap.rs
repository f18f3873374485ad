//! Two changes at once.

use std::fs;
use std::sync::{Mutex, mpsc};

use holdfast::files::{self, Changes, FileError, FileStep};

use crate::common::next;
use crate::sandbox::{Sandbox, assert_is, failure, meddling, succeeded, then};

/// Runs `other` while `first` waits just before one of its steps.
fn during(first: &Changes, before: FileStep, other: impl FnOnce()) {
    let ((arrived, has_arrived), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let may_go_on = Mutex::new(may_go_on);
    let transaction = meddling(before, move || {
        arrived.send(()).unwrap();
        let _ = may_go_on.lock().unwrap().recv();
    });
    std::thread::scope(|scope| {
        scope.spawn(|| succeeded(transaction.run(first.clone())));
        next(&has_arrived);
        other();
        drop(go_on);
    });
}

#[test]
fn the_same_path_and_those_above_and_below_it_are_busy() {
    let it = Sandbox::with("top/app/lib/x=1 top/conf=1 from/lib/x=2");
    let mut first = Changes::new();
    first
        .mirror(it.at("from"), it.at("top/app"))
        .write(it.at("top/conf"), "2")
        .write(it.at("new/x"), "2");
    during(&first, FileStep::PutIn, || {
        for second in [
            Changes::new().write(it.at("top/conf"), "3"),
            Changes::new().write(it.at("top/app/lib/y"), "3"),
            Changes::new().write(it.at("top/app/../conf"), "3"),
            Changes::new().create_dir(it.at("top/app/lib")),
            Changes::new().write(it.at("new/y"), "3"),
            Changes::new().remove(it.at("top/app")),
            Changes::new().rename(it.at("top"), it.at("moved")),
            Changes::new().mirror(it.at("from"), it.at("top")),
            Changes::new().copy(it.at("top"), it.at("half-changed")),
        ] {
            assert_is!(&it.refused(second), FileError::Busy { marker, .. } if marker.exists());
        }
    });
    assert_eq!(
        it.listing(),
        "from/lib/x=2 new/x=2 top/app/lib/x=2 top/conf=2"
    );
}

#[test]
fn neighbours_and_readers_of_the_same_source_go_ahead() {
    let it = Sandbox::with("a=1 sub/ from/x=x");
    during(
        Changes::new()
            .write(it.at("a"), "2")
            .mirror(it.at("from"), it.at("one")),
        FileStep::PutIn,
        || {
            it.apply(
                Changes::new()
                    .write(it.at("b"), "b")
                    .write(it.at("sub/a"), "s")
                    .mirror(it.at("from"), it.at("two")),
            );
        },
    );
    assert_eq!(it.listing(), "a=2 b=b from/x=x one/x=x sub/a=s two/x=x");
}

#[test]
fn a_folder_made_by_another_change_before_the_claim_is_used() {
    let it = Sandbox::with("");
    during(
        Changes::new().write(it.at("new/a"), "a"),
        FileStep::Plan,
        || {
            it.apply(Changes::new().write(it.at("new/b"), "b"));
        },
    );
    assert_eq!(it.listing(), "new/a=a new/b=b");
}

#[test]
fn racing_appends_lose_nothing() {
    let (it, transaction) = (Sandbox::with("log="), files::steps());
    let append = || loop {
        let report = transaction.run(Changes::new().append(it.at("log"), "x").clone());
        if report.errors().is_empty() {
            return;
        }
        assert_is!(failure(report), FileError::Busy { .. });
        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..20_000)));
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..15).for_each(|_| append()));
        }
    });
    assert_eq!(it.listing(), format!("log={}", "x".repeat(60)));
}

#[test]
fn what_could_not_be_deleted_goes_with_a_sweep_or_the_next_change() {
    let (it, own) = (Sandbox::with(""), format!(".holdfast-{}", "0".repeat(32)));
    it.add(&format!(
        "{own}-1.trash/x=x sub/{own}-2.trash=x sub/{own}-3=needed sub/.holdfast-notes=mine"
    ));
    succeeded(files::steps().run(Changes::new().write(it.at("a"), "a").clone()));
    assert!(!fs::exists(it.at(format!("{own}-1.trash"))).unwrap());
    assert_eq!(files::sweep(it.root()).unwrap(), 0);
    assert_eq!(
        it.listing(),
        format!("a=a sub/{own}-3=needed sub/.holdfast-notes=mine")
    );
}

#[test]
fn a_marker_that_someone_deletes_leaves_no_old_file_behind() {
    let it = Sandbox::with("one/a=1 two/b=1");
    let folder = it.at("one");
    let transaction = then(move || {
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            if path.extension() == Some("lock".as_ref()) {
                return Ok(fs::remove_file(path)?);
            }
        }
        Err("there is no marker".into())
    });
    let mut changes = Changes::new();
    changes.remove(it.at("one/a")).remove(it.at("two/b"));
    succeeded(transaction.run(changes));
    assert_eq!(it.listing(), "one/ two/");
}
