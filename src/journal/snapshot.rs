//! A journal as it stands, read without its lock.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::disk::TornTail;
use super::error::{JournalError, Result};
use super::folder::Folder;
use super::reader::{self, Replay};
use crate::store::{Claims, Key, Record, Store, StoreError, StoreErrorKind, Write};

/// A read-only copy of a journal's records. Clones share it.
///
/// Taking one verifies every line, changes nothing, and works while a program has the journal open.
/// It holds whole batches only, as of one moment. Writes to it fail.
///
/// ```
/// use holdfast::journal::{Journal, Snapshot};
/// use holdfast::store::Store;
///
/// # let folder = tempfile::tempdir()?;
/// let running = Journal::open(&folder)?;
/// let snapshot = Snapshot::of(&folder)?;
/// for space in snapshot.spaces()? {
///     println!("{space:?}: {} records", snapshot.list(&space)?.len());
/// }
/// assert!(!snapshot.was_closed());
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    replay: Arc<Replay>,
    claims: Claims,
}

impl Snapshot {
    /// Reads and verifies the journal in `folder`.
    ///
    /// # Errors
    ///
    /// If there is no journal, or for any reason but the lock that would make opening refuse it.
    pub fn of(folder: impl AsRef<Path>) -> Result<Self, JournalError> {
        let folder = Folder::at(folder.as_ref())?;
        Ok(Self {
            replay: Arc::new(with_newest(&folder, |n| reader::replay(&folder, n))?),
            claims: Claims::default(),
        })
    }

    /// The segment that was read.
    pub fn file(&self) -> &Path {
        &self.replay.path
    }

    /// Whether the journal was closed in good order and has not been written to since.
    pub fn was_closed(&self) -> bool {
        self.replay.closed
    }

    /// An unfinished write at the end, which opening would set aside. If a program has the journal
    /// open, this may be a write that is still under way.
    pub fn torn_tail(&self) -> Option<TornTail> {
        TornTail::of(&self.replay)
    }
}

/// Calls `read` with the number of the newest segment. A running program may replace that segment
/// before it is opened, or while the folder is being listed, so a miss is tried again.
pub(super) fn with_newest<T>(folder: &Folder, read: impl Fn(u64) -> Result<T>) -> Result<T> {
    const TRIES: usize = 20;
    for _ in 0..TRIES {
        match folder.list()?.newest.map(&read) {
            None => {}
            Some(Err(JournalError::Io { error, .. })) if error.kind() == ErrorKind::NotFound => {}
            Some(ended) => return ended,
        }
    }
    let folder = folder.path().to_owned();
    Err(JournalError::Missing { folder })
}

impl Store for Snapshot {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        Ok(self.replay.records.get(key).cloned())
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        Ok(self.replay.records.list(space))
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.replay.records.spaces())
    }

    fn write(&self, _: Vec<Write>) -> Result<(), StoreError> {
        let file = self.file();
        let message = format!("the snapshot of {file:?} is read-only; open the journal to write");
        Err(StoreError::new(StoreErrorKind::Unavailable, message))
    }

    fn claims(&self) -> &Claims {
        &self.claims
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Snapshot").field(&self.file()).finish()
    }
}
