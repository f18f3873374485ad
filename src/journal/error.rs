//! How a journal fails.

use std::io;
use std::path::{Path, PathBuf};

use super::line::FORMAT;
use crate::store::{StoreError, StoreErrorKind};

/// Why a journal could not be opened, read or written.
///
/// When a journal is refused as locked, foreign, newer or damaged, nothing in it has been changed.
/// A failed write gives a [`StoreError`] whose [`cause`](StoreError::cause) is one of these.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// The journal is open elsewhere.
    #[error(
        "the journal {folder:?} is locked: another process has it open, or this one does; \
         close it there, or share one `Journal` by cloning it"
    )]
    Locked {
        /// The journal's folder.
        folder: PathBuf,
    },
    /// The folder holds something other than a journal.
    #[error(
        "{folder:?} is not a journal: it holds {found:?}; give the journal a folder of its own"
    )]
    Foreign {
        /// The folder.
        folder: PathBuf,
        /// The name of a file in it.
        found: PathBuf,
    },
    /// There is no journal to read.
    #[error("there is no journal in {folder:?}; check the path")]
    Missing {
        /// The folder.
        folder: PathBuf,
    },
    /// A later version of the library wrote the journal.
    #[error(
        "{file:?} is in journal format {format}, and this program reads only format {FORMAT}; \
         open it with a newer version"
    )]
    NewerFormat {
        /// The segment.
        file: PathBuf,
        /// The format that it names.
        format: u64,
    },
    /// A line that had reached the disk is no longer as it was written.
    #[error(
        "the journal is damaged at line {line} of {file:?}: {reason}; nothing was changed; \
         restore it from a backup, or salvage it into a new folder"
    )]
    Damaged {
        /// The segment.
        file: PathBuf,
        /// The first bad line, counted from 1.
        line: u64,
        /// What is wrong with the line.
        reason: &'static str,
    },
    /// A file call failed.
    #[error("cannot {action} {path:?}: {error}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// What the operating system said.
        error: io::Error,
    },
    /// The journal takes no writes until [`reopen`](super::Journal::reopen) has succeeded.
    #[error("the journal takes no writes until it is reopened, because of this failure: {0}")]
    Halted(StoreError),
    /// The journal was closed, but not all that it had been given is known to be stored.
    #[error("the journal was closed without its last writes, because of this failure: {0}")]
    Unwritten(StoreError),
    /// The journal has been closed.
    #[error("the journal {folder:?} is closed; open it again")]
    Closed {
        /// The journal's folder.
        folder: PathBuf,
    },
}

impl JournalError {
    /// Whether the disk, a quota or a limit on file size left no room.
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { error, .. }
            if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    /// The error for a write that had no effect.
    pub(super) fn refusal(self) -> StoreError {
        let kind = match self.is_full() {
            true => StoreErrorKind::Full,
            false => StoreErrorKind::Unavailable,
        };
        StoreError::new(kind, self)
    }
}

pub(super) type Result<T, E = JournalError> = std::result::Result<T, E>;

/// For `map_err`: says what was tried, and on what.
pub(super) fn cannot(action: &'static str, path: &Path) -> impl Fn(io::Error) -> JournalError {
    move |error| JournalError::Io {
        action,
        path: path.to_owned(),
        error,
    }
}
