//! What the user asks for.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::name::StoredPath;
use super::plan::Plan;
use super::stage::Recipe;
use crate::BoxError;
use crate::sync::Mutex;

/// A list of changes to files and folders, which land together or not at all.
///
/// It is the data of [`transaction`](super::transaction), and nothing happens until that runs.
///
/// - Each change sees the result of those before it.
/// - Missing parent folders are made.
/// - A relative path is taken from the working folder at the time of the call.
/// - A symlink at the end of a path is never followed, except by [`mirror`](Self::mirror).
/// - A folder is replaced, or takes a file's place, only after a [`remove`](Self::remove) or
///   inside a `mirror`.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let app = folder.path();
/// use holdfast::files::{self, Changes};
///
/// let mut changes = Changes::new();
/// for page in 1..=3 {
///     changes.write(app.join(format!("draft/{page}.txt")), "text");
/// }
/// changes.remove(app.join("book")).rename(app.join("draft"), app.join("book"));
///
/// let report = files::transaction("publish").build()?.run(changes);
/// assert_eq!(report.outcome(), holdfast::Outcome::Success);
/// assert!(app.join("book/3.txt").exists());
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes {
    pub(super) requests: Vec<Request>,
    pub(super) claim: Claim,
    pub(super) plan: Plan,
    /// Long, and of no use after a crash, since the sources may have changed.
    #[serde(skip)]
    pub(super) recipe: Option<Recipe>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Request(pub StoredPath, pub Action);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Action {
    Write(Content),
    Append(Content),
    CopyFrom(StoredPath),
    RenameFrom(StoredPath),
    Remove,
    CreateDir,
    Symlink {
        target: StoredPath,
        to_folder: bool,
    },
    SetMode(u32),
    Mirror {
        source: StoredPath,
        except: Vec<StoredPath>,
    },
}

/// Bytes from the user. They are never stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Content {
    #[serde(skip)]
    pub bytes: Option<Arc<Vec<u8>>>,
    #[serde(skip)]
    pub writer: Option<Arc<Mutex<Option<Writer>>>>,
}

type Writer = Box<dyn FnOnce(&mut dyn Write) -> Result<(), BoxError> + Send>;

impl Content {
    fn of(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = Some(Arc::new(bytes.into()));
        Self {
            bytes,
            writer: None,
        }
    }

    fn by(writer: Writer) -> Self {
        let writer = Some(Arc::new(Mutex::new(Some(writer))));
        Self {
            bytes: None,
            writer,
        }
    }
}

/// What a change comes to, once all that is already as it should be is left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Files and symlinks written.
    pub written: u64,
    /// Folders made.
    pub created: u64,
    /// Entries renamed. A folder counts as one.
    pub renamed: u64,
    /// Entries removed and not replaced. A folder counts as one.
    pub removed: u64,
    /// Folders whose permissions changed.
    pub permissions: u64,
}

/// A path that cannot be made absolute stays as it is, and is refused when the change runs.
fn absolute(path: impl AsRef<Path>) -> StoredPath {
    let path = path.as_ref();
    StoredPath(std::path::absolute(path).unwrap_or_else(|_| path.into()))
}

impl Changes {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    fn push(&mut self, path: impl AsRef<Path>, action: Action) -> &mut Self {
        self.requests.push(Request(absolute(path), action));
        self
    }

