//! What the scheduler writes in a stored job's notes and plan.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::DataError;
use crate::scheduler::Priority;
use crate::scheduler::plan::Plan;
use crate::scheduler::policy::Tally;
use crate::store::queue::{Edit, Job, Standing};
use crate::text::{self, is_default};

/// The latest time that a queue takes, which stands for never.
pub(super) const NEVER: u64 = i64::MAX.cast_unsigned();

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    #[serde(skip_serializing_if = "is_default")]
    pub tally: Tally,
    /// Attempts that were begun under suspicion and have not ended.
    #[serde(skip_serializing_if = "is_default")]
    pub deaths: u32,
    /// Its own priority, while it is put last after a failed trial.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<Priority>,
    /// The last error's message.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: RunNotes,
}

/// Ties a job to the run of its transaction.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RunNotes {
    /// How many of its runs have ended and been discarded.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: u64,
    /// A run may be stored that has not ended.
    #[serde(skip_serializing_if = "is_default")]
    pub open: bool,
    /// The result of a run that may not have been discarded yet.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<Result<(), String>>,
    /// That result is an error which no retry can help.
    #[serde(skip_serializing_if = "is_default")]
    pub permanent: bool,
}

impl Notes {
    pub fn of(job: &Job) -> Result<Self, DataError> {
        match job.notes.is_empty() {
            true => Ok(Self::default()),
            false => text::decode(&job.notes),
        }
    }

    pub fn text(&self) -> Arc<str> {
        text::own(self)
    }

    /// How many attempts of this occurrence have been recorded, the running one included.
    pub fn attempts(&self, job: &Job) -> u32 {
        let running = job.standing == Standing::Running;
        let unsettled = job.interruptions.saturating_add(running.into());
        self.tally.attempts.saturating_add(unsettled)
    }
}

pub(super) fn plan_of(job: &Job) -> Result<Option<Plan>, DataError> {
    let plan = (!job.plan.is_empty()).then(|| text::decode(&job.plan));
    plan.transpose()
}

/// A plan that cannot be read is a cron expression, in a build without that feature.
pub(super) fn is_recurring(job: &Job) -> bool {
    plan_of(job).map_or(true, |plan| plan.is_some_and(|plan| plan.is_endless()))
}

/// Gives a job that was put last its own priority back.
pub(super) fn restore_priority(job: &Job) -> Edit {
    let mut notes = Notes::of(job).unwrap_or_default();
    match notes.priority.take() {
        Some(priority) if job.standing == Standing::Waiting => Edit::Replace(Job {
            priority,
            notes: notes.text(),
            ..job.clone()
        }),
        _ => Edit::Leave,
    }
}
