//! Units of work and their markers on PostgreSQL.

use std::any::Any;
use std::error::Error;

use postgres::Client;
use postgres::error::{Severity, SqlState};
use postgres::types::{ToSql, Type};

use super::{Postgres, PostgresConnection};
use crate::store::queue::Enlist;
use crate::store::{Store, StoreError, StoreErrorKind, Write};
use crate::sync::atomic::Ordering;
use crate::unit_of_work::DatabaseErrorKind as Kind;
use crate::unit_of_work::{Access, Database, DatabaseError, Isolation, Markers, Unit};

/// A bare `COMMIT` succeeds after a failed statement, and outside a transaction. `SAVEPOINT` fails
/// in both cases and stops the rest of the request, at no further round trip.
const COMMIT: &str = "SAVEPOINT holdfast; COMMIT";

/// The lock makes processes that start together take turns. Its number spells "holdmark".
const CREATE_MARKERS: &str = "
    SELECT pg_advisory_xact_lock(7525352680947020395);
    CREATE TABLE IF NOT EXISTS holdfast_markers (key text PRIMARY KEY, value text NOT NULL)";

impl Database for Postgres {
    type Connection = PostgresConnection;

    fn begin(&self, access: Access) -> Result<PostgresConnection, DatabaseError> {
        let level = match access.isolation {
            Isolation::Chaos | Isolation::ReadUncommitted | Isolation::ReadCommitted => {
                "READ COMMITTED"
            }
            Isolation::RepeatableRead | Isolation::Snapshot => "REPEATABLE READ",
            Isolation::Serializable => "SERIALIZABLE",
        };
        let mode = if access.read_only { " READ ONLY" } else { "" };
        let begin = ["BEGIN ISOLATION LEVEL ", level, mode].concat();
        // `BEGIN` doubles as the test of an idle connection. After a restart all of them are dead.
        let mut spare = self.0.limits.connections;
        loop {
            let mut connection = self.connection()?;
            // Only a clean end of the transaction makes the connection fit for the pool again.
            connection.0.discard = true;
            let Err(error) = connection.batch_execute(&begin) else {
                return Ok(connection);
            };
            if spare == 0 {
                return Err(failure("cannot begin a unit", error));
            }
            spare -= 1;
        }
    }

    fn commit(&self, mut connection: PostgresConnection) -> Result<(), DatabaseError> {
        if connection.is_closed() {
            let message = "nothing was committed: the connection was lost before the commit";
            return Err(DatabaseError::new(Kind::Unavailable, message));
        }
        let Err(error) = connection.batch_execute(COMMIT) else {
            connection.0.discard = false;
            return Ok(());
        };
        let in_doubt = [
            SqlState::TRANSACTION_RESOLUTION_UNKNOWN,
            SqlState::T_R_STATEMENT_COMPLETION_UNKNOWN,
        ];
        if ends_session(&error) || error.code().is_some_and(|state| in_doubt.contains(state)) {
            let doing = "the commit may or may not have happened, as its answer was lost";
            return Err(DatabaseError::caused(Kind::OutcomeUnknown, doing, error));
        }
        let _ = self.rollback(connection);
        Err(failure("cannot commit", error))
    }

    fn rollback(&self, mut connection: PostgresConnection) -> Result<(), DatabaseError> {
        let ended = connection.batch_execute("ROLLBACK");
        connection.0.discard = ended.is_err();
        ended.map_err(|error| failure("cannot roll back, so the connection was closed", error))
    }

    fn execute(&self, connection: &mut PostgresConnection, sql: &str) -> Result<(), DatabaseError> {
        connection
            .batch_execute(sql)
            .map_err(|error| failure("cannot go on with the unit", error))
    }

    fn is_conflict(&self, error: &(dyn Error + 'static)) -> bool {
        error.downcast_ref().is_some_and(is_conflict)
    }
}

impl Markers for Postgres {
    fn prepare_markers(&self) -> Result<(), DatabaseError> {
        if self.0.has_markers.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut connection = self.begin(Access::default())?;
        // Looking first lets a role that may not create tables use one that was made for it.
        let found = connection.query_typed(
            "SELECT WHERE to_regclass('holdfast_markers') IS NOT NULL",
            &[],
        );
        let made = found.and_then(|found| match found.is_empty() {
            true => connection.batch_execute(CREATE_MARKERS),
            false => Ok(()),
        });
        if let Err(error) = made {
            let _ = self.rollback(connection);
            return Err(failure("cannot create the table holdfast_markers", error));
        }
        self.commit(connection)?;
        self.0.has_markers.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn mark(
        &self,
        connection: &mut PostgresConnection,
        key: &str,
        text: &str,
    ) -> Result<Option<String>, DatabaseError> {
        let limit = self.timeout().as_millis().to_string();
        mark(connection, key, text, &limit).map_err(|error| match error.code() {
            Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                let doing = "an earlier unit of this step is still open on the server; recover once it has ended";
                DatabaseError::caused(Kind::Unavailable, doing, error)
            }
            _ => failure("cannot write to holdfast_markers", error),
        })
    }

