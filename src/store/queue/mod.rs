//! The queue of durable jobs: the [`Queue`] trait and what passes through it.
//!
//! The scheduler builds a queue on any [`Store`] that one process owns. A store that
//! several processes share returns its own from [`Store::queue`]. A queue
//! keeps order and ownership; every policy (retries, next occurrences, breakers) is the scheduler's.
//!
//! Times are microseconds since 1970 on the scheduler's clock, and at most `i64::MAX`.

mod exchange;
mod job;
mod records;

use std::any::Any;
use std::sync::{Arc, Weak};

pub use exchange::{Exchanged, Lease, Settle, Settlement, Want};
pub use job::{Added, Edit, Ending, Execution, Job, Priority, Standing};

pub(super) use records::{as_records, move_into_queues};

use super::{Store, StoreError, Write};

/// The store's own queue of this name, or else one built on its records.
pub(crate) fn open(store: Arc<dyn Store>, name: &str) -> Result<Arc<dyn Queue>, StoreError> {
    let own = store.queue(name)?;
    Ok(own.unwrap_or_else(|| Arc::new(records::RecordQueue::new(store, name))))
}

/// Called when a queue may have changed. It is quick, and never calls the queue.
pub type Wake = dyn Fn() + Send + Sync;

/// Durable jobs, handed out by priority and due time.
///
/// Every change is atomic, and durable when its call returns. Getting a queue from its store and
/// reading it change nothing. Calls come from many threads at once.
pub trait Queue: Send + Sync + 'static {
    /// Stores the jobs, and answers for each in order.
    ///
    /// The queue gives each an id: from 1 to `i64::MAX`, rising, never used twice. A job whose
    /// [`unique`](Job::unique) key is held, by a stored job or by an earlier one of this batch, is
    /// left out.
    fn add(&self, jobs: Vec<Job>) -> Result<Vec<Added>, StoreError>;

    /// Like [`add`](Self::add), but written inside the unit, so that the jobs exist if and only if
    /// it commits. Fails if the unit is on another database. It uses no connection but the unit's.
    fn add_within(&self, jobs: Vec<Job>, unit: &mut dyn Enlist) -> Result<Vec<Added>, StoreError>;

    /// Told the ids from [`add_within`](Self::add_within) once their unit has, or may have,
    /// committed.
    fn committed(&self, ids: &[u64]) -> Result<(), StoreError>;

    /// Stores jobs from another store as they are, ids included, and gives only higher ids from then
    /// on. None of them is running. One whose id is in use is left out, so a copy can be repeated.
    fn import(&self, jobs: Vec<Job>) -> Result<(), StoreError> {
        let _ = jobs;
        let kind = super::StoreErrorKind::Unavailable;
        Err(StoreError::new(
            kind,
            "this store's queue takes no jobs from another store",
        ))
    }

    /// Records what became of leased jobs, and then leases more, in as few commits as it can.
    ///
    /// A job can be leased when all of these hold:
    /// - the queue is not [paused](Self::set_paused), and neither is the job;
    /// - its kind is wanted, and it is due;
    /// - it is [`Waiting`](Standing::Waiting), or its lease has lapsed, which adds one to its
    ///   [`interruptions`](Job::interruptions);
    /// - among the jobs with its [`serial`](Job::serial) key that have not failed, it has the
    ///   lowest id, and no other is leased. A job whose lease lapsed keeps its turn.
    ///
    /// The highest priority goes first, then the earliest due time, then the lowest id.
    ///
    /// After an error the scheduler calls again with the same settlements. One that had taken
    /// effect after all is then stale, and refused.
    fn exchange(&self, settled: &[Settlement], want: &Want) -> Result<Exchanged, StoreError>;

    /// Whether a leased job may still start: its lease is good, and no other process has paused it
    /// more than a moment ago. Asked just before each job starts, so it should seldom need I/O.
    fn holds(&self, id: u64, fence: u64) -> bool;

    /// Shows a job to `decide` and applies its answer, with no other change in between. Returns
    /// `false` if there is no such job. `decide` is quick, and may be called again after a conflict.
    ///
    /// A job whose lease has lapsed may be shown as running, or as waiting with one more
    /// interruption. When an edit sets [`cancelled`](Job::cancelled) on a running job, the queue
    /// stops its [`Lease::stop`], in whichever process that is.
    fn edit(&self, id: u64, decide: &mut dyn FnMut(&Job) -> Edit) -> Result<bool, StoreError>;

    /// Stops or resumes all leasing, in every process and across restarts.
    fn set_paused(&self, paused: bool) -> Result<(), StoreError>;

    /// The job with this id.
    fn get(&self, id: u64) -> Result<Option<Job>, StoreError>;

    /// Up to `most` jobs with ids above `after`, lowest first.
    fn list(&self, after: u64, most: usize) -> Result<Vec<Job>, StoreError>;

    /// Up to `most` executions, of one job or of all, the last recorded first.
    fn history(&self, job: Option<u64>, most: usize) -> Result<Vec<Execution>, StoreError>;

    /// Whether any job of these kinds is running, or is waiting, not paused, and either due or not
    /// [`dormant`](Job::dormant).
    fn is_busy(&self, kinds: &[Arc<str>], now: u64) -> Result<bool, StoreError>;

    /// Has `wake` called, for as long as it lives, whenever another process may have added, changed
    /// or finished a job or let a lease lapse. The scheduler never polls, so a shared queue calls it
    /// on each notification and also at its own polling interval.
    ///
    /// A scheduler calls this once, as it starts; an inspector never does. An error refuses the
    /// scheduler.
    fn watch(&self, wake: Weak<Wake>) -> Result<(), StoreError>;
}

/// An open database transaction that jobs can be scheduled in. A unit of work is one.
pub trait Enlist {
    /// Writes records of `store` as part of this transaction. Fails if `store` keeps its records
    /// anywhere else.
    fn write_records(&mut self, store: &dyn Store, batch: Vec<Write>) -> Result<(), StoreError>;

    /// The driver's connection, for a queue that has tables of its own: a `postgres::Client`, say.
    fn connection(&mut self) -> Option<&mut dyn Any>;

    /// Calls `hook` after the commit, also when its outcome is unknown, and once the transaction
    /// holds no lock. Calling it after a rollback does no harm.
    fn after_commit(&mut self, hook: Box<dyn FnOnce() + Send>);
}
