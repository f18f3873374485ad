//! One open database transaction.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Access, Database, DatabaseError, DatabaseErrorKind};
use crate::error::catch;

/// One open transaction on a pooled connection. It rolls back unless it is committed.
///
/// A unit derefs to the driver's connection, so repositories borrow it and use the driver's own
/// API. They must not begin or end transactions through that API: use [`nested`](Self::nested).
#[must_use = "a unit rolls back when it is dropped"]
pub struct Unit<B: Database> {
    database: Arc<B>,
    /// `None` only while the unit is being consumed.
    connection: Option<B::Connection>,
    after_commit: Vec<Hook>,
    depth: u32,
    /// A nested unit could not be rolled back, so committing might keep its work.
    spoiled: bool,
}

struct Hook {
    call: Box<dyn FnOnce() + Send>,
    /// It is called when the commit's outcome is unknown, too.
    if_unknown: bool,
}

impl Hook {
    fn call(self) {
        if catch(self.call).is_err() {
            log::error!("an after-commit hook panicked");
        }
    }
}

const OPEN: &str = "a unit has its connection until it is consumed";

impl<B: Database> Unit<B> {
    pub(super) fn begin(database: &Arc<B>, access: Access) -> Result<Self, DatabaseError> {
        Ok(Self {
            connection: Some(database.begin(access)?),
            database: database.clone(),
            after_commit: Vec::new(),
            depth: 0,
            spoiled: false,
        })
    }

    /// Commits, gives the connection back, and then calls the [hooks](Self::after_commit).
    ///
    /// After an error nothing is committed, unless its kind is
    /// [`OutcomeUnknown`](DatabaseErrorKind::OutcomeUnknown).
    pub fn commit(mut self) -> Result<(), DatabaseError> {
        self.commit_in_place()?;
        self.call_hooks();
        Ok(())
    }

    /// Rolls back. Dropping the unit does the same, but cannot return an error.
    pub fn rollback(mut self) -> Result<(), DatabaseError> {
        self.database.rollback(self.connection.take().expect(OPEN))
    }

    /// Calls `hook` once the unit has committed, after the hooks that were added earlier.
    ///
    /// It is dropped uncalled if the unit, or the nested unit that added it, rolls back. A crash
    /// can lose it: for work that must follow a commit, schedule a job in the unit.
    pub fn after_commit(&mut self, hook: impl FnOnce() + Send + 'static) {
        self.after_commit.push(Hook {
            call: Box::new(hook),
            if_unknown: false,
        });
    }

    /// Like `after_commit`, and also calls the hook if the commit's outcome is unknown.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn after_possible_commit(&mut self, call: Box<dyn FnOnce() + Send>) {
        self.after_commit.push(Hook {
            call,
            if_unknown: true,
        });
    }

    /// Runs `work` under a savepoint. If it fails or panics, only its own changes are rolled back,
    /// and this unit can go on.
    pub fn nested<T, E: From<DatabaseError>>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let name = format!("holdfast_{}", self.depth);
        self.control(&format!("SAVEPOINT {name}"))?;
        self.depth += 1;
        let hooks = self.after_commit.len();
        let mut savepoint = Savepoint {
            unit: self,
            name,
            hooks,
            released: false,
        };
        let value = work(savepoint.unit)?;
        savepoint.release()?;
        Ok(value)
    }

    /// Sets a savepoint that lasts, and gives what [`rewind`](Self::rewind) needs.
    pub(super) fn mark(&mut self) -> Result<usize, DatabaseError> {
        self.control("SAVEPOINT holdfast_mark")?;
        Ok(self.after_commit.len())
    }

    /// Rolls back to the last mark.
    pub(super) fn rewind(&mut self, hooks: usize) -> Result<(), DatabaseError> {
        self.after_commit.truncate(hooks);
        self.control("ROLLBACK TO SAVEPOINT holdfast_mark")
    }

    /// The database and the connection, for statements of the library's own.
    pub(crate) fn parts(&mut self) -> (&B, &mut B::Connection) {
        (&self.database, self.connection.as_mut().expect(OPEN))
    }

    /// Commits without calling the hooks. Only `call_hooks` may follow.
    pub(super) fn commit_in_place(&mut self) -> Result<(), DatabaseError> {
        let connection = self.connection.take().expect(OPEN);
        if self.spoiled {
            let _ = self.database.rollback(connection);
            let message = "nothing was committed, because a nested unit could not be rolled back";
            return Err(DatabaseError::new(DatabaseErrorKind::RolledBack, message));
        }
        self.database.commit(connection).inspect_err(|error| {
            if error.kind() == DatabaseErrorKind::OutcomeUnknown {
                self.after_commit
                    .extract_if(.., |hook| hook.if_unknown)
                    .for_each(Hook::call);
            }
        })
    }

    pub(super) fn call_hooks(mut self) {
        self.after_commit.drain(..).for_each(Hook::call);
    }

    fn control(&mut self, sql: &str) -> Result<(), DatabaseError> {
        let (database, connection) = self.parts();
        database.execute(connection, sql)
    }
}

/// Rolls a nested unit back, unless it was released.
struct Savepoint<'a, B: Database> {
    unit: &'a mut Unit<B>,
    name: String,
    hooks: usize,
    released: bool,
}

impl<B: Database> Savepoint<'_, B> {
    fn release(&mut self) -> Result<(), DatabaseError> {
        self.unit
            .control(&format!("RELEASE SAVEPOINT {}", self.name))?;
        self.released = true;
        Ok(())
    }
}

impl<B: Database> Drop for Savepoint<'_, B> {
    fn drop(&mut self) {
        self.unit.depth -= 1;
        if !self.released {
            let undone = self
                .unit
                .control(&format!("ROLLBACK TO SAVEPOINT {}", self.name));
            self.unit.spoiled |= undone.and_then(|()| self.release()).is_err();
            self.unit.after_commit.truncate(self.hooks);
        }
    }
}

impl<B: Database> Drop for Unit<B> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            // A connection that cannot roll back is closed, which rolls back too.
            let _ = self.database.rollback(connection);
        }
    }
}

impl<B: Database> Deref for Unit<B> {
    type Target = <B::Connection as Deref>::Target;

    fn deref(&self) -> &Self::Target {
        self.connection.as_ref().expect(OPEN)
    }
}

impl<B: Database<Connection: DerefMut>> DerefMut for Unit<B> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.connection.as_mut().expect(OPEN)
    }
}

impl<B: Database> fmt::Debug for Unit<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unit")
            .field("depth", &self.depth)
            .finish_non_exhaustive()
    }
}
