//! Jobs that run a transaction.
//!
//! The run is keyed by the job and owned by it, so that an attempt after a crash continues it. Its
//! result is written in the job's notes before its kept outcome is discarded: at every moment one
//! of the two says that it has ended.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::notes::RunNotes;
use super::{Handler, Held};
use crate::clock::WALL_RECHECK;
use crate::error::summary;
use crate::executor::Executor;
use crate::scheduler::engine::{deadline, park_until};
use crate::scheduler::{JobContext, Kind, SchedulerBuilder};
use crate::store::queue::Ending;
use crate::transaction::{Error, Outcome, Recovery, Report, RunError, Status, Transaction};
use crate::{BoxError, StopToken, permanent, text};

/// How often a cancelled job looks whether its overdue run has ended.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

impl SchedulerBuilder {
    /// Runs a transaction for each durable job of this kind, with the payload as its data. The
    /// transaction needs a store, usually the scheduler's own.
    ///
    /// After a crash the job continues its run, and starts no second one. A run that failed and was
    /// undone is a failed attempt, and a retry is a new run; the retry of a stuck run continues it.
    /// Cancelling the job cancels and undoes the run.
    ///
    /// ```
    /// use holdfast::scheduler::{JobState, Kind, Scheduler};
    /// use holdfast::{Step, Transaction};
    ///
    /// const CHECKOUT: Kind<u32> = Kind::new("checkout");
    /// # let journal = holdfast::store::MemoryStore::new();
    /// let checkout = Transaction::builder("checkout")
    ///     .step(Step::new("charge", |order: &mut u32, _cx| Ok(println!("charging {order}"))))
    ///     .store(journal.clone())
    ///     .build()?;
    /// let scheduler = Scheduler::builder().store(journal).transaction(&CHECKOUT, checkout).build()?;
    /// assert_eq!(scheduler.durable(&CHECKOUT, &7).schedule()?.wait()?, JobState::Succeeded);
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn transaction<D, I>(self, kind: &Kind<D>, transaction: Transaction<D, I>) -> Self
    where
        D: DeserializeOwned + Send + 'static,
        I: Send + Sync + 'static,
    {
        self.handler(kind.name(), Box::new(transaction))
    }
}

fn key(job: &Held) -> String {
    let (queue, id) = (&job.durable.name, job.lease.job.id);
    format!("job:{queue}:{id}:{}", job.notes.run.ended)
}

/// The error of a run that was undone. It is the step's own, so that a breaker can classify it.
fn error_of<D>(report: Report<D>) -> BoxError {
    let (outcome, message) = (report.outcome(), report.to_string());
    let died = |error: &RunError| matches!(error.downcast_ref(), Some(Error::Died(_)));
    match report.into_errors().into_iter().next() {
        Some(error) if died(&error) || error.is_permanent() => permanent(error.into_cause()),
        Some(error) if outcome == Outcome::Failed => error.into_cause(),
        _ => permanent(message),
    }
}

/// Runs or continues the job's run on this thread, while another passes a cancel on to it.
fn drive<D: Send + 'static, I>(transaction: &Transaction<D, I>, job: &Held, data: D) -> Report<D> {
    let launch = transaction.prepare(data).key(key(job)).owned();
    let (run, over) = (launch.handle(), StopToken::new());
    over.follow(&job.lease.stop);
    let (durable, id) = (std::sync::Arc::downgrade(&job.durable), job.lease.job.id);
    let (stop, woken) = (job.lease.stop.clone(), over.clone());
    job.durable.cancellers.execute(Box::new(move || {
        woken.wait();
        // A shutdown and a lost lease stop the job too, and must not undo its run.
        let cancelled = || {
            durable
                .upgrade()
                .is_some_and(|durable| durable.is_cancelled(id))
        };
        if stop.is_stopped() && run.outcome().is_none() && cancelled() {
            let cancel = run.cancel();
            let _ = cancel.inspect_err(|error| log::warn!("the run of job {id} goes on: {error}"));
        }
    }));
    let report = launch.run();
    over.stop();
    report
}

