//! A fresh store of each sort.

use std::fmt::Debug;
use std::sync::Arc;

use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::scheduler::SchedulerBuilder;
use holdfast::sqlite::SqliteStore;
use holdfast::store::{MemoryStore, Store};
use holdfast::transaction::Builder;
use holdfast::{Journal, Scheduler, Transaction};

use crate::interfaces::Data;
use crate::server::{Server, client};

pub const STORES: [&str; 5] = ["no store", "memory", "journal", "SQLite", "PostgreSQL"];

pub struct Place {
    store: Option<Arc<dyn Store>>,
    /// As the command takes it.
    pub address: String,
    _folder: tempfile::TempDir,
}

impl Place {
    pub fn new(sort: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = match sort {
            "journal" | "SQLite" => folder.path().join("store").to_str().unwrap().to_owned(),
            "PostgreSQL" => Server::shared().database(),
            _ => String::new(),
        };
        let store: Option<Arc<dyn Store>> = match sort {
            "memory" => Some(Arc::new(MemoryStore::new())),
            "journal" => Some(Arc::new(Journal::open(&address).unwrap())),
            "SQLite" => Some(Arc::new(SqliteStore::open(&*address).unwrap())),
            "PostgreSQL" => Some(Arc::new(
                PostgresStore::open(&Postgres::connect(&*address).unwrap()).unwrap(),
            )),
            _ => None,
        };
        Self {
            store,
            address,
            _folder: folder,
        }
    }

    /// How many steps make a measurement.
    pub fn effort(&self) -> usize {
        if self.address.is_empty() { 10_000 } else { 200 }
    }

    pub fn builder(&self) -> Builder<Data, usize> {
        self.give_store(Transaction::builder("wide"))
    }

    pub fn scheduler(&self) -> SchedulerBuilder {
        Scheduler::builder().store(self.store.clone().expect("a store"))
    }

    pub fn give_store<D, I>(&self, builder: Builder<D, I>) -> Builder<D, I>
    where
        D: serde::Serialize + serde::de::DeserializeOwned + Send + 'static,
        I: serde::Serialize + PartialEq + Debug + Send + Sync + 'static,
    {
        self.store
            .iter()
            .fold(builder, |builder, store| builder.store(store.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some((_, name)) = self
            .address
            .strip_prefix("postgres")
            .and_then(|url| url.rsplit_once('/'))
        {
            self.store = None;
            let mut admin = client(&Server::shared().url("postgres"));
            admin
                .batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)"))
                .unwrap();
        }
    }
}
