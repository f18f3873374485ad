//! One retry policy, for steps, undos, jobs and database conflicts.

use std::time::Duration;

use crate::StopToken;
use crate::clock::{self, Clock, SystemClock};

/// How often to try again, and how long to wait first. A plain value: it sleeps only in
/// [`run`](Self::run).
///
/// Unless set otherwise the first wait is 100 ms and doubles up to a minute, and jitter shortens
/// each wait by up to a half, so that callers who failed together do not return together.
///
/// ```
/// use holdfast::Retry;
/// use std::time::Duration;
///
/// let retry = Retry::times(2).backoff(Duration::from_secs(1), Duration::from_secs(30)).no_jitter();
/// assert_eq!(retry.delay_after(1), Some(Duration::from_secs(1)));
/// assert_eq!(retry.delay_after(2), Some(Duration::from_secs(2)));
/// assert_eq!(retry.delay_after(3), None); // two retries are three attempts
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    limit: Option<u32>,
    first: Duration,
    longest: Duration,
    jitter: bool,
}

/// What an error means for the next attempt. See [`Retry::run_with`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// A failed attempt: try again if the policy allows.
    Transient,
    /// No attempt can succeed: give up.
    Permanent,
    /// Nothing was attempted: wait this long and try again, spending no attempt.
    Postponed(Duration),
}

impl Retry {
    /// One attempt only. This is the default.
    pub const fn never() -> Self {
        Self::times(0)
    }

    /// Up to `retries` more attempts after the first.
    pub const fn times(retries: u32) -> Self {
        Self {
            limit: Some(retries),
            ..Self::forever()
        }
    }

    /// Tries until an attempt succeeds or an error is permanent.
    pub const fn forever() -> Self {
        let (first, longest) = (Duration::from_millis(100), Duration::from_secs(60));
        Self {
            limit: None,
            first,
            longest,
            jitter: true,
        }
    }

    /// Waits `first` after one failure, and twice as long after each further one, up to `longest`.
    #[must_use]
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            ..self
        }
    }

    /// Waits exactly `delay` after every failure.
    #[must_use]
    pub const fn fixed(self, delay: Duration) -> Self {
        self.backoff(delay, delay).no_jitter()
    }

    /// Makes the waits exact.
    #[must_use]
    pub const fn no_jitter(self) -> Self {
        Self {
            jitter: false,
            ..self
        }
    }

    /// The most retries, or `None` for no limit.
    pub const fn limit(&self) -> Option<u32> {
        self.limit
    }

    /// Whether another attempt may follow this many failed ones.
    pub fn allows(&self, failures: u32) -> bool {
        self.limit.is_none_or(|limit| failures <= limit)
    }

    /// The wait that follows this many failed attempts, or `None` when they are used up.
    pub fn delay_after(&self, failures: u32) -> Option<Duration> {
        if !self.allows(failures) {
            return None;
        }
        let growth = 2u32.saturating_pow(failures.saturating_sub(1));
        let delay = self.first.saturating_mul(growth).min(self.longest);
        if self.jitter && delay != Duration::MAX {
            return Some(delay - delay / 2048 * fastrand::u32(..=1024));
        }
        Some(delay)
    }

    /// Calls `attempt` until it succeeds or the retries are used up, sleeping in between.
    ///
    /// ```
    /// # use {holdfast::Retry, std::time::Duration};
    /// let mut answers = [Err("busy"), Ok(7)].into_iter();
    /// let retry = Retry::times(3).fixed(Duration::ZERO);
    /// assert_eq!(retry.run(|| answers.next().unwrap()), Ok(7));
    /// ```
    pub fn run<T, E>(&self, attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        self.run_with(&SystemClock, attempt, |_| Verdict::Transient)
    }

    /// Like [`run`](Self::run), on the given clock and with a verdict on each error.
    ///
    /// [`Retry::never`] does not wait for a postponed attempt either.
    pub fn run_with<T, E>(
        &self,
        clock: &dyn Clock,
        mut attempt: impl FnMut() -> Result<T, E>,
        mut judge: impl FnMut(&E) -> Verdict,
    ) -> Result<T, E> {
        let mut failures = 0;
        loop {
            let error = match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            match self.next(judge(&error), &mut failures) {
                Some(wait) => clock::sleep(clock, wait, &StopToken::new()),
                None => return Err(error),
            };
        }
    }

    /// Counts an error in `failures` and gives the wait before the next attempt, if one follows.
    fn next(&self, verdict: Verdict, failures: &mut u32) -> Option<Duration> {
        match verdict {
            Verdict::Permanent => None,
            Verdict::Postponed(wait) => self.allows(1).then_some(wait),
            Verdict::Transient => {
                *failures = failures.saturating_add(1);
                self.delay_after(*failures)
            }
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::never()
    }
}
