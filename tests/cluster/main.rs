//! Many processes on one PostgreSQL store.

#![cfg(feature = "postgres")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/postgres.rs"]
mod server;
mod support;

#[cfg(unix)]
mod chaos;
mod example;
mod leases;
mod opening;
mod outages;
#[cfg(unix)]
mod pooler;
mod queue;
mod records;
mod runs;
mod sample;
mod schedulers;
