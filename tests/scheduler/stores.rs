//! Runs a test on every store.

use std::sync::Arc;

use holdfast::store::{MemoryStore, Store};

pub type AnyStore = Arc<dyn Store>;

/// Makes a test for each store of each function that takes an [`AnyStore`].
macro_rules! on_every_store {
    ($(fn $name:ident($store:ident) $body:block)*) => {$(
        fn $name($store: crate::stores::AnyStore) $body

        mod $name {
            #[test]
            fn in_memory() {
                crate::stores::in_memory(super::$name);
            }

            #[test]
            fn on_the_journal() {
                crate::stores::on_the_journal(super::$name);
            }

            #[test]
            #[cfg(feature = "sqlite")]
            fn on_sqlite() {
                crate::stores::on_sqlite(super::$name);
            }

            #[test]
            #[cfg(feature = "postgres")]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                crate::stores::on_postgres(super::$name);
            }
        }
    )*};
}

pub fn in_memory(test: fn(AnyStore)) {
    test(Arc::new(MemoryStore::new()));
}

pub fn on_the_journal(test: fn(AnyStore)) {
    let folder = tempfile::tempdir().unwrap();
    test(Arc::new(holdfast::Journal::open(folder.path()).unwrap()));
}

#[cfg(feature = "sqlite")]
pub fn on_sqlite(test: fn(AnyStore)) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("jobs.db");
    let store = holdfast::sqlite::SqliteStore::open(file.to_str().unwrap());
    test(Arc::new(store.unwrap()));
}

#[cfg(feature = "postgres")]
pub fn on_postgres(test: fn(AnyStore)) {
    use holdfast::postgres::{Postgres, PostgresStore};
    let url = crate::server::Server::shared().database();
    let database = Postgres::connect(&*url).unwrap();
    test(Arc::new(PostgresStore::open(&database).unwrap()));
}
