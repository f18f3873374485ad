//! A journal as it stands, read without its lock.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::disk::TornTail;
use super::error::{JournalError, Result, cannot};
use super::folder::Folder;
use super::reader::{self, Replay};
use crate::fs;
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
/// while the folder is being listed, or reuse its file while it is being read, so this tries again.
pub(super) fn with_newest<T>(folder: &Folder, read: impl Fn(u64) -> Result<T>) -> Result<T> {
    const TRIES: usize = 100;
    let mut outrun = false;
    let read_whole = |segment| {
        let path = folder.segment(segment);
        let file = fs::File::open(&path).map_err(cannot("open", &path))?;
        let start = || {
            let mut start = [0; 64];
            let count = file.read_at(&mut start, 0);
            count.map(|_| start).map_err(cannot("read", &path))
        };
        let (before, result) = (start()?, read(segment));
        (start()? == before).then_some(result).transpose()
    };
    for _ in 0..TRIES {
        match folder.list()?.newest.map(read_whole) {
            None => {}
            Some(Err(JournalError::Io { error, .. })) if error.kind() == ErrorKind::NotFound => {}
            Some(ended) => match ended? {
                Some(value) => return Ok(value),
                None => outrun = true,
            },
        }
    }
    if outrun {
        let error = io::Error::other("its program replaces it faster than it can be read");
        return Err(cannot("read the journal in", folder.path())(error));
    }
    let folder = folder.path().to_owned();
    Err(JournalError::Missing { folder })
}

impl Store for Snapshot {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        Ok(self.replay.records.get(key))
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
