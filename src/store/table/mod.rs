//! Records in memory, by space and id.

mod packed;

use std::sync::Arc;

use foldhash::HashMap;

use super::{Change, Key, Record};
use packed::Packed;

/// A space with this many records has a backlog, and packs those that follow.
const BACKLOG: usize = 4096;

/// Cloning it does not copy a backlog.
#[derive(Clone, Default)]
pub(crate) struct Table {
    /// None is empty.
    spaces: HashMap<Arc<str>, Space>,
    /// The room of the last space that was emptied: runs that come one at a time empty theirs.
    vacant: Space,
    records: usize,
    bytes: usize,
}

/// No id is in both parts.
#[derive(Clone, Default)]
struct Space {
    loose: HashMap<Arc<str>, Record>,
    /// `None` if it would be empty.
    packed: Option<Arc<Packed>>,
}

impl Table {
    pub fn get(&self, key: &Key) -> Option<Record> {
        let space = self.spaces.get(&key.space)?;
        let loose = space.loose.get(&key.id).cloned();
        loose.or_else(|| space.packed.as_ref()?.get(&key.id))
    }

    pub fn list(&self, space: &str) -> Vec<(Key, Record)> {
        let found = self.spaces.get_key_value(space);
        found.map_or_else(Vec::new, |space| entries(space).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, Record)> {
        self.spaces.iter().flat_map(entries)
    }

    pub fn spaces(&self) -> Vec<String> {
        self.spaces.keys().map(|space| space.to_string()).collect()
    }

    /// The bytes in all keys and texts, with `overhead` more for each record.
    pub fn size(&self, overhead: usize) -> u64 {
        (self.bytes + self.records * overhead) as u64
    }

    pub fn apply(&mut self, key: &Key, change: Change) {
        let space = match (self.spaces.get_mut(&key.space), &change) {
            (Some(space), _) => space,
            (None, Change::Put(_)) => {
                let space = self.spaces.entry(key.space.clone());
                space.or_insert(std::mem::take(&mut self.vacant))
            }
            (None, _) => return,
        };
        // Most changes are these, and need not move the record.
        if let Some(record) = space.loose.get_mut(&key.id)
            && let Change::Update { state, data } = change
        {
            self.bytes -= record.size();
            record.update(state, data);
            self.bytes += record.size();
            return;
        }
        let before = space.take(&key.id);
        let size = |record: &Record| key.space.len() + key.id.len() + record.size();
        self.records -= usize::from(before.is_some());
        self.bytes -= before.as_ref().map_or(0, size);
        if let Some(after) = change.apply(before) {
            self.records += 1;
            self.bytes += size(&after);
            space.insert(&key.id, after);
        } else if let Some(capacity) = smaller(space.loose.len(), space.loose.capacity()) {
            space.loose.shrink_to(capacity);
        }
        if space.loose.is_empty() && space.packed.is_none() {
            self.vacant = self.spaces.remove(&key.space).unwrap_or_default();
        }
    }
}

impl Space {
    fn insert(&mut self, id: &Arc<str>, record: Record) {
        match self.loose.len() >= BACKLOG && Packed::fits(id, &record) {
            true => Arc::make_mut(self.packed.get_or_insert_default()).insert(id, &record),
            false => drop(self.loose.insert(id.clone(), record)),
        }
    }

    fn take(&mut self, id: &str) -> Option<Record> {
        self.loose.remove(id).or_else(|| {
            let packed = self.packed.as_mut().filter(|packed| packed.contains(id))?;
            let record = Arc::make_mut(packed).remove(id);
            self.packed.take_if(|packed| packed.len() == 0);
            record
        })
    }
}

/// The capacity that a map should shrink to, if that is worth it.
fn smaller(length: usize, capacity: usize) -> Option<usize> {
    (capacity > (8 * length).max(1024)).then_some(2 * length)
}

fn entries((name, space): (&Arc<str>, &Space)) -> impl Iterator<Item = (Key, Record)> {
    let loose = (space.loose.iter()).map(|(id, record)| (id.clone(), record.clone()));
    let packed = space.packed.iter().flat_map(|packed| packed.iter());
    (loose.chain(packed)).map(|(id, record)| (Key::new(name.clone(), id), record))
}
