//! The simulator must be able to do each bad thing that it claims, and no worse.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::{Disk, Fault};
use crate::fs::{self, Access, File, Lock};

/// Each different thing that `look` sees after a power loss at this moment.
fn outcomes<T: Ord>(disk: &Disk, look: impl Fn() -> T) -> BTreeSet<T> {
    let moment = disk.snapshot();
    let outcome = |seed| {
        disk.restore(&moment);
        disk.lose_power(seed);
        look()
    };
    (0..500).map(outcome).collect()
}

fn contents(disk: &Disk) -> Vec<String> {
    let read = || String::from_utf8(fs::read(&disk.root().join("a")).unwrap()).unwrap();
    outcomes(disk, read).into_iter().collect()
}

fn names(disk: &Disk) -> Vec<String> {
    let list = || fs::list(disk.root()).unwrap().join(" ".as_ref());
    let names = outcomes(disk, list).into_iter();
    names.map(|names| names.into_string().unwrap()).collect()
}

/// A disk with sectors of two bytes, and on it the durable file `a`.
fn disk_with(content: &str) -> (Disk, File) {
    let disk = Disk::new(0).with_sector(2);
    let file = File::create_new(&disk.root().join("a"), Access::Owner).unwrap();
    file.write_all_at(content.as_bytes(), 0).unwrap();
    file.sync_data().unwrap();
    fs::sync_dir(disk.root()).unwrap();
    (disk, file)
}

#[test]
fn what_was_synced_always_survives() {
    let (disk, _) = disk_with("abc");
    assert_eq!(contents(&disk), ["abc"]);
}

#[test]
fn unsynced_writes_are_dropped_torn_by_sector_or_reordered() {
    let (disk, file) = disk_with("....");
    file.write_all_at(b"aaaa", 0).unwrap();
    file.write_all_at(b"b", 3).unwrap();
    assert_eq!(
        contents(&disk),
        ["....", "..aa", "..ab", "aa..", "aaaa", "aaab"]
    );
}

#[test]
fn a_file_may_grow_without_its_content_and_show_a_removed_files_bytes() {
    let (disk, file) = disk_with("..");
    let old = disk.root().join("old");
    File::create_new(&old, Access::Owner)
        .unwrap()
        .write_all_at(b"xxyy", 0)
        .unwrap();
    fs::remove_file(&old).unwrap();
    file.write_all_at(b"aa", 2).unwrap();
    assert_eq!(contents(&disk), ["..", "..\0\0", "..aa", "..yy"]);
}

#[test]
fn unsynced_names_vanish_in_any_order_but_a_rename_is_atomic() {
    let (disk, _) = disk_with("");
    fs::rename(&disk.root().join("a"), &disk.root().join("b")).unwrap();
    let file = File::create_new(&disk.root().join("c"), Access::Owner).unwrap();
    file.sync_all().unwrap();
    assert_eq!(names(&disk), ["a", "a c", "b", "b c"]);
}

#[test]
fn only_sync_all_makes_permissions_durable() {
    for (all, expected) in [(false, vec![0o600, 0o700]), (true, vec![0o700])] {
        let (disk, file) = disk_with("");
        file.set_mode(0o700).unwrap();
        if all {
            file.sync_all()
        } else {
            file.sync_data()
        }
        .unwrap();
        let modes = outcomes(&disk, || fs::metadata(&disk.root().join("a")).unwrap().mode);
        assert_eq!(Vec::from_iter(modes), expected);
    }
}

#[test]
fn bytes_of_a_failed_sync_stay_readable_and_no_later_sync_saves_them() {
    let mut seen = BTreeSet::new();
    for seed in 0..20 {
        let (disk, _) = disk_with("..");
        disk.lose_power(seed);
        let file = File::open_rw(&disk.root().join("a")).unwrap();
        file.write_all_at(b"aa", 0).unwrap();
        disk.inject(disk.calls(), Fault::Error);
        file.sync_data().unwrap_err();
        file.sync_data().unwrap();
        assert_eq!(fs::read(&disk.root().join("a")).unwrap(), b"aa");
        seen.extend(contents(&disk));
    }
    assert_eq!(Vec::from_iter(seen), ["..", "aa"]);
}

#[test]
fn a_crash_keeps_the_cache_and_frees_locks_and_power_may_fail_later() {
    let (disk, file) = disk_with("..");
    let path = disk.root().join("a");
    let _held = Lock::try_acquire(&path).unwrap().unwrap();
    assert!(Lock::try_acquire(&path).unwrap().is_none());
    file.write_all_at(b"aa", 0).unwrap();
    disk.inject(disk.calls(), Fault::Crash);
    file.sync_data().unwrap_err();
    fs::read(&path).unwrap_err();
    disk.restart();
    file.sync_data().unwrap_err();
    assert!(Lock::try_acquire(&path).unwrap().is_some());
    assert_eq!(fs::read(&path).unwrap(), b"aa");
    assert_eq!(contents(&disk), ["..", "aa"]);
}

#[test]
fn a_full_disk_allows_overwriting_but_no_growth() {
    let (disk, file) = disk_with("..");
    disk.inject(disk.calls(), Fault::Full);
    file.write_all_at(b"aa", 0).unwrap();
    assert_eq!(
        file.write_all_at(b"b", 2).unwrap_err().kind(),
        ErrorKind::StorageFull
    );
    fs::create_dir(&disk.root().join("b"), Access::Owner).unwrap_err();
    disk.make_room();
    file.write_all_at(b"b", 2).unwrap();
}

#[test]
fn a_skipped_sync_saves_nothing_and_other_lines_still_sync() {
    let (disk, file) = disk_with("..");
    let sync = || file.sync_data().unwrap();
    sync();
    let sites = disk.sync_sites();
    assert_eq!(sites.len(), 3);
    disk.skip_sync(sites.last().copied());
    let ((), moments) = disk.record(|| {
        file.write_all_at(b"aa", 0).unwrap();
        sync();
        file.sync_data().unwrap();
    });
    let after = |moment| {
        disk.restore(moment);
        contents(&disk).join(" ")
    };
    assert_eq!(
        Vec::from_iter(moments.iter().map(after)),
        ["..", ".. aa", ".. aa", "aa"]
    );
}

#[test]
fn new_folders_outlast_power_loss_even_if_a_dead_process_made_them() {
    let disk = Disk::new(0);
    let path = disk.root().join("a/b/c");
    fs::create_dir_all(&path, Access::Owner).unwrap();
    fs::create_dir_all_synced(&path, Access::Owner).unwrap();
    assert_eq!(
        outcomes(&disk, || fs::metadata(&path).is_ok()),
        [true].into()
    );
}
