//! Leave to make one call, and the duty to say how it ended.

use std::error::Error;
use std::ops::Deref;
use std::sync::Arc;

use super::circuit::Pass;
use super::shared::{End, Shared};
use super::{CallError, CountAs};

/// An admitted call. It is recorded exactly once, and counts as running until it is dropped.
pub(super) struct Admission<S: Deref<Target = Shared>> {
    pub breaker: S,
    /// `None` once recorded.
    pub pass: Option<Pass>,
}

impl<S: Deref<Target = Shared>> Admission<S> {
    #[inline(always)]
    pub fn new(breaker: S) -> Result<Self, CallError> {
        let pass = Some(breaker.admit()?);
        Ok(Self { breaker, pass })
    }

    #[inline(always)]
    pub fn finish(mut self, end: End) {
        if let Some(pass) = self.pass.take() {
            self.breaker.record(pass, end);
        }
    }
}

impl<S: Deref<Target = Shared>> Drop for Admission<S> {
    #[inline(always)]
    fn drop(&mut self) {
        self.breaker.leave();
        if let Some(pass) = self.pass {
            record_dropped(&self.breaker, pass);
        }
    }
}

#[cold]
fn record_dropped(breaker: &Shared, pass: Pass) {
    let outcome = if std::thread::panicking() {
        CountAs::Failure
    } else {
        CountAs::Nothing
    };
    breaker.record(pass, End::Counted(outcome));
}

/// Leave to make one call, which may start in one place and end in another. It has no timeout.
///
/// Dropping it counts as nothing, or as a failure if its thread is panicking.
///
/// ```
/// let breaker = holdfast::Breaker::default();
/// let permit = breaker.permit()?;
/// std::thread::spawn(move || permit.success()).join().unwrap();
/// assert_eq!(breaker.snapshot().successes, 1);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[must_use = "say how the call ended"]
pub struct Permit(pub(super) Admission<Arc<Shared>>);

impl Permit {
    /// Whether this call is a trial of a half-open circuit.
    pub fn is_trial(&self) -> bool {
        self.0.pass.is_some_and(Pass::is_trial)
    }

    /// The call succeeded.
    pub fn success(self) {
        self.record(CountAs::Success);
    }

    /// The call failed.
    pub fn failure(self) {
        self.record(CountAs::Failure);
    }

    /// The call ran out of time, which is a failure.
    pub fn timed_out(self) {
        self.0.finish(End::TimedOut);
    }

    /// The call ended with this error. Returns what the breaker's
    /// [classifier](super::BreakerBuilder::classify) counted it as.
    pub fn error(self, error: &(dyn Error + 'static)) -> CountAs {
        let outcome = self.classify(error);
        self.record(outcome);
        outcome
    }

    /// What [`error`](Self::error) would count it as.
    pub(crate) fn classify(&self, error: &(dyn Error + 'static)) -> CountAs {
        self.0.breaker.settings.classifier.error(error)
    }

    /// The call ended, and counts as `outcome`.
    pub fn record(self, outcome: CountAs) {
        self.0.finish(End::Counted(outcome));
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Permit")
            .field("breaker", &self.0.breaker.name)
            .finish_non_exhaustive()
    }
}
