//! A breaker's options, and their checks.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use super::circuit::Rules;
use super::classify::Classifier;
use super::monitor::Listener;
use super::tally::{Rate, Trip};
use super::{Breaker, CountAs, InvalidOption, KeyedBreakers, Transition};
use crate::clock::{self, Clock};
use crate::executor::Executor;

const ERROR_THRESHOLD: u32 = 2;
const WORKERS: usize = 64;
const RESET_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_WINDOW: u32 = 1_000_000;

/// Options that have been checked, with their defaults filled in.
pub(super) struct Settings {
    pub rules: Rules,
    pub invocation_timeout: Duration,
    pub max_concurrent: Option<usize>,
    pub max_abandoned: usize,
    pub workers: usize,
    pub executor: Option<Arc<dyn Executor>>,
    pub clock: Arc<dyn Clock>,
    pub classifier: Classifier,
    pub listeners: Vec<Listener>,
}

/// The options of a [`Breaker`]. `Duration::MAX` means never, and zero is refused everywhere.
#[derive(Clone)]
#[must_use = "call `build`"]
pub struct BreakerBuilder {
    name: String,
    error_threshold: Option<u32>,
    failure_rate: Option<(f64, u32)>,
    minimum_calls: Option<u32>,
    success_threshold: u32,
    invocation_timeout: Duration,
    reset_timeout: Duration,
    max_reset_timeout: Option<Duration>,
    trial_timeout: Option<Duration>,
    max_concurrent: Option<usize>,
    max_abandoned: Option<usize>,
    workers: Option<usize>,
    executor: Option<Arc<dyn Executor>>,
    clock: Arc<dyn Clock>,
    classifier: Classifier,
    listeners: Vec<Listener>,
}

