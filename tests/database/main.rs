//! Units of work, sagas and the SQLite store, on real databases.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "postgres")]
#[path = "../common/postgres.rs"]
mod server;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
#[macro_use]
mod backend;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod crashes;
#[cfg(feature = "sqlite")]
mod examples;
#[cfg(feature = "postgres")]
mod postgres_connections;
#[cfg(feature = "postgres")]
mod postgres_sagas;
#[cfg(feature = "postgres")]
mod postgres_units;
mod sagas;
mod sources;
#[cfg(feature = "sqlite")]
mod sqlite_jobs;
#[cfg(feature = "sqlite")]
mod sqlite_store;
#[cfg(feature = "sqlite")]
mod sqlite_units;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod unit_sagas;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod unit_steps;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod units;
