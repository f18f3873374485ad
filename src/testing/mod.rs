//! Tools for testing code that is built on holdfast.

mod contract;
mod crash;

pub use crate::clock::manual::ManualClock;
pub use contract::{check_durable_store, check_store};
pub use crash::{CrashFailure, CrashKit};
