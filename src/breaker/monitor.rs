//! What a breaker tells about itself.

use std::fmt::{self, Display};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::shared::Shared;
use crate::error::catch;

/// Whether a breaker lets calls through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// Calls go through, and their failures are counted.
    Closed,
    /// Calls are refused.
    Open,
    /// One trial call at a time goes through.
    HalfOpen,
}

/// Why a breaker changed its state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The error threshold or the failure rate was reached.
    Failures,
    /// The reset timeout passed.
    ResetTimeout,
    /// A trial call failed.
    TrialFailed,
    /// The success threshold was reached.
    TrialsSucceeded,
    /// [`Breaker::force`](super::Breaker::force) was called.
    Forced,
    /// [`Breaker::hold_open`](super::Breaker::hold_open) was called.
    Held,
}

/// One change of state. `from` and `to` are the same when a state is forced afresh.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transition {
    /// The breaker's name.
    pub breaker: Arc<str>,
    /// The state that it left.
    pub from: BreakerState,
    /// The state that it entered.
    pub to: BreakerState,
    /// Why.
    pub cause: Cause,
}

/// A breaker's state and counters at one moment.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BreakerSnapshot {
    /// The state.
    pub state: BreakerState,
    /// How long a call should wait, if the circuit would refuse one now.
    pub retry_after: Option<Duration>,
    /// Failures since the last success. Zero unless closed.
    pub consecutive_failures: u32,
    /// The share of failures in the window, while closed with a window that holds enough calls.
    pub failure_rate: Option<f64>,
    /// Timed-out calls that are still running.
    pub abandoned: usize,
    /// Calls that ever succeeded.
    pub successes: u64,
    /// Calls that ever failed, timeouts and panics included.
    pub failures: u64,
    /// Failures that were timeouts.
    pub timeouts: u64,
    /// Calls that were let through and counted as nothing.
    pub ignored: u64,
    /// Calls that were never started, for whatever reason.
    pub refused: u64,
    /// How often the circuit has opened.
    pub times_opened: u64,
}

pub(super) type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

/// Keeps a listener given to [`Breaker::subscribe`](super::Breaker::subscribe) until it is dropped.
#[must_use = "dropping it removes the listener"]
pub struct Subscription {
    pub(super) breaker: Weak<Shared>,
    pub(super) listener: Listener,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(breaker) = self.breaker.upgrade() {
            breaker.remove_listener(&self.listener);
        }
    }
}

impl Transition {
    pub(super) fn announce(&self, listeners: &[Listener]) {
        let level = match self.to {
            BreakerState::Open => log::Level::Warn,
            _ => log::Level::Info,
        };
        // The logger is the user's code too.
        let _ = catch(|| log::log!(target: "holdfast::breaker", level, "{self}"));
        for listener in listeners {
            if catch(|| listener(self)).is_err() {
                let _ = catch(|| log::error!("a listener of breaker {:?} panicked", self.breaker));
            }
        }
    }
}

impl Display for BreakerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        })
    }
}

impl Display for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.cause {
            Cause::Failures => "too many calls failed",
            Cause::ResetTimeout => "the reset timeout passed",
            Cause::TrialFailed => "a trial call failed",
            Cause::TrialsSucceeded => "enough trial calls succeeded",
            Cause::Forced => "it was forced",
            Cause::Held => "it is held open",
        };
        let Self {
            breaker, from, to, ..
        } = self;
        write!(f, "breaker {breaker:?} went from {from} to {to}: {why}")
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
