//! Where units come from, and the task that commits or rolls back.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Access, Database, DatabaseError, DatabaseErrorKind, Isolation, Unit};
use crate::clock::{self, Clock};
use crate::error::{Marked, chain};
use crate::retry::Verdict;
use crate::{BoxError, Retry};

/// Makes [`Unit`]s on one database, at one isolation level. Clones share the database's pool.
///
/// ```
/// # #[cfg(feature = "sqlite")] {
/// use holdfast::sqlite::Sqlite;
/// use holdfast::unit_of_work::UnitFactory;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// let units = UnitFactory::new(Sqlite::open(path)?);
/// let order = units.run(|unit| {
///     unit.execute("CREATE TABLE orders (item TEXT)", [])?;
///     unit.execute("INSERT INTO orders VALUES (?1)", ["rope"])?;
///     Ok(unit.last_insert_rowid())
/// })?;
/// assert_eq!(order, 1);
/// # }
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub struct UnitFactory<B> {
    pub(super) database: Arc<B>,
    pub(super) access: Access,
    retry: Retry,
    clock: Arc<dyn Clock>,
}

impl<B: Database> UnitFactory<B> {
    /// A factory of units that may write, at [`Isolation::ReadCommitted`].
    pub fn new(database: B) -> Self {
        Self {
            database: Arc::new(database),
            access: Access::default(),
            retry: Retry::times(10).backoff(Duration::from_millis(2), Duration::from_secs(1)),
            clock: clock::system(),
        }
    }

    /// Sets the isolation level.
    #[must_use]
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.access.isolation = isolation;
        self
    }

    /// Makes units that refuse to write. On SQLite they run beside each other and beside a writer.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.access.read_only = true;
        self
    }

    /// Sets how [`run`](Self::run) retries a conflict. The default is ten retries, after waits that
    /// double from 2 ms up to a second.
    #[must_use]
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = retry;
        self
    }

    /// Sets the clock for the waits between retries.
    #[must_use]
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// The database that the units are on.
    pub fn database(&self) -> &B {
        &self.database
    }

    /// Takes a connection and begins a unit.
    pub fn begin(&self) -> Result<Unit<B>, DatabaseError> {
        Unit::begin(&self.database, self.access)
    }

    /// Runs `task` in a new unit: commits and returns its value, or rolls back and returns its
    /// error. A unit that cannot begin or commit gives a [`DatabaseError`].
    ///
    /// After a serialization failure or a deadlock the whole task runs again in a new unit, so it
    /// should change nothing but the database. No other error is retried.
    pub fn run<T>(
        &self,
        mut task: impl FnMut(&mut Unit<B>) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        self.retry_conflicts(|| {
            let mut unit = self.begin()?;
            let value = task(&mut unit)?;
            unit.commit()?;
            Ok(value)
        })
    }

    pub(super) fn retry_conflicts<T>(
        &self,
        attempt: impl FnMut() -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        self.retry.run_with(&*self.clock, attempt, |error| {
            match self.is_conflict(&**error) {
                true => Verdict::Transient,
                false => Verdict::Permanent,
            }
        })
    }

    pub(super) fn is_conflict(&self, error: &(dyn Error + 'static)) -> bool {
        if let Some(marked) = error.downcast_ref::<Marked>() {
            return !marked.permanent && self.is_conflict(&*marked.error);
        }
        // A `DatabaseError` has already judged the driver's error beneath it.
        let verdict = chain(error).find_map(|error| match error.downcast_ref::<DatabaseError>() {
            Some(error) => Some(error.kind() == DatabaseErrorKind::Conflict),
            None => self.database.is_conflict(error).then_some(true),
        });
        verdict.unwrap_or(false)
    }
}

impl<B> Clone for UnitFactory<B> {
    fn clone(&self) -> Self {
        Self {
            database: self.database.clone(),
            clock: self.clock.clone(),
            ..*self
        }
    }
}

impl<B> fmt::Debug for UnitFactory<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnitFactory")
            .field("access", &self.access)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
