//! A store that many processes share.
//!
//! Every change is one call of a procedure in `sql/`, so a process that freezes or dies between
//! two calls holds no lock, and a pooler may give each call another connection.

mod batch;
mod call;
mod columns;
mod deferred;
mod line;
mod link;
mod queue;
mod records;
mod schema;
mod server;
mod session;
mod writer;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::Postgres;
use crate::store::{StoreError, StoreErrorKind};
use records::Records;
use server::Server;

/// The longest lease, polling interval and time for retries. Receipts are kept far longer.
const LONGEST: Duration = Duration::from_secs(3600);
const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=LONGEST;
const POLL_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=LONGEST;

/// A store that any number of processes share through PostgreSQL. Open it once in each, and clone it.
///
/// A process holds its runs and jobs under a lease that it renews in the background. When it dies
/// or freezes the lease lapses, others take its work over, and its later writes are refused.
///
/// ```no_run
/// use holdfast::postgres::{Postgres, PostgresStore};
/// use holdfast::store::{Key, Store};
///
/// let database = Postgres::connect("host=localhost user=app dbname=shop")?;
/// let store = PostgresStore::open(&database)?;
/// if let Some((claim, _record)) = store.claim(&Key::new("reports", "nightly"))? {
///     // No other process gets this key until `claim` is dropped or lost.
///     assert!(!claim.is_lost());
/// }
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct PostgresStore(Arc<Records>);

/// The settings of a [`PostgresStore`].
#[derive(Debug, Clone)]
#[must_use]
pub struct PostgresStoreBuilder {
    database: Postgres,
    settings: Settings,
}

#[derive(Debug, Clone)]
struct Settings {
    schema: String,
    lease: Duration,
    poll_interval: Duration,
    notifications: bool,
    connections: u32,
    create: bool,
}

impl PostgresStore {
    /// Opens the store in the schema `holdfast`, and creates it if it is not there.
    pub fn open(database: &Postgres) -> Result<Self, StoreError> {
        Self::builder(database).open()
    }

    /// Starts from the defaults. The store takes its connection string, TLS and timeout from
    /// `database`, but opens connections of its own.
    ///
    /// ```no_run
    /// # use {holdfast::postgres::{Postgres, PostgresStore}, std::time::Duration};
    /// # let database = Postgres::connect("host=localhost")?;
    /// let store = PostgresStore::builder(&database)
    ///     .schema("billing_work")
    ///     .lease(Duration::from_secs(60))
    ///     .open()?;
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn builder(database: &Postgres) -> PostgresStoreBuilder {
        PostgresStoreBuilder {
            database: database.clone(),
            settings: Settings {
                schema: "holdfast".to_owned(),
                lease: Duration::from_secs(12),
                poll_interval: Duration::from_secs(1),
                notifications: true,
                connections: 4,
                create: true,
            },
        }
    }
}

impl PostgresStoreBuilder {
    /// Names the schema, which the store should have to itself. The default is `holdfast`.
    ///
    /// The name is 1 to 63 lower-case ASCII letters, digits and underscores.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.settings.schema = name.into();
        self
    }

    /// Sets how long this process's work stays its own after its last heartbeat: from 100 ms to an
    /// hour, and 12 seconds by default. A longer lease rides out longer outages, and delays takeover.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Sets how often a scheduler looks for what other processes have done, notified or not: from
    /// 1 ms to an hour, and 1 second by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval;
        self
    }

    /// Sets whether schedulers use `LISTEN` and `NOTIFY` to hear of jobs before their next poll.
    /// They do by default. Turn it off behind a transaction pooler, where it cannot work.
    pub fn notifications(mut self, notifications: bool) -> Self {
        self.settings.notifications = notifications;
        self
    }

    /// Sets the most connections for reads and writes. The default is 4, opened as needed. The
    /// heartbeat has one more, and so has each scheduler that listens.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.settings.connections = connections;
        self
    }

    /// Sets whether a missing store is created, as it is by default, or is an error. Opening a
    /// store that exists and reading it write nothing.
    pub fn create(mut self, create: bool) -> Self {
        self.settings.create = create;
        self
    }

    /// Checks the settings and opens the store. Any number of processes may do so at once.
    pub fn open(self) -> Result<PostgresStore, StoreError> {
        self.settings.check().map_err(unavailable)?;
        let server = Server::new(self.database, self.settings).map_err(unavailable)?;
        let identity = schema::open(&server)?;
        Ok(PostgresStore(Arc::new(Records::new(server, identity))))
    }
}

impl Settings {
    fn check(&self) -> Result<(), String> {
        // The name is written into statements, so it may hold nothing that SQL gives a meaning.
        let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if !(1..=63).contains(&self.schema.len()) || !self.schema.bytes().all(plain) {
            return Err(format!(
                "the schema's name must be 1 to 63 lower-case letters, digits and underscores, \
                 not {:?}",
                self.schema
            ));
        }
        for (name, value, range) in [
            ("lease", self.lease, LEASES),
            ("poll interval", self.poll_interval, POLL_INTERVALS),
        ] {
            if !range.contains(&value) {
                let (least, most) = range.into_inner();
                return Err(format!(
                    "the {name} must be {least:?} to {most:?}, not {value:?}"
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.0.server().settings;
        f.debug_tuple("PostgresStore").field(settings).finish()
    }
}

fn unavailable(cause: impl Into<crate::BoxError>) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, cause)
}
