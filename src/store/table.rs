//! Records in memory, by space and id.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Change, Key, Record};

type Space = HashMap<Arc<str>, Record>;

/// A space with room for fewer records than this is not worth shrinking.
const ROOMY: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Table {
    /// None is empty.
    spaces: HashMap<Arc<str>, Space>,
    /// The room of the last space that was emptied: runs that come one at a time empty theirs.
    vacant: Space,
    records: usize,
    bytes: usize,
}

impl Table {
    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.spaces.get(&key.space)?.get(&key.id)
    }

    pub fn list(&self, space: &str) -> Vec<(Key, Record)> {
        let found = self.spaces.get_key_value(space);
        found.map_or_else(Vec::new, |space| entries(space).collect())
    }

    pub fn all(&self) -> Vec<(Key, Record)> {
        let mut all = Vec::with_capacity(self.records);
        all.extend(self.spaces.iter().flat_map(entries));
        all
    }

    pub fn spaces(&self) -> Vec<String> {
        self.spaces.keys().map(|space| space.to_string()).collect()
    }

    /// The bytes in all keys and texts, with `overhead` more for each record.
    pub fn size(&self, overhead: usize) -> u64 {
        (self.bytes + self.records * overhead) as u64
    }

    pub fn apply(&mut self, key: &Key, change: Change) {
        match change {
            Change::Put(record) => self.put(key, record),
            Change::Update { state, data } => self.update(key, state, data),
            Change::Remove => self.remove(key),
        }
    }

    fn put(&mut self, key: &Key, record: Record) {
        self.bytes += size(key, &record);
        let space = self.spaces.entry(key.space.clone());
        let space = space.or_insert_with(|| std::mem::take(&mut self.vacant));
        match space.insert(key.id.clone(), record) {
            Some(old) => self.bytes -= size(key, &old),
            None => self.records += 1,
        }
    }

    fn update(&mut self, key: &Key, state: Arc<str>, data: Option<Arc<str>>) {
        let space = self.spaces.get_mut(&key.space);
        if let Some(record) = space.and_then(|space| space.get_mut(&key.id)) {
            self.bytes -= record.size();
            record.state = state;
            if let Some(data) = data {
                record.data = data;
            }
            self.bytes += record.size();
        }
    }

    fn remove(&mut self, key: &Key) {
        let Some(space) = self.spaces.get_mut(&key.space) else {
            return;
        };
        if let Some(old) = space.remove(&key.id) {
            self.records -= 1;
            self.bytes -= size(key, &old);
        }
        if space.is_empty() {
            self.vacant = self.spaces.remove(&key.space).unwrap_or_default();
        } else if space.capacity() > ROOMY.max(8 * space.len()) {
            space.shrink_to(2 * space.len());
        }
    }
}

fn size(key: &Key, record: &Record) -> usize {
    key.space.len() + key.id.len() + record.size()
}

fn entries((name, space): (&Arc<str>, &Space)) -> impl Iterator<Item = (Key, Record)> {
    let entry =
        |(id, record): (&Arc<str>, &Record)| (Key::new(name.clone(), id.clone()), record.clone());
    space.iter().map(entry)
}
