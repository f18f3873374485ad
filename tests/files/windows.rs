//! Read-only files, names that differ only in case, and files held open.

use std::fs;
use std::io::Read;
use std::os::windows::fs::OpenOptionsExt;
use std::process::{Command, Stdio};

use holdfast::files::{self, Changes, FileError};

use crate::sandbox::{Sandbox, assert_is, succeeded, tree};

const SHARE_READ: u32 = 1;

#[test]
fn read_only_files_are_replaced_removed_and_copied() {
    let it = Sandbox::with("conf=1 from/a=2 to/a=1 to/gone/b=b");
    let mut lock = Changes::new();
    for path in ["conf", "from/a", "to/a", "to/gone/b"] {
        lock.set_mode(it.at(path), 0o444);
    }
    it.apply(&lock);
    it.apply(
        Changes::new()
            .write(it.at("conf"), "2")
            .mirror(it.at("from"), it.at("to")),
    );
    assert_eq!(it.listing(), "conf=2 from/a=2 to/a=2");
    for path in ["conf", "to/a"] {
        assert!(fs::metadata(it.at(path)).unwrap().permissions().readonly());
    }
}

#[test]
fn a_name_in_another_case_is_the_same_file_and_can_be_renamed_to() {
    let it = Sandbox::with("Docs/Log=1 readme=r");
    it.apply(
        Changes::new()
            .append(it.at("docs/LOG"), "2")
            .append(it.at("DOCS/log"), "3")
            .rename(it.at("readme"), it.at("README")),
    );
    assert_eq!(it.listing(), "Docs/Log=123 README=r");
}

#[test]
fn a_mirror_takes_the_sources_case_and_spares_an_exception_in_any_case() {
    let it = Sandbox::with("from/README=r from/Sub/x=x to/readme=r to/sub/x=x to/Saves/1=s");
    it.apply(
        Changes::new()
            .mirror_except(it.at("from"), it.at("to"), ["saves"])
            .remove(it.at("from")),
    );
    assert_eq!(it.listing(), "to/README=r to/Saves/1=s to/Sub/x=x");
}

#[test]
fn two_new_names_that_differ_only_in_case_are_refused() {
    let it = Sandbox::with("");
    it.refused(Changes::new().write(it.at("a"), "1").write(it.at("A"), "2"));
    it.refused(
        Changes::new()
            .write(it.at("new/a"), "1")
            .write(it.at("new/A"), "2"),
    );
}

#[test]
fn a_file_held_open_is_in_use_until_it_is_closed() {
    for share in [0, SHARE_READ] {
        let it = Sandbox::with("from/a=2 from/b=2 to/a=1 to/b=1");
        let (before, mirror) = (
            tree(it.root()),
            Changes::new().mirror(it.at("from"), it.at("to")).clone(),
        );
        let held = fs::File::options()
            .read(true)
            .share_mode(share)
            .open(it.at("to/b"))
            .unwrap();
        let error = crate::sandbox::failure(files::steps().run(mirror.clone()));
        assert_is!(&error, FileError::InUse { path, .. } if path.ends_with("b"));
        drop(held);
        assert_eq!(tree(it.root()), before);
        it.apply(&mirror);
    }
}

#[test]
fn a_running_program_is_replaced_and_deleted_once_it_has_ended() {
    let it = Sandbox::with("");
    let shell = std::env::var_os("COMSPEC").unwrap();
    fs::copy(shell, it.at("app.exe")).unwrap();
    let mut command = Command::new(it.at("app.exe"));
    let mut running = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    running
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    succeeded(files::steps().run(Changes::new().write(it.at("app.exe"), "new").clone()));
    assert_eq!(files::sweep(it.root()).unwrap(), 1);
    running.kill().unwrap();
    running.wait().unwrap();
    drop(running);
    assert_eq!(files::sweep(it.root()).unwrap(), 0);
    assert_eq!(it.listing(), "app.exe=new");
}