    /// Creates or replaces a file. A replaced file keeps its permissions.
    pub fn write(&mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> &mut Self {
        self.push(path, Action::Write(Content::of(content)))
    }

    /// As [`write`](Self::write), with content of any size that a closure streams.
    ///
    /// The closure is called once, while the change is staged, perhaps on another thread. Its
    /// writer is buffered, and fails once the run is cancelled.
    ///
    /// ```
    /// # let mut download = &b"..."[..];
    /// let mut changes = holdfast::files::Changes::new();
    /// changes.write_with("model.bin", move |file| {
    ///     std::io::copy(&mut download, file)?;
    ///     Ok(())
    /// });
    /// ```
    pub fn write_with(
        &mut self,
        path: impl AsRef<Path>,
        writer: impl FnOnce(&mut dyn Write) -> Result<(), BoxError> + Send + 'static,
    ) -> &mut Self {
        self.push(path, Action::Write(Content::by(Box::new(writer))))
    }

    /// Adds to the end of a file, which is created if need be. The file is replaced by a longer
    /// copy, so the cost follows its whole size.
    pub fn append(&mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) -> &mut Self {
        self.push(path, Action::Append(Content::of(content)))
    }

    /// As [`append`](Self::append), with a closure like that of [`write_with`](Self::write_with).
    pub fn append_with(
        &mut self,
        path: impl AsRef<Path>,
        writer: impl FnOnce(&mut dyn Write) -> Result<(), BoxError> + Send + 'static,
    ) -> &mut Self {
        self.push(path, Action::Append(Content::by(Box::new(writer))))
    }

    /// Copies a file, a symlink or a whole folder, with its permissions.
    pub fn copy(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> &mut Self {
        self.push(to, Action::CopyFrom(absolute(from)))
    }

    /// Renames a file, a symlink or a folder. To another file system, it is copied and removed.
    pub fn rename(&mut self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> &mut Self {
        self.push(to, Action::RenameFrom(absolute(from)))
    }

    /// Removes whatever is at `path`, if anything: a folder goes with all that it holds.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.push(path, Action::Remove)
    }

    /// Makes a folder, unless it is there.
    pub fn create_dir(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.push(path, Action::CreateDir)
    }

    /// Creates or replaces a symlink at `path`. `target` goes into it as it is.
    pub fn symlink(&mut self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> &mut Self {
        let (target, to_folder) = (target.as_ref().into(), false);
        self.push(path, Action::Symlink { target, to_folder })
    }

    /// As [`symlink`](Self::symlink), for a target that is a folder. Only Windows tells them apart.
    pub fn symlink_dir(&mut self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> &mut Self {
        let (target, to_folder) = (target.as_ref().into(), true);
        self.push(path, Action::Symlink { target, to_folder })
    }

    /// Sets the Unix permissions of a file or a folder, such as `0o755`. A file is replaced by a
    /// copy that has them. On Windows, a file without the bit `0o200` becomes read-only.
    pub fn set_mode(&mut self, path: impl AsRef<Path>, mode: u32) -> &mut Self {
        self.push(path, Action::SetMode(mode & 0o7777))
    }

    /// Makes the folder `target` equal to the folder `source`, touching only what differs.
    ///
    /// Content, permissions, symlinks and empty folders are compared; times and owners are not.
    /// What `source` lacks is removed. Either path may itself be a symlink to a folder, but no
    /// symlink inside them is followed.
    pub fn mirror(&mut self, source: impl AsRef<Path>, target: impl AsRef<Path>) -> &mut Self {
        self.mirror_except(source, target, [""; 0])
    }

    /// As [`mirror`](Self::mirror), but the relative paths in `except` are neither copied nor
    /// removed.
    ///
    /// ```
    /// let mut changes = holdfast::files::Changes::new();
    /// changes.mirror_except("download/app", "app", ["settings.toml", "data/saves"]);
    /// ```
    pub fn mirror_except(
        &mut self,
        source: impl AsRef<Path>,
        target: impl AsRef<Path>,
        except: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> &mut Self {
        let except = except
            .into_iter()
            .map(|path| path.as_ref().into())
            .collect();
        let source = absolute(source);
        self.push(target, Action::Mirror { source, except })
    }

    /// What the change comes to. All counts are 0 until a run has planned it.
    pub fn summary(&self) -> Summary {
        self.plan.summary
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.requests).finish()
    }
}

impl std::fmt::Debug for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}
