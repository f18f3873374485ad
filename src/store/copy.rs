//! Moving to another store.

use super::{Change, Key, Reason, Record, Store, StoreError, Write, queue};

/// A batch is written once it holds this many records or bytes.
const BATCH: (usize, usize) = (1000, 8 << 20);

const TAKEN: &str = "the other store already holds a different record under that key";

/// Copies every run and job to another store, and returns how many records that is. `from` is not
/// changed. The history of jobs is not copied to or from PostgreSQL.
///
/// Nothing may be running on either store. If `to` holds a different record under one of the keys,
/// nothing is copied. A copy that was interrupted can be repeated.
///
/// ```
/// use holdfast::{Journal, store::{self, MemoryStore}};
///
/// # let folder = tempfile::tempdir()?;
/// let (old, new) = (MemoryStore::new(), Journal::open(folder.path())?);
/// assert_eq!(store::copy(&old, &new)?, 0);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub fn copy(from: &dyn Store, to: &dyn Store) -> Result<usize, StoreError> {
    let refuse = |key: &Key, why| {
        StoreError::other(format!(
            "cannot copy {:?} in {:?}: {why}",
            key.id, key.space
        ))
    };
    let mut records: Vec<(Key, Record)> = Vec::new();
    for space in from.spaces()? {
        let there: std::collections::HashMap<_, _> = to.list(&space)?.into_iter().collect();
        let free: std::collections::HashSet<_> = from.unclaimed(&space)?.into_iter().collect();
        for (key, record) in from.list(&space)? {
            if !free.contains(&key) {
                return Err(refuse(
                    &key,
                    "it is in use; stop what runs on the store first",
                ));
            }
            if there.get(&key).is_some_and(|other| *other != record) {
                return Err(refuse(&key, TAKEN));
            }
            records.push((key, record));
        }
    }
    for name in from.queue_names()? {
        for (key, record) in queue::as_records(from, &name)? {
            if to.read(&key)?.is_some_and(|other| other != record) {
                return Err(refuse(&key, TAKEN));
            }
            records.push((key, record));
        }
    }
    let count = records.len();
    queue::move_into_queues(to, &mut records)?;
    let (last, mut batch, mut bytes) = (records.len(), Vec::new(), 0);
    for (copied, (key, record)) in (1..).zip(records) {
        bytes += record.size();
        batch.push(Write::new(key, Change::Put(record), Reason::Start));
        if batch.len() >= BATCH.0 || bytes >= BATCH.1 || copied == last {
            to.write(std::mem::take(&mut batch))?;
            bytes = 0;
        }
    }
    Ok(count)
}
