//! The `update_folder` example beside rsync, each as a whole process, and how both grow.
//!
//! The trees are made in the system's temporary folder: set `TMPDIR` to measure another disk.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use harness::{Row, seconds_for};
use holdfast::Journal;
use holdfast::files::{self, Changes};

/// As many files, and about as many bytes and folders, as the source of a large C library.
const FILES: usize = 2449;
const MEAN_BYTES: f64 = 22_000.0;
const FILES_PER_FOLDER: usize = 16;

fn run(command: &mut Command) {
    assert!(
        command.stdout(Stdio::null()).status().unwrap().success(),
        "{command:?}"
    );
}

fn build_example() -> PathBuf {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--quiet",
        "--release",
        "--example",
        "update_folder",
    ]);
    cargo.args(["--target-dir", "target"]);
    run(cargo.current_dir(&project));
    project.join("target/release/examples/update_folder")
}

/// Two versions of a tree. Every other file differs, half of those in length too.
struct Trees(tempfile::TempDir);

impl Trees {
    fn new(files: usize) -> Self {
        let (trees, mut rng) = (
            Self(tempfile::tempdir().unwrap()),
            fastrand::Rng::with_seed(1),
        );
        for number in 0..files {
            let mut content = vec![0; 1 + (-MEAN_BYTES * (1.0 - rng.f64()).ln()) as usize];
            rng.fill(&mut content);
            let folder = number / FILES_PER_FOLDER;
            for version in 0..2 {
                let folder = trees
                    .version(version)
                    .join(format!("part-{}/module-{folder}", folder / 12));
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join(format!("source_{number}.c")), &content).unwrap();
                let place = rng.usize(..content.len());
                match number % 4 {
                    0 => content[place] ^= 1,
                    1 => content.insert(place, b'\n'),
                    _ => {}
                }
            }
        }
        trees
    }

    fn version(&self, version: usize) -> PathBuf {
        self.0.path().join(format!("version-{version}/"))
    }

    /// Times updates of a target of its own: to the other version, or to the one that it has.
    fn timer<'a>(
        &'a self,
        name: &str,
        changed: bool,
        program: impl Fn(&Path, &Path) -> Command + 'a,
    ) -> impl FnMut() -> f64 + 'a {
        let (target, version) = (
            self.0.path().join(format!("{name}-{changed}")),
            Cell::new(0),
        );
        run(&mut program(&self.version(0), &target));
        move || {
            version.set(version.get() ^ usize::from(changed));
            let source = self.version(version.get());
            // Neither pays for what the other left unwritten.
            run(Command::new("sync").arg("-f").arg(&target));
            let time = seconds_for(1, || run(&mut program(&source, &target)));
            run(Command::new("diff").arg("-rq").args([&source, &target]));
            time * 1e3
        }
    }
}

fn main() {
    let example = build_example();
    let holdfast = |source: &Path, target: &Path| {
        let mut command = Command::new(&example);
        command
            .args([source, target])
            .arg("--state")
            .arg(target.with_extension("state"));
        command.stderr(Stdio::null());
        command
    };
    let rsync = |source: &Path, target: &Path| {
        let mut command = Command::new("rsync");
        command
            .args(["-a", "--delete", "--checksum", "--fsync"])
            .args([source, target]);
        command
    };
    for (size, files) in [
        ("2,449 files, 54 MB", FILES),
        ("24,490 files, 540 MB", 10 * FILES),
    ] {
        let trees = std::cell::LazyCell::new(|| Trees::new(files));
        for (what, changed) in [("half changed", true), ("none changed", false)] {
            let title = format!("update_folder, {size}, {what}");
            if harness::selected(&title) {
                Row::cost(&title, "ms")
                    .rounds(if files > FILES { 3 } else { 25 })
                    .with("holdfast", trees.timer("holdfast", changed, holdfast))
                    .against(
                        "rsync --checksum --fsync",
                        2.0,
                        trees.timer("rsync", changed, rsync),
                    )
                    .run();
            }
        }
    }
    Row::cost("files written in one change", "µs a file")
        .with("1,000 files", || write(1000, 200, 1))
        .with("10,000 files", || write(10_000, 200, 1))
        .with("1 file", || write(1, 200, 100))
        .run();
    Row::cost("large files written in one change", "µs a MB")
        .with("10 of 10 MB", || write(10, 10_000_000, 1) / 10.0)
        .with("10 of 1 MB", || write(10, 1_000_000, 1))
        .run();
}

/// Replaces `files` files of `bytes` each, twenty to a folder, `times` times over.
fn write(files: usize, bytes: usize, times: usize) -> f64 {
    let home = tempfile::tempdir().unwrap();
    let journal = Journal::open(home.path().join("state")).unwrap();
    let save = files::transaction("save").store(journal).build().unwrap();
    let path = |number| home.path().join(format!("data/{}/{number}", number / 20));
    let save_all = |round: usize| {
        let mut changes = Changes::new();
        for number in 0..files {
            changes.write(path(number), " ".repeat(bytes) + &round.to_string());
        }
        save.run(changes).into_result().unwrap();
    };
    save_all(0);
    let time = seconds_for(files * times, || (1..=times).for_each(save_all));
    assert!(
        (0..files)
            .all(|number| fs::read_to_string(path(number)).unwrap().trim() == times.to_string())
    );
    time * 1e6 / (files * times) as f64
}
