use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use holdfast::store::{Claims, Key, Record, Store, StoreError, Write};

/// Keeps every record in one JSON file, which each batch replaces.
pub struct JsonStore {
    folder: PathBuf,
    records: Mutex<BTreeMap<Key, Record>>,
    claims: Claims,
    _lock: File,
}

impl JsonStore {
    pub fn open(folder: &Path) -> Result<Self, holdfast::BoxError> {
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock()?;
        let rows: Vec<[String; 5]> = match fs::read(folder.join("records.json")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        let entry = |[space, id, head, state, data]: [String; 5]| {
            (Key::new(space, id), Record::new(head, state, data))
        };
        Ok(Self {
            folder: folder.to_owned(),
            records: Mutex::new(rows.into_iter().map(entry).collect()),
            claims: Claims::default(),
            _lock: lock,
        })
    }
}

impl Store for JsonStore {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        Ok(self.records.lock().unwrap().get(key).cloned())
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        let all = self.records.lock().unwrap().clone().into_iter();
        Ok(all.filter(|(key, _)| *key.space == *space).collect())
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        let records = self.records.lock().unwrap();
        let spaces: BTreeSet<_> = records.keys().map(|key| key.space.to_string()).collect();
        Ok(spaces.into_iter().collect())
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        batch.iter().try_for_each(Write::check_size)?;
        let mut records = self.records.lock().unwrap();
        let mut next = records.clone();
        for Write { key, change, .. } in batch {
            let after = change.apply(next.remove(&key));
            next.extend(after.map(|record| (key, record)));
        }
        let rows = next.iter();
        let rows = rows.map(|(k, r)| [&*k.space, &k.id, &r.head, &r.state, &r.data]);
        let json = serde_json::to_vec(&Vec::from_iter(rows)).map_err(StoreError::other)?;
        let mut file = File::create(self.folder.join("new"))?;
        file.write_all(&json).and_then(|()| file.sync_all())?;
        fs::rename(self.folder.join("new"), self.folder.join("records.json"))?;
        #[cfg(unix)]
        File::open(&self.folder)?.sync_all()?;
        *records = next;
        Ok(())
    }

    fn claims(&self) -> &Claims {
        &self.claims
    }
}
