//! The scheduler, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod stores;

mod breaker;
#[cfg(feature = "cron")]
mod cron;
mod durable;
mod ending;
mod kept;
mod memory;
mod recurring;
mod support;
