//! Looking at stored jobs and changing them, with or without a scheduler.

use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::Durable;
use super::notes::{NEVER, Notes, is_recurring};
use crate::clock::{from_micros, to_micros};
use crate::scheduler::policy::Tally;
use crate::scheduler::{Cancel, JobId, JobInfo, JobState, Scheduler, SchedulerError, check_name};
use crate::store::queue::{self, Edit, Ending, Job, Queue, Standing};
use crate::store::{Store, StoreError};
use crate::sync::atomic::Ordering;

/// The jobs of one queue in a store: list them, read their history, and retry or discard them.
///
/// Reading changes nothing in the store. On a store that one process owns, changes go through
/// [`Scheduler::stored`] while that scheduler lives.
///
/// ```
/// use holdfast::scheduler::{JobState, StoredJobs};
///
/// # let journal = holdfast::store::MemoryStore::new();
/// let jobs = StoredJobs::open(journal, "default")?;
/// for job in jobs.list()? {
///     if job.info.state == JobState::Failed {
///         println!("{}: {:?}", job.info.id, job.error);
///         jobs.retry(job.info.id)?;
///     }
/// }
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct StoredJobs(Source);

#[derive(Clone)]
enum Source {
    Queue(Arc<dyn Queue>),
    Scheduler(Weak<Durable>),
}

/// A stored job, as it stood at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoredJob {
    /// What every job has.
    pub info: JobInfo,
    /// Its payload, as RON.
    pub payload: Arc<str>,
    /// Its unique key, until it fails or is cancelled, or a recurring job takes the key.
    pub unique: Option<Arc<str>>,
    /// Its serial key.
    pub serial: Option<Arc<str>>,
    /// Whether it has a period or a cron expression.
    pub recurring: bool,
    /// The message of its last attempt's error.
    pub error: Option<String>,
}

/// One attempt of a durable job, or its cancellation, in the history.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Execution {
    /// The job.
    pub job: JobId,
    /// Its kind.
    pub kind: Arc<str>,
    /// Which attempt it was, from 1; or 0 if none was made.
    pub attempt: u32,
    /// When it started.
    pub started: SystemTime,
    /// When it ended.
    pub ended: SystemTime,
    /// `Succeeded`, `Failed` or `Cancelled`.
    pub state: JobState,
    /// The error's message, cut to 500 characters.
    pub error: Option<String>,
}

impl Scheduler {
    /// The jobs in this scheduler's store, failed ones and those of unknown kinds included.
    pub fn stored(&self) -> Result<StoredJobs, SchedulerError> {
        Ok(StoredJobs::of(Arc::downgrade(&Durable::of(&self.engine)?)))
    }
}

/// A count that every queue can take, and that no list reaches.
const ALL: usize = u32::MAX as usize;

/// No stored job has the id 0.
fn number(id: JobId) -> u64 {
    match id {
        JobId::Stored(number) if number <= NEVER => number,
        _ => 0,
    }
}

impl StoredJobs {
    /// The queue with this [name](crate::scheduler::SchedulerBuilder::name), which is `"default"`
    /// unless its scheduler was given another. It runs nothing.
    pub fn open(store: impl Store, name: &str) -> Result<Self, SchedulerError> {
        check_name("a scheduler's name", name)?;
        Ok(Self(Source::Queue(queue::open(Arc::new(store), name)?)))
    }

    pub(super) fn of(durable: Weak<Durable>) -> Self {
        Self(Source::Scheduler(durable))
    }

    /// Every job, in order of id.
    pub fn list(&self) -> Result<Vec<StoredJob>, SchedulerError> {
        self.page(None, ALL)
    }

    /// Up to `most` jobs in order of id, from the first or else from the one that follows `after`.
    pub fn page(
        &self,
        after: Option<JobId>,
        most: usize,
    ) -> Result<Vec<StoredJob>, SchedulerError> {
        self.read(|queue, now| {
            let jobs = queue.list(after.map_or(0, number), most.min(ALL))?;
            Ok(jobs.into_iter().map(|job| describe(job, now)).collect())
        })
    }

    /// One job, unless it has succeeded or was cancelled.
    pub fn get(&self, id: JobId) -> Result<Option<StoredJob>, SchedulerError> {
        self.read(|queue, now| Ok(queue.get(number(id))?.map(|job| describe(job, now))))
    }

