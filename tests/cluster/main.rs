//! Many processes on one PostgreSQL store.

#![cfg(feature = "postgres")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/postgres.rs"]
mod server;
mod support;

mod leases;
mod opening;
mod outages;
mod queue;
mod records;
