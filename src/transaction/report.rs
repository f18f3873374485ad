//! How a run ended.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::machine::{Note, Pause};
use super::{Error, RunId};
use crate::error::Marked;
use crate::{BoxError, clock};

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    /// Every step is done. Posts may have failed.
    Success,
    /// The run was cancelled, and all is undone.
    Cancelled,
    /// A step failed, and all is undone.
    Failed,
    /// Neither done nor undone, and kept in the store. [`Report::status`] says why.
    Stuck,
}

/// Where a run stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It is being executed, here or in another process.
    Running,
    /// A crash, a shutdown or a failing store stopped it. The next recovery picks it up.
    Interrupted,
    /// It waits for [`resume`](super::Transaction::resume).
    Suspended {
        /// When it goes on without an input.
        until: Option<SystemTime>,
    },
    /// An error stopped it. The next recovery tries again.
    Stuck,
    /// It killed the process too often. Only [`retry`](super::Transaction::retry) and
    /// [`discard`](super::Transaction::discard) touch it.
    SetAside,
    /// It is over.
    Ended(Outcome),
}

impl Status {
    /// The status of an unfinished run that nobody executes.
    pub(super) fn at_rest(pause: Option<Pause>) -> Self {
        match pause {
            None | Some(Pause::Backoff | Pause::Shutdown) => Self::Interrupted,
            Some(Pause::Suspended(until)) => Self::Suspended {
                until: (until != u64::MAX).then(|| clock::from_micros(until)),
            },
            Some(Pause::Stuck) => Self::Stuck,
            Some(Pause::SetAside) => Self::SetAside,
        }
    }

    pub(super) fn outcome(self) -> Outcome {
        match self {
            Self::Ended(outcome) => outcome,
            _ => Outcome::Stuck,
        }
    }
}

/// Which part of a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// The step's work.
    #[default]
    Action,
    /// Taking it back.
    Undo,
    /// What follows the whole run's success.
    Post,
    /// Asking whether the action happened.
    Check,
    /// Writing or reading the run's record.
    Record,
}

impl Phase {
    /// Its index among a step's settings. A check shares the action's.
    pub(super) fn slot(self) -> usize {
        match self {
            Self::Action | Self::Check | Self::Record => 0,
            Self::Undo => 1,
            Self::Post => 2,
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Action => "action",
            Self::Undo => "undo",
            Self::Post => "post",
            Self::Check => "check",
            Self::Record => "record",
        })
    }
}

/// An error in a run, with the step and phase that it came from.
#[derive(Debug)]
pub struct RunError {
    pub(super) step: Option<Arc<str>>,
    pub(super) phase: Phase,
    pub(super) cause: BoxError,
    pub(super) permanent: bool,
}

impl RunError {
    /// The step's id as text, if the error belongs to a step.
    pub fn step(&self) -> Option<&str> {
        self.step.as_deref()
    }

    /// The part of the step that failed.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The error itself: the step's own, a [`Panic`](crate::Panic) or the engine's [`Error`].
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// The error itself, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }

    /// Whether the step marked the error as [`permanent`](crate::permanent).
    pub fn is_permanent(&self) -> bool {
        self.permanent
    }

    /// Gives up the error itself.
    pub fn into_cause(self) -> BoxError {
        self.cause
    }

    pub(super) fn new(step: Option<Arc<str>>, phase: Phase, cause: BoxError) -> Self {
        let Marked {
            error, permanent, ..
        } = cause.into();
        Self {
            step,
            phase,
            cause: error,
            permanent,
        }
    }

    pub(super) fn of_record(cause: impl Into<BoxError>) -> Self {
        Self::new(None, Phase::Record, cause.into())
    }

    pub(super) fn from_note(note: &Note) -> Self {
        let cause = Error::Earlier(note.message.clone()).into();
        Self {
            step: note.step.as_deref().map(Arc::from),
            phase: note.phase,
            cause,
            permanent: note.permanent,
        }
    }

    pub(super) fn to_note(&self) -> Note {
        Note {
            step: self.step().map(str::to_owned),
            phase: self.phase,
            message: crate::error::summary(&self.cause),
            permanent: self.permanent,
        }
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = crate::error::describe(&*self.cause);
        match (self.step(), self.phase) {
            (None, _) => f.write_str(&cause),
            (Some(step), Phase::Action) => write!(f, "step {step:?} failed: {cause}"),
            (Some(step), Phase::Record) => write!(f, "cannot record step {step:?}: {cause}"),
            (Some(step), phase) => write!(f, "the {phase} of step {step:?} failed: {cause}"),
        }
    }
}

impl std::error::Error for RunError {}

/// A run's data, to an engine that does not know its type.
pub(super) type AnyData = Box<dyn Any + Send>;

