//! The handle to a durable job.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{Durable, StoredJobs};
use crate::scheduler::engine::deadline;
use crate::scheduler::{Cancel, JobId, JobProgress, JobState, SchedulerError};
use crate::store::queue::Added;

/// A durable job. Dropping it does not cancel the job.
///
/// Most of its methods use the store, so keep them off a UI thread. It does not keep the store open:
/// they fail with [`ShutDown`](SchedulerError::ShutDown) once the scheduler is gone.
#[derive(Clone)]
pub struct DurableHandle {
    durable: Weak<Durable>,
    added: Added,
}

impl DurableHandle {
    pub(super) fn new(durable: &Arc<Durable>, added: Added) -> Self {
        let durable = Arc::downgrade(durable);
        Self { durable, added }
    }

    fn jobs(&self) -> StoredJobs {
        StoredJobs::of(self.durable.clone())
    }

    /// The job's id.
    pub fn id(&self) -> JobId {
        JobId::Stored(self.added.id)
    }

    /// Whether the job was stored already, under the same unique key.
    pub fn is_duplicate(&self) -> bool {
        self.added.duplicate
    }

    /// Where the job stands.
    pub fn state(&self) -> Result<JobState, SchedulerError> {
        self.jobs().state(self.id())
    }

    /// The message of its last error, while it is stored.
    pub fn error(&self) -> Result<Option<String>, SchedulerError> {
        Ok(self.jobs().get(self.id())?.and_then(|job| job.error))
    }

    /// What the job last reported, if it is running in this process. This does not use the store.
    pub fn progress(&self) -> Option<JobProgress> {
        self.durable.upgrade()?.engine.progress_of(self.id())
    }

    /// See [`StoredJobs::cancel`].
    pub fn cancel(&self) -> Result<Cancel, SchedulerError> {
        self.jobs().cancel(self.id())
    }

    /// See [`StoredJobs::pause`].
    pub fn pause(&self) -> Result<bool, SchedulerError> {
        self.jobs().pause(self.id())
    }

    /// See [`StoredJobs::resume`].
    pub fn resume(&self) -> Result<bool, SchedulerError> {
        self.jobs().resume(self.id())
    }

    /// Waits until the job's end is recorded, by whichever process runs it.
    pub fn wait(&self) -> Result<JobState, SchedulerError> {
        loop {
            if let Some(state) = self.wait_until(None)? {
                return Ok(state);
            }
        }
    }

    /// Like [`wait`](Self::wait), but gives `None` after `timeout` of real time.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Option<JobState>, SchedulerError> {
        self.wait_until(deadline(timeout))
    }

    fn wait_until(&self, deadline: Option<Duration>) -> Result<Option<JobState>, SchedulerError> {
        let durable = self.durable.upgrade().ok_or(SchedulerError::ShutDown)?;
        // A job that waits must not hold up the shutdown that would end its wait.
        let inside = durable.engine.is_inside();
        let look = || {
            let over = durable.is_stopped() || (inside && durable.engine.is_closed());
            match self.state() {
                Ok(state) if !state.is_final() => over.then_some(Err(SchedulerError::ShutDown)),
                answer => Some(answer),
            }
        };
        let wait = || durable.changes.wait(deadline, look);
        durable.engine.lending(wait).transpose()
    }
}

impl std::fmt::Debug for DurableHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DurableHandle").field(&self.id()).finish()
    }
}
