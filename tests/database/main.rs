//! Units of work, sagas and the SQLite store, on real databases.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "postgres")]
#[path = "../common/postgres.rs"]
mod server;

#[cfg(feature = "postgres")]
mod postgres_connections;
