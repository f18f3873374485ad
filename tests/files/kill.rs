//! The example, killed at random moments.
//!
//! `HOLDFAST_OLD` and `HOLDFAST_NEW` name two real trees to use instead of the made-up ones, and
//! `HOLDFAST_KILLS` sets how many kills must hit a running update.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::sandbox::{Sandbox, printed, tree};

fn made_up_trees() -> Sandbox {
    let trees = Sandbox::with(
        "old/was-file=f new/was-file/x=x old/was-folder/x=x new/was-folder=f new/empty/",
    );
    for number in 0..240 {
        let path = format!("{}/{}/{number}", number % 5, number % 7);
        trees.add(&match number % 4 {
            0 => format!("old/{path}=same new/{path}=same"),
            1 => format!("old/{path}=old new/{path}=new"),
            2 => format!("old/{path}=removed"),
            _ => format!("new/{path}=added"),
        });
    }
    trees
}

/// Says whether the program was still running.
fn kill_after(delay: Duration, mut command: Command) -> bool {
    let mut process = command.stdout(Stdio::null()).spawn().unwrap();
    std::thread::sleep(delay);
    let was_running = process.try_wait().unwrap().is_none();
    process.kill().unwrap();
    process.wait().unwrap();
    was_running
}

fn names(folder: &Path) -> Vec<std::ffi::OsString> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect()
}

#[test]
fn after_a_kill_and_a_recovery_the_target_is_exactly_old_or_exactly_new() {
    let (it, made_up) = (Sandbox::with(""), made_up_trees());
    let folder = |name, default| std::env::var_os(name).map_or(made_up.at(default), PathBuf::from);
    let folders = [folder("HOLDFAST_OLD", "old"), folder("HOLDFAST_NEW", "new")];
    let trees = folders.each_ref().map(|folder| tree(folder));
    let update_to =
        |version: usize| it.update_folder(&[folders[version].to_str().unwrap(), "target"]);
    let wanted = std::env::var("HOLDFAST_KILLS").map_or(40, |count| count.parse().unwrap());

    printed(&mut update_to(0));
    let start = Instant::now();
    printed(&mut update_to(1));
    let (mut span, mut current, mut rng) = (start.elapsed(), 1, fastrand::Rng::with_seed(1));
    let (mut kills, mut halfway, mut endings) = (0, 0, BTreeMap::<String, u32>::new());
    // On a loaded machine a moment is hard to hit, so it goes on until the hard one has been.
    while kills < wanted || halfway == 0 {
        assert!(kills < 20 * wanted, "no kill left the target half changed");
        let (old, new) = (current, 1 - current);
        let hit = kill_after(span.mul_f64(rng.f64()), update_to(new));
        // The span follows the time that an update takes, so that late moments are hit too.
        span = span.mul_f64(if hit { 1.03 } else { 0.8 });
        kills += u32::from(hit);
        let mut found = tree(&it.at("target"));
        found.retain(|path, _| !path.to_string_lossy().contains(".holdfast-"));
        halfway += u32::from(!trees.contains(&found));

        let mode = ["continue", "undo"][rng.usize(..2)];
        if rng.u8(..4) == 0 {
            kill_after(
                span.mul_f64(rng.f64() / 2.0),
                it.update_folder(&["--recover", mode]),
            );
        }
        let said = printed(&mut it.update_folder(&["--recover", mode]));
        let found = tree(&it.at("target"));
        current = trees
            .iter()
            .position(|tree| *tree == found)
            .expect("one whole version");
        assert_eq!(names(it.root()), ["target"]);
        assert!(!said.starts_with("Finished") || current == new, "{said}");
        assert!(!said.starts_with("Undid") || current == old, "{said}");
        *endings.entry(format!("{mode}: {said}")).or_default() += u32::from(hit);
    }
    let sizes = trees.map(|tree| tree.len());
    println!(
        "{kills} kills on trees of {sizes:?} entries, {halfway} while half changed: {endings:#?}"
    );
}

/// An update of the made-up trees, as it is when its first marker shows.
#[cfg(unix)]
fn frozen_update(it: &Sandbox) -> std::process::Child {
    loop {
        printed(&mut it.update_folder(&["old", "target"]));
        let mut update = it.update_folder(&["new", "target"]);
        let mut update = update
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let is_claimed = || {
            names(&it.at("target"))
                .iter()
                .any(|name| name.to_string_lossy().ends_with(".lock"))
        };
        while !is_claimed() && update.try_wait().unwrap().is_none() {}
        if update.try_wait().unwrap().is_none() {
            signal(&update, "STOP");
            if is_claimed() && it.at("target/was-file").is_file() {
                return update;
            }
            signal(&update, "CONT");
        }
        update.wait().unwrap();
    }
}

#[cfg(unix)]
fn signal(process: &std::process::Child, name: &str) {
    printed(
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill -s {name} {}", process.id())),
    );
}

#[test]
#[cfg(unix)]
fn an_update_first_recovers_and_another_state_folder_is_kept_out() {
    let it = made_up_trees();
    let mut update = frozen_update(&it);
    update.kill().unwrap();
    update.wait().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let mut other = Command::new(crate::common::example("update_folder"));
    other
        .current_dir(it.root())
        .args(["old", "target", "--state"])
        .arg(elsewhere.path());
    assert!(crate::sandbox::complaint(&mut other).contains("part of another change"));
    let said = printed(&mut it.update_folder(&["old", "target"]));
    assert!(
        said.starts_with("Finished an earlier update.\nUpdated"),
        "{said}"
    );
    assert_eq!(tree(&it.at("target")), tree(&it.at("old")));
}

#[test]
#[cfg(unix)]
fn ctrl_c_undoes_the_update() {
    let it = made_up_trees();
    // The update may be past its last step by the time that the signal is handled.
    let cancelled = (0..20).any(|_| {
        let update = frozen_update(&it);
        signal(&update, "INT");
        signal(&update, "CONT");
        let output = update.wait_with_output().unwrap();
        let version = if output.status.success() {
            "new"
        } else {
            "old"
        };
        assert_eq!(tree(&it.at("target")), tree(&it.at(version)));
        String::from_utf8_lossy(&output.stderr).contains("cancelled")
    });
    assert!(cancelled);
}
