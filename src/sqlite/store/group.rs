//! Group commit: the batches that arrive during one commit share the next.

use std::sync::{Arc, Weak};

use super::{store_error, tables};
use crate::error::catch;
use crate::executor::{Executor, Pool};
use crate::sqlite::Sqlite;
use crate::sqlite::database::Shared;
use crate::sqlite::session::{Session, failure};
use crate::store::{Completion, StoreError, StoreErrorKind, Write};
use crate::sync::{Condvar, Mutex};
use crate::unit_of_work::DatabaseError;

/// Writes that stand or fall together.
pub(super) struct Batch {
    pub writes: Vec<Write>,
    pub lazy: bool,
}

pub(super) struct Committer {
    /// The store holds it until `close` returns. The thread lingers, and must not keep the file open.
    database: Weak<Shared>,
    queue: Mutex<Queue>,
    idle: Condvar,
    thread: Pool,
}

#[derive(Default)]
struct Queue {
    /// Someone is committing, and will see to `waiting` afterwards.
    busy: bool,
    waiting: Vec<(Batch, Completion)>,
}

impl Committer {
    pub fn new(database: &Sqlite) -> Arc<Self> {
        Arc::new(Self {
            database: Arc::downgrade(&database.0),
            queue: Mutex::default(),
            idle: Condvar::new(),
            thread: Pool::new("holdfast-sqlite", 1),
        })
    }

    /// A lone caller commits on its own thread.
    pub fn write(self: &Arc<Self>, batch: Batch) -> Result<(), StoreError> {
        if std::mem::replace(&mut self.queue.lock().busy, true) {
            return self.join_group(batch);
        }
        let result = self.commit(&[batch]);
        if self.has_more() {
            self.drain_elsewhere();
        }
        result
    }

    pub fn submit(self: &Arc<Self>, batch: Batch, done: Completion) {
        let mut queue = self.queue.lock();
        queue.waiting.push((batch, done));
        if !std::mem::replace(&mut queue.busy, true) {
            drop(queue);
            self.drain_elsewhere();
        }
    }

    /// Returns once every batch is committed.
    pub fn close(&self) {
        if self.in_completion() {
            self.commit_waiting();
        } else {
            self.idle
                .wait_while(&mut self.queue.lock(), |queue| queue.busy);
        }
    }

    fn join_group(self: &Arc<Self>, batch: Batch) -> Result<(), StoreError> {
        let answer = Arc::new((Mutex::new(None), Condvar::new()));
        let reply = answer.clone();
        let done = move |result| {
            *reply.0.lock() = Some(result);
            reply.1.notify_one();
        };
        self.submit(batch, Box::new(done));
        if self.in_completion() {
            self.commit_waiting();
        }
        let mut result = answer.0.lock();
        loop {
            match result.take() {
                Some(result) => return result,
                None => answer.1.wait(&mut result),
            }
        }
    }

    /// If so, the caller has the lead, and waiting would be waiting for itself.
    fn in_completion(&self) -> bool {
        self.thread.is_current()
    }

    /// Gives up the lead if nobody waits.
    fn has_more(&self) -> bool {
        let mut queue = self.queue.lock();
        queue.busy = !queue.waiting.is_empty();
        if !queue.busy {
            self.idle.notify_all();
        }
        queue.busy
    }

    fn drain_elsewhere(self: &Arc<Self>) {
        let this = self.clone();
        self.thread.execute(crate::executor::guarded(move |_ran| {
            while this.has_more() {
                this.commit_waiting();
            }
        }));
    }

    fn commit_waiting(&self) {
        let group = std::mem::take(&mut self.queue.lock().waiting);
        if group.is_empty() {
            return;
        }
        let (batches, completions): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let results: Vec<_> = match self.commit(&batches) {
            // A small batch, such as an undo, may still fit where the whole group did not.
            Err(error) if error.kind() == StoreErrorKind::Full && batches.len() > 1 => {
                batches.chunks(1).map(|alone| self.commit(alone)).collect()
            }
            result => vec![result; batches.len()],
        };
        // Their claims must be gone before anyone learns the result.
        drop(batches);
        for (done, result) in completions.into_iter().zip(results) {
            let _ = catch(|| done(result));
        }
    }

    fn commit(&self, batches: &[Batch]) -> Result<(), StoreError> {
        // The user's `on_connect` and SQL functions can run in here.
        let committed = catch(|| {
            let database = self.database.upgrade().expect("the store is open");
            let connection = Sqlite(database).writer()?;
            let session = connection.session();
            match batches.iter().all(|batch| batch.lazy) {
                true => without_sync(session, || transact(session, batches)),
                false => transact(session, batches),
            }
        });
        committed.map_err(StoreError::other)?.map_err(store_error)
    }
}

fn transact(session: &Session, batches: &[Batch]) -> Result<(), DatabaseError> {
    session.begin("BEGIN IMMEDIATE")?;
    match batches
        .iter()
        .try_for_each(|batch| tables::apply(&session.connection, &batch.writes))
    {
        Ok(()) => session.commit(),
        Err(error) => session.rollback().and(Err(error)),
    }
}

/// At `NORMAL` a commit is in the log, in order, and the next sync of the log covers it.
fn without_sync(
    session: &Session,
    commit: impl FnOnce() -> Result<(), DatabaseError>,
) -> Result<(), DatabaseError> {
    const NORMAL: u8 = 1;
    let connection = &session.connection;
    let failed = |error| failure("cannot set PRAGMA synchronous", error);
    let usual: u8 = connection
        .query_row("PRAGMA synchronous", [], |row| row.get(0))
        .map_err(failed)?;
    // No unit may get this connection unless the usual level is back.
    session.discard.set(true);
    connection
        .pragma_update(None, "synchronous", usual.min(NORMAL))
        .map_err(failed)?;
    let committed = commit();
    session.discard.set(
        connection
            .pragma_update(None, "synchronous", usual)
            .is_err(),
    );
    committed
}
