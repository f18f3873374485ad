//! When a job repeats.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::SchedulerError;
use super::time::{Timeline, micros_up};

/// What becomes of occurrences that passed while the machine slept, the program was not running
/// or the job was paused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missed {
    /// One run makes up for them all.
    #[default]
    Once,
    /// An occurrence that cannot start within a minute of its time, or within half its period if
    /// that is shorter, is left out.
    Skip,
}

/// Times are in microseconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Rule {
    Every(u64),
    /// In order.
    Dates(Vec<u64>),
    #[cfg(feature = "cron")]
    Cron(Box<super::cron::Cron>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub rule: Rule,
    pub missed: Missed,
}

impl Plan {
    /// Whether it has no last occurrence.
    pub fn is_endless(&self) -> bool {
        !matches!(self.rule, Rule::Dates(_))
    }

    /// The first occurrence after both `occurrence` and `now`. A period counts from `occurrence`,
    /// so it does not drift; and a clock that is set back repeats nothing.
    pub fn next(&self, occurrence: u64, now: u64) -> Option<u64> {
        let after = occurrence.max(now);
        match &self.rule {
            Rule::Every(period) => {
                let periods = (after - occurrence).checked_div(*period)?.saturating_add(1);
                Some(occurrence.saturating_add(periods.saturating_mul(*period)))
            }
            Rule::Dates(dates) => {
                let passed = dates.partition_point(|date| *date <= after);
                dates.get(passed).copied()
            }
            #[cfg(feature = "cron")]
            Rule::Cron(cron) => {
                let next = cron.next(after);
                next.inspect_err(|error| {
                    log::warn!("a recurring job has no next time yet: {error}")
                })
                .ok()
            }
        }
    }

    /// The earliest occurrence that is not left out if it starts `now`.
    fn earliest(&self, now: u64) -> u64 {
        const MINUTE: u64 = 60_000_000;
        match (self.missed, &self.rule) {
            (Missed::Once, _) => 0,
            (Missed::Skip, Rule::Every(period)) => now.saturating_sub(MINUTE.min(period / 2)),
            (Missed::Skip, _) => now.saturating_sub(MINUTE),
        }
    }

    /// Whether an occurrence that could only start `now` is left out.
    pub fn skips(&self, occurrence: u64, now: u64) -> bool {
        occurrence < self.earliest(now)
    }

    /// Once `skipped` has been left out, the last occurrence since that has passed and is in time.
    pub fn last_in_time(&self, skipped: u64, now: u64) -> Option<u64> {
        let first = self.next(skipped, self.earliest(now).saturating_sub(1));
        let later = std::iter::successors(first, |at| self.next(*at, *at));
        later.take_while(|at| *at <= now).last()
    }

    pub fn timeline(&self) -> Timeline {
        match self.rule {
            Rule::Every(_) => Timeline::Steady,
            _ => Timeline::Wall,
        }
    }
}

/// A job's first run, as its builder was told.
#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Start {
    #[default]
    Unset,
    After(Duration),
    At(u64),
}

impl Start {
    /// The wall time of the first run.
    pub fn resolve(self, rule: Option<&Rule>, now: u64) -> Result<u64, SchedulerError> {
        let start = match self {
            Self::Unset => None,
            Self::After(delay) => Some(now.saturating_add(micros_up(delay))),
            Self::At(date) if date < now => return Err(SchedulerError::PastDate),
            Self::At(date) => Some(date),
        };
        match rule {
            None => Ok(start.unwrap_or(now)),
            Some(Rule::Every(0)) => Err(SchedulerError::Zero("a job's period")),
            Some(Rule::Every(period)) => Ok(start.unwrap_or(now.saturating_add(*period))),
            Some(Rule::Dates(_)) if start.is_some() => Err(SchedulerError::Conflict(
                "a job with a list of dates cannot also have a delay or a first date",
            )),
            Some(Rule::Dates(dates)) => match dates.first() {
                Some(first) => Self::At(*first).resolve(None, now),
                None => Err(SchedulerError::Empty("a job's list of dates")),
            },
            #[cfg(feature = "cron")]
            Some(Rule::Cron(cron)) => cron.next(start.map_or(now, |start| start.saturating_sub(1))),
        }
    }
}
