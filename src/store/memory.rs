//! Records that last as long as the process.

use std::sync::Arc;

use super::{Claims, Key, Record, Store, StoreError, Table, Write};
use crate::sync::Mutex;

/// A store that lasts as long as the process. Clones share their records.
///
/// ```
/// use holdfast::store::{Change, Key, MemoryStore, Reason, Record, Store, Write};
///
/// let (store, key) = (MemoryStore::new(), Key::new("notes", "1"));
/// let record = Record::new("()", "()", "\"hello\"");
/// store.write(vec![Write::new(key.clone(), Change::Put(record.clone()), Reason::Start)])?;
/// assert_eq!(store.read(&key)?, Some(record));
/// # Ok::<(), holdfast::store::StoreError>(())
/// ```
#[derive(Clone, Default)]
pub struct MemoryStore {
    table: Arc<Mutex<Table>>,
    claims: Claims,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        Ok(self.table.lock().get(key))
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        Ok(self.table.lock().list(space))
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.table.lock().spaces())
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        batch.iter().try_for_each(Write::check_size)?;
        let mut table = self.table.lock();
        batch
            .into_iter()
            .for_each(|write| table.apply(&write.key, write.change));
        Ok(())
    }

    fn claims(&self) -> &Claims {
        &self.claims
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
