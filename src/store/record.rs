//! Records, and the writes that change them.

use std::fmt;
use std::sync::Arc;

use super::{Claim, MAX_KEY_BYTES, MAX_RECORD_BYTES, StoreError, StoreErrorKind};

/// Names a record. Both halves are arbitrary text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// What kind of record it is and whose, such as `run:checkout`.
    pub space: Arc<str>,
    /// Which one, such as a run id.
    pub id: Arc<str>,
}

impl Key {
    /// A key from its two halves.
    pub fn new(space: impl Into<Arc<str>>, id: impl Into<Arc<str>>) -> Self {
        Self {
            space: space.into(),
            id: id.into(),
        }
    }

    pub(crate) fn check_size(&self) -> Result<(), StoreError> {
        let longer = self.space.len().max(self.id.len());
        check_limit("a name or key", longer, MAX_KEY_BYTES)
    }
}

/// What a store keeps under a key: three texts, split by how often they change.
///
/// The library writes compact RON in each. A store keeps any text exactly, and never parses it.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    /// What is fixed at the start, such as a run's step ids.
    pub head: Arc<str>,
    /// Where the work stands. It changes with every write.
    pub state: Arc<str>,
    /// The user's data.
    pub data: Arc<str>,
}

impl Record {
    /// A record from its three texts.
    pub fn new(
        head: impl Into<Arc<str>>,
        state: impl Into<Arc<str>>,
        data: impl Into<Arc<str>>,
    ) -> Self {
        Self {
            head: head.into(),
            state: state.into(),
            data: data.into(),
        }
    }

    /// The bytes in its three texts.
    pub fn size(&self) -> usize {
        self.head.len() + self.state.len() + self.data.len()
    }

    pub(super) fn update(&mut self, state: Arc<str>, data: Option<Arc<str>>) {
        self.state = state;
        if let Some(data) = data {
            self.data = data;
        }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut record = f.debug_struct("Record");
        record
            .field("head", &self.head)
            .field("state", &self.state)
            .field("data", &format_args!("({} bytes)", self.data.len()))
            .finish()
    }
}

/// What a write does to its key.
#[derive(Clone, PartialEq, Eq)]
pub enum Change {
    /// Creates the record, or replaces it whole.
    Put(Record),
    /// Replaces the state, and the data if given. Does nothing if there is no record.
    Update {
        /// The new state.
        state: Arc<str>,
        /// The new data, or `None` to keep it.
        data: Option<Arc<str>>,
    },
    /// Removes the record, if there is one.
    Remove,
}

impl Change {
    /// What stands under the key after this change, given what stood before.
    ///
    /// ```
    /// use holdfast::store::{Change, Record};
    ///
    /// let update = Change::Update { state: "2".into(), data: None };
    /// let after = update.apply(Some(Record::new("head", "1", "data")));
    /// assert_eq!(after, Some(Record::new("head", "2", "data")));
    /// ```
    pub fn apply(self, before: Option<Record>) -> Option<Record> {
        match self {
            Self::Put(record) => Some(record),
            Self::Update { state, data } => before.map(|mut record| {
                record.update(state, data);
                record
            }),
            Self::Remove => None,
        }
    }

    /// The bytes of text that it carries.
    pub fn size(&self) -> usize {
        match self {
            Self::Put(record) => record.size(),
            Self::Update { state, data } => state.len() + data.as_deref().map_or(0, str::len),
            Self::Remove => 0,
        }
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Put(record) => f.debug_tuple("Put").field(record).finish(),
            Self::Update { state, .. } => f
                .debug_struct("Update")
                .field("state", state)
                .finish_non_exhaustive(),
            Self::Remove => f.write_str("Remove"),
        }
    }
}

/// Why a write happens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// New work is accepted: a run starts (its first step is about to run) or a job is scheduled.
    /// A store that is short of room refuses these first.
    Start,
    /// A step, or a job's attempt, is about to run.
    Step,
    /// A long step records how far it has come.
    Checkpoint,
    /// A step is about to be undone.
    Undo,
    /// A run has succeeded, and its post actions are about to run.
    Post,
    /// Work stops unfinished: it is stuck, suspended, waiting for a retry or shut down.
    Halt,
    /// A cancel or an input arrives from outside.
    Signal,
    /// A run or a job ends, or is discarded.
    End,
}

/// One change in a batch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Write {
    /// The record to change.
    pub key: Key,
    /// The change.
    pub change: Change,
    /// Why it happens.
    pub reason: Reason,
    /// The writer's claim on the key. A store that is shared between processes refuses the batch if
    /// the claim is stale. With `None` the write is unconditional.
    pub claim: Option<Claim>,
}

impl Write {
    /// An unconditional write.
    pub fn new(key: Key, change: Change, reason: Reason) -> Self {
        Self {
            key,
            change,
            reason,
            claim: None,
        }
    }

    /// A write to a claimed key.
    pub fn claimed(claim: &Claim, change: Change, reason: Reason) -> Self {
        Self {
            key: claim.key().clone(),
            change,
            reason,
            claim: Some(claim.clone()),
        }
    }

    /// Refuses a write past [`MAX_KEY_BYTES`] or [`MAX_RECORD_BYTES`].
    pub fn check_size(&self) -> Result<(), StoreError> {
        self.key.check_size()?;
        check_limit("a record", self.change.size(), MAX_RECORD_BYTES)
    }
}

pub(crate) fn check_limit(what: &str, bytes: usize, limit: usize) -> Result<(), StoreError> {
    if bytes <= limit {
        return Ok(());
    }
    let message = format!("{what} of {bytes} bytes is past the limit of {limit} bytes");
    Err(StoreError::new(StoreErrorKind::TooLarge, message))
}