/// What became of a run. It displays as one line for people.
///
/// ```
/// use holdfast::{Outcome, Step, Transaction};
///
/// let parse = Transaction::builder("parse")
///     .step(Step::new("number", |text: &mut String, _cx| Ok(text.parse::<u8>().map(drop)?)))
///     .build()?;
///
/// let report = parse.run("seven".to_owned());
/// assert_eq!(report.outcome(), Outcome::Failed);
/// assert!(report.errors()[0].downcast_ref::<std::num::ParseIntError>().is_some());
/// assert_eq!(
///     report.to_string(),
///     r#"transaction "parse" failed and was undone: step "number" failed: invalid digit found in string"#
/// );
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[must_use = "the run may have failed: look at its outcome"]
pub struct Report<D> {
    pub(super) summary: Summary,
    pub(super) data: Option<D>,
}

#[derive(Debug)]
pub(super) struct Summary {
    pub transaction: Arc<str>,
    pub run_id: RunId,
    pub status: Status,
    pub errors: Vec<RunError>,
    pub recovered: bool,
    pub duplicate: bool,
}

impl<D> Report<D> {
    /// How the run ended.
    pub fn outcome(&self) -> Outcome {
        self.summary.status.outcome()
    }

    /// Where the run stands, which tells the ways of being [`Stuck`](Outcome::Stuck) apart.
    pub fn status(&self) -> Status {
        self.summary.status
    }

    /// Every error, in order. Of an action that was retried it holds the last, or none if a retry
    /// succeeded.
    pub fn errors(&self) -> &[RunError] {
        &self.summary.errors
    }

    /// The data as the run left it. It is missing only if stored data could not be read, or the
    /// run is still [`Running`](Status::Running).
    pub fn data(&self) -> Option<&D> {
        self.data.as_ref()
    }

    /// Gives up the [`data`](Self::data).
    pub fn into_data(self) -> Option<D> {
        self.data
    }

    /// Gives up the [`errors`](Self::errors).
    pub fn into_errors(self) -> Vec<RunError> {
        self.summary.errors
    }

    /// The data on success, and otherwise an error to pass on with `?`. Posts' errors are dropped.
    pub fn into_result(self) -> Result<D, Failure> {
        match (self.outcome(), self.data) {
            (Outcome::Success, Some(data)) => Ok(data),
            _ => Err(Failure(self.summary)),
        }
    }

    /// The run's id.
    pub fn run_id(&self) -> &RunId {
        &self.summary.run_id
    }

    /// Whether the run was picked up by recovery.
    pub fn is_recovered(&self) -> bool {
        self.summary.recovered
    }

    /// Whether this start did nothing, because a run with the same key came first. The report then
    /// tells of that run.
    pub fn is_duplicate(&self) -> bool {
        self.summary.duplicate
    }

    /// The same report around other data, such as one field of this.
    pub fn map<T>(self, convert: impl FnOnce(D) -> T) -> Report<T> {
        Report {
            summary: self.summary,
            data: self.data.map(convert),
        }
    }
}

impl Report<AnyData> {
    pub(super) fn typed<D: 'static>(self) -> Report<D> {
        self.map(|data| {
            *data
                .downcast()
                .expect("an engine holds only its transaction's data")
        })
    }
}

impl<D> fmt::Debug for Report<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary {
            transaction,
            run_id,
            status,
            errors,
            ..
        } = &self.summary;
        let mut report = f.debug_struct("Report");
        report
            .field("transaction", transaction)
            .field("run_id", run_id);
        report
            .field("status", status)
            .field("errors", errors)
            .finish_non_exhaustive()
    }
}

impl<D> fmt::Display for Report<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)
    }
}

impl Status {
    pub(super) fn in_words(self) -> &'static str {
        match self {
            Self::Ended(Outcome::Success) => "succeeded",
            Self::Ended(Outcome::Cancelled) => "was cancelled and undone",
            Self::Ended(Outcome::Failed) => "failed and was undone",
            Self::Ended(Outcome::Stuck) | Self::Stuck => "is stuck, neither done nor undone",
            Self::Running => "is still running",
            Self::Interrupted => "was interrupted, and waits for recovery",
            Self::Suspended { .. } => "is suspended",
            Self::SetAside => "is set aside, to be retried or discarded",
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "transaction {:?} {}",
            self.transaction,
            self.status.in_words()
        )?;
        let mut errors = self.errors.iter().enumerate();
        errors.try_for_each(|(index, error)| {
            write!(f, "{} {error}", if index == 0 { ':' } else { ';' })
        })
    }
}

/// A run that did not succeed, as an error. See [`Report::into_result`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(Summary);

impl Failure {
    /// How the run ended.
    pub fn outcome(&self) -> Outcome {
        self.0.status.outcome()
    }

    /// Where the run stands.
    pub fn status(&self) -> Status {
        self.0.status
    }

    /// Every error, in order.
    pub fn errors(&self) -> &[RunError] {
        &self.0.errors
    }

    /// The run's id.
    pub fn run_id(&self) -> &RunId {
        &self.0.run_id
    }
}
