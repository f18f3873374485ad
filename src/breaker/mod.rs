//! A circuit breaker: stop calling a dependency that fails or hangs, and find out when it is back.
//!
//! ```
//! use holdfast::{Breaker, BreakerState, CallError};
//! use std::time::Duration;
//!
//! fn fetch() -> Result<String, std::io::Error> {
//!     Err(std::io::ErrorKind::ConnectionRefused.into())
//! }
//!
//! let breaker = Breaker::builder("api")
//!     .error_threshold(2)
//!     .invocation_timeout(Duration::from_secs(30))
//!     .reset_timeout(Duration::from_secs(60))
//!     .build()?;
//!
//! assert!(matches!(breaker.call(fetch), Err(CallError::Failed(_))));
//! assert!(matches!(breaker.call(fetch), Err(CallError::Failed(_))));
//! assert_eq!(breaker.state(), BreakerState::Open);
//! assert!(matches!(breaker.call(fetch), Err(CallError::Open { .. }))); // not called
//! # Ok::<(), holdfast::BoxError>(())
//! ```

mod builder;
mod circuit;
mod classify;
mod counter;
mod error;
mod flight;
mod keyed;
mod monitor;
mod permit;
mod shared;
mod tally;
mod timed;

use std::sync::Arc;

pub use builder::BreakerBuilder;
pub use classify::CountAs;
pub use error::{CallError, InvalidOption};
pub use keyed::KeyedBreakers;
pub use monitor::{BreakerSnapshot, BreakerState, Cause, Subscription, Transition};
pub use permit::Permit;
pub use timed::PreparedCall;

use crate::retry::Verdict;
use crate::{Retry, StopToken};
use builder::Settings;
use circuit::Circuit;
use permit::Admission;
use shared::{End, Shared};

/// A circuit breaker. Clones share one circuit. See the [module](self) for an example.
///
/// It owns no thread while it has no traffic, and dropping it waits for nothing.
#[derive(Clone)]
pub struct Breaker(Arc<Shared>);

impl Breaker {
    /// Starts on a breaker. Its name appears in errors, in the log and on its threads.
    pub fn builder(name: impl Into<String>) -> BreakerBuilder {
        BreakerBuilder::new(name.into())
    }

    fn new(name: &str, settings: Arc<Settings>) -> Self {
        Self(Arc::new(Shared::new(name, settings)))
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Runs `work` on a worker, and waits for it up to the invocation timeout.
    ///
    /// A thread cannot be killed, so a call that times out keeps its worker until it returns. See
    /// [`prepare`](Self::prepare) for a way to stop it, and to get its late result.
    ///
    /// # Panics
    ///
    /// If `work` panics in time, that counts as a failure and the panic goes on in the caller.
    pub fn call<T, E>(
        &self,
        work: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, CallError<E>>
    where
        T: Send + 'static,
        E: Send + 'static,
    {
        self.prepare(|_| work()).call()
    }

    /// A timed call whose work gets a token that is stopped when its time is up, and which can
    /// take options.
    ///
    /// ```
    /// # use {holdfast::{Breaker, CallError}, std::time::Duration};
    /// # let clock = holdfast::testing::ManualClock::new();
    /// # let breaker = Breaker::builder("api").clock(clock.clone()).build()?;
    /// let (late, results) = std::sync::mpsc::channel();
    /// let answer = breaker
    ///     .prepare(move |stop| {
    /// #       clock.advance(Duration::from_secs(1));
    ///         while !stop.is_stopped() { /* a piece of long work */
    /// #           stop.wait();
    ///         }
    ///         Err::<(), _>("stopped early")
    ///     })
    ///     .on_late(move |result| late.send(result).unwrap())
    ///     .call();
    /// assert!(matches!(answer, Err(CallError::Timeout { .. })));
    /// assert_eq!(results.recv()?, Err("stopped early"));
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn prepare<F, T, E>(&self, work: F) -> PreparedCall<'_, F, T, E>
    where
        F: FnOnce(&StopToken) -> Result<T, E> + Send + 'static,
    {
        PreparedCall {
            breaker: &self.0,
            work,
            classify: None,
            on_late: None,
        }
    }

    /// Runs `work` on this thread, with no timeout. It may borrow, and so may its value. A panic
    /// counts as a failure.
    ///
    /// While the circuit is closed, a call that succeeds takes no lock and reads no clock.
    ///
    /// ```
    /// let text = String::from("42");
    /// assert_eq!(holdfast::Breaker::default().call_inline(|| text.parse::<u8>()), Ok(42));
    /// ```
    #[inline(always)]
    pub fn call_inline<T, E: 'static>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, CallError<E>> {
        self.call_inline_with(work, |result| self.0.settings.classifier.result(result))
    }

    /// Like [`call_inline`](Self::call_inline), with `classify` in place of the breaker's
    /// classifier. It sees `Ok` too, and the error may borrow.
    ///
    /// ```
    /// # use holdfast::{Breaker, breaker::CountAs};
    /// # let (breaker, get_status) = (Breaker::default(), || Ok::<u16, String>(503));
    /// let status = breaker.call_inline_with(get_status, |result| match result {
    ///     Ok(..500) => CountAs::Success,
    ///     _ => CountAs::Failure,
    /// });
    /// assert_eq!((status, breaker.snapshot().failures), (Ok(503), 1));
    /// ```
    #[inline(always)]
    pub fn call_inline_with<T, E>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> CountAs,
    ) -> Result<T, CallError<E>> {
        let admission = Admission::new(&*self.0).map_err(CallError::widen)?;
        let result = work();
        admission.finish(End::Counted(classify(&result)));
        result.map_err(CallError::Failed)
    }

