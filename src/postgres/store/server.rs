//! The store's own connections, and trying again when they break.

use std::sync::Arc;
use std::time::Duration;

use postgres::Row;

use super::Settings;
use super::call::Call;
use super::link::{Failure, Fate, Link, Task};
use crate::Retry;
use crate::clock::{self, Clock, SystemClock};
use crate::postgres::Postgres;
use crate::retry::Verdict;
use crate::store::StoreError;
use crate::unit_of_work::pool::{Limits, Pool};
use crate::unit_of_work::{DatabaseError, DatabaseErrorKind};

/// How many connections may be left to a silent server before no more are opened.
const MOST_ABANDONED: usize = 32;

pub(super) const RECONNECT: Retry =
    Retry::forever().backoff(Duration::from_millis(5), Duration::from_millis(250));

/// Users' units have a pool of their own, so the store never waits behind them.
pub(super) struct Server {
    pub database: Postgres,
    pub settings: Settings,
    pool: Pool<Link>,
    census: Arc<()>,
}

impl Server {
    pub fn new(database: Postgres, settings: Settings) -> Result<Self, DatabaseError> {
        let limits = Limits {
            connections: settings.connections,
            timeout: database.timeout(),
        };
        Ok(Self {
            pool: Pool::new(limits.checked()?),
            database,
            settings,
            census: Arc::default(),
        })
    }

    /// A connection outside the pool.
    pub fn link(&self) -> Result<Link, DatabaseError> {
        if Arc::strong_count(&self.census) > self.settings.connections as usize + MOST_ABANDONED {
            let message = format!("PostgreSQL has left {MOST_ABANDONED} earlier calls unanswered");
            return Err(DatabaseError::new(DatabaseErrorKind::Unavailable, message));
        }
        Link::new(self.database.dedicated()?, self.census.clone())
    }

    /// The monotonic time at which a call that starts now stops trying. It lasts as long as a
    /// lease, because a write that is given up in doubt ends its session.
    pub fn deadline(&self) -> Duration {
        let patience = self.database.timeout().min(super::LONGEST);
        clock::deadline(&SystemClock, patience.max(self.settings.lease))
    }

    pub fn attempt(&self, task: &Task) -> Result<Vec<Row>, Failure> {
        let mut link = self.pool.get(|| self.link())?;
        link.call(task, self.database.timeout())
    }

    /// Repeats a task until it is answered. Its fate is `Unanswered` if it may have taken effect.
    pub fn persist(&self, task: &Task, deadline: Duration) -> Result<Vec<Row>, Failure> {
        let mut in_doubt = false;
        let in_time = || SystemClock.monotonic() < deadline;
        let attempt = || {
            self.attempt(task).map_err(|mut failure| {
                // No receipt, and no session to write one: an earlier attempt did and can do nothing.
                let settled = failure.fate == Fate::Lapsed && in_time();
                in_doubt = failure.fate == Fate::Unanswered || (in_doubt && !settled);
                if in_doubt {
                    failure.fate = Fate::Unanswered;
                }
                failure
            })
        };
        RECONNECT.run_with(&SystemClock, attempt, |failure| match failure.fate {
            Fate::Missed | Fate::Unanswered if in_time() => Verdict::Transient,
            _ => Verdict::Permanent,
        })
    }

    /// Runs a task that does no harm when it runs twice.
    pub fn run(&self, task: impl Into<Task>) -> Result<Vec<Row>, StoreError> {
        self.persist(&task.into(), self.deadline())
            .map_err(|failure| failure.error)
    }

    /// A statement in which `{schema}` stands for the store's schema.
    pub fn statement(&self, sql: &str) -> Call {
        Call::default().sql(self.in_schema(sql))
    }

    pub fn in_schema(&self, sql: &str) -> String {
        sql.replace("{schema}", &self.schema())
    }

    pub fn procedure(&self, name: &str, arguments: Call) -> Task {
        arguments.procedure(&self.schema(), name).into()
    }

    fn schema(&self) -> String {
        format!("\"{}\"", self.settings.schema)
    }
}