    /// Where a job stands, or how the history says that it ended.
    pub fn state(&self, id: JobId) -> Result<JobState, SchedulerError> {
        if let Some(job) = self.get(id)? {
            return Ok(job.info.state);
        }
        let last = self.history_of(id, 1)?.pop().map(|last| last.state);
        let ended = last.filter(|state| *state != JobState::Failed);
        Ok(ended.unwrap_or(JobState::Gone))
    }

    /// Up to `most` executions, the last first.
    pub fn history(&self, most: usize) -> Result<Vec<Execution>, SchedulerError> {
        self.executions(None, most)
    }

    /// Up to `most` executions of one job, the last first.
    pub fn history_of(&self, id: JobId, most: usize) -> Result<Vec<Execution>, SchedulerError> {
        self.executions(Some(number(id)), most)
    }

    /// Cancels a job and all its later occurrences. A running attempt is asked to stop, in whichever
    /// process it is. A job that was interrupted is ended by the next scheduler that handles its
    /// kind, which undoes its transaction if it has one.
    pub fn cancel(&self, id: JobId) -> Result<Cancel, SchedulerError> {
        let answer = self.edit(id, |job, now| {
            let is_unfinished = |notes: Notes| notes.run.open || notes.deaths > 0;
            let begun = job.interruptions > 0 || Notes::of(job).is_ok_and(is_unfinished);
            match job.standing {
                Standing::Failed => (Edit::Leave, Cancel::TooLate),
                Standing::Waiting if !begun => (removal(job, now), Cancel::Cancelled),
                Standing::Waiting | Standing::Running => {
                    let mut job = job.clone();
                    (job.cancelled, job.paused, job.due) = (true, false, job.due.min(now));
                    job.unique = None;
                    (Edit::Replace(job), Cancel::Stopping)
                }
            }
        });
        Ok(answer?.unwrap_or(Cancel::TooLate))
    }

    /// Starts no attempt of a job, in any process and across restarts, until it is resumed. Returns
    /// `false` if it has ended. It takes up to a second to reach another process.
    pub fn pause(&self, id: JobId) -> Result<bool, SchedulerError> {
        self.set_paused(id, true)
    }

    /// Takes a pause back. Returns `false` if the job has ended.
    pub fn resume(&self, id: JobId) -> Result<bool, SchedulerError> {
        self.set_paused(id, false)
    }

    /// Gives a failed job all its attempts again, starting now. Returns `false` for any other job.
    pub fn retry(&self, id: JobId) -> Result<bool, SchedulerError> {
        self.edit_if(id, |job, now| {
            let mut notes = Notes::of(job).unwrap_or_default();
            notes.tally = Tally::default();
            // A job with no kind is a record that could not be read, which must stay as it is.
            (job.standing == Standing::Failed && !job.kind.is_empty()).then(|| {
                Edit::Replace(Job {
                    standing: Standing::Waiting,
                    priority: notes.priority.take().unwrap_or(job.priority),
                    due: now,
                    dormant: false,
                    paused: false,
                    cancelled: false,
                    notes: notes.text(),
                    ..job.clone()
                })
            })
        })
    }

    /// Removes a job, failed or waiting, and undoes nothing. Returns `false` if it is running or gone.
    pub fn discard(&self, id: JobId) -> Result<bool, SchedulerError> {
        self.edit_if(id, |job, now| {
            (job.standing != Standing::Running).then(|| removal(job, now))
        })
    }

    /// Starts no job of this queue, in any process and across restarts, until
    /// [`resume_all`](Self::resume_all). It takes up to a second to reach another process.
    pub fn pause_all(&self) -> Result<(), SchedulerError> {
        self.change(|queue, _| queue.set_paused(true))
            .inspect(|()| self.recall())
    }

    /// Takes back [`pause_all`](Self::pause_all). Jobs that were paused singly stay paused.
    pub fn resume_all(&self) -> Result<(), SchedulerError> {
        self.change(|queue, _| queue.set_paused(false))
    }

    /// Keeps the jobs that this process has leased ahead from starting.
    fn recall(&self) {
        if let Source::Scheduler(durable) = &self.0 {
            (durable.upgrade()).map(|durable| durable.pauses.fetch_add(1, Ordering::SeqCst));
        }
    }

