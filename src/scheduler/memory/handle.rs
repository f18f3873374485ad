//! Handles to jobs in memory.

use std::sync::Arc;
use std::time::Duration;

use super::cell::Outcome;
use crate::scheduler::board::Slot;
use crate::scheduler::control::Control;
use crate::scheduler::engine::{Engine, Work, deadline, park_until};
use crate::scheduler::{Cancel, JobError, JobId, JobProgress, JobState};

/// A job in memory, and the right to its result. Dropping it does not cancel the job.
///
/// ```
/// use holdfast::scheduler::{JobState, Scheduler};
///
/// let scheduler = Scheduler::builder().build()?;
/// let job = scheduler.job(|_cx| Ok(6 * 7)).schedule()?;
/// assert_eq!(job.wait(), JobState::Succeeded);
/// assert_eq!(job.join()?, 42);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub struct JobHandle<T> {
    engine: Arc<Engine>,
    job: Arc<dyn Outcome<T>>,
    slot: Option<Slot>,
}

/// A job in memory, without the right to its result. Unlike a [`JobHandle`] it can be cloned.
#[derive(Clone)]
pub struct JobControl {
    engine: Arc<Engine>,
    job: Arc<dyn Work>,
    slot: Option<Slot>,
}

impl<T: 'static> JobHandle<T> {
    pub(super) fn new(engine: Arc<Engine>, job: Arc<dyn Outcome<T>>, slot: Option<Slot>) -> Self {
        Self { engine, job, slot }
    }

    /// Waits for the job to end, and gives its value or its last error. With several dates, that is
    /// the last date's.
    pub fn join(self) -> Result<T, JobError> {
        self.wait();
        self.job.take().unwrap_or(Err(JobError::Cancelled))
    }

    /// A handle for another thread, such as one with a Cancel button.
    pub fn control(&self) -> JobControl {
        JobControl {
            engine: self.engine.clone(),
            job: self.job.clone(),
            slot: self.slot,
        }
    }
}

fn wait(engine: &Arc<Engine>, job: &Control, deadline: Option<Duration>) -> Option<JobState> {
    if job.ended().is_none() {
        engine.lending(|| job.while_watching(|| park_until(deadline, || job.ended().is_some())));
    }
    job.ended()
}

/// Both handles have these methods. A `Deref` would cost every job a second pair of pointers.
macro_rules! controls {
    ($name:ident $(<$value:ident>)?) => {
        impl$(<$value>)? $name$(<$value>)? {
            /// The job's id.
            pub fn id(&self) -> JobId {
                self.job.control().id()
            }

            /// Where the job stands.
            pub fn state(&self) -> JobState {
                self.engine.state_of(self.job.control())
            }

            /// What the job last reported, until it ends.
            pub fn progress(&self) -> Option<JobProgress> {
                self.job.control().progress()
            }

            /// Cancels the job and all its later occurrences. A running attempt is asked to stop.
            pub fn cancel(&self) -> Cancel {
                self.engine.cancel(self.job.control(), self.slot)
            }

            /// Starts no attempt of the job until it is resumed. Returns `false` if it has ended.
            pub fn pause(&self) -> bool {
                self.engine.set_job_paused(self.job.control(), true)
            }

            /// Takes a pause back. Returns `false` if the job has ended.
            pub fn resume(&self) -> bool {
                self.engine.set_job_paused(self.job.control(), false)
            }

            /// Waits for the job to end. A recurring job ends only when it is cancelled.
            pub fn wait(&self) -> JobState {
                loop {
                    if let Some(state) = wait(&self.engine, self.job.control(), None) {
                        return state;
                    }
                }
            }

            /// Like [`wait`](Self::wait), but gives `None` after `timeout` of real time.
            pub fn wait_timeout(&self, timeout: Duration) -> Option<JobState> {
                wait(&self.engine, self.job.control(), deadline(timeout))
            }
        }

        impl$(<$value>)? std::fmt::Debug for $name$(<$value>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.id()).finish()
            }
        }
    };
}

controls!(JobHandle<T>);
controls!(JobControl);
