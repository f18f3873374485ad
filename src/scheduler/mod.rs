//! The job scheduler: delays, priorities, retries and recurring jobs on a pool of workers, in
//! memory or kept in a store.
//!
//! ```
//! use holdfast::{Priority, Scheduler};
//! use std::time::Duration;
//!
//! let scheduler = Scheduler::builder().workers(4).build()?;
//! let job = scheduler.job(|_cx| Ok("thumbnail"))
//!     .delay(Duration::from_millis(10))
//!     .priority(Priority::High)
//!     .schedule()?;
//! assert_eq!(job.join()?, "thumbnail");
//! # Ok::<(), holdfast::BoxError>(())
//! ```
//!
//! A durable job has a [`Kind`] and a payload. Once it is scheduled it runs at least once, whatever
//! becomes of the process.
//!
//! ```
//! use holdfast::scheduler::{Kind, Scheduler};
//!
//! const MAIL: Kind<String> = Kind::new("mail");
//!
//! # let journal = holdfast::store::MemoryStore::new();
//! let scheduler = Scheduler::builder()
//!     .store(journal)
//!     .handle(&MAIL, |address, _cx| Ok(println!("writing to {address}")))
//!     .build()?;
//! scheduler.durable(&MAIL, &"ada@example.org".to_owned()).schedule()?;
//! scheduler.wait_all();
//! # Ok::<(), holdfast::BoxError>(())
//! ```

mod board;
mod builder;
mod context;
mod control;
#[cfg(feature = "cron")]
mod cron;
mod durable;
mod engine;
mod error;
mod info;
mod kind;
mod memory;
mod options;
mod plan;
mod policy;
mod time;

use std::sync::Arc;
use std::time::Duration;

pub use builder::SchedulerBuilder;
pub use context::JobContext;
pub use durable::{DurableHandle, Execution, InStore, StoredJob, StoredJobs};
pub use error::{JobError, SchedulerError};
pub use info::{Cancel, JobId, JobInfo, JobProgress, JobState};
pub use kind::Kind;
pub use memory::{InMemory, Job, JobControl, JobHandle};
pub use options::JobBuilder;
pub use plan::Missed;

use crate::breaker::Subscription;
pub use crate::store::queue::Priority;
use durable::Durable;
use engine::{Engine, Until, deadline};

/// Runs jobs on a pool of workers. Clones share one scheduler.
///
/// Dropping the last clone gives each job in memory that can run now one attempt, cancels the
/// others, asks running durable jobs to stop, and waits for all of that. Stored jobs stay stored.
/// [`shutdown`](Self::shutdown) does the same with a deadline.
#[derive(Clone)]
pub struct Scheduler {
    engine: Arc<Engine>,
    /// `None` in the scheduler that a job gets from its context.
    _owner: Option<Arc<Owner>>,
}

struct Owner {
    engine: Arc<Engine>,
    _durable: Option<Arc<Durable>>,
    _breaker_watches: Vec<Subscription>,
}

impl Scheduler {
    /// A builder with five workers and no store.
    pub fn builder() -> SchedulerBuilder {
        SchedulerBuilder::new()
    }

    fn owning(
        engine: Arc<Engine>,
        durable: Option<Arc<Durable>>,
        watches: Vec<Subscription>,
    ) -> Self {
        let _owner = Some(Arc::new(Owner {
            engine: engine.clone(),
            _durable: durable,
            _breaker_watches: watches,
        }));
        Self { engine, _owner }
    }

    fn borrowing(engine: &Arc<Engine>) -> Self {
        Self {
            engine: engine.clone(),
            _owner: None,
        }
    }

    /// Waits until no job is left: delayed jobs, dates and retries included, but not paused jobs or
    /// future occurrences of recurring ones. Of stored jobs it waits for the kinds that this
    /// scheduler handles or has scheduled, in whichever process they run.
    ///
    /// Called from a job, it gives up that job's worker, and waits only until no other job is
    /// running or can start in this process.
    pub fn wait_all(&self) {
        self.wait_all_until(None);
    }

    /// Like [`wait_all`](Self::wait_all), but gives `false` after `timeout` of real time.
    #[must_use = "jobs may be left"]
    pub fn wait_all_timeout(&self, timeout: Duration) -> bool {
        self.wait_all_until(deadline(timeout))
    }

    fn wait_all_until(&self, deadline: Option<Duration>) -> bool {
        let engine = &self.engine;
        if engine.is_inside() {
            return engine.wait(Until::Quiet, deadline);
        }
        let Ok(durable) = Durable::of(engine) else {
            return engine.wait(Until::Idle, deadline);
        };
        // Jobs of either sort can schedule the other, so both must be idle with none made between.
        loop {
            let made = engine.jobs_made();
            if !(engine.wait(Until::Idle, deadline) && durable.wait_idle(deadline)) {
                return false;
            }
            if made == engine.jobs_made() {
                return true;
            }
        }
    }

    /// The scheduled, queued and running jobs, in order of id, those in memory first. It reads the
    /// store if there is one, and can fail only then.
    pub fn snapshot(&self) -> Result<Vec<JobInfo>, SchedulerError> {
        let stored = match self.stored() {
            Err(SchedulerError::NoStore) => Vec::new(),
            stored => stored?.list()?,
        };
        let mut jobs = self.engine.snapshot();
        jobs.sort_unstable_by_key(|job| job.id);
        let here = jobs.split_off(jobs.partition_point(|job| matches!(job.id, JobId::Memory(_))));
        let stored = stored.into_iter().map(|job| job.info);
        jobs.extend(stored.filter(|job| !job.state.is_final()).map(|mut job| {
            let found = here.binary_search_by_key(&job.id, |job| job.id);
            job.progress = found.ok().and_then(|index| here[index].progress);
            job
        }));
        Ok(jobs)
    }

    /// Starts no more attempts in this process until [`resume`](Self::resume). Running ones go on,
    /// and jobs can still be scheduled.
    pub fn pause(&self) {
        self.engine.set_paused(true);
    }

    /// Takes a pause back.
    pub fn resume(&self) {
        self.engine.set_paused(false);
    }

    /// Does what dropping the scheduler does, for all its clones, but waits no longer than `timeout`
    /// of real time. Returns whether every attempt had ended by then.
    ///
    /// At the deadline the jobs that have not started are cancelled, and the running ones are asked
    /// to stop and left to their threads. Called from a job, it returns `false` without waiting.
    pub fn shutdown(&self, timeout: Duration) -> bool {
        shut_down(&self.engine, deadline(timeout))
    }
}

fn shut_down(engine: &Arc<Engine>, deadline: Option<Duration>) -> bool {
    engine.close();
    if engine.is_inside() {
        return false;
    }
    let ended = engine.wait(Until::Idle, deadline)
        && Durable::of(engine).map_or(true, |durable| durable.wait_stopped(deadline));
    if !ended {
        engine.abort();
    }
    ended
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !self.engine.is_aborted() {
            shut_down(&self.engine, None);
        }
    }
}

impl std::fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scheduler")
            .field("workers", &self.engine.workers)
            .finish_non_exhaustive()
    }
}

/// Leaves room for a prefix within a store's limit on keys.
const MOST_NAME_BYTES: usize = crate::store::MAX_KEY_BYTES / 2;

fn check_name(what: &'static str, name: &str) -> Result<(), SchedulerError> {
    if name.is_empty() {
        return Err(SchedulerError::Empty(what));
    }
    Ok(crate::store::check_limit(
        what,
        name.len(),
        MOST_NAME_BYTES,
    )?)
}