    /// Asks leave for a call that the caller makes itself. A refusal is [`CallError::Open`] or
    /// [`CallError::Busy`], and always has a [`retry_after`](CallError::retry_after).
    pub fn permit(&self) -> Result<Permit, CallError> {
        Admission::new(self.0.clone()).map(Permit)
    }

    /// Repeats a call through this breaker by `policy`. While the circuit is open it waits, on the
    /// breaker's clock and for as long as that takes, and spends no attempt. [`Retry::never`] does
    /// not wait.
    ///
    /// An error that is [`permanent`](crate::permanent), or that the breaker's classifier counts as
    /// a success, is returned at once.
    ///
    /// ```
    /// # use holdfast::{Breaker, BreakerState, Retry, testing::ManualClock};
    /// # let breaker = Breaker::builder("api").clock(ManualClock::automatic()).build()?;
    /// # let fetch = || Ok::<_, String>("body");
    /// breaker.force(BreakerState::Open);
    /// let body = breaker.retry(Retry::times(3), || breaker.call_inline(fetch))?;
    /// # assert_eq!(body, "body");
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn retry<T, E: 'static>(
        &self,
        policy: Retry,
        call: impl FnMut() -> Result<T, CallError<E>>,
    ) -> Result<T, CallError<E>> {
        let settings = &self.0.settings;
        let is_final = |error: &E| {
            classify::is_permanent(error) || settings.classifier.value(error) == CountAs::Success
        };
        policy.run_with(&*settings.clock, call, |error| match error {
            CallError::Failed(error) if is_final(error) => Verdict::Permanent,
            other => other.verdict(),
        })
    }

    /// The state now. An open circuit reads as half-open once its reset timeout has passed.
    pub fn state(&self) -> BreakerState {
        if self.0.is_closed() {
            return BreakerState::Closed;
        }
        self.snapshot().state
    }

    /// The state and the counters.
    pub fn snapshot(&self) -> BreakerSnapshot {
        self.0.snapshot()
    }

    pub(crate) fn most_calls(&self) -> Option<usize> {
        self.0.settings.max_concurrent
    }

    pub(crate) fn reset_timeout(&self) -> std::time::Duration {
        self.0.settings.rules.reset_timeout
    }

    pub(crate) fn trial_timeout(&self) -> std::time::Duration {
        self.0.settings.rules.trial_timeout
    }

    /// Enters `state` afresh, with new counts and a new timer. Calls under way no longer count. A
    /// circuit that is forced open still resets in time.
    pub fn force(&self, state: BreakerState) {
        self.0.steer(|circuit, now| circuit.force(state, now));
    }

    /// Opens the circuit until the next [`force`](Self::force).
    pub fn hold_open(&self) {
        self.0.steer(Circuit::hold_open);
    }

    /// Adds a listener, like [`BreakerBuilder::on_transition`], until the subscription is dropped.
    /// A transition that is being announced at that moment may still reach it.
    pub fn subscribe(
        &self,
        listener: impl Fn(&Transition) + Send + Sync + 'static,
    ) -> Subscription {
        let listener: monitor::Listener = Arc::new(listener);
        self.0.add_listener(listener.clone());
        let breaker = Arc::downgrade(&self.0);
        Subscription { breaker, listener }
    }
}

impl Default for Breaker {
    /// A breaker named "breaker", with every option at its default.
    fn default() -> Self {
        Self::builder("breaker")
            .build()
            .expect("the defaults are valid")
    }
}

// No user code runs under the breaker's lock, so no panic can leave it half changed.
impl std::panic::UnwindSafe for Breaker {}
impl std::panic::RefUnwindSafe for Breaker {}

impl std::fmt::Debug for Breaker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Breaker")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
