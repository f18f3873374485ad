//! Why a change to files was not made.

use std::io;
use std::path::{Path, PathBuf};

use super::MAX_DEPTH;
use crate::{BoxError, fs};

pub(super) type Result<T> = std::result::Result<T, FileError>;

/// Why a step of a change failed. A run's report gives it back for downcasting.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum FileError {
    /// Another change, which left `marker`, is working on `path`, or above or below it.
    #[error(
        "{path:?} is part of another change: wait for it to end, or recover it from its own \
         store (only if that store is lost, delete {marker:?})"
    )]
    Busy { path: PathBuf, marker: PathBuf },
    /// `path` could not be read or moved, since a program has it open or it is a mount point.
    #[error("{path:?} is in use: close what is using it and try again ({error})")]
    InUse { path: PathBuf, error: io::Error },
    /// Something else changed `path` while this change was under way.
    #[error("{path:?} was changed by something else meanwhile: try again")]
    Changed { path: PathBuf },
    /// The folder `path`, which an undo has to put right, is no longer there.
    #[error(
        "{path:?} is gone, and may be half changed: mount it or move it back, or, if it was \
         deleted, make an empty folder there"
    )]
    Gone { path: PathBuf },
    /// The content for `path` was lost in a crash, or came from a closure that has been used.
    #[error("the content for {path:?} is no longer in memory: make the change again")]
    ContentLost { path: PathBuf },
    /// The closure that was to write `path` gave `error`, or panicked.
    #[error("cannot produce the content for {path:?}: {error}")]
    Content { path: PathBuf, error: BoxError },
    /// There is nothing at `path`.
    #[error("{path:?} does not exist")]
    NotFound { path: PathBuf },
    /// The change would replace the folder `path`, or put a folder in place of the file `path`.
    #[error("{path:?} is in the way: remove it earlier in the same change to replace it")]
    InTheWay { path: PathBuf },
    /// `path` would have to be a folder.
    #[error("{path:?} is not a folder")]
    NotAFolder { path: PathBuf },
    /// `path` is a symlink or a folder, and would have to be a file.
    #[error("{path:?} is not a plain file")]
    NotAFile { path: PathBuf },
    /// `path` is a pipe, a socket or a device, which can be renamed or removed and no more.
    #[error("{path:?} is a pipe, a socket or a device, so it cannot be copied or written")]
    Special { path: PathBuf },
    /// The source and the target are the same, or one is inside the other.
    #[error("{from:?} and {to:?} are the same, or one is inside the other: choose separate paths")]
    Nested { from: PathBuf, to: PathBuf },
    /// The change would move or remove the open journal in the folder `path`.
    #[error("{path:?} holds an open journal: keep it outside the paths that are changed")]
    HoldsJournal { path: PathBuf },
    /// The change would remove the folder `path`, on which another file system is mounted.
    #[error("another file system is mounted on {path:?}: unmount it, or leave it out")]
    Mounted { path: PathBuf },
    /// `path` has more than [`MAX_DEPTH`] components.
    #[error("{path:?} is more than {MAX_DEPTH} folders deep")]
    TooDeep { path: PathBuf },
    /// `path` cannot be used, for this `reason`.
    #[error("{path:?} cannot be used: {reason}")]
    BadPath { path: PathBuf, reason: &'static str },
    /// The run was cancelled, timed out or shut down. Reports give the engine's own error for it.
    #[doc(hidden)]
    #[error("the change was asked to stop")]
    Stopped,
    /// The operating system gave `error` when asked to `action` `path`.
    #[error("cannot {action} {path:?}: {error}")]
    Io {
        action: &'static str,
        path: PathBuf,
        error: io::Error,
    },
}

/// Says what a file call was for.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let path = path.to_owned();
            if fs::is_in_use(&error) {
                return FileError::InUse { path, error };
            }
            FileError::Io {
                action,
                path,
                error,
            }
        })
    }
}

/// The result of reading a file that was seen earlier, and so should be there and be as long.
pub(super) fn reread<T>(result: io::Result<T>, path: &Path) -> Result<T> {
    use io::ErrorKind::{NotFound, UnexpectedEof};
    match result {
        Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => {
            Err(FileError::Changed { path: path.into() })
        }
        other => other.doing("read", path),
    }
}

/// What stands at `path`, if anything.
pub(super) fn inspect(path: &Path) -> Result<Option<fs::Metadata>> {
    fs::present(fs::metadata(path)).doing("inspect", path)
}

/// Bounds the recursion of every walk.
pub(super) fn check_depth(path: &Path) -> Result<()> {
    match path.components().nth(MAX_DEPTH) {
        Some(_) => Err(FileError::TooDeep { path: path.into() }),
        None => Ok(()),
    }
}
