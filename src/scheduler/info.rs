//! What can be seen of a job.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::Priority;

/// Names a job. As text it is `17` for a stored job and `m17` for one in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobId {
    /// Unique within its scheduler.
    Memory(u64),
    /// Unique within its queue, and the same at every attempt and after a restart.
    Stored(u64),
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(number) => write!(f, "m{number}"),
            Self::Stored(number) => write!(f, "{number}"),
        }
    }
}

impl std::str::FromStr for JobId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix('m') {
            Some(number) => number.parse().map(Self::Memory),
            None => text.parse().map(Self::Stored),
        }
    }
}

/// Where a job stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// Waiting for its time.
    Scheduled,
    /// Due, and waiting for a worker, its turn or its breaker.
    Queued,
    /// An attempt is under way.
    Running,
    /// Its last attempt returned `Ok`.
    Succeeded,
    /// It is out of attempts.
    Failed,
    /// It was cancelled.
    Cancelled,
    /// A stored job that succeeded or was cancelled, and the history no longer says which.
    Gone,
}

impl JobState {
    /// Whether the job has ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Scheduled | Self::Queued | Self::Running)
    }
}

/// What a cancel did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cancel {
    /// The job was waiting, and will not start again.
    Cancelled,
    /// An attempt had begun, and is asked to stop. It may still succeed, or have failed just
    /// before; no other attempt follows.
    Stopping,
    /// The job had already ended.
    TooLate,
}

/// How far a running job has come, in units of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobProgress {
    /// How much is done.
    pub done: u64,
    /// How much there is in all.
    pub total: u64,
}

/// A job, as it stood at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its id.
    pub id: JobId,
    /// Its kind, if it has one.
    pub kind: Option<Arc<str>>,
    /// Where it stands.
    pub state: JobState,
    /// Its priority.
    pub priority: Priority,
    /// How many attempts have begun, for this occurrence.
    pub attempts: u32,
    /// When it is or was due. `None` is a job in memory that was to run at once.
    pub due: Option<SystemTime>,
    /// Whether it is paused.
    pub paused: bool,
    /// What it last reported, if it runs in this process.
    pub progress: Option<JobProgress>,
}