    /// An `UPDATE` or `DELETE` reads the table, so serializable units would conflict over it.
    fn rewrite_marker(
        &self,
        connection: &mut PostgresConnection,
        key: &str,
        text: &str,
    ) -> Result<(), DatabaseError> {
        let upsert = "INSERT INTO holdfast_markers VALUES ($1, $2) \
                      ON CONFLICT (key) DO UPDATE SET value = $2";
        connection
            .execute_typed(upsert, &[as_text(&key), as_text(&text)])
            .map(drop)
            .map_err(|error| failure("cannot write to holdfast_markers", error))
    }

    fn unmark(&self, connection: &mut PostgresConnection, key: &str) -> Result<(), DatabaseError> {
        let removed = connection.execute_typed(
            "DELETE FROM holdfast_markers WHERE key = $1",
            &[as_text(&key)],
        );
        removed
            .map(drop)
            .map_err(|error| failure("cannot delete from holdfast_markers", error))
    }
}

impl Enlist for Unit<Postgres> {
    fn write_records(&mut self, _: &dyn Store, _: Vec<Write>) -> Result<(), StoreError> {
        let message = "a job can be scheduled in a unit only if the scheduler's store is a \
                       PostgresStore in the unit's own database";
        Err(StoreError::new(StoreErrorKind::Unavailable, message))
    }

    fn connection(&mut self) -> Option<&mut dyn Any> {
        Some::<&mut dyn Any>(&mut **self)
    }

    fn after_commit(&mut self, hook: Box<dyn FnOnce() + Send>) {
        self.after_possible_commit(hook);
    }
}

/// The insert waits for an open transaction with the same key. `limit` holds for that wait alone.
fn mark(
    client: &mut Client,
    key: &str,
    text: &str,
    limit: &str,
) -> Result<Option<String>, postgres::Error> {
    let swap = "SELECT current_setting('lock_timeout'), set_config('lock_timeout', $1, true)";
    let usual = client.query_typed_one(swap, &[as_text(&limit)])?;
    let add = "INSERT INTO holdfast_markers VALUES ($1, $2) ON CONFLICT DO NOTHING";
    let added = client.execute_typed(add, &[as_text(&key), as_text(&text)])?;
    client.query_typed_one(swap, &[as_text(&usual.try_get(0)?)])?;
    if added == 1 {
        return Ok(None);
    }
    let read = "SELECT value FROM holdfast_markers WHERE key = $1";
    client
        .query_typed_one(read, &[as_text(&key)])?
        .try_get(0)
        .map(Some)
}

fn as_text<'a>(value: &'a &str) -> (&'a (dyn ToSql + Sync), Type) {
    (value, Type::TEXT)
}

fn is_conflict(error: &postgres::Error) -> bool {
    let conflicts = [
        SqlState::T_R_SERIALIZATION_FAILURE,
        SqlState::T_R_DEADLOCK_DETECTED,
    ];
    error.code().is_some_and(|state| conflicts.contains(state))
}

/// Whether the server did anything other than refuse the request and carry on.
fn ends_session(error: &postgres::Error) -> bool {
    error
        .as_db_error()
        .is_none_or(|error| error.parsed_severity() != Some(Severity::Error))
}

fn failure(doing: &str, error: postgres::Error) -> DatabaseError {
    let (kind, why) = match error.code() {
        Some(&SqlState::IN_FAILED_SQL_TRANSACTION) => (
            Kind::RolledBack,
            ", because an earlier statement failed and its error was ignored",
        ),
        Some(&SqlState::NO_ACTIVE_SQL_TRANSACTION) => (
            Kind::OutcomeUnknown,
            ", because a COMMIT or ROLLBACK sent through the driver has already ended the unit",
        ),
        _ if is_conflict(&error) => (Kind::Conflict, ""),
        _ if ends_session(&error) => (Kind::Unavailable, ""),
        _ => (Kind::Other, ""),
    };
    DatabaseError::caused(kind, format_args!("{doing}{why}"), error)
}
