//! Records in memory, by space and id.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Change, Key, Record};

#[derive(Clone, Default)]
pub(crate) struct Table(HashMap<Arc<str>, HashMap<Arc<str>, Record>>);

impl Table {
    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.0.get(&key.space)?.get(&key.id)
    }

    pub fn list(&self, space: &str) -> Vec<(Key, Record)> {
        let Some((space, records)) = self.0.get_key_value(space) else {
            return Vec::new();
        };
        records
            .iter()
            .map(|(id, record)| (Key::new(space.clone(), id.clone()), record.clone()))
            .collect()
    }

    pub fn spaces(&self) -> Vec<String> {
        let used = self.0.iter().filter(|(_, records)| !records.is_empty());
        used.map(|(space, _)| space.to_string()).collect()
    }

    pub fn apply(&mut self, key: &Key, change: Change) {
        let records = self.0.entry(key.space.clone()).or_default();
        if let Some(record) = change.apply(records.remove(&key.id)) {
            records.insert(key.id.clone(), record);
        }
    }
}
