//! A call with a timeout: its options, its limits and its errors.

use std::sync::Arc;
use std::time::Duration;

use super::builder::Settings;
use super::flight::{Flight, Landing, OnLate};
use super::permit::Admission;
use super::shared::{End, Shared};
use super::{CallError, CountAs};
use crate::StopToken;
use crate::clock::Timer;
use crate::error::catch;
use crate::executor::{Executor, Pool};
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// Short, because a set of keyed breakers has a pool for each key.
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

/// A given-up call leaves an empty task in the executor's queue. This bounds them if it is stuck.
const MOST_WITHDRAWN: usize = 1024;

/// Where a breaker's timed calls run, and what they have left behind there.
pub(super) struct Workers {
    executor: Arc<dyn Executor>,
    /// Times the calls whose callers left before they had had their whole time.
    pub timer: Timer,
    /// Calls that were given up while running, and have not ended.
    pub abandoned: AtomicUsize,
    /// Calls that were given up while queued, and whose tasks the executor still has.
    pub withdrawn: AtomicUsize,
    /// Until this time, in microseconds, a call follows closely on a very short one.
    pub brisk_until: AtomicU64,
}

impl Workers {
    pub fn new(name: &str, settings: &Settings) -> Self {
        let own = || {
            Arc::new(Pool::with_idle_timeout(
                name,
                settings.workers,
                IDLE_TIMEOUT,
            )) as _
        };
        Self {
            executor: settings.executor.clone().unwrap_or_else(own),
            timer: Timer::new(settings.clock.clone()),
            abandoned: AtomicUsize::new(0),
            withdrawn: AtomicUsize::new(0),
            brisk_until: AtomicU64::new(0),
        }
    }

    pub fn abandoned(&self) -> usize {
        self.abandoned.load(Ordering::SeqCst)
    }
}

type Classify<'a, T, E> = Box<dyn FnOnce(&Result<T, E>) -> CountAs + 'a>;

/// A timed call with options of its own. See [`Breaker::prepare`](super::Breaker::prepare).
#[must_use = "nothing runs until `call`"]
pub struct PreparedCall<'a, F, T, E> {
    pub(super) breaker: &'a Arc<Shared>,
    pub(super) work: F,
    pub(super) classify: Option<Classify<'a, T, E>>,
    pub(super) on_late: Option<OnLate<T, E>>,
}

impl<'a, F, T, E> PreparedCall<'a, F, T, E>
where
    F: FnOnce(&StopToken) -> Result<T, E> + Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    /// Says what this call's result counts as, in place of the breaker's classifier. It sees `Ok`
    /// too, so a response that says "unavailable" can be a failure.
    pub fn classify(mut self, rule: impl FnOnce(&Result<T, E>) -> CountAs + 'a) -> Self {
        self.classify = Some(Box::new(rule));
        self
    }

    /// Takes the result, on another thread, of a call whose caller gets [`CallError::Timeout`].
    /// Without this, a late result is dropped.
    pub fn on_late(mut self, receive: impl FnOnce(Result<T, E>) + Send + 'static) -> Self {
        self.on_late = Some(Box::new(receive));
        self
    }

    /// Makes the call, as [`Breaker::call`](super::Breaker::call) does.
    pub fn call(self) -> Result<T, CallError<E>> {
        let breaker = self.breaker;
        let admission = Admission::new(breaker.clone()).map_err(CallError::widen)?;
        let stuck = breaker.workers.withdrawn.load(Ordering::SeqCst) >= MOST_WITHDRAWN;
        if stuck || at_cap(breaker) {
            return Err(never_started(admission));
        }
        let (flight, task) = Flight::new(breaker, self.work);
        // An executor that panics drops the task, which refuses it.
        let _ = catch(|| breaker.workers.executor.execute(task));
        match flight.wait(admission, self.on_late) {
            Landing::NeverStarted(admission) => Err(never_started(admission)),
            Landing::TimedOut { counted } => Err(CallError::Timeout {
                breaker: breaker.name.clone(),
                after: breaker.settings.invocation_timeout,
                counted,
            }),
            Landing::InTime(admission, Err(panic)) => {
                admission.finish(End::Counted(CountAs::Failure));
                std::panic::resume_unwind(panic)
            }
            Landing::InTime(admission, Ok(result)) => {
                admission.finish(End::Counted(match self.classify {
                    Some(rule) => rule(&result),
                    None => breaker.settings.classifier.result(&result),
                }));
                result.map_err(CallError::Failed)
            }
        }
    }
}

pub(super) fn at_cap(breaker: &Shared) -> bool {
    breaker.workers.abandoned() >= breaker.settings.max_abandoned
}

fn never_started<E>(admission: Admission<Arc<Shared>>) -> CallError<E> {
    let shared = &admission.breaker;
    let (breaker, limit) = (shared.name.clone(), shared.settings.max_abandoned);
    let error = if at_cap(shared) {
        CallError::TooManyAbandoned { breaker, limit }
    } else {
        CallError::NoWorker { breaker }
    };
    admission.finish(End::NeverStarted);
    error
}

impl<F, T, E> std::fmt::Debug for PreparedCall<'_, F, T, E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PreparedCall")
            .field("breaker", &self.breaker.name)
            .finish_non_exhaustive()
    }
}
