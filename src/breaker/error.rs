//! Why a call gave no value, and why a breaker could not be built.

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use super::circuit::BUSY_RECHECK;
use crate::BoxError;
use crate::retry::Verdict;

/// Why a call through a breaker gave no value. Only after `Failed` and `Timeout` has it run.
///
/// It is an [`Error`](std::error::Error) for any `E` that can be printed, [`BoxError`] and `String`
/// included, and so it has no `source`. [`into_boxed`](Self::into_boxed) keeps the chain.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallError<E = Infallible> {
    /// The circuit is open, or it is half-open and another call is the trial.
    #[non_exhaustive]
    Open {
        /// The breaker's name.
        breaker: Arc<str>,
        /// What is left of the reset timeout. Where the end is not known (a trial is under way, or
        /// the circuit is held open), a fair time to wait before asking again. Never zero.
        retry_after: Duration,
    },
    /// The call did not end in time. It may still be running, and is told to stop once it has had
    /// its whole time.
    #[non_exhaustive]
    Timeout {
        /// The breaker's name.
        breaker: Arc<str>,
        /// The invocation timeout.
        after: Duration,
        /// Whether the call had all of that time, and so counts as a failure. If not, it spent a
        /// part waiting for a worker, and counts only if it goes on to run that long.
        counted: bool,
    },
    /// The call's own error.
    Failed(E),
    /// As many calls are running as [`max_concurrent`](super::BreakerBuilder::max_concurrent) allows.
    #[non_exhaustive]
    Busy {
        /// The breaker's name.
        breaker: Arc<str>,
        /// The limit.
        limit: usize,
    },
    /// As many timed-out calls are still running as
    /// [`max_abandoned`](super::BreakerBuilder::max_abandoned) allows.
    #[non_exhaustive]
    TooManyAbandoned {
        /// The breaker's name.
        breaker: Arc<str>,
        /// The limit.
        limit: usize,
    },
    /// No worker took the call in time, or the executor refused it. It will never start.
    #[non_exhaustive]
    NoWorker {
        /// The breaker's name.
        breaker: Arc<str>,
    },
}

impl<E> CallError<E> {
    /// How long to wait, if the breaker turned the call away for a while: `Open` and `Busy`. These
    /// are the only errors of [`Breaker::permit`](super::Breaker::permit).
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Open { retry_after, .. } => Some(*retry_after),
            Self::Busy { .. } => Some(BUSY_RECHECK),
            _ => None,
        }
    }

    /// For [`Retry::run_with`](crate::Retry::run_with): an error with a
    /// [`retry_after`](Self::retry_after) is waited out, and any other spends an attempt.
    pub fn verdict(&self) -> Verdict {
        self.retry_after()
            .map_or(Verdict::Transient, Verdict::Postponed)
    }

    /// The call's own error as it was, or else the breaker's, as a `CallError<Infallible>`.
    ///
    /// ```
    /// # use holdfast::{Breaker, CallError};
    /// let error = Breaker::default().call_inline(|| "x".parse::<u8>()).unwrap_err();
    /// assert!(error.into_boxed().is::<std::num::ParseIntError>());
    /// ```
    pub fn into_boxed(self) -> BoxError
    where
        E: Into<BoxError>,
    {
        self.split::<Infallible>().map_or_else(E::into, Into::into)
    }

    /// The breaker's own error under another type, or else the call's.
    fn split<F>(self) -> Result<CallError<F>, E> {
        use CallError::{Busy, Failed, NoWorker, Open, Timeout, TooManyAbandoned};
        Ok(match self {
            Failed(error) => return Err(error),
            Open {
                breaker,
                retry_after,
            } => Open {
                breaker,
                retry_after,
            },
            Timeout {
                breaker,
                after,
                counted,
            } => Timeout {
                breaker,
                after,
                counted,
            },
            Busy { breaker, limit } => Busy { breaker, limit },
            TooManyAbandoned { breaker, limit } => TooManyAbandoned { breaker, limit },
            NoWorker { breaker } => NoWorker { breaker },
        })
    }
}

impl CallError {
    /// A refused permit, as the error of a call that could also have failed with `E`.
    pub fn widen<E>(self) -> CallError<E> {
        let Ok(error) = self.split();
        error
    }
}

impl<E: Display> Display for CallError<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Open {
                breaker,
                retry_after,
            } => {
                write!(
                    f,
                    "breaker {breaker:?} is open; try again in {retry_after:.1?}"
                )
            }
            Self::Timeout {
                breaker,
                after,
                counted,
            } => {
                let waited = if *counted {
                    ""
                } else {
                    ", partly spent waiting for a worker"
                };
                write!(
                    f,
                    "a call through breaker {breaker:?} timed out after {after:?}{waited}"
                )
            }
            Self::Busy { breaker, limit } => write!(
                f,
                "breaker {breaker:?} is at its limit of {limit} calls at once; try again later, or raise `max_concurrent`"
            ),
            Self::TooManyAbandoned { breaker, limit } => write!(
                f,
                "breaker {breaker:?} is at its limit of {limit} timed-out calls that are still running; give the calls a timeout of their own, so that they end"
            ),
            Self::NoWorker { breaker } => write!(
                f,
                "breaker {breaker:?} found no worker for a call, which did not start; try again later, or give it more workers"
            ),
        }
    }
}

impl<E: Debug + Display> std::error::Error for CallError<E> {}

/// An option that a breaker cannot be built with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot build breaker {breaker:?}: `{option}` must {rule}")]
pub struct InvalidOption {
    pub(super) breaker: String,
    pub(super) option: &'static str,
    pub(super) rule: &'static str,
}

impl InvalidOption {
    /// The option's name, such as `"error_threshold"`.
    pub fn option(&self) -> &'static str {
        self.option
    }
}
