//! How scheduling and jobs fail.

use crate::store::StoreError;
use crate::{BoxError, DataError};

/// Why a scheduler refused a call.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum SchedulerError {
    /// A number of workers, a limit, a bound or a period is zero.
    #[error("{0} must be more than zero")]
    Zero(&'static str),
    /// A name or a key is empty.
    #[error("{0} must not be empty")]
    Empty(&'static str),
    /// A job's date has passed.
    #[error("the job's date is in the past; leave the date out to run it at once")]
    PastDate,
    /// A cron expression cannot be read, or never fires.
    #[error("the cron expression {expression:?} cannot be used: {reason}")]
    Cron {
        /// The expression.
        expression: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A time zone is not in the system's database.
    #[error(
        "the time zone {0:?} is unknown; give an IANA name such as \"Europe/Paris\", or \"UTC\""
    )]
    Zone(String),
    /// Two settings do not go together.
    #[error("{0}")]
    Conflict(&'static str),
    /// A job in memory names a kind that the scheduler was not told of.
    #[error("the kind {0:?} is unknown; give it a limit, a retry or a breaker on the builder")]
    UnknownKind(String),
    /// One kind was given two handlers.
    #[error("the kind {0:?} has two handlers; give each its own name")]
    DuplicateKind(String),
    /// The queue is at its bound.
    #[error("{0} jobs are waiting, which is the scheduler's bound; try again later")]
    Full(usize),
    /// The scheduler has been shut down or dropped.
    #[error("the scheduler has been shut down")]
    ShutDown,
    /// A durable job was given to a scheduler that has no store.
    #[error("durable jobs need a store; give one with `Scheduler::builder().store(..)`")]
    NoStore,
    /// A payload cannot be stored or read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// The store failed, or refused an oversized payload or key.
    #[error("the job store failed: {0}")]
    Store(#[from] StoreError),
    /// The operating system has no thread to give.
    #[error("the scheduler's thread cannot be started: {0}")]
    Thread(String),
}

/// Why a job has no value.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// The error of its last attempt. A panic is a [`Panic`](crate::Panic).
    #[error("the job failed: {0}")]
    Failed(#[source] BoxError),
    /// It was cancelled, by a call or by the scheduler's end.
    #[error("the job was cancelled")]
    Cancelled,
}
