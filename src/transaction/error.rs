//! The engine's own errors.

use std::time::Duration;

use crate::DataError;
use crate::store::StoreError;

/// Why a transaction could not be built.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The name is empty, blank, or longer than 256 bytes.
    #[error("a transaction needs a name of 1 to 256 bytes that is not blank")]
    BadName,
    /// Two steps have one id, or ids that are stored as the same text.
    #[error("two steps have the id {0:?}; give each its own")]
    DuplicateId(String),
    /// Steps were to be inserted beside an id that no step has.
    #[error("cannot insert beside step {0:?}: no step has that id")]
    UnknownId(String),
    /// Steps were to be inserted past the end.
    #[error("cannot insert at index {index}: there are only {steps} steps")]
    BadIndex {
        /// The index that was given.
        index: usize,
        /// The number of steps at the time.
        steps: usize,
    },
    /// A step's id or settings cannot work.
    #[error("step {step:?} {problem}")]
    BadStep {
        /// The step's id.
        step: String,
        /// What is wrong.
        problem: String,
    },
    /// A setting of the transaction cannot work.
    #[error("{0}")]
    BadOption(&'static str),
}

/// A failure of the engine or its store, as opposed to one that a step returned.
///
/// Calls such as [`recover`](super::Transaction::recover) return it, and a report's errors can be
/// downcast to it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call needs a store.
    #[error("transaction {0:?} has no store; give it one with `store` when building it")]
    NoStore(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The data could not be written or read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// No unfinished run has this id.
    #[error("there is no unfinished run {0:?}")]
    UnknownRun(String),
    /// The run is being executed, here or in another process.
    #[error("run {0:?} is being executed just now; wait for it to end")]
    Busy(String),
    /// The run id creator gave an id that an unfinished run has.
    #[error("an unfinished run already has the id {0:?}; run ids must be unique")]
    IdInUse(String),
    /// The transaction has been shut down.
    #[error("the transaction has been shut down, and starts nothing more")]
    ShutDown,
    /// The run has not yet taken the input that it was given before.
    #[error("run {0:?} already has an input waiting")]
    AlreadyResumed(String),
    /// The steps that the run recorded are no longer the start of the transaction.
    #[error(
        "the run recorded step {recorded:?} at position {position}, where the transaction now has {}; \
         recover it with the old steps, or discard it",
        .found.as_ref().map_or("none".to_owned(), |step| format!("{step:?}"))
    )]
    StepsChanged {
        /// Where the two first differ, from 0.
        position: usize,
        /// The id in the record.
        recorded: String,
        /// The id in the transaction.
        found: Option<String>,
    },
    /// The run's data is of a version that cannot be converted.
    #[error(
        "the run's data is of version {stored}, and the transaction (version {current}) has no `upgrade` from it"
    )]
    Version {
        /// The version in the record.
        stored: u32,
        /// The transaction's version.
        current: u32,
    },
    /// The record is not one that this version of the library writes.
    #[error("the run's record cannot be read (a newer holdfast may have written it): {0}")]
    BadRecord(String),
    /// A step moved to an id that no step has.
    #[error("cannot move to step {0:?}: no step has that id")]
    UnknownStep(String),
    /// A step went back to a later step, or forward to itself or an earlier one.
    #[error("cannot move to step {0:?}: it lies the other way")]
    WrongWay(String),
    /// The run went back more often than its limit.
    #[error("the run has gone back {0} times, which is its limit (`max_moves_back`)")]
    TooManyMoves(u32),
    /// A step went back after the point of no return.
    #[error("cannot go back: the run is past its point of no return")]
    PastNoReturn,
    /// The process died in the same place too often.
    #[error("the process died here {0} times")]
    Died(u32),
    /// The step's check could not tell whether its action happened.
    #[error("the check cannot tell whether the step happened; recover again once it can")]
    InDoubt,
    /// The executor dropped the task.
    #[error("the executor dropped or refused the task")]
    Refused,
    /// The executor did not get to the task within the timeout.
    #[error("the executor did not start the task within {0:?}")]
    NotStarted(Duration),
    /// The step took longer than its timeout.
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    /// The step timed out and has not returned. The run goes on when it does.
    #[error("timed out after {0:?} and is still running; the run goes on when it returns")]
    Overdue(Duration),
    /// A step suspended a run that cannot wait in a store.
    #[error("cannot suspend: that needs a store, and steps whose work outlives the process")]
    CannotSuspend,
    /// The step should stop. Return this from the step, with `?`.
    #[error("the step was asked to stop")]
    Stopped,
    /// The run's claim was lost, so another process may be executing it.
    #[error("this process lost its claim on the run, and has left it to another")]
    Lost,
    /// The message of an error from before the run was recovered.
    #[error("{0}")]
    Earlier(String),
}
