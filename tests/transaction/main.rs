//! Transactions, through the public API.
//!
//! A trace lists calls: `S2`, `U2`, `P2` and `C2` are the action, undo, post and check of step 2.

#[path = "../common/mod.rs"]
mod common;
#[cfg(feature = "postgres")]
#[path = "../common/postgres.rs"]
mod postgres;
#[macro_use]
mod rig;

mod background;
mod building;
mod cancelling;
mod checks;
mod course;
mod crash_kit;
mod data;
mod examples;
mod failing_store;
mod keyed;
mod killed;
mod merging;
mod names;
mod observing;
mod recovering;
mod retrying;
mod sample;
mod shutdown;
mod suspending;
mod threads;
mod timeouts;
