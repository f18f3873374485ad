//! What follows an attempt, for jobs in memory and stored ones alike. Pure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::JobId;
use super::plan::Plan;
use crate::Retry;
use crate::text::is_default;

/// After how many microseconds a recurring job whose next time could not be found tries again.
const PLAN_AGAIN: u64 = 60_000_000;

/// How an attempt went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    Succeeded,
    Failed,
    /// It failed, and no retry can help.
    Hopeless,
    Snoozed(Duration),
    /// It failed, and its breaker counted that against the dependency. With the [`Witness`] of now.
    Outage(Witness),
    /// The same, as the breaker's trial.
    FailedTrial(Witness),
    /// It failed like that again, though other calls have succeeded since, so the breaker was not
    /// told. It waits at least this long.
    OnItsOwn(Witness, Duration),
    /// The occurrence was missed, and nothing ran.
    Skipped,
}

/// The low bits of a breaker's count of successes.
pub(super) type Witness = u32;

/// The jobs of a kind that have been given the benefit of the doubt since the last success.
#[derive(Default)]
pub(super) struct Excuses(Witness, Vec<JobId>);

impl Excuses {
    /// When more than this fail in a row, it is an outage after all.
    const MOST: usize = 8;

    pub fn take(&mut self, now: Witness, job: JobId) -> bool {
        if std::mem::replace(&mut self.0, now) != now {
            self.1.clear();
        }
        if self.1.len() < Self::MOST && !self.1.contains(&job) {
            self.1.push(job);
        }
        self.1.contains(&job)
    }
}

/// What the present occurrence of a job has used up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tally {
    /// Attempts begun, whether or not they counted as failures.
    pub attempts: u32,
    pub failures: u32,
    pub outages: u16,
    /// As of the last outage.
    #[serde(skip_serializing_if = "is_default")]
    pub witness: Witness,
    /// Whether it has ever been found to fail on its own.
    #[serde(skip_serializing_if = "is_default")]
    pub on_its_own: bool,
    /// Its time is no occurrence, but only another try at finding one.
    #[serde(skip_serializing_if = "is_default")]
    pub unplanned: bool,
    /// When the occurrence was due. Retries do not move it.
    pub occurrence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    End,
    Retry(Duration),
    /// At once, but after every other job of its kind until its breaker closes: a job that fails for
    /// reasons of its own must not be the trial every time.
    Last,
    Occurrence(u64),
}

impl Tally {
    /// Whether a failure now is the job's own. There are two signs of that: the dependency has served
    /// others since it last failed this job, and the job has been found to fail on its own before.
    /// With only one of them, it needs an `excuse`.
    pub fn is_on_its_own(&self, now: Witness, excuse: impl FnOnce() -> bool) -> bool {
        // With no success at all, the count is of a process that has just started.
        let others_succeeded = self.outages > 0 && now != self.witness && now > 0;
        match (others_succeeded, self.on_its_own) {
            (true, true) => true,
            (false, false) => false,
            _ => excuse(),
        }
    }

    /// The policy's backoff, which no number of outages uses up.
    fn count_outage(&mut self, retry: &Retry) -> Option<Duration> {
        self.outages = self.outages.saturating_add(1);
        retry.delay_after(u32::from(self.outages).min(retry.limit().unwrap_or(u32::MAX)))
    }

    /// Counts an attempt's result. `now` is on the plan's timeline, and is asked only with a plan.
    #[inline]
    pub fn next(
        &mut self,
        attempt: Attempt,
        retry: &Retry,
        plan: Option<&Plan>,
        now: impl FnOnce(&Plan) -> u64,
    ) -> Next {
        let wait = match attempt {
            Attempt::Succeeded | Attempt::Hopeless | Attempt::Skipped => None,
            Attempt::Snoozed(wait) => Some(wait),
            Attempt::FailedTrial(witness) => {
                self.witness = witness;
                self.outages = self.outages.max(1);
                return Next::Last;
            }
            Attempt::Failed => {
                self.failures = self.failures.saturating_add(1);
                retry.delay_after(self.failures)
            }
            Attempt::Outage(witness) => {
                self.witness = witness;
                self.count_outage(retry)
            }
            Attempt::OnItsOwn(witness, least) => {
                (self.witness, self.on_its_own) = (witness, true);
                self.count_outage(retry).max(Some(least))
            }
        };
        if let Some(wait) = wait {
            return Next::Retry(wait);
        }
        let Some((plan, now)) = plan.map(|plan| (plan, now(plan))) else {
            return Next::End;
        };
        let skipped = attempt == Attempt::Skipped && !self.unplanned;
        let passed = skipped.then(|| plan.last_in_time(self.occurrence, now));
        let next = passed.flatten().or_else(|| plan.next(self.occurrence, now));
        let (occurrence, unplanned) = match next {
            Some(occurrence) => (occurrence, false),
            // Its time zone may be missing on this machine, or just now.
            None if plan.is_endless() => (now.saturating_add(PLAN_AGAIN), true),
            None => return Next::End,
        };
        *self = Self {
            occurrence,
            unplanned,
            ..Self::default()
        };
        Next::Occurrence(occurrence)
    }
}
