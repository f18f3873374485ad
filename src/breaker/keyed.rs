//! One breaker for each key, in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Breaker;
use super::builder::Settings;
use crate::sync::Mutex;

/// A breaker for each key, such as a host name, made at first use. Clones share them.
///
/// When it is full, a new key makes it forget an eighth of its breakers: those used longest ago,
/// sparing if it can any that is open, has a call running, or has a clone elsewhere.
///
/// ```
/// use holdfast::{Breaker, BreakerState};
///
/// let hosts = Breaker::builder("crawler").build_keyed(1000)?;
/// hosts.get("a.example").force(BreakerState::Open);
/// assert_eq!(hosts.get("a.example").state(), BreakerState::Open);
/// assert_eq!(hosts.get("b.example").state(), BreakerState::Closed);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct KeyedBreakers(Arc<Set>);

struct Set {
    name: String,
    settings: Arc<Settings>,
    capacity: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Box<str>, Entry>,
    uses: u64,
}

struct Entry {
    breaker: Breaker,
    last_use: u64,
}

impl KeyedBreakers {
    pub(super) fn new(name: &str, settings: Arc<Settings>, capacity: usize) -> Self {
        Self(Arc::new(Set {
            name: name.to_owned(),
            settings,
            capacity,
            table: Mutex::default(),
        }))
    }

    /// The breaker for `key`. Its name, which is logged, is the set's name, a slash and the key.
    pub fn get(&self, key: &str) -> Breaker {
        let set = &*self.0;
        if let Some(breaker) = set.table.lock().find(key) {
            return breaker;
        }
        let breaker = Breaker::new(&format!("{}/{key}", set.name), set.settings.clone());
        let now = set.settings.clock.monotonic();
        let mut table = set.table.lock();
        if let Some(made_meanwhile) = table.find(key) {
            return made_meanwhile;
        }
        let full = table.entries.len() >= set.capacity;
        let forgotten = full.then(|| table.evict(now));
        let (entry, last_use) = (breaker.clone(), table.uses);
        table.entries.insert(
            key.into(),
            Entry {
                breaker: entry,
                last_use,
            },
        );
        drop(table);
        drop(forgotten);
        breaker
    }

    /// Every key and its breaker, in the order of the keys.
    pub fn all(&self) -> Vec<(String, Breaker)> {
        let table = self.0.table.lock();
        let entries = table.entries.iter();
        let mut all: Vec<_> = entries
            .map(|(key, entry)| (key.to_string(), entry.breaker.clone()))
            .collect();
        drop(table);
        all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        all
    }
}

impl Table {
    fn find(&mut self, key: &str) -> Option<Breaker> {
        self.uses += 1;
        let entry = self.entries.get_mut(key)?;
        entry.last_use = self.uses;
        Some(entry.breaker.clone())
    }

    /// Takes out many at once, so that the scan costs each new key a constant share.
    fn evict(&mut self, now: Duration) -> Vec<(Box<str>, Entry)> {
        let worth = |entry: &Entry| {
            let shared = &entry.breaker.0;
            let spared = Arc::strong_count(shared) > 1 || shared.is_refusing(now);
            (spared, entry.last_use)
        };
        let mut ranked: Vec<_> = (self.entries.iter())
            .map(|(key, entry)| (worth(entry), key))
            .collect();
        let count = ranked.len().div_ceil(8);
        ranked.select_nth_unstable(count - 1);
        let keys: Vec<Box<str>> = ranked[..count]
            .iter()
            .map(|(_, key)| (*key).clone())
            .collect();
        keys.iter()
            .filter_map(|key| self.entries.remove_entry(key))
            .collect()
    }
}

impl std::fmt::Debug for KeyedBreakers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyedBreakers")
            .field("name", &self.0.name)
            .field("capacity", &self.0.capacity)
            .finish_non_exhaustive()
    }
}
