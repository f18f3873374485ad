//! Where records last: the [`Store`] trait, and [`MemoryStore`].
//!
//! A store keeps keyed [`Record`]s and changes them in atomic, durable batches. Several
//! transactions and a scheduler can share one. Check a store of your own with
//! [`testing::check_store`](crate::testing::check_store).

mod claim;
mod copy;
mod error;
mod memory;
pub mod queue;
mod record;
mod table;

use std::sync::Arc;

pub use claim::{Claim, Claims};
pub use copy::copy;
pub use error::{StoreError, StoreErrorKind};
pub use memory::MemoryStore;
pub(crate) use record::check_limit;
pub use record::{Change, Key, Reason, Record, Write};
pub(crate) use table::Table;

/// The most bytes that one record's three texts may hold together: 64 MiB.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// The most bytes in either half of a [`Key`].
pub const MAX_KEY_BYTES: usize = 1024;

/// Told, once, how a submitted batch ended. It is quick, runs no user code, and never waits for
/// another thread, which may be waiting for the store.
pub type Completion = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

/// Keyed records with atomic, durable batches.
///
/// A store that one process owns implements the first five methods. The rest have defaults, which
/// a store replaces to share syncs or to be shared between processes.
pub trait Store: Send + Sync + 'static {
    /// The record under this key.
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError>;

    /// Every record of one space, in any order.
    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError>;

    /// Every space that holds a record, in any order.
    fn spaces(&self) -> Result<Vec<String>, StoreError>;

    /// Applies all of the writes, in order, or none, and returns once that is durable.
    ///
    /// No read may show a batch before it is durable. If the error's kind is not
    /// [`Other`](StoreErrorKind::Other), the batch must never take effect.
    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError>;

    /// The keys that are in use in this process. Keep one [`Claims`] for all clones of the store.
    fn claims(&self) -> &Claims;

    /// Like [`write`](Self::write), but a store with a writer thread may return at once and call
    /// `done` from there. Callers never come here on a thread that must not block.
    ///
    /// Here and in `write_lazily`, the writes' claims are dropped before the caller is answered.
    fn submit(&self, batch: Vec<Write>, done: Completion) {
        done(self.write(batch));
    }

    /// A write that may be lost in a crash, so that it can ride on a later sync. Reads and claims
    /// show it at once, and no later write overtakes it.
    fn write_lazily(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        self.write(batch)
    }

    /// Takes the sole right to write under a key, whether or not a record is there, and returns
    /// the record as of that moment. `None` means that someone else holds the key.
    fn claim(&self, key: &Key) -> Result<Option<(Claim, Option<Record>)>, StoreError> {
        match self.claims().take(key) {
            Some(claim) => Ok(Some((claim, self.read(key)?))),
            None => Ok(None),
        }
    }

    /// Claims a key that is expected to be unused. `None` means that it is not. A store may
    /// instead find that out at the first write, and refuse it as [`Lost`](StoreErrorKind::Lost).
    fn claim_new(&self, key: &Key) -> Result<Option<Claim>, StoreError> {
        Ok(self
            .claim(key)?
            .and_then(|(claim, record)| record.is_none().then_some(claim)))
    }

    /// Whether someone holds the key. It is a hint. A store that releases claims in the background
    /// first waits for those that this process has dropped.
    fn is_claimed(&self, key: &Key) -> Result<bool, StoreError> {
        Ok(self.claims().is_held(key))
    }

    /// The keys of one space that nobody holds. It is a hint: claiming may still fail.
    fn unclaimed(&self, space: &str) -> Result<Vec<Key>, StoreError> {
        let keys = self.list(space)?.into_iter().map(|(key, _)| key);
        Ok(keys.filter(|key| !self.claims().is_held(key)).collect())
    }

    /// The store's own queue of jobs under this name, if it has a better one than the scheduler
    /// can build on plain records.
    fn queue(&self, name: &str) -> Result<Option<Arc<dyn queue::Queue>>, StoreError> {
        let _ = name;
        Ok(None)
    }

    /// The names of the store's own queues that hold anything.
    fn queue_names(&self) -> Result<Vec<String>, StoreError> {
        Ok(Vec::new())
    }

    /// Names the database whose single write lock this store needs, if there is one. A saga that
    /// would hold that lock throughout refuses the store, instead of hanging.
    fn location(&self) -> Option<&str> {
        None
    }
}

/// Lets a program choose its store at run time, as an `Arc<dyn Store>`.
impl<S: Store + ?Sized> Store for Arc<S> {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        (**self).read(key)
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        (**self).list(space)
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        (**self).spaces()
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        (**self).write(batch)
    }

    fn claims(&self) -> &Claims {
        (**self).claims()
    }

    fn submit(&self, batch: Vec<Write>, done: Completion) {
        (**self).submit(batch, done);
    }

    fn write_lazily(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        (**self).write_lazily(batch)
    }

    fn claim(&self, key: &Key) -> Result<Option<(Claim, Option<Record>)>, StoreError> {
        (**self).claim(key)
    }

    fn claim_new(&self, key: &Key) -> Result<Option<Claim>, StoreError> {
        (**self).claim_new(key)
    }

    fn is_claimed(&self, key: &Key) -> Result<bool, StoreError> {
        (**self).is_claimed(key)
    }

    fn unclaimed(&self, space: &str) -> Result<Vec<Key>, StoreError> {
        (**self).unclaimed(space)
    }

    fn queue(&self, name: &str) -> Result<Option<Arc<dyn queue::Queue>>, StoreError> {
        (**self).queue(name)
    }

    fn queue_names(&self) -> Result<Vec<String>, StoreError> {
        (**self).queue_names()
    }

    fn location(&self) -> Option<&str> {
        (**self).location()
    }
}
