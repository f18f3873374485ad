//! Permissions, symlinks, special files and names that are not UTF-8.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use holdfast::files::{self, Changes, FileError, FileStep};

use crate::sandbox::{Sandbox, assert_is, complaint, meddling, printed, succeeded, tree};

const NOBODY: u32 = 65534;

impl Sandbox {
    fn chmod(&self, paths: &str, mode: u32) {
        for path in paths.split(' ') {
            fs::set_permissions(self.at(path), fs::Permissions::from_mode(mode)).unwrap();
        }
    }

    fn mode(&self, path: &str) -> u32 {
        fs::metadata(self.at(path)).unwrap().mode() & 0o7777
    }

    fn is_roots(&self) -> bool {
        fs::metadata(self.root()).unwrap().uid() == 0
    }

    /// The example as a user who is not root, and who owns all that is in the sandbox now.
    fn unprivileged(&self) -> impl Fn(&[&str]) -> Command {
        let (is_roots, programs) = (self.is_roots(), tempfile::tempdir().unwrap());
        fs::set_permissions(&programs, fs::Permissions::from_mode(0o755)).unwrap();
        // A copy made here could still be open for writing in a child that is being spawned.
        printed(
            Command::new("cp")
                .arg(crate::common::example("update_folder"))
                .arg(programs.path()),
        );
        let paths = tree(self.root()).into_keys().map(|path| self.at(path));
        for path in paths
            .chain([self.root().into(), self.state().into()])
            .filter(|_| is_roots)
        {
            lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        move |arguments| {
            let mut command = Command::new(programs.path().join("update_folder"));
            command
                .current_dir(self.root())
                .args(self.update_folder(arguments).get_args());
            if is_roots {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        }
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_a_copy_takes_its_sources() {
    let it = Sandbox::with("key=1 log=1 tool=t target=1 folder/x=x");
    it.chmod("key log", 0o400);
    it.chmod("tool", 0o751);
    it.apply(
        Changes::new()
            .write(it.at("key"), "2")
            .append(it.at("log"), "2")
            .copy(it.at("tool"), it.at("target"))
            .write(it.at("script"), "s")
            .set_mode(it.at("script"), 0o700)
            .set_mode(it.at("folder"), 0o550)
            .set_mode(it.at("folder/x"), 0o640),
    );
    let modes = ["key", "log", "target", "script", "folder", "folder/x"].map(|path| it.mode(path));
    assert_eq!(modes, [0o400, 0o400, 0o751, 0o700, 0o550, 0o640]);
    assert_eq!(
        it.listing(),
        "folder/x=x key=2 log=12 script=s target=t tool=t"
    );
    it.chmod("folder", 0o700);
}

#[test]
fn root_leaves_a_file_to_its_owner_and_takes_no_set_id_bit_from_another() {
    let it = Sandbox::with("conf=1 tool=t");
    if !it.is_roots() {
        return eprintln!("skipped: only root can make files for another user");
    }
    for path in ["conf", "tool"] {
        chown(it.at(path), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    it.chmod("conf tool", 0o6755);
    it.apply(
        Changes::new()
            .write(it.at("conf"), "2")
            .copy(it.at("tool"), it.at("copy")),
    );
    let owner = |path| {
        fs::metadata(it.at(path))
            .map(|found| (found.uid(), found.gid()))
            .unwrap()
    };
    assert_eq!((owner("conf"), it.mode("conf")), ((NOBODY, NOBODY), 0o6755));
    assert_eq!((owner("copy").0, it.mode("copy")), (0, 0o755));
}

#[test]
fn read_only_trees_are_mirrored_without_privileges() {
    let it = Sandbox::with("from/sub/a=2 from/new/deep/b=b to/sub/a=1 to/gone/deep/c=c");
    it.chmod("from/sub/a to/sub/a to/gone/deep/c", 0o444);
    let folders = "from from/sub from/new from/new/deep to to/sub";
    it.chmod(&format!("{folders} to/gone to/gone/deep"), 0o555);
    printed(&mut it.unprivileged()(&["from", "to"]));
    assert_eq!(
        it.listing(),
        "from/new/deep/b=b from/sub/a=2 to/new/deep/b=b to/sub/a=2"
    );
    assert_eq!(
        (tree(&it.at("to")), it.mode("to")),
        (tree(&it.at("from")), 0o555)
    );
    it.chmod(&format!("{folders} to/new to/new/deep"), 0o755);
}

#[test]
fn a_target_needs_no_access_to_its_parent_but_a_new_one_does() {
    let it = Sandbox::with("from/a=2 locked/to/a=1");
    let update = it.unprivileged();
    it.chmod("locked", 0o111);
    printed(&mut update(&["from", "locked/to"]));
    let message = complaint(&mut update(&["from", "locked/new"]));
    assert!(
        message.contains("Permission denied") && message.contains("as it was"),
        "{message}"
    );
    it.chmod("locked", 0o755);
    assert_eq!(it.listing(), "from/a=2 locked/to/a=2");
}

#[test]
fn another_users_file_in_a_sticky_folder_is_refused_without_a_trace() {
    let it = Sandbox::with("from/a=2 to/a=1");
    if !it.is_roots() {
        return eprintln!("skipped: only root can make files for another user");
    }
    let update = it.unprivileged();
    for path in ["to", "to/a"] {
        chown(it.at(path), Some(0), Some(0)).unwrap();
    }
    it.chmod("from to", 0o1777);
    it.chmod("to/a", 0o666);
    assert!(complaint(&mut update(&["from", "to"])).contains("as it was"));
    assert_eq!(it.listing(), "from/a=2 to/a=1");
}

#[test]
fn an_unreadable_source_leaves_the_target_as_it_was() {
    let it = Sandbox::with("from/a=2 from/sub/b=b to/a=1");
    let update = it.unprivileged();
    for (path, mode) in [("from/sub/b", 0o644), ("from/sub", 0o755)] {
        it.chmod(path, 0);
        assert!(complaint(&mut update(&["from", "to"])).contains(path));
        it.chmod(path, mode);
        assert_eq!(it.listing(), "from/a=2 from/sub/b=b to/a=1");
    }
}

#[test]
fn a_final_symlink_is_itself_what_changes() {
    let it = Sandbox::with("real/x=x");
    for name in ["written", "removed", "copied"] {
        symlink("real", it.at(name)).unwrap();
    }
    assert_is!(
        it.refused(Changes::new().append(it.at("written"), "")),
        FileError::NotAFile { .. }
    );
    assert_is!(
        it.refused(Changes::new().set_mode(it.at("written"), 0)),
        FileError::NotAFile { .. }
    );
    it.apply(
        Changes::new()
            .write(it.at("written"), "w")
            .remove(it.at("removed/"))
            .copy(it.at("copied"), it.at("copy"))
            .symlink("../nowhere", it.at("copied")),
    );
    assert_eq!(
        it.listing(),
        "copied->../nowhere copy->real real/x=x written=w"
    );
}

#[test]
fn a_symlink_on_the_way_is_followed_unless_the_change_itself_replaces_it() {
    let it = Sandbox::with("real/ other/");
    symlink("real", it.at("link")).unwrap();
    let mut through_new_link = Changes::new();
    through_new_link
        .symlink("other", it.at("link"))
        .write(it.at("link/x"), "");
    assert_is!(it.refused(&through_new_link), FileError::NotAFolder { .. });
    it.apply(
        Changes::new()
            .write(it.at("link/a"), "a")
            .remove(it.at("link"))
            .write(it.at("link/b"), "b"),
    );
    assert_eq!(it.listing(), "link/b=b other/ real/a=a");
}

#[test]
fn a_mirror_follows_its_two_folders_and_no_symlink_inside_them() {
    let it = Sandbox::with("from/sub/x=new from/file=new outside/x=safe to/was-folder/x=x");
    for (target, link) in [
        ("from", "from-link"),
        ("to", "to-link"),
        ("../outside", "to/sub"),
        ("../outside/x", "to/file"),
        ("../outside", "to/extra"),
        ("../outside", "from/was-folder"),
        ("loop", "from/loop"),
    ] {
        symlink(target, it.at(link)).unwrap();
    }
    assert_is!(
        it.refused(Changes::new().mirror(it.at("from"), it.at("from-link/sub"))),
        FileError::Nested { .. }
    );
    it.apply(Changes::new().mirror(it.at("from-link"), it.at("to-link")));
    assert_eq!(tree(&it.at("to")), tree(&it.at("from")));
    assert!(
        it.listing()
            .contains("from-link->from outside/x=safe to/file=new")
    );
    assert!(it.at("to-link").is_symlink());
}

#[test]
fn a_socket_can_be_removed_but_not_copied_or_written() {
    let it = Sandbox::with("from/ to/");
    let socket = &it.at("to/socket");
    drop(UnixListener::bind(socket).unwrap());
    assert_is!(
        it.refused(Changes::new().write(socket, "")),
        FileError::Special { .. }
    );
    assert_is!(
        it.refused(Changes::new().mirror(it.at("to"), it.at("from"))),
        FileError::Special { .. }
    );
    it.apply(Changes::new().mirror(it.at("from"), it.at("to")));
    assert_eq!(it.listing(), "from/ to/");
}

#[test]
fn a_replaced_file_is_never_missing_and_its_other_names_keep_the_old_content() {
    let it = Sandbox::with("app=1");
    fs::hard_link(it.at("app"), it.at("twin")).unwrap();
    let path = it.at("app");
    let transaction = meddling(FileStep::PutIn, move || {
        assert_eq!(fs::read(&path).unwrap(), b"1")
    });
    succeeded(transaction.run(Changes::new().write(it.at("app"), "2").clone()));
    assert_eq!(it.listing(), "app=2 twin=1");
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_are_not_utf8_or_hold_quotes_are_stored_and_come_out_right() {
    use std::os::unix::ffi::OsStrExt;

    let (it, odd) = (
        Sandbox::with("from/"),
        std::ffi::OsStr::from_bytes(b"caf\xe9\n\")\x1b"),
    );
    fs::write(it.at("from").join(odd), "x").unwrap();
    symlink(odd, it.at("from/link")).unwrap();
    fs::create_dir(it.at(odd)).unwrap();
    let transaction = files::transaction("odd").store(holdfast::Journal::open(it.state()).unwrap());
    let done = succeeded(
        transaction
            .build()
            .unwrap()
            .run(Changes::new().mirror(it.at("from"), it.at(odd)).clone()),
    );
    assert_eq!(tree(&it.at(odd)), tree(&it.at("from")));

    fs::remove_dir_all(it.at(odd)).unwrap();
    it.apply(&serde_json::from_str(&serde_json::to_string(&done).unwrap()).unwrap());
    assert_eq!(tree(&it.at(odd)), tree(&it.at("from")));
    let message = it.refused(Changes::new().write(it.at(odd), "")).to_string();
    assert!(!message.contains(char::is_control), "{message}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_rename_to_another_file_system_copies() {
    let (it, elsewhere) = (
        Sandbox::with("a/sub/x=x"),
        tempfile::tempdir_in("/dev/shm").unwrap(),
    );
    let expected = tree(&it.at("a"));
    it.apply(Changes::new().rename(it.at("a"), elsewhere.path().join("new/a")));
    assert_eq!(
        (tree(&elsewhere.path().join("new/a")), &*it.listing()),
        (expected, "")
    );
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "mounts a tmpfs, which needs root"]
fn a_mount_point_can_be_a_target_but_is_never_emptied_by_a_removal() {
    struct Mount(std::path::PathBuf);
    impl Drop for Mount {
        fn drop(&mut self) {
            printed(Command::new("umount").arg(&self.0));
        }
    }
    let it = Sandbox::with("from/a=1 media/stick/");
    let mount = Mount(it.at("media/stick"));
    printed(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=64k", "tmpfs"])
            .arg(&mount.0),
    );
    it.apply(Changes::new().mirror(it.at("from"), &mount.0));
    assert_eq!(it.listing(), "from/a=1 media/stick/a=1");
    assert_is!(
        it.refused(Changes::new().remove(it.at("media"))),
        FileError::Mounted { .. }
    );
    let full = it.refused(Changes::new().write(mount.0.join("a"), vec![1; 1 << 20]));
    assert_is!(&full, FileError::Io { error, .. } if error.kind() == std::io::ErrorKind::StorageFull);
}

#[test]
fn no_path_leads_back_out_of_what_is_not_a_folder() {
    let it = Sandbox::with("from/a=2 to/precious=p");
    symlink("nowhere", it.at("to/dangling")).unwrap();
    for path in ["to/typo/..", "to/precious/..", "to/dangling/.."] {
        for changes in [
            Changes::new().mirror(it.at("from"), it.at(path)),
            Changes::new().remove(it.at(path)),
        ] {
            assert_is!(it.refused(changes), FileError::NotAFolder { .. });
        }
    }
}

#[test]
fn another_users_private_target_is_refused_and_holds_up_no_later_update() {
    let it = Sandbox::with("from/a=2");
    if !it.is_roots() {
        return eprintln!("skipped: only root can make files for another user");
    }
    let update = it.unprivileged();
    it.add("private/");
    it.chmod("private", 0o700);
    assert!(complaint(&mut update(&["from", "private"])).contains("as it was"));
    printed(&mut update(&["from", "to"]));
    assert_eq!(it.listing(), "from/a=2 private/ to/a=2");
}

#[test]
fn the_updater_says_when_it_could_not_delete_an_old_folder() {
    let it = Sandbox::with("from/ to/gone/");
    if !it.is_roots() {
        return eprintln!("skipped: only root can make files for another user");
    }
    let update = it.unprivileged();
    it.add("to/gone/roots/x=x");
    let output = update(&["from", "to"]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && message.contains(".trash: 1"),
        "{message}"
    );
}

#[test]
fn a_large_change_lands_however_few_files_may_be_open() {
    use crate::common::{Child, child_argument, say};

    let it = Sandbox::with("");
    for round in 0..2 {
        let mut changes = Changes::new();
        let path = |number| it.at(format!("{}/{number}", number / 20));
        (0..1000).for_each(|number| _ = changes.write(path(number), format!("{}", number + round)));
        it.apply(&changes);
        let holds =
            |number| fs::read_to_string(path(number)).unwrap().parse() == Ok(number + round);
        assert!((0..1000).all(holds));
    }
    match child_argument() {
        Some(_) => say("passed"),
        None => assert!(Child::passes_under("ulimit -n 48", "")),
    }
}

#[test]
fn a_path_through_a_symlink_that_the_change_repoints_is_refused() {
    let it = Sandbox::with("v1/inner/ v2/inner/");
    for (to, link) in [
        ("v1", "stable"),
        ("stable", "current"),
        ("current/inner/", "deep"),
    ] {
        symlink(to, it.at(link)).unwrap();
    }
    for path in ["current/file", "deep/file"] {
        let mut changes = Changes::new();
        changes
            .write(it.at(path), "before")
            .symlink("v2", it.at("stable"));
        changes.write(it.at(path), "after");
        assert_is!(it.refused(&changes), FileError::BadPath { .. });
    }
    it.apply(Changes::new().write(it.at("deep/file"), "1"));
    assert!(it.at("v1/inner/file").exists());
}

#[test]
fn a_mirror_of_a_folder_that_the_change_makes_read_only_keeps_its_marker_outside() {
    let it = Sandbox::with("source/a=1 target/b=2");
    let target = it.at("target");
    let transaction = meddling(FileStep::SetAside, move || {
        let names = fs::read_dir(&target)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        assert!(
            !Vec::from_iter(names)
                .iter()
                .any(|name| name.extension() == Some("lock".as_ref()))
        );
    });
    let mut changes = Changes::new();
    changes.set_mode(it.at("source"), 0o555);
    changes.mirror(it.at("source"), it.at("target"));
    succeeded(transaction.run(changes));
    assert_eq!(it.mode("target"), 0o555);
    it.chmod("source target", 0o755);
}
