//! The example's command line.

use std::process::Command;

use crate::common::example;
use crate::sandbox::{Sandbox, complaint, printed};

#[test]
fn it_creates_then_updates_then_leaves_alone() {
    let it = Sandbox::with("from/a=1 from/b=b");
    let update = || printed(&mut it.update_folder(&["from", "new/to"]));
    assert_eq!(update(), "Updated (files written: 2, folders created: 2).");
    it.add("from/a=2 new/to/extra=x");
    assert_eq!(update(), "Updated (files written: 1, entries removed: 1).");
    assert_eq!(update(), "Already up to date.");
    assert_eq!(it.listing(), "from/a=2 from/b=b new/to/a=2 new/to/b=b");
}

#[test]
fn nothing_to_recover_is_a_success() {
    let it = Sandbox::with("");
    for mode in ["continue", "undo"] {
        assert_eq!(
            printed(&mut it.update_folder(&["--recover", mode])),
            "Nothing to recover."
        );
    }
}

#[test]
fn bad_folders_are_refused_with_one_line() {
    let it = Sandbox::with("file=f from/sub/a=2 to/a=1");
    for (source, target, expected) in [
        ("missing", "to", "missing\" does not exist"),
        ("missing", "new", "missing\" does not exist"),
        ("file", "to", "file\" is not a folder"),
        ("from", "file", "file\" is not a folder"),
        ("from", "from", "inside the other"),
        ("from", "from/new/deeper", "inside the other"),
        ("from/sub", "to/../from", "inside the other"),
    ] {
        let message = complaint(&mut it.update_folder(&[source, target]));
        assert!(message.contains(expected), "{message}");
        assert_eq!(it.listing(), "file=f from/sub/a=2 to/a=1");
    }
}

#[test]
fn a_state_folder_that_is_nested_foreign_or_locked_is_refused() {
    let it = Sandbox::with("from/a=2 photos/cat=c to/a=1");
    for (target, state, expected) in [
        ("to", "to/state", "nested"),
        ("to", "absent/../from/state", "nested"),
        ("new", "new/state", "nested"),
        ("state/new", "state", "nested"),
        ("to", "photos", "photos"),
    ] {
        let mut command = Command::new(example("update_folder"));
        let message = complaint(
            command
                .current_dir(it.root())
                .args(["from", target, "--state", state]),
        );
        assert!(message.contains(expected), "{message}");
    }
    let _open = holdfast::Journal::open(it.state()).unwrap();
    assert!(complaint(&mut it.update_folder(&["from", "to"])).contains("locked"));
    assert_eq!(it.listing(), "from/a=2 photos/cat=c to/a=1");
}

#[test]
fn wrong_arguments_print_the_usage() {
    let it = Sandbox::with("");
    for arguments in [
        &[][..],
        &["from"],
        &["--recover", "maybe"],
        &["a", "b", "--recover", "undo"],
    ] {
        let output = it.update_folder(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("--help"));
    }
}

#[test]
#[cfg(unix)]
fn without_a_state_folder_it_uses_one_in_the_users_home() {
    let it = Sandbox::with("from/a=1");
    let mut command = Command::new(example("update_folder"));
    command.current_dir(it.root()).args(["from", "to"]);
    printed(command.env("HOME", it.state()).env_remove("XDG_STATE_HOME"));
    assert!(
        crate::sandbox::tree(it.state())
            .keys()
            .any(|path| path.ends_with("holdfast/update_folder"))
    );
    assert_eq!(it.listing(), "from/a=1 to/a=1");
}
