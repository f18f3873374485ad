//! What a driver must do to carry units of work.

use std::error::Error;
use std::ops::Deref;

use super::DatabaseError;

/// How far a unit is shielded from the units that run beside it.
///
/// Each level maps to one that is at least as strong. SQLite is always serializable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Isolation {
    /// Does not overwrite uncommitted changes. `READ COMMITTED` on PostgreSQL.
    Chaos,
    /// May read uncommitted changes. `READ COMMITTED` on PostgreSQL.
    ReadUncommitted,
    /// Reads only committed changes.
    #[default]
    ReadCommitted,
    /// A row that was read stays as it was read.
    RepeatableRead,
    /// Reads the database as of one moment. `REPEATABLE READ` on PostgreSQL.
    Snapshot,
    /// The result is as if the units had run one after another.
    Serializable,
}

/// The kind of transaction that a unit asks its [`Database`] for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// The weakest isolation that will do.
    pub isolation: Isolation,
    /// Whether writes are to be refused.
    pub read_only: bool,
}

/// A pool of connections to one database. Implement it to use units with another driver.
pub trait Database: Send + Sync + 'static {
    /// A pooled connection. It derefs to the driver's own type, and so does a unit.
    type Connection: Deref + Send + 'static;

    /// Takes a connection and begins a transaction on it.
    fn begin(&self, access: Access) -> Result<Self::Connection, DatabaseError>;

    /// Commits, or else leaves no transaction open.
    ///
    /// `Ok` must mean that all of the work is committed. An error must mean that none is, unless
    /// its kind is [`OutcomeUnknown`](super::DatabaseErrorKind::OutcomeUnknown).
    fn commit(&self, connection: Self::Connection) -> Result<(), DatabaseError>;

    /// Rolls back. After an error the connection must not be used again.
    fn rollback(&self, connection: Self::Connection) -> Result<(), DatabaseError>;

    /// Runs one statement of standard SQL that sets, releases or rolls back to a savepoint.
    fn execute(&self, connection: &mut Self::Connection, sql: &str) -> Result<(), DatabaseError>;

    /// Whether this is the driver's error for a serialization failure or a deadlock.
    fn is_conflict(&self, error: &(dyn Error + 'static)) -> bool {
        let _ = error;
        false
    }

    /// Names the database, if it has a single write lock. A store with the same
    /// [`location`](crate::store::Store::location) cannot write while a unit is open.
    fn location(&self) -> Option<&str> {
        None
    }
}

/// A [`Database`] that keeps markers: rows that tell, after a crash, whether a unit committed.
///
/// Sagas and steps in a unit need them. A marker is a unique key with a text, in a table that the
/// implementation creates.
pub trait Markers: Database {
    /// Creates the table if it is not there. It is called outside any unit, before each use.
    fn prepare_markers(&self) -> Result<(), DatabaseError>;

    /// Adds a marker in the connection's transaction, or gives the text of the one that is there.
    ///
    /// If another open transaction has added the key, this waits for it to end, or fails.
    fn mark(
        &self,
        connection: &mut Self::Connection,
        key: &str,
        text: &str,
    ) -> Result<Option<String>, DatabaseError>;

    /// Changes the text of a marker that is there, in the connection's transaction.
    ///
    /// Replace this if the removal can conflict with units that write other markers.
    fn rewrite_marker(
        &self,
        connection: &mut Self::Connection,
        key: &str,
        text: &str,
    ) -> Result<(), DatabaseError> {
        self.unmark(connection, key)?;
        self.mark(connection, key, text).map(drop)
    }

    /// Removes a marker in the connection's transaction.
    fn unmark(&self, connection: &mut Self::Connection, key: &str) -> Result<(), DatabaseError>;
}
