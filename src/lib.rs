//! Finish or cleanly undo blocking work, whatever fails.

#![forbid(unsafe_code)]

pub mod clock;
mod error;
mod fs;
pub mod retry;
mod stop;
mod sync;
mod text;

pub mod executor;
pub mod store;

pub mod breaker;
pub mod journal;

pub mod transaction;

pub mod files;
pub mod scheduler;
pub mod testing;
pub mod unit_of_work;

#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;

pub use breaker::*;
pub use error::{BoxError, Panic, nothing_happened, permanent};
pub use journal::*;
pub use retry::Retry;
pub use scheduler::*;
pub use stop::StopToken;
pub use text::DataError;
pub use transaction::{Outcome, Recovery, Report, Step, Transaction};
pub use unit_of_work::*;
