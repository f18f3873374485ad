//! Tools for testing code that is built on holdfast.

mod contract;

pub use crate::clock::manual::ManualClock;
pub use contract::*;
