//! Units of work and their markers on SQLite.

use std::any::Any;

use rusqlite::OptionalExtension;

use super::session::failure;
use super::{Sqlite, SqliteConnection, store};
use crate::store::queue::Enlist;
use crate::store::{Store, StoreError, StoreErrorKind, Write};
use crate::sync::atomic::Ordering;
use crate::unit_of_work::{Access, Database, DatabaseError, Markers, Unit};

const CREATE_MARKERS: &str = "CREATE TABLE IF NOT EXISTS holdfast_markers (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID";

/// Writers take the lock as they begin and readers never need it, so there are no conflicts.
impl Database for Sqlite {
    type Connection = SqliteConnection;

    fn begin(&self, access: Access) -> Result<SqliteConnection, DatabaseError> {
        let (connection, begin) = match access.read_only {
            true => (self.reader()?, "BEGIN"),
            false => (self.writer()?, "BEGIN IMMEDIATE"),
        };
        connection.session().begin(begin)?;
        Ok(connection)
    }

    fn commit(&self, connection: SqliteConnection) -> Result<(), DatabaseError> {
        connection.session().commit()
    }

    fn rollback(&self, connection: SqliteConnection) -> Result<(), DatabaseError> {
        connection.session().rollback()
    }

    fn execute(&self, connection: &mut SqliteConnection, sql: &str) -> Result<(), DatabaseError> {
        connection.session().execute(sql)
    }

    fn location(&self) -> Option<&str> {
        Some(&self.0.path)
    }
}

impl Markers for Sqlite {
    fn prepare_markers(&self) -> Result<(), DatabaseError> {
        if !self.0.has_markers.load(Ordering::Relaxed) {
            let mut connection = self.begin(Access::default())?;
            self.execute(&mut connection, CREATE_MARKERS)?;
            self.commit(connection)?;
            self.0.has_markers.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn mark(
        &self,
        connection: &mut SqliteConnection,
        key: &str,
        text: &str,
    ) -> Result<Option<String>, DatabaseError> {
        let mark = || {
            let mut read =
                connection.prepare_cached("SELECT value FROM holdfast_markers WHERE key = ?1")?;
            let found = read.query_row([key], |row| row.get(0)).optional()?;
            if found.is_none() {
                connection
                    .prepare_cached("INSERT INTO holdfast_markers VALUES (?1, ?2)")?
                    .execute([key, text])?;
            }
            Ok(found)
        };
        mark().map_err(|error| failure("cannot write to holdfast_markers", error))
    }

    fn unmark(&self, connection: &mut SqliteConnection, key: &str) -> Result<(), DatabaseError> {
        let delete = connection.prepare_cached("DELETE FROM holdfast_markers WHERE key = ?1");
        let deleted = delete.and_then(|mut delete| delete.execute([key]));
        deleted
            .map(drop)
            .map_err(|error| failure("cannot delete from holdfast_markers", error))
    }
}

impl Enlist for Unit<Sqlite> {
    fn write_records(&mut self, store: &dyn Store, batch: Vec<Write>) -> Result<(), StoreError> {
        let (database, _) = self.parts();
        if store.location() != database.location() {
            let message = format!(
                "a job can be scheduled in a unit only if the scheduler's store is a SqliteStore \
                 in the unit's own file, {:?}",
                database.path()
            );
            return Err(StoreError::new(StoreErrorKind::Unavailable, message));
        }
        batch.iter().try_for_each(Write::check_size)?;
        self.nested(|unit| store::apply(unit, &batch))
            .map_err(store::store_error)
    }

    fn connection(&mut self) -> Option<&mut dyn Any> {
        None
    }

    fn after_commit(&mut self, hook: Box<dyn FnOnce() + Send>) {
        self.after_possible_commit(hook);
    }
}
