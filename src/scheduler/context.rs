//! What a running job is given.

use std::sync::Arc;
use std::time::Duration;

use super::control::{Control, ProgressListener};
use super::engine::Engine;
use super::{JobId, JobProgress, Scheduler};
use crate::{BoxError, StopToken};

/// What a running job can ask and tell.
pub struct JobContext<'a> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) control: &'a Control,
    /// A stored job's lease has the token, which the queue stops too.
    pub(super) lease: Option<&'a StopToken>,
    pub(super) listener: Option<&'a ProgressListener>,
}

#[derive(Debug, thiserror::Error)]
#[error("the job snoozed for {0:?}")]
pub(super) struct Snooze(pub Duration);

impl JobContext<'_> {
    /// The job's id. A stored job's is the same after a crash, so it serves as an idempotency key.
    pub fn id(&self) -> JobId {
        self.control.id()
    }

    /// Which attempt of this occurrence this is, from 1. Every start counts here, also those that
    /// the retry limit does not count.
    pub fn attempt(&self) -> u32 {
        self.control.attempts()
    }

    /// Whether the job is asked to stop, by a cancel or a shutdown. Return any error to do so.
    pub fn is_cancelled(&self) -> bool {
        self.control.is_stopped() || self.lease.is_some_and(StopToken::is_stopped)
    }

    /// The same request as a token, to wait on or to pass to other threads.
    pub fn stop_token(&self) -> StopToken {
        self.lease.cloned().unwrap_or_else(|| self.control.token())
    }

    /// Reports how far the job has come, to its handle, its listener and snapshots.
    pub fn progress(&self, done: u64, total: u64) {
        let progress = JobProgress { done, total };
        self.control.set_progress(progress);
        if let Some(listener) = self.listener {
            listener(progress);
        }
    }

    /// An error to return, which runs the job again after `wait` and spends no attempt.
    ///
    /// ```
    /// # use {holdfast::Scheduler, std::time::Duration};
    /// # let scheduler = Scheduler::builder().build()?;
    /// let job = scheduler.job(|cx| match cx.attempt() {
    ///     1 => Err(cx.snooze(Duration::from_millis(1))),
    ///     attempt => Ok(attempt),
    /// });
    /// assert_eq!(job.schedule()?.join()?, 2);
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    #[must_use = "return it as the job's error"]
    pub fn snooze(&self, wait: Duration) -> BoxError {
        Box::new(Snooze(wait))
    }

    /// The scheduler, to schedule more jobs. Unlike a clone of it, this does not keep it running.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler::borrowing(self.engine)
    }
}

impl std::fmt::Debug for JobContext<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JobContext")
            .field("id", &self.id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
