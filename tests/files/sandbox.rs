//! A folder to change, and ways to say what it holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use holdfast::files::{self, Changes, FileError, FileStep, Summary};
use holdfast::transaction::Report;
use holdfast::{BoxError, Outcome, Step, Transaction};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    File(Vec<u8>, fs::Permissions),
    Folder(fs::Permissions),
    Link(PathBuf),
    Special,
}

pub type Tree = BTreeMap<PathBuf, Entry>;

/// All that is below `root`, by relative path.
pub fn tree(root: &Path) -> Tree {
    let (mut tree, mut folders) = (Tree::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let found = fs::symlink_metadata(&path).unwrap();
            let entry = if found.is_symlink() {
                Entry::Link(fs::read_link(&path).unwrap())
            } else if found.is_dir() {
                folders.push(path.clone());
                Entry::Folder(found.permissions())
            } else if found.is_file() {
                Entry::File(fs::read(&path).unwrap(), found.permissions())
            } else {
                Entry::Special
            };
            tree.insert(path.strip_prefix(root).unwrap().into(), entry);
        }
    }
    tree
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    state: tempfile::TempDir,
}

impl Sandbox {
    /// Holds what `listing` says: words like `folder/` and `file=content`.
    pub fn with(listing: &str) -> Self {
        let [folder, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let sandbox = Self { folder, state };
        sandbox.add(listing);
        sandbox
    }

    pub fn add(&self, listing: &str) {
        for word in listing.split_whitespace() {
            let Some((path, content)) = word.split_once('=') else {
                fs::create_dir_all(self.at(word)).unwrap();
                continue;
            };
            fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
            fs::write(self.at(path), content).unwrap();
        }
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// A folder for a journal, outside the root.
    pub fn state(&self) -> &Path {
        self.state.path()
    }

    pub fn at(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    /// Every file, symlink and empty folder, in the words of [`Self::with`].
    pub fn listing(&self) -> String {
        let tree = tree(self.root());
        let word = |(path, entry): (&PathBuf, &Entry)| {
            let name = path.to_string_lossy().replace('\\', "/");
            match entry {
                Entry::File(bytes, _) => Some(format!("{name}={}", String::from_utf8_lossy(bytes))),
                Entry::Folder(_) if tree.keys().any(|other| other.parent() == Some(path)) => None,
                Entry::Folder(_) => Some(format!("{name}/")),
                Entry::Link(target) => Some(format!("{name}->{}", target.display())),
                Entry::Special => Some(format!("{name}|")),
            }
        };
        tree.iter().filter_map(word).collect::<Vec<_>>().join(" ")
    }

    /// Makes the changes after showing that they can be undone without a trace.
    #[track_caller]
    pub fn apply(&self, changes: &Changes) -> Summary {
        let before = tree(self.root());
        let undone = then(|| Err("later".into())).run(changes.clone());
        assert_eq!(undone.outcome(), Outcome::Failed, "{undone}");
        assert_eq!(undone.errors()[0].step(), Some("later"), "{undone}");
        assert_eq!(tree(self.root()), before);
        succeeded(files::steps().run(changes.clone())).summary()
    }

    /// The error of changes that must fail and leave no trace.
    #[track_caller]
    pub fn refused(&self, changes: &Changes) -> FileError {
        let before = tree(self.root());
        let error = failure(files::steps().run(changes.clone()));
        assert_eq!(tree(self.root()), before);
        error
    }

    /// The example, to run in the root with this sandbox's state folder.
    pub fn update_folder(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(crate::common::example("update_folder"));
        command
            .current_dir(self.root())
            .args(arguments)
            .arg("--state")
            .arg(self.state());
        command
    }
}

/// A change followed by a step of the user's.
pub fn then(
    later: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static,
) -> Transaction<Changes> {
    Transaction::builder("merged")
        .merge(&files::steps(), FileStep::name, |changes: &mut Changes| {
            changes
        })
        .step(Step::new("later", move |_, _| later()))
        .build()
        .unwrap()
}

/// A change that calls `meddle` just before one of its steps.
pub fn meddling(
    before: FileStep,
    meddle: impl Fn() + Send + Sync + 'static,
) -> Transaction<Changes> {
    let step = Step::new("meddle", move |_, _| {
        meddle();
        Ok(())
    });
    Transaction::builder("meddled")
        .merge(&files::steps(), FileStep::name, |changes: &mut Changes| {
            changes
        })
        .insert_before(before.name(), [step])
        .build()
        .unwrap()
}

#[track_caller]
pub fn succeeded(report: Report<Changes>) -> Changes {
    assert!(report.errors().is_empty(), "{report}");
    report.into_result().unwrap()
}

#[track_caller]
pub fn failure(report: Report<Changes>) -> FileError {
    assert_eq!(report.outcome(), Outcome::Failed, "{report}");
    *report
        .into_errors()
        .remove(0)
        .into_cause()
        .downcast()
        .unwrap()
}

/// What a program that must succeed printed.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(
        status.success() && stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap().trim_end().into()
}

/// The one line of a program that must fail.
#[track_caller]
pub fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), message.lines().count()),
        (Some(1), 1),
        "{message}"
    );
    message
}

macro_rules! assert_is {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_is;
