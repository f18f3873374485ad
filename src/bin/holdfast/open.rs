//! From a command line's STORE to a store. Nothing is ever created.

use std::path::Path;
use std::sync::Arc;

use clap::Args;
use holdfast::journal::Snapshot;
use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::sqlite::SqliteStore;
use holdfast::store::Store;
use holdfast::unit_of_work::ConnectionSource;
use holdfast::{BoxError, Journal};

#[derive(Args)]
pub struct Place {
    /// A journal's folder, a SQLite file, a postgres:// URL, or env:NAME for a URL in that variable
    store: String,
    /// The store's schema in PostgreSQL
    #[arg(long, value_name = "NAME", default_value = "holdfast")]
    schema: String,
}

impl Place {
    fn postgres(&self) -> Option<ConnectionSource> {
        let is_url = ["postgres://", "postgresql://"]
            .iter()
            .any(|scheme| self.store.starts_with(scheme));
        let variable = self.store.strip_prefix("env:").map(ConnectionSource::env);
        variable.or_else(|| is_url.then(|| self.store.as_str().into()))
    }

    /// Whether another process's claims can be seen, which tells running from interrupted.
    pub fn shows_claims(&self) -> bool {
        self.postgres().is_some()
    }

    pub fn open(&self, to_write: bool) -> Result<Arc<dyn Store>, BoxError> {
        if let Some(source) = self.postgres() {
            let store = PostgresStore::builder(&Postgres::connect(source)?).schema(&self.schema);
            return Ok(Arc::new(store.create(false).open()?));
        }
        // Opening to read comes first even to write, since it refuses what is not a store yet.
        let path = Path::new(&self.store);
        if path.is_dir() {
            let snapshot = Snapshot::of(path)?;
            Ok(if to_write {
                Arc::new(Journal::open(path)?)
            } else {
                Arc::new(snapshot)
            })
        } else if path.extension().is_some_and(|ending| ending == "ron") {
            Err("give the journal's folder, not a file in it".into())
        } else if path.is_file() {
            let reader = SqliteStore::open_read_only(path)?;
            Ok(Arc::new(if to_write {
                SqliteStore::open(path)?
            } else {
                reader
            }))
        } else {
            // A mistyped URL may hold a password, so the text is not repeated.
            Err("STORE is not a folder, a file or a postgres:// URL; check the path".into())
        }
    }
}
