//! The builder of one job, and the settings that jobs in memory and durable jobs share.

use std::time::{Duration, SystemTime};

use super::control::ProgressListener;
use super::plan::{Plan, Rule, Start};
use super::time::{date_up, micros_up};
use super::{Missed, Priority, Scheduler};
use crate::Retry;

/// A job that is not scheduled yet. It comes from [`Scheduler::job`] or [`Scheduler::durable`].
#[must_use = "a job does nothing until it is scheduled"]
pub struct JobBuilder<'a, W> {
    pub(super) scheduler: &'a Scheduler,
    pub(super) work: W,
    pub(super) priority: Priority,
    pub(super) start: Start,
    /// Boxed, since most jobs have none.
    pub(super) extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub(super) struct Extras {
    rule: Option<Rule>,
    missed: Missed,
    pub serial: Option<String>,
    pub unique: Option<String>,
    pub kind: Option<String>,
    pub retry: Option<Retry>,
    pub listener: Option<ProgressListener>,
}

impl Extras {
    /// Checks the settings, and gives the wall time of the first run and the plan.
    pub fn resolve(
        &mut self,
        start: Start,
        now: u64,
    ) -> Result<(u64, Option<Plan>), super::SchedulerError> {
        let first = start.resolve(self.rule.as_ref(), now)?;
        let missed = self.missed;
        // A lone date needs a plan only to be skipped.
        let lone = matches!((start, missed), (Start::At(_), Missed::Skip));
        let rule = self.rule.take().or(lone.then(|| Rule::Dates(vec![first])));
        let plan = rule.map(|rule| Plan { rule, missed });
        if let Some(serial) = &self.serial {
            super::check_name("a serial key", serial)?;
            if plan.as_ref().is_some_and(Plan::is_endless) {
                return Err(super::SchedulerError::Conflict(
                    "a recurring job cannot have a serial key, since the jobs behind it would \
                     never run; give its kind a limit of 1 instead",
                ));
            }
        }
        Ok((first, plan))
    }
}

impl<'a, W> JobBuilder<'a, W> {
    pub(super) fn new(scheduler: &'a Scheduler, work: W) -> Self {
        Self {
            scheduler,
            work,
            priority: Priority::default(),
            start: Start::Unset,
            extras: None,
        }
    }

    pub(super) fn with(mut self, set: impl FnOnce(&mut Extras)) -> Self {
        set(self.extras.get_or_insert_default());
        self
    }

    /// Sets its priority. The default is [`Medium`](Priority::Medium).
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Starts it no sooner than this long after it is scheduled. It replaces [`at`](Self::at).
    pub fn delay(self, delay: Duration) -> Self {
        let start = Start::After(delay);
        Self { start, ..self }
    }

    /// Starts it at this date, which must not have passed. It replaces [`delay`](Self::delay).
    pub fn at(self, date: impl Into<SystemTime>) -> Self {
        let start = Start::At(date_up(date.into()));
        Self { start, ..self }
    }

    /// Runs it at each of these dates, given in any order. None may have passed.
    pub fn dates(self, dates: impl IntoIterator<Item: Into<SystemTime>>) -> Self {
        let dates = dates.into_iter().map(|date| date_up(date.into()));
        let mut dates: Vec<_> = dates.collect();
        dates.sort_unstable();
        self.with(|extras| extras.rule = Some(Rule::Dates(dates)))
    }

    /// Runs it once a period, until it is cancelled. The first run is after one period, unless
    /// [`delay`](Self::delay) or [`at`](Self::at) says when.
    ///
    /// Runs never overlap, and occurrences that pass during a run are left out.
    pub fn every(self, period: Duration) -> Self {
        self.with(|extras| extras.rule = Some(Rule::Every(micros_up(period))))
    }

    /// Runs it whenever a cron expression matches in a time zone, until it is cancelled.
    ///
    /// The expression has five fields, or six with seconds first. The zone is an IANA name, `"UTC"`
    /// or `"local"`.
    ///
    /// ```
    /// # let scheduler = holdfast::Scheduler::builder().build()?;
    /// scheduler.job(|_cx| Ok(())).cron("30 2 * * MON-FRI", "UTC").schedule()?;
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    #[cfg(feature = "cron")]
    pub fn cron(self, expression: &str, zone: &str) -> Self {
        let (expression, zone) = (expression.to_owned(), zone.to_owned());
        let cron = Box::new(super::cron::Cron { expression, zone });
        self.with(|extras| extras.rule = Some(Rule::Cron(cron)))
    }

    /// Says what becomes of missed dates and occurrences. The default is [`Once`](Missed::Once).
    pub fn missed(self, missed: Missed) -> Self {
        self.with(|extras| extras.missed = missed)
    }

    /// Jobs with one key run one at a time, in the order that they were scheduled, whatever their
    /// priority. A job keeps its turn through its delay and its retries.
    ///
    /// Jobs in memory and durable jobs have separate keys.
    pub fn serial(self, key: impl Into<String>) -> Self {
        self.with(|extras| extras.serial = Some(key.into()))
    }
}

impl<W> std::fmt::Debug for JobBuilder<'_, W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JobBuilder")
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}
