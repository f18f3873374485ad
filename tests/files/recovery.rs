//! A real process, killed between the steps of a change.

use std::path::Path;

use holdfast::files::{self, Changes, FileError, FileStep};
use holdfast::transaction::{Phase, Stage};
use holdfast::{Journal, Outcome, Recovery, Step, Transaction};

use crate::common::{Child, child_argument, say};
use crate::sandbox::{Sandbox, assert_is, failure, succeeded};

const OLD: &str = "from/a=2 from/sub/b=b to/a=1 to/sub=file";
const NEW: &str = "from/a=2 from/sub/b=b to/a=2 to/sub/b=b";

/// A change behind a step of the user's, which waits to be killed as step `fatal` starts.
fn install(state: &Path, no_return: bool, fatal: Option<usize>) -> Transaction<Changes> {
    let first = Step::new("first", |_, _| Ok(()));
    Transaction::builder("install")
        .step(if no_return {
            first.point_of_no_return()
        } else {
            first
        })
        .merge(&files::steps(), FileStep::name, |changes: &mut Changes| {
            changes
        })
        .on_progress(move |progress| {
            let place = progress.index + usize::from(progress.phase == Phase::Post);
            if progress.stage == Stage::Started && Some(place) == fatal {
                say("there");
                loop {
                    std::thread::park();
                }
            }
        })
        .store(Journal::open(state).unwrap())
        .build()
        .unwrap()
}

/// In a child, runs the change up to the step that its parent named. `false` in the parent.
fn play_the_child(no_return: bool, change: impl Fn(&mut Changes, &Path)) -> bool {
    let Some(argument) = child_argument() else {
        return false;
    };
    let (root, state, fatal): (String, String, usize) = serde_json::from_str(&argument).unwrap();
    let mut changes = Changes::new();
    change(&mut changes, root.as_ref());
    panic!(
        "{}",
        install(state.as_ref(), no_return, Some(fatal)).run(changes)
    );
}

fn killed_at(step: usize) -> Sandbox {
    let it = Sandbox::with(OLD);
    let mut child = Child::spawn(&serde_json::to_string(&(it.root(), it.state(), step)).unwrap());
    assert_eq!(child.hear().as_deref(), Some("there"));
    it
}

fn mirror(changes: &mut Changes, root: &Path) {
    changes.mirror(root.join("from"), root.join("to"));
}

const STAGE: usize = 3;
const POST: usize = 6;

#[test]
fn an_unrecovered_change_keeps_others_out_and_then_ends_in_any_mode() {
    if play_the_child(false, mirror) {
        return;
    }
    for step in 1..=POST {
        for mode in [Recovery::Continue, Recovery::Restart, Recovery::Undo] {
            let it = killed_at(step);
            if step >= STAGE {
                assert_is!(
                    it.refused(Changes::new().write(it.at("to/a"), "3")),
                    FileError::Busy { .. }
                );
            }
            let report = install(it.state(), false, None)
                .recover(mode)
                .unwrap()
                .remove(0);
            let undone = mode == Recovery::Undo && step < POST;
            let expected = if undone {
                (Outcome::Cancelled, OLD)
            } else {
                (Outcome::Success, NEW)
            };
            assert_eq!(
                (report.outcome(), &*it.listing()),
                expected,
                "{step} {mode:?}"
            );
        }
    }
}

#[test]
fn staging_goes_on_from_the_source_as_it_is_now_even_past_a_point_of_no_return() {
    if play_the_child(true, mirror) {
        return;
    }
    let it = killed_at(STAGE);
    it.add("from/c=c");
    succeeded(
        install(it.state(), true, None)
            .recover(Recovery::Undo)
            .unwrap()
            .remove(0),
    );
    assert_eq!(
        it.listing(),
        "from/a=2 from/c=c from/sub/b=b to/a=2 to/c=c to/sub/b=b"
    );
}

#[test]
fn content_from_memory_outlasts_a_crash_only_once_it_is_staged() {
    if play_the_child(false, |changes, root| {
        _ = changes.write(root.join("to/a"), "3")
    }) {
        return;
    }
    let recover = |it: &Sandbox| {
        install(it.state(), false, None)
            .recover(Recovery::Continue)
            .unwrap()
            .remove(0)
    };
    let early = killed_at(STAGE);
    assert_is!(failure(recover(&early)), FileError::ContentLost { .. });
    assert_eq!(early.listing(), OLD);
    let late = killed_at(STAGE + 1);
    succeeded(recover(&late));
    assert_eq!(late.listing(), OLD.replace("to/a=1", "to/a=3"));
}

#[test]
fn an_undo_that_would_overwrite_someone_elses_file_is_stuck_and_keeps_the_old_one() {
    if play_the_child(false, mirror) {
        return;
    }
    let it = killed_at(POST - 1);
    it.add("to/sub=theirs");
    let transaction = install(it.state(), false, None);
    assert_eq!(
        transaction.recover(Recovery::Undo).unwrap()[0].outcome(),
        Outcome::Stuck
    );
    assert!(it.listing().contains("to/sub=theirs"));
    std::fs::remove_file(it.at("to/sub")).unwrap();
    assert_eq!(
        transaction.recover(Recovery::Continue).unwrap()[0].outcome(),
        Outcome::Cancelled
    );
    assert_eq!(it.listing(), OLD);
}

#[test]
fn a_target_that_was_deleted_and_made_anew_after_a_crash_is_left_alone() {
    if play_the_child(false, mirror) {
        return;
    }
    for step in STAGE + 1..POST {
        for mode in [Recovery::Continue, Recovery::Undo] {
            let it = killed_at(step);
            std::fs::remove_dir_all(it.at("to")).unwrap();
            it.add("to/a=theirs to/sub/b=theirs");
            let outcome = install(it.state(), false, None).recover(mode).unwrap()[0].outcome();
            assert_is!(outcome, Outcome::Failed | Outcome::Cancelled);
            assert_eq!(
                it.listing(),
                "from/a=2 from/sub/b=b to/a=theirs to/sub/b=theirs"
            );
        }
    }
}

#[test]
fn a_half_changed_target_that_is_away_is_undone_once_it_is_back() {
    if play_the_child(false, mirror) {
        return;
    }
    for mode in [Recovery::Continue, Recovery::Undo] {
        let it = killed_at(POST - 1);
        let install = install(it.state(), false, None);
        std::fs::rename(it.at("to"), it.at("away")).unwrap();
        let report = install.recover(mode).unwrap().remove(0);
        assert_eq!(report.outcome(), Outcome::Stuck, "{report}");
        assert!(report.to_string().contains("is gone"), "{report}");
        std::fs::rename(it.at("away"), it.at("to")).unwrap();
        install.recover(mode).unwrap();
        assert_eq!(it.listing(), OLD);
    }
}