impl BreakerBuilder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            error_threshold: None,
            failure_rate: None,
            minimum_calls: None,
            success_threshold: 2,
            invocation_timeout: Duration::from_secs(1),
            reset_timeout: RESET_TIMEOUT,
            max_reset_timeout: None,
            trial_timeout: None,
            max_concurrent: None,
            max_abandoned: None,
            workers: None,
            executor: None,
            clock: clock::system(),
            classifier: Classifier::default(),
            listeners: Vec::new(),
        }
    }

    /// Opens after this many failures in a row. Default: 2, or off if there is a
    /// [`failure_rate`](Self::failure_rate). With both, either opens the circuit.
    pub fn error_threshold(mut self, failures: u32) -> Self {
        self.error_threshold = Some(failures);
        self
    }

    /// Opens at a failure that leaves at least the share `rate` (above 0, up to 1) of the last
    /// `window` calls (up to a million) failed.
    ///
    /// ```
    /// let breaker = holdfast::Breaker::builder("api").failure_rate(0.5, 100).minimum_calls(20).build()?;
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn failure_rate(mut self, rate: f64, window: u32) -> Self {
        self.failure_rate = Some((rate, window));
        self
    }

    /// How many calls the [`failure_rate`](Self::failure_rate) needs before it applies. Default: a
    /// full window.
    pub fn minimum_calls(mut self, calls: u32) -> Self {
        self.minimum_calls = Some(calls);
        self
    }

    /// Closes after this many successful trials. Default: 2.
    pub fn success_threshold(mut self, successes: u32) -> Self {
        self.success_threshold = successes;
        self
    }

    /// How long [`Breaker::call`] waits. Default: 1 s.
    pub fn invocation_timeout(mut self, timeout: Duration) -> Self {
        self.invocation_timeout = timeout;
        self
    }

    /// How long the circuit stays open before a trial. Default: 10 s.
    pub fn reset_timeout(mut self, timeout: Duration) -> Self {
        self.reset_timeout = timeout;
        self
    }

    /// Doubles the reset timeout after each failed trial, up to `longest`, until the circuit
    /// closes. Default: it does not grow.
    pub fn max_reset_timeout(mut self, longest: Duration) -> Self {
        self.max_reset_timeout = Some(longest);
        self
    }

    /// How long a trial that has not ended keeps others out. Default: the reset timeout or twice
    /// the invocation timeout, whichever is longer and is not "never".
    pub fn trial_timeout(mut self, timeout: Duration) -> Self {
        self.trial_timeout = Some(timeout);
        self
    }

    /// Refuses a call with [`Busy`](super::CallError::Busy) while this many are under way, counting
    /// permits, and timed-out calls that are still running. Default: no limit.
    pub fn max_concurrent(mut self, calls: usize) -> Self {
        self.max_concurrent = Some(calls);
        self
    }

    /// Starts no timed call while this many timed-out ones are still running. Calls that had
    /// already started can add to them, up to the number of workers. Default: that number.
    pub fn max_abandoned(mut self, calls: usize) -> Self {
        self.max_abandoned = Some(calls);
        self
    }

    /// The most threads in the breaker's own pool. They start on demand and end when idle.
    /// Default: 64, or [`max_abandoned`](Self::max_abandoned) if that is more.
    pub fn workers(mut self, threads: usize) -> Self {
        self.workers = Some(threads);
        self
    }

    /// Runs timed calls here instead of on a pool of the breaker's own. A call can be given up only
    /// if the executor runs it on another thread.
    pub fn executor(mut self, executor: impl Executor) -> Self {
        self.executor = Some(Arc::new(executor));
        self
    }

    /// The clock for every timeout. Default: the system's.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Says what errors of type `E` count as. The caller gets the error in any case.
    ///
    /// The rule applies where a call's error is an `E`, or is a boxed error with an `E` in its chain
    /// of sources, as those of steps and jobs are. Give one for each type: the first that applies
    /// decides. An error with no rule, or whose rule panics, is a failure.
    ///
    /// ```
    /// use holdfast::{Breaker, breaker::CountAs};
    /// use std::io::{Error, ErrorKind};
    ///
    /// let breaker = Breaker::builder("share")
    ///     .classify(|error: &Error| match error.kind() {
    ///         ErrorKind::NotFound => CountAs::Success,
    ///         _ => CountAs::Failure,
    ///     })
    ///     .build()?;
    /// assert!(breaker.call_inline(|| std::fs::read("no such file")).is_err());
    /// assert_eq!(breaker.snapshot().failures, 0);
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn classify<E: Error + 'static>(
        mut self,
        rule: impl Fn(&E) -> CountAs + Send + Sync + 'static,
    ) -> Self {
        self.classifier.add_for_error(rule);
        self
    }

    /// Like [`classify`](Self::classify), for a type that is not an [`Error`], such as `String` or
    /// `anyhow::Error`. It applies only to calls whose error type is exactly `E`.
    pub fn classify_value<E: 'static>(
        mut self,
        rule: impl Fn(&E) -> CountAs + Send + Sync + 'static,
    ) -> Self {
        self.classifier.add_for_value(rule);
        self
    }

    /// Adds a listener. It hears every transition, in order and one at a time, on a thread that is
    /// using the breaker, so it should be quick. It may call the breaker, and its panic is caught.
    pub fn on_transition(mut self, listener: impl Fn(&Transition) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Checks the options and makes the breaker, closed. It starts no thread.
    pub fn build(self) -> Result<Breaker, InvalidOption> {
        Ok(Breaker::new(&self.name, self.settings()?))
    }

    /// Makes a set of breakers with these options, one for each key, of which it keeps at most
    /// `capacity`.
    pub fn build_keyed(self, capacity: usize) -> Result<KeyedBreakers, InvalidOption> {
        self.positive("capacity", Some(capacity))?;
        Ok(KeyedBreakers::new(&self.name, self.settings()?, capacity))
    }

    fn settings(&self) -> Result<Arc<Settings>, InvalidOption> {
        self.require(!self.name.is_empty(), "name", "not be empty")?;
        self.positive("invocation_timeout", Some(self.invocation_timeout))?;
        self.positive("max_concurrent", self.max_concurrent)?;
        self.positive("max_abandoned", self.max_abandoned)?;
        self.positive("workers", self.workers)?;
        let workers = self
            .workers
            .unwrap_or(self.max_abandoned.unwrap_or(0).max(WORKERS));
        let max_abandoned = self.max_abandoned.unwrap_or(workers);
        let one_source = self.workers.is_none() || self.executor.is_none();
        self.require(one_source, "workers", "not be given with an `executor`")?;
        self.require(
            max_abandoned <= workers,
            "max_abandoned",
            "not exceed `workers`",
        )?;
        Ok(Arc::new(Settings {
            rules: self.rules()?,
            invocation_timeout: self.invocation_timeout,
            max_concurrent: self.max_concurrent,
            max_abandoned,
            workers,
            executor: self.executor.clone(),
            clock: self.clock.clone(),
            classifier: self.classifier.clone(),
            listeners: self.listeners.clone(),
        }))
    }

    fn rules(&self) -> Result<Rules, InvalidOption> {
        self.positive("error_threshold", self.error_threshold)?;
        self.positive("success_threshold", Some(self.success_threshold))?;
        self.positive("reset_timeout", Some(self.reset_timeout))?;
        self.positive("trial_timeout", self.trial_timeout)?;
        let max_reset_timeout = self.max_reset_timeout.unwrap_or(self.reset_timeout);
        let grows = max_reset_timeout >= self.reset_timeout;
        self.require(grows, "max_reset_timeout", "be at least `reset_timeout`")?;
        let rate = self.rate()?;
        let in_a_row = self
            .error_threshold
            .or(rate.is_none().then_some(ERROR_THRESHOLD));
        let spans = [
            self.reset_timeout,
            self.invocation_timeout.saturating_mul(2),
        ];
        let longer = spans
            .into_iter()
            .filter(|span| *span != Duration::MAX)
            .max();
        Ok(Rules {
            trip: Trip { in_a_row, rate },
            success_threshold: self.success_threshold,
            reset_timeout: self.reset_timeout,
            max_reset_timeout,
            trial_timeout: self.trial_timeout.or(longer).unwrap_or(RESET_TIMEOUT),
        })
    }

    fn rate(&self) -> Result<Option<Rate>, InvalidOption> {
        let Some((threshold, window)) = self.failure_rate else {
            let alone = self.minimum_calls.is_some();
            self.require(!alone, "minimum_calls", "come with a `failure_rate`")?;
            return Ok(None);
        };
        let minimum_calls = self.minimum_calls.unwrap_or(window);
        let is_share = threshold > 0.0 && threshold <= 1.0;
        self.require(
            is_share,
            "failure_rate",
            "be above 0 and at most 1 (0.5 is half)",
        )?;
        let fits = (1..=LARGEST_WINDOW).contains(&window);
        self.require(
            fits,
            "failure_rate",
            "have a window of 1 to 1,000,000 calls",
        )?;
        let reachable = (1..=window).contains(&minimum_calls);
        self.require(
            reachable,
            "minimum_calls",
            "be from 1 to the size of the window",
        )?;
        Ok(Some(Rate {
            threshold,
            window,
            minimum_calls,
        }))
    }

    fn positive<T: Default + PartialEq>(
        &self,
        option: &'static str,
        value: Option<T>,
    ) -> Result<(), InvalidOption> {
        self.require(value != Some(T::default()), option, "be more than zero")
    }

    fn require(
        &self,
        holds: bool,
        option: &'static str,
        rule: &'static str,
    ) -> Result<(), InvalidOption> {
        if holds {
            return Ok(());
        }
        let breaker = self.name.clone();
        Err(InvalidOption {
            breaker,
            option,
            rule,
        })
    }
}

impl std::fmt::Debug for BreakerBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BreakerBuilder")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
