//! The writes that nobody waits for, noted by space so that a read there can.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::sync::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Deferred {
    notes: Mutex<Notes>,
    ended: Condvar,
}

#[derive(Default)]
struct Notes {
    spaces: BTreeMap<u64, Arc<str>>,
    count: u64,
}

/// Stands for one write until it is dropped.
pub(super) struct Pending(Arc<Deferred>, u64);

impl Deferred {
    pub fn note(self: &Arc<Self>, space: &Arc<str>) -> Pending {
        let mut notes = self.notes.lock();
        let number = notes.count;
        notes.count += 1;
        notes.spaces.insert(number, space.clone());
        Pending(self.clone(), number)
    }

    pub fn len(&self) -> usize {
        self.notes.lock().spaces.len()
    }

    /// Waits for the writes noted so far, in one space or in all, after a call of `hurry` if there
    /// are any.
    pub fn catch_up(&self, space: Option<&str>, hurry: impl FnOnce()) {
        let mut notes = self.notes.lock();
        let until = notes.count;
        let is_behind = |notes: &mut Notes| {
            let mut earlier = notes.spaces.range(..until);
            earlier.any(|(_, noted)| space.is_none_or(|space| **noted == *space))
        };
        if is_behind(&mut notes) {
            drop(notes);
            hurry();
            self.ended.wait_while(&mut self.notes.lock(), is_behind);
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.notes.lock().spaces.remove(&self.1);
        self.0.ended.notify_all();
    }
}
