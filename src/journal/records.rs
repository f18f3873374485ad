//! The live records, and how much room they would take in a snapshot.

use super::line::PUT_BYTES;
use crate::store::{Change, Key, Record, Table};

#[derive(Default)]
pub(super) struct Records {
    table: Table,
    bytes: u64,
}

impl Records {
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The size of their lines, not counting escapes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn all(&self) -> Vec<(Key, Record)> {
        let spaces = self.table.spaces().into_iter();
        spaces.flat_map(|space| self.table.list(&space)).collect()
    }

    pub fn apply(&mut self, key: &Key, change: Change) {
        let before = self.table.get(key);
        let after = match &change {
            Change::Put(record) => Some(record.size()),
            Change::Update { state, data } => before
                .map(|old| old.head.len() + state.len() + data.as_ref().unwrap_or(&old.data).len()),
            Change::Remove => None,
        };
        let line = |texts| (PUT_BYTES + key.space.len() + key.id.len() + texts) as u64;
        self.bytes += after.map_or(0, line);
        self.bytes -= before.map(Record::size).map_or(0, line);
        self.table.apply(key, change);
    }
}
