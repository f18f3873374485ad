//! What follows an attempt, for jobs in memory and stored ones alike. Pure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::plan::Plan;
use crate::Retry;

/// How an attempt went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    Succeeded,
    Failed,
    /// It failed, and no retry can help.
    Hopeless,
    Snoozed(Duration),
    /// It failed, and its breaker counted that against the dependency.
    Outage,
    /// The same, as the breaker's trial.
    FailedTrial,
    /// The occurrence was missed, and nothing ran.
    Skipped,
}

/// What the present occurrence of a job has used up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tally {
    /// Attempts begun, whether or not they counted as failures.
    pub attempts: u32,
    pub failures: u32,
    pub outages: u32,
    /// When the occurrence was due. Retries do not move it.
    pub occurrence: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    End,
    Retry(Duration),
    /// At once, but after every other job of its kind: a job that fails for reasons of its own must
    /// not be its breaker's trial every time.
    Last,
    Occurrence(u64),
}

impl Tally {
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
            Attempt::FailedTrial => return Next::Last,
            Attempt::Failed => {
                self.failures = self.failures.saturating_add(1);
                retry.delay_after(self.failures)
            }
            Attempt::Outage => {
                self.outages = self.outages.saturating_add(1);
                retry.delay_after(self.outages.min(retry.limit().unwrap_or(u32::MAX)))
            }
        };
        if let Some(wait) = wait {
            return Next::Retry(wait);
        }
        let Some(occurrence) = plan.and_then(|plan| plan.next(self.occurrence, now(plan))) else {
            return Next::End;
        };
        *self = Self {
            occurrence,
            ..Self::default()
        };
        Next::Occurrence(occurrence)
    }
}
