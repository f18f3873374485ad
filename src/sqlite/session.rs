//! One connection, on which nothing is committed behind a unit's back.
//!
//! SQLite may roll a transaction back by itself, on a full disk or for `OR ROLLBACK`, and then goes
//! on in autocommit mode. Two hooks notice the rollback and veto every commit but our own.

use std::cell::Cell;
use std::sync::Arc;

use rusqlite::{Connection, ErrorCode};

use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::unit_of_work::pool::Reusable;
use crate::unit_of_work::{DatabaseError, DatabaseErrorKind as Kind};

pub(super) struct Session {
    pub connection: Connection,
    watch: Arc<Watch>,
    pub discard: Cell<bool>,
}

#[derive(Default)]
struct Watch {
    committing: AtomicBool,
    rolled_back: AtomicBool,
}

impl Session {
    pub fn new(mut connection: Connection) -> Self {
        let watch = Arc::new(Watch::default());
        let (on_commit, on_rollback) = (watch.clone(), watch.clone());
        // What these take and return differs between versions of rusqlite. They fail only on a
        // connection that is borrowed from C.
        let hooked = &mut connection;
        let _ = hooked.commit_hook(Some(move || !on_commit.committing.load(Relaxed)));
        let _ = hooked.rollback_hook(Some(move || on_rollback.rolled_back.store(true, Relaxed)));
        Self {
            connection,
            watch,
            discard: Cell::new(false),
        }
    }

    pub fn begin(&self, sql: &str) -> Result<(), DatabaseError> {
        self.watch.rolled_back.store(false, Relaxed);
        self.run(sql)
            .map_err(|error| failure("cannot begin a transaction", error))
    }

    /// Runs a statement, unless the transaction is gone.
    pub fn execute(&self, sql: &str) -> Result<(), DatabaseError> {
        self.check_intact()?;
        self.run(sql)
            .map_err(|error| failure("cannot go on with the unit", error))
    }

    pub fn commit(&self) -> Result<(), DatabaseError> {
        let committed = self.check_intact().and_then(|()| {
            self.watch.committing.store(true, Relaxed);
            let committed = self.run("COMMIT");
            self.watch.committing.store(false, Relaxed);
            committed.map_err(|error| match error.sqlite_error_code() {
                // The log may hold the whole commit, which would come back after a crash.
                Some(ErrorCode::SystemIoFailure) => {
                    let doing = "the commit may or may not have reached the disk";
                    DatabaseError::caused(Kind::OutcomeUnknown, doing, error)
                }
                _ => failure("cannot commit", error),
            })
        });
        committed.inspect_err(|_| drop(self.rollback()))
    }

    pub fn rollback(&self) -> Result<(), DatabaseError> {
        if self.connection.is_autocommit() {
            return Ok(());
        }
        self.run("ROLLBACK")
            .map_err(|error| failure("cannot roll back, so the connection was closed", error))
    }

    fn check_intact(&self) -> Result<(), DatabaseError> {
        if self.connection.is_autocommit() || self.watch.rolled_back.load(Relaxed) {
            let message = "nothing was committed: SQLite has rolled the unit back, after a full \
                           disk, OR ROLLBACK, or a COMMIT or ROLLBACK sent through the driver";
            return Err(DatabaseError::new(Kind::RolledBack, message));
        }
        Ok(())
    }

    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }
}

impl Reusable for Session {
    fn is_reusable(&self) -> bool {
        !self.discard.get() && self.connection.is_autocommit()
    }
}

pub(super) fn failure(doing: impl std::fmt::Display, error: rusqlite::Error) -> DatabaseError {
    use ErrorCode::*;
    let kind = match error.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked) => Kind::Unavailable,
        Some(CannotOpen | NotADatabase | PermissionDenied | ReadOnly) => Kind::Configuration,
        _ => Kind::Other,
    };
    DatabaseError::caused(kind, doing, error)
}
