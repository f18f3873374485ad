//! A job and its executions, as a queue keeps them.

use std::fmt::Write as _;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Which of the jobs that are due runs first. `High` sorts first.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Priority {
    /// Before all others.
    High,
    /// The default.
    #[default]
    Medium,
    /// When nothing else is due.
    Low,
}

impl Priority {
    /// Every priority, in order, so that `ALL[priority as usize]` is `priority`.
    pub const ALL: [Self; 3] = [Self::High, Self::Medium, Self::Low];
}

/// Where a stored job stands. One that has succeeded or was cancelled is no longer stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// For its due time, its turn or a worker.
    #[default]
    Waiting,
    /// Leased to a scheduler.
    Running,
    /// Out of attempts, and kept until it is retried or discarded.
    Failed,
}

/// A stored job. Its texts are arbitrary, and a queue keeps them exactly.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Job {
    /// Given by the queue.
    pub id: u64,
    /// The name of the code that runs it.
    pub kind: Arc<str>,
    /// The user's payload, as RON.
    pub payload: Arc<str>,
    /// Its priority.
    pub priority: Priority,
    /// No two stored jobs of one kind have the same. It is cleared when the job fails or is cancelled.
    pub unique: Option<Arc<str>>,
    /// Jobs that share one, of whatever kind, run one at a time in order of id.
    pub serial: Option<Arc<str>>,
    /// When it repeats, in the scheduler's words. Empty if it does not.
    pub plan: Arc<str>,
    /// Where it stands.
    pub standing: Standing,
    /// It is not leased before this time.
    pub due: u64,
    /// It waits for the next occurrence of a recurring job, which nobody waits for.
    pub dormant: bool,
    /// It is not leased until it is resumed.
    pub paused: bool,
    /// A cancel was asked for, which the job's present or next holder carries out.
    pub cancelled: bool,
    /// How many of its leases have lapsed since it was last settled.
    pub interruptions: u32,
    /// The scheduler's own notes, such as the count of attempts.
    pub notes: Arc<str>,
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id)
            .field("kind", &self.kind)
            .field("standing", &self.standing)
            .field("due", &self.due)
            .finish_non_exhaustive()
    }
}

/// A queue's answer for one job that it was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Added {
    /// The new job, or else the one that holds its unique key.
    pub id: u64,
    /// Whether the job was left out because its unique key was held.
    pub duplicate: bool,
}

/// What [`Queue::edit`](super::Queue::edit) is to do with a job.
#[derive(Debug, Clone)]
pub enum Edit {
    /// Nothing.
    Leave,
    /// Stores this in its place. The id, kind and serial key are the same, and so is the unique key
    /// unless it is cleared. A running job stays running, under the same lease, and no other
    /// job becomes running.
    Replace(Job),
    /// Removes it, and adds this to the history. Never asked of a running job.
    Remove(Execution),
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It returned `Ok`.
    Succeeded,
    /// It returned an error or panicked, or the job was set aside.
    Failed,
    /// The job was cancelled or discarded.
    Cancelled,
}

/// One entry of the history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    /// The job's id.
    pub job: u64,
    /// The job's kind.
    pub kind: Arc<str>,
    /// Which attempt it was, from 1; or 0 if none was made.
    pub attempt: u32,
    /// When it started.
    pub started: u64,
    /// When it ended.
    pub ended: u64,
    /// How it ended.
    pub ending: Ending,
    /// The error's message, cut to 500 characters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Execution {
    /// Appends its RON. Every job leaves one, and RON takes longer over the names of the fields
    /// than a queue does over the rest of an empty job, so the usual entry is filled in here.
    pub(crate) fn write_to(&self, text: &mut String) {
        let Self {
            job,
            kind,
            attempt,
            started,
            ended,
            ending,
            error,
        } = self;
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
        if error.is_some() || *ending != Ending::Succeeded || !kind.bytes().all(is_plain) {
            return text.push_str(&crate::text::own(self));
        }
        let _ = write!(
            text,
            "(job:{job},kind:\"{kind}\",attempt:{attempt},started:{started},ended:{ended},ending:Succeeded)"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::{Ending, Execution};

    #[test]
    fn an_execution_is_written_as_ron_would_write_it() {
        for kind in ["mail", "it's #1", "a\"b", "a\\b", "a\nb", "é"] {
            let execution = Execution {
                job: u64::MAX,
                kind: kind.into(),
                attempt: 1,
                started: 2,
                ended: 3,
                ending: Ending::Succeeded,
                error: None,
            };
            let mut text = String::new();
            execution.write_to(&mut text);
            assert_eq!(text, *crate::text::own(&execution));
        }
    }
}
