//! The journal, and the contract that it shares with every store.

#[path = "../common/mod.rs"]
mod common;

mod contract;
