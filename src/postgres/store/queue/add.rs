//! New jobs as the arguments of `insert_jobs`.

use std::sync::Arc;

use super::super::call::{Call, bigint, bytes};
use super::super::line::Line;
use super::super::link::Failure;
use super::super::writer::{Request, SHARED_BYTES};
use super::Name;
use crate::store::queue::{Added, Job, Standing};
use crate::store::{MAX_KEY_BYTES, MAX_RECORD_BYTES, StoreError, check_limit};

/// What a job costs beyond its texts, about.
const OVERHEAD: usize = 64;

pub(super) struct NewJobs {
    queue: Name,
    jobs: Vec<Job>,
    size: usize,
}

impl NewJobs {
    pub fn new(queue: &Name, jobs: Vec<Job>) -> Result<Self, StoreError> {
        let size = jobs.iter().map(checked_size).sum::<Result<_, _>>()?;
        let queue = queue.clone();
        Ok(Self { queue, jobs, size })
    }

    /// The requests are all for one queue.
    pub fn arguments(requests: &[Self], call: Call) -> Call {
        let jobs: Vec<&Job> = requests.iter().flat_map(|new| &new.jobs).collect();
        requests[0].columns(&jobs, call)
    }

    /// Sends the jobs in pieces, which is safe because an import can be repeated.
    pub fn import(&self, line: &Line) -> Result<(), Failure> {
        let mut left = self.jobs.iter().peekable();
        while left.peek().is_some() {
            let (mut jobs, mut size) = (Vec::new(), 0);
            while let Some(job) = left.next_if(|_| size < SHARED_BYTES) {
                size += OVERHEAD + job.payload.len();
                jobs.push(job);
            }
            line.send("import_jobs", |call, _| {
                self.columns(&jobs, call)
                    .column(&jobs, |job| bigint(job.id))
                    .column(&jobs, |job| job.standing == Standing::Failed)
                    .column(&jobs, |job| job.cancelled)
                    .column(&jobs, |job| bigint(job.interruptions))
            })?;
        }
        Ok(())
    }

    fn columns(&self, jobs: &[&Job], call: Call) -> Call {
        let queue = &self.queue;
        let optional = |text: &Option<Arc<str>>| text.as_deref().map(bytes);
        call.with(queue.bytes())
            .column(jobs, |job| queue.lane(&job.kind))
            .column(jobs, |job| bigint(job.due))
            .column(jobs, |job| job.priority as i64)
            .column(jobs, |job| job.paused)
            .column(jobs, |job| job.dormant)
            .column(jobs, |job| bytes(&job.kind))
            .column(jobs, |job| optional(&job.unique))
            .column(jobs, |job| optional(&job.serial))
            .column(jobs, |job| bytes(&job.plan))
            .column(jobs, |job| bytes(&job.notes))
            .column(jobs, |job| bytes(&job.payload))
    }
}

impl Request for NewJobs {
    type Answer = Vec<Added>;

    fn size(&self) -> usize {
        self.size
    }

    fn commit(line: &Line, requests: &[Self]) -> Result<Vec<Vec<Added>>, Failure> {
        let reply = line.send("add_jobs", |call, _| Self::arguments(requests, call))?;
        let mut answers = reply.answer.into_iter().map(added);
        let share = |new: &Self| answers.by_ref().take(new.jobs.len()).collect();
        Ok(requests.iter().map(share).collect())
    }
}

pub(super) fn added(answer: i64) -> Added {
    Added {
        id: answer.unsigned_abs(),
        duplicate: answer < 0,
    }
}

pub(super) fn checked_size(job: &Job) -> Result<usize, StoreError> {
    let keys = [Some(&job.kind), job.unique.as_ref(), job.serial.as_ref()];
    let keys = keys.map(|key| key.map_or(0, |key| key.len()));
    for key in keys {
        check_limit("a job's kind or key", key, MAX_KEY_BYTES)?;
    }
    let texts = job.payload.len() + job.plan.len() + job.notes.len();
    check_limit("a job", texts, MAX_RECORD_BYTES)?;
    Ok(OVERHEAD + texts + keys.iter().sum::<usize>())
}
