//! Leasing jobs, and handing them back.

use std::sync::Arc;

use super::{Execution, Job, Priority};
use crate::StopToken;

/// What a scheduler has room for.
#[derive(Debug, Clone, Default)]
pub struct Want {
    /// The time that due times are compared with.
    pub now: u64,
    /// The most jobs to lease in all. It may be 0.
    pub most: usize,
    /// The kinds to lease, each with the most jobs of that kind, which is at least 1.
    pub kinds: Vec<(Arc<str>, usize)>,
    /// How many executions to keep at least. Older ones are pruned, now or soon.
    pub history: usize,
}

/// The answer to [`Queue::exchange`](super::Queue::exchange).
#[derive(Debug, Default)]
pub struct Exchanged {
    /// The jobs to run, best first.
    pub leases: Vec<Lease>,
    /// The ids of the settlements that had no effect, because their fence was stale.
    pub refused: Vec<u64>,
    /// The earliest due time after [`Want::now`] among the waiting, unpaused jobs of the wanted
    /// kinds. Too early a time does no harm. It may be left out if [`Want::most`] jobs were leased.
    pub next_due: Option<u64>,
}

/// The sole right to run a job. The queue keeps it alive until it is settled or the queue is dropped.
#[derive(Debug)]
pub struct Lease {
    /// The job, now [`Running`](super::Standing::Running).
    pub job: Job,
    /// Tells this lease from every other lease of the job.
    pub fence: u64,
    /// The queue stops it when the lease is lost, or the job is cancelled while it is leased.
    pub stop: StopToken,
}

/// What became of one leased job.
#[derive(Debug, Clone)]
pub struct Settlement {
    /// The job's id.
    pub id: u64,
    /// The lease's fence. If the job is no longer leased under it, nothing is changed.
    pub fence: u64,
    /// The change to the job.
    pub settle: Settle,
    /// An entry for the history.
    pub execution: Option<Execution>,
}

/// The change that a [`Settlement`] makes. Fields that it does not name stay as they are stored,
/// since an edit may have changed them. All but `Note` end the lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settle {
    /// Removes the job.
    Remove,
    /// The job waits again, with no interruptions.
    Again {
        /// Its due time; but 0 if the stored job is [`cancelled`](Job::cancelled).
        due: u64,
        /// Its priority.
        priority: Priority,
        /// See [`Job::dormant`].
        dormant: bool,
        /// Its notes.
        notes: Arc<str>,
    },
    /// The job has failed. Its unique key and its interruptions are cleared.
    Fail {
        /// Its notes.
        notes: Arc<str>,
    },
    /// The job was not started. It waits again, and is otherwise unchanged.
    Release,
    /// Replaces the notes. The lease goes on.
    Note {
        /// Its notes.
        notes: Arc<str>,
    },
}
