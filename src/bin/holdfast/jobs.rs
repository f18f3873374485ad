//! Commands on durable jobs.

use holdfast::BoxError;
use holdfast::scheduler::{Execution, JobId, StoredJob, StoredJobs};
use serde_json::Value;

use crate::output::{Answer, Fields, object, time, word};
use crate::{Queue, Verb};

/// How many of a job's executions `show` gives.
const HISTORY: usize = 20;

pub fn list(queue: &Queue) -> Result<Answer, BoxError> {
    let jobs = StoredJobs::open(queue.place.open(false)?, &queue.name)?.list()?;
    Ok(Answer::Table {
        columns: &["id", "kind", "state", "priority", "due", "attempts", "why"],
        rows: jobs.iter().map(fields).collect(),
        when_empty: format!("No jobs in the queue {:?}.", queue.name),
    })
}

pub fn one(verb: Verb, queue: &Queue, id: JobId) -> Result<Answer, BoxError> {
    let jobs = StoredJobs::open(queue.place.open(verb != Verb::Show)?, &queue.name)?;
    let missing = || {
        format!(
            "there is no job {id} in the queue {:?}; see `holdfast list jobs`",
            queue.name
        )
    };
    let job = jobs.get(id)?.ok_or_else(missing)?;
    match verb {
        Verb::Show => {
            let mut fields = fields(&job);
            fields.push(("payload", (*job.payload).into()));
            fields.push((
                "history",
                jobs.history_of(id, HISTORY)?
                    .iter()
                    .map(execution)
                    .collect(),
            ));
            Ok(Answer::Item(fields))
        }
        Verb::Retry if jobs.retry(id)? => Ok(Answer::Done(
            "The job has all its attempts again, and is due now.",
        )),
        Verb::Retry => Err(format!(
            "job {id} cannot be retried: only a failed job with a readable record can"
        )
        .into()),
        Verb::Discard if jobs.discard(id)? => {
            Ok(Answer::Done("The job is discarded. Nothing was undone."))
        }
        Verb::Discard => Err(format!("job {id} is running; wait for its attempt to end").into()),
    }
}

fn fields(job: &StoredJob) -> Fields {
    let info = &job.info;
    vec![
        ("id", info.id.to_string().into()),
        ("kind", info.kind.as_deref().into()),
        (
            "state",
            if info.paused {
                "paused".into()
            } else {
                word(info.state)
            },
        ),
        ("priority", word(info.priority)),
        ("due", info.due.map_or(Value::Null, time)),
        ("attempts", info.attempts.into()),
        ("recurring", job.recurring.into()),
        ("unique_key", job.unique.as_deref().into()),
        ("serial_key", job.serial.as_deref().into()),
        ("why", job.error.as_deref().into()),
    ]
}

fn execution(execution: &Execution) -> Value {
    object(vec![
        ("attempt", execution.attempt.into()),
        ("began", time(execution.started)),
        ("ended", time(execution.ended)),
        ("state", word(execution.state)),
        ("why", execution.error.as_deref().into()),
    ])
}
