//! The scheduler, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "postgres")]
#[path = "../common/postgres.rs"]
mod server;
#[macro_use]
mod stores;

mod breaker;
mod copy;
mod crash;
#[cfg(feature = "cron")]
mod cron;
mod durable;
mod ending;
mod example;
mod kept;
mod memory;
mod recurring;
mod sample;
mod support;
mod suspects;
mod transaction;
mod trouble;
