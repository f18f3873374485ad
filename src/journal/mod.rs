//! The RON file store: [`Journal`], and the calls that inspect one.
//!
//! A journal is a folder with one text file that counts. Each line of it is a RON value with a
//! checksum, so `less` and `grep` work on it. [`Snapshot`] reads and verifies a journal while its
//! program runs, and [`salvage`] rescues a damaged one.

mod batch;
mod commit;
mod disk;
mod error;
mod folder;
mod line;
mod policy;
mod reader;
mod salvage;
mod segment;
#[cfg(test)]
mod simulation;
mod snapshot;

use std::path::Path;
use std::sync::Arc;

use batch::Batch;
use commit::Committer;
use disk::Disk;
pub use disk::TornTail;
pub use error::JournalError;
use folder::Folder;
pub(crate) use folder::LOCK_FILE;
use policy::Policy;
pub use salvage::{Salvage, salvage};
pub use snapshot::Snapshot;

use crate::store::{Claims, Completion, Key, Record, Store, StoreError, Write};
use crate::sync::thread;

/// A store in a folder of text files, which survives crashes and power loss.
///
/// One process has a journal open at a time. Clones share it, and dropping the last one closes it.
/// All live records are also held in memory.
///
/// ```
/// use holdfast::Journal;
/// use holdfast::store::{Change, Key, Reason, Record, Store, Write};
///
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path().join("state");
/// let (key, record) = (Key::new("notes", "1"), Record::new("()", "()", "\"hello\""));
/// let journal = Journal::open(&folder)?;
/// journal.write(vec![Write::new(key.clone(), Change::Put(record.clone()), Reason::Start)])?;
/// drop(journal);
///
/// assert_eq!(Journal::open(&folder)?.read(&key)?, Some(record));
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Journal(Arc<Open>);

/// What the clones share. The writer thread holds only the committer, so it keeps nothing open.
struct Open {
    committer: Arc<Committer>,
    claims: Claims,
    torn_tail: Option<TornTail>,
}

/// What an acknowledged write survives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Durability {
    /// A crash of the process or of the system, and power loss. Every write waits for a sync.
    #[default]
    PowerLoss,
    /// A crash of the process only. No write waits for a sync. After power loss the journal still
    /// opens, but as it stood at some earlier time.
    ProcessCrash,
}

/// What a journal has done since it was opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The syncs that made writes durable. Concurrent writes share one.
    pub syncs: u64,
    /// How often the live records were written to a fresh file. Each time takes two more syncs.
    pub compactions: u64,
}

impl Journal {
    /// Opens the journal in `folder`, creating both if need be.
    ///
    /// # Errors
    ///
    /// If the journal is locked, damaged or in a newer format, if the folder holds other files and
    /// no journal, or if a file call fails.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, JournalError> {
        Self::open_with(folder, Durability::default())
    }

    /// Like [`open`](Self::open), with a choice of what writes survive.
    pub fn open_with(
        folder: impl AsRef<Path>,
        durability: Durability,
    ) -> Result<Self, JournalError> {
        let policy = Policy {
            sync: durability == Durability::PowerLoss,
            ..Policy::default()
        };
        let journal = Self::without_writer(folder.as_ref(), policy)?;
        let committer = journal.0.committer.clone();
        thread::spawn("holdfast-journal", move || committer.serve())
            .map_err(error::cannot("start a thread for", journal.path()))?;
        Ok(journal)
    }

    /// Until the writer thread runs, only blocking writes and closing empty the queue.
    fn without_writer(path: &Path, policy: Policy) -> Result<Self, JournalError> {
        let folder = Folder::at(path)?;
        let (disk, records, torn_tail) = Disk::open(&folder, policy)?;
        if let Some(TornTail { file, line, .. }) = &torn_tail {
            log::warn!("the journal {file:?} ended in an unfinished write, from line {line} on");
        }
        Ok(Self(Arc::new(Open {
            committer: Arc::new(Committer::new(folder, policy, disk, records)),
            claims: Claims::default(),
            torn_tail,
        })))
    }

    /// The journal's folder, as an absolute path.
    pub fn path(&self) -> &Path {
        self.0.committer.folder.path()
    }

    /// The unfinished write that opening found and set aside, if there was one.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.0.torn_tail.as_ref()
    }

    /// Counts of syncs and compactions.
    pub fn stats(&self) -> Stats {
        self.0.committer.stats()
    }

    /// The failed write or sync that has halted the journal, if one has.
    pub fn failure(&self) -> Option<StoreError> {
        self.0.committer.failure()
    }

    /// Lets a journal take writes again after a [`failure`](Self::failure), for all of its clones.
    ///
    /// The acknowledged records are written to a fresh file, and the writes that failed are gone for
    /// good. On a healthy journal this does nothing.
    pub fn reopen(&self) -> Result<(), JournalError> {
        self.0.committer.reopen()
    }

    /// Writes what is queued and frees the folder now, although other clones may exist. Their reads
    /// and writes fail from then on.
    ///
    /// Dropping the last clone does the same, but cannot report an error.
    pub fn close(&self) -> Result<(), JournalError> {
        self.0.committer.close()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let _ = self.committer.close();
    }
}

impl Store for Journal {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        self.0.committer.read(|table| table.get(key))
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        self.0.committer.read(|table| table.list(space))
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        self.0.committer.read(|table| table.spaces())
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        self.0.committer.write(Batch::encode(batch)?)
    }

    fn claims(&self) -> &Claims {
        &self.0.claims
    }

    fn submit(&self, batch: Vec<Write>, done: Completion) {
        match Batch::encode(batch) {
            Ok(batch) => self.0.committer.submit(batch, done),
            Err(error) => done(Err(error)),
        }
    }

    fn write_lazily(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        self.0.committer.write_lazily(Batch::encode(batch)?)
    }
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Journal").field(&self.path()).finish()
    }
}
