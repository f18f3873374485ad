//! The SQLite back end: a database for units of work, and a store for runs and jobs.
//!
//! One file can hold an app's own tables, its runs and its jobs.
//!
//! ```
//! use holdfast::sqlite::{Sqlite, SqliteStore};
//! use holdfast::UnitFactory;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("shop.db");
//! let database = Sqlite::open(path)?;
//! let store = SqliteStore::new(&database)?;
//! let units = UnitFactory::new(database);
//! # Ok::<(), holdfast::BoxError>(())
//! ```

mod database;
mod session;
mod store;
mod units;
mod writer;

pub use database::{Sqlite, SqliteBuilder, SqliteConnection};
/// The driver, in the version that this library uses.
pub use rusqlite as driver;
pub use store::SqliteStore;
