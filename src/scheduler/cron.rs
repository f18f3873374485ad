//! Cron expressions in a time zone.

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::SchedulerError;

/// Kept as text, so that each occurrence follows the zone's rules of its day.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cron {
    pub expression: String,
    pub zone: String,
}

impl Cron {
    const MOST_BYTES: usize = 1024;

    /// The first match after a wall time.
    pub fn next(&self, after: u64) -> Result<u64, SchedulerError> {
        if self.expression.len() > Self::MOST_BYTES {
            return Err(self.refuse(format_args!("it is over {} bytes", Self::MOST_BYTES)));
        }
        // "30 1,2 * * *" names times of day, so daylight saving neither drops nor doubles them.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        // With a year it would have a last date, and a cron job has none.
        let cron = parser
            .year(Year::Disallowed)
            .build()
            .parse(&self.expression);
        let cron = cron.map_err(|error| self.refuse(error))?;
        let zone = match self.zone.as_str() {
            "local" => TimeZone::try_system(),
            name => TimeZone::get(name),
        };
        let zone = zone.map_err(|_| SchedulerError::Zone(self.zone.clone()))?;
        let second = Timestamp::from_second((after / 1_000_000).cast_signed());
        let after = second
            .map_err(|error| self.refuse(error))?
            .to_zoned_datetime(zone);
        let next = cron.find_next_occurrence(&after, false);
        let next = next.map_err(|_| self.refuse("no date to come matches it"))?;
        Ok(next.timestamp().as_microsecond().cast_unsigned())
    }

    fn refuse(&self, reason: impl ToString) -> SchedulerError {
        SchedulerError::Cron {
            expression: self.expression.chars().take(Self::MOST_BYTES).collect(),
            reason: reason.to_string(),
        }
    }
}
