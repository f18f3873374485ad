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
use crate::error::{Marked, summary};
use crate::executor::Executor;
use crate::scheduler::engine::{deadline, park_until};
use crate::scheduler::{JobContext, Kind, SchedulerBuilder};
use crate::store::StoreErrorKind;
use crate::store::queue::Ending;
use crate::transaction::{
    Cancellation, Error, Outcome, Phase, Recovery, Report, RunError, Status, Transaction,
};
use crate::{BoxError, Retry, StopToken, permanent, text};

/// How often a cancelled job looks whether its overdue run has ended.
const LOOK_AGAIN: Retry =
    Retry::forever().backoff(Duration::from_millis(50), Duration::from_millis(500));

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
    result: &Result<(), BoxError>,
) -> Result<(), Error> {
    job.notes.run.permanent = result
        .as_ref()
        .is_err_and(|error| Marked::is_permanent(&**error));
    job.notes.run.result = Some(result.as_ref().map_err(summary).copied());
    job.note()?;
    match transaction.discard(key(job)) {
        Ok(()) | Err(Error::UnknownRun(_)) => {}
        Err(error) => return Err(error),
    }
    job.notes.run = RunNotes {
        ended: job.notes.run.ended + 1,
        ..RunNotes::default()
    };
    Ok(())
}

/// The result of a run that has ended, and that may not have been discarded yet.
fn noted_result(job: &Held) -> Option<Result<(), BoxError>> {
    let run = &job.notes.run;
    let revive = |message: String| match run.permanent {
        true => permanent(message),
        false => message.into(),
    };
    Some(run.result.clone()?.map_err(revive))
}

/// Ends the attempt with its run's result. If the run cannot be closed yet, that is no failure.
fn conclude<D: Send + 'static, I>(
    transaction: &Transaction<D, I>,
    job: &mut Held,
    cx: &JobContext,
    result: Result<(), BoxError>,
) -> Result<(), BoxError> {
    close(transaction, job, &result).map_err(|error| {
        log::warn!(
            "the run of job {} has ended, and is closed later: {error}",
            cx.id()
        );
        cx.snooze(WALL_RECHECK)
    })?;
    result
}

/// Whether it says nothing about the run, and may be gone at the next try.
fn is_passing(error: &Error) -> bool {
    match error {
        Error::Store(error) => error.kind() != StoreErrorKind::TooLarge,
        _ => matches!(error, Error::ShutDown),
    }
}

/// Undoes and closes the run, if it can. `Ended` is the status of one that is gone.
fn try_undo<D: Send + 'static, I>(
    transaction: &Transaction<D, I>,
    job: &mut Held,
) -> Result<Status, Error> {
    let ended = |succeeded| match succeeded {
        true => Status::Ended(Outcome::Success),
        false => Status::Ended(Outcome::Cancelled),
    };
    let succeeded = if let Some(result) = &job.notes.run.result {
        result.is_ok()
    } else {
        let Some(run) = transaction.status(key(job))? else {
            return Ok(ended(false));
        };
        match roll_back(transaction, &key(job), run.status)? {
            Status::Ended(outcome) => outcome == Outcome::Success,
            unended => return Ok(unended),
        }
    };
    close(
        transaction,
        job,
        &succeeded.then_some(()).ok_or("cancelled".into()),
    )?;
    Ok(ended(succeeded))
}

/// Gives the run's new status: `Interrupted` if only the store or a shutdown stopped it.
fn roll_back<D: Send + 'static, I>(
    transaction: &Transaction<D, I>,
    key: &str,
    status: Status,
) -> Result<Status, Error> {
    if matches!(status, Status::Ended(_) | Status::Running) {
        return Ok(status);
    }
    let reports = match transaction.recovery(Recovery::Undo).only(key).run() {
        // It has ended since its status was read, or its outcome cannot be read.
        Err(Error::UnknownRun(_)) => {
            let run = transaction.status(key)?;
            return Ok(run.map_or(Status::Running, |run| run.status));
        }
        reports => reports?,
    };
    let passing = |error: &RunError| {
        error.phase() == Phase::Record && error.downcast_ref().is_some_and(is_passing)
    };
    Ok(reports
        .first()
        .map_or(status, |report| match report.status() {
            Status::Stuck if report.errors().last().is_some_and(passing) => Status::Interrupted,
            status => status,
        }))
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
        if let Some(result) = noted_result(job) {
            return conclude(self, job, cx, result);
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
        conclude(self, job, cx, result)
    }

    fn interrupted(&self, job: &mut Held) {
        job.notes.run.open = true;
    }

    fn undo(&self, job: &mut Held) -> Result<Option<Ending>, BoxError> {
        let (durable, id, fence) = (job.durable.clone(), job.lease.job.id, job.lease.fence);
        let mut waits = (1..).map_while(|looks| LOOK_AGAIN.delay_after(looks));
        let mut asked = false;
        loop {
            match try_undo(self, job) {
                Ok(Status::Ended(Outcome::Success)) => return Ok(Some(Ending::Succeeded)),
                Ok(Status::Ended(_)) => return Ok(Some(Ending::Cancelled)),
                // A step that has outlasted its timeout keeps the run going without the job.
                Ok(Status::Running) | Err(Error::Busy(_)) => {
                    // It is too late only while the step of no return may have happened.
                    let heard = |answer| answer != Cancellation::TooLate;
                    asked = asked || self.cancel(key(job)).is_ok_and(heard);
                    if durable.engine.is_closed() || !durable.queue.holds(id, fence) {
                        return Ok(None);
                    }
                    let until = waits.next().and_then(deadline);
                    durable.engine.lending(|| park_until(until, || false));
                }
                Ok(Status::Interrupted) => return Ok(None),
                Ok(_) => return Err("the job was cancelled, but its run is stuck".into()),
                Err(error) if is_passing(&error) => {
                    log::warn!("the run of job {id} is undone later: {error}");
                    return Ok(None);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