/// Discards the ended run, once its result is safe in the job's notes.
fn close<D: Send + 'static, I>(
    transaction: &Transaction<D, I>,
    job: &mut Held,
    result: Result<(), String>,
) -> Result<(), BoxError> {
    job.notes.run.result = Some(result);
    job.note()?;
    match transaction.discard(key(job)) {
        Ok(()) | Err(Error::UnknownRun(_)) => {}
        Err(error) => return Err(error.into()),
    }
    job.notes.run = RunNotes {
        ended: job.notes.run.ended + 1,
        ..RunNotes::default()
    };
    Ok(())
}

impl<D: DeserializeOwned + Send + 'static, I: Send + Sync + 'static> Handler for Transaction<D, I> {
    fn check(&self) -> Result<(), &'static str> {
        match self.status("") {
            Err(Error::NoStore(_)) => {
                Err("a transaction that jobs run needs a store, so that a job can continue its run")
            }
            _ => Ok(()),
        }
    }

    fn run(&self, job: &mut Held, cx: &JobContext) -> Result<(), BoxError> {
        if let Some(result) = job.notes.run.result.clone() {
            close(self, job, result.clone())?;
            return Ok(result?);
        }
        let data = text::decode(&job.lease.job.payload).map_err(permanent)?;
        job.notes.run.open = true;
        let mut report = drive(self, job, data);
        // A job that is retried by hand starts counting again, and so does its run.
        if report.status() == Status::SetAside && cx.attempt() == 1 {
            report = self.retry(key(job))?;
        }
        let shut_down = |error: &RunError| matches!(error.downcast_ref(), Some(Error::ShutDown));
        let result = match report.status() {
            Status::Stuck if report.errors().iter().any(shut_down) => {
                return Err(cx.snooze(WALL_RECHECK));
            }
            Status::Ended(Outcome::Success) => Ok(()),
            Status::Ended(Outcome::Failed | Outcome::Cancelled) => Err(error_of(report)),
            Status::Running | Status::Interrupted => return Err(cx.snooze(Duration::from_secs(1))),
            Status::Suspended { .. } => return Err(cx.snooze(WALL_RECHECK)),
            Status::SetAside => return Err(permanent(report.to_string())),
            Status::Stuck | Status::Ended(Outcome::Stuck) => return Err(report.to_string().into()),
        };
        close(self, job, result.as_ref().map_err(summary).copied())?;
        result
    }

    fn undo(&self, job: &mut Held) -> Result<Option<Ending>, BoxError> {
        let mut run = self.status(key(job))?;
        // A step that has outlasted its timeout keeps the run going without the job.
        while run
            .as_ref()
            .is_some_and(|run| run.status == Status::Running)
        {
            if job.durable.engine.is_closed() {
                return Ok(None);
            }
            let _ = self.cancel(key(job));
            (job.durable.engine).lending(|| park_until(deadline(LOOK_AGAIN), || false));
            run = self.status(key(job))?;
        }
        let succeeded = match (&job.notes.run.result, run) {
            (Some(result), _) => result.is_ok(),
            (None, None) => return Ok(Some(Ending::Cancelled)),
            (None, Some(run)) => {
                let mut status = run.status;
                if !matches!(status, Status::Ended(_)) {
                    let reports = self.recovery(Recovery::Undo).only(key(job)).run()?;
                    status = reports.first().map_or(status, Report::status);
                }
                match status {
                    Status::Ended(outcome) => outcome == Outcome::Success,
                    _ => return Err("the job was cancelled, but its run is stuck".into()),
                }
            }
        };
        close(
            self,
            job,
            succeeded.then_some(()).ok_or("cancelled".to_owned()),
        )?;
        Ok(Some(match succeeded {
            true => Ending::Succeeded,
            false => Ending::Cancelled,
        }))
    }
}