    fn set_paused(&self, id: JobId, paused: bool) -> Result<bool, SchedulerError> {
        let answer = self.edit(id, |job, _| {
            if job.standing == Standing::Failed || job.cancelled {
                return (Edit::Leave, None);
            }
            let is_leased = job.standing == Standing::Running && paused && !job.paused;
            (
                Edit::Replace(Job {
                    paused,
                    ..job.clone()
                }),
                Some(is_leased),
            )
        });
        let recalled = answer?.flatten();
        if recalled == Some(true) {
            self.recall();
        }
        Ok(recalled.is_some())
    }

    fn executions(&self, job: Option<u64>, most: usize) -> Result<Vec<Execution>, SchedulerError> {
        let history = self.read(|queue, _| queue.history(job, most.min(ALL)))?;
        Ok(history.into_iter().map(Execution::from_stored).collect())
    }

    fn edit_if(
        &self,
        id: JobId,
        decide: impl Fn(&Job, u64) -> Option<Edit>,
    ) -> Result<bool, SchedulerError> {
        let answer = self.edit(id, |job, now| match decide(job, now) {
            Some(edit) => (edit, true),
            None => (Edit::Leave, false),
        });
        Ok(answer?.unwrap_or(false))
    }

    fn edit<T>(
        &self,
        id: JobId,
        decide: impl Fn(&Job, u64) -> (Edit, T),
    ) -> Result<Option<T>, SchedulerError> {
        self.change(|queue, now| {
            let mut last = None;
            let found = queue.edit(number(id), &mut |job| {
                let (edit, answer) = decide(job, now);
                last = Some(answer);
                edit
            })?;
            Ok(last.filter(|_| found))
        })
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&dyn Queue, u64) -> Result<T, StoreError>,
    ) -> Result<T, SchedulerError> {
        let answer = self.read(change);
        if let Source::Scheduler(durable) = &self.0 {
            durable.upgrade().inspect(|durable| (durable.wake)());
        }
        answer
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&dyn Queue, u64) -> Result<T, StoreError>,
    ) -> Result<T, SchedulerError> {
        Ok(match &self.0 {
            Source::Queue(queue) => read(&**queue, to_micros(SystemTime::now()))?,
            Source::Scheduler(durable) => {
                let durable = durable.upgrade().ok_or(SchedulerError::ShutDown)?;
                read(&*durable.queue, durable.now())?
            }
        })
    }
}

fn removal(job: &Job, now: u64) -> Edit {
    Edit::Remove(queue::Execution {
        job: job.id,
        kind: job.kind.clone(),
        attempt: 0,
        started: now,
        ended: now,
        ending: Ending::Cancelled,
        error: None,
    })
}

fn describe(job: Job, now: u64) -> StoredJob {
    let notes = Notes::of(&job).unwrap_or_default();
    let readable = !job.kind.is_empty();
    let unreadable = || (!readable).then(|| "the job's record cannot be read".to_owned());
    StoredJob {
        info: JobInfo {
            id: JobId::Stored(job.id),
            kind: readable.then(|| job.kind.clone()),
            state: match job.standing {
                Standing::Waiting if job.due > now => JobState::Scheduled,
                Standing::Waiting => JobState::Queued,
                Standing::Running => JobState::Running,
                Standing::Failed => JobState::Failed,
            },
            priority: notes.priority.unwrap_or(job.priority),
            attempts: notes.attempts(&job),
            due: Some(from_micros(job.due)),
            paused: job.paused,
            progress: None,
        },
        recurring: is_recurring(&job),
        error: notes.error.or_else(unreadable),
        payload: job.payload,
        unique: job.unique,
        serial: job.serial,
    }
}

impl Execution {
    fn from_stored(stored: queue::Execution) -> Self {
        Self {
            job: JobId::Stored(stored.job),
            kind: stored.kind,
            attempt: stored.attempt,
            started: from_micros(stored.started),
            ended: from_micros(stored.ended),
            state: match stored.ending {
                Ending::Succeeded => JobState::Succeeded,
                Ending::Failed => JobState::Failed,
                Ending::Cancelled => JobState::Cancelled,
            },
            error: stored.error,
        }
    }
}

impl std::fmt::Debug for StoredJobs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredJobs").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for StoredJob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredJob")
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}
