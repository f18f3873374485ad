//! A leased job on the board: its attempt, and the settlement that follows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Durable;
use super::notes::{NEVER, Notes, plan_of};
use super::share::Sign;
use super::suspects::{AWAY, is_suspect};
use crate::error::{catch, summary};
use crate::scheduler::board::{Terms, Turn};
use crate::scheduler::control::Control;
use crate::scheduler::engine::{Admitted, Shift, Work};
use crate::scheduler::plan::Plan;
use crate::scheduler::policy::{Attempt, Next, Tally};
use crate::scheduler::time::micros_up;
use crate::scheduler::{JobContext, Priority};
use crate::store::queue::{Edit, Ending, Execution, Job, Lease, Settle, Settlement, Want};
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::atomic::Ordering;
use crate::sync::{Mutex, thread};
use crate::{BoxError, Retry};

/// For a kind that was given no policy.
const RETRY: Retry = Retry::times(5).backoff(Duration::from_secs(1), Duration::from_secs(3600));

pub(super) struct Leased {
    control: Control,
    kind: Arc<str>,
    /// Its place among the handlers.
    pub handler: usize,
    /// Taken by whoever ends it, so that the board does not keep the store open.
    held: Mutex<Option<Held>>,
}

/// A leased job in a worker's hands.
pub(in crate::scheduler) struct Held {
    pub(super) durable: Arc<Durable>,
    pub(super) lease: Lease,
    pub(super) notes: Notes,
    number: u64,
    started: u64,
    /// The count of [`Durable::pauses`] from before it was leased.
    pauses: u64,
    sign: Option<Sign>,
}

/// A change to the job, and how its attempt ended, if that is history.
type Verdict = (Settle, Option<Ending>);

impl Leased {
    /// `None` if the queue leased a kind that was not asked for.
    pub fn new(
        durable: &Arc<Durable>,
        number: u64,
        pauses: u64,
        lease: Lease,
    ) -> Option<(Arc<Self>, Terms, Turn)> {
        let (job, handlers) = (&lease.job, &durable.handlers);
        let handler = handlers
            .binary_search_by(|(kind, _)| kind.name.cmp(&job.kind))
            .ok()?;
        let terms = Terms {
            lane: handlers[handler].0.lane,
            serial: None,
            stored: true,
        };
        let turn = Turn {
            priority: job.priority,
            ..Turn::default()
        };
        let leased = Self {
            control: Control::leased(job.id, &lease.stop),
            kind: job.kind.clone(),
            handler,
            held: Mutex::new(Some(Held {
                durable: durable.clone(),
                lease,
                notes: Notes::default(),
                number,
                started: 0,
                pauses,
                sign: None,
            })),
        };
        Some((Arc::new(leased), terms, turn))
    }

    fn attempt(&self, held: &mut Held, shift: &Shift) -> Verdict {
        let (durable, job) = (held.durable.clone(), &held.lease.job);
        let plan = match Notes::of(job).and_then(|notes| Ok((notes, plan_of(job)?))) {
            Ok((notes, plan)) => {
                held.notes = notes;
                plan
            }
            Err(error) => return held.fail(format!("this version cannot run the job: {error}")),
        };
        let (kind, handler) = &durable.handlers[self.handler];
        let retry = kind.settings.retry.unwrap_or(RETRY);
        if job.interruptions > 0 {
            handler.interrupted(held);
        }
        let job = &held.lease.job;
        let first = held.notes.tally.attempts == 0;
        if first {
            held.notes.tally.occurrence = job.due;
        }
        if !durable.queue.holds(job.id, held.lease.fence) {
            return (Settle::Release, None);
        }
        if held.is_cancelled() {
            return self.cancel(held);
        }
        if held.lease.stop.is_stopped() || held.pauses != durable.pauses.load(Ordering::SeqCst) {
            return (Settle::Release, None);
        }
        let job = &held.lease.job;
        let fresh = first && job.interruptions == 0;
        let missed = |plan: &Plan| fresh && plan.skips(job.due, held.started);
        if held.notes.tally.unplanned || plan.as_ref().is_some_and(missed) {
            return held.follow(Attempt::Skipped, &retry, plan.as_ref());
        }
        if held.notes.deaths >= durable.deaths {
            return held.set_aside(plan.as_ref());
        }
        if held.notes.deaths > 0 && job.interruptions > 0 {
            return held.stay_away();
        }
        // A run that has succeeded is only closed, which would be a false trial of the dependency.
        let succeeded = held.notes.run.result == Some(Ok(()));
        let Some(admitted) = succeeded.then(Admitted::default).or_else(|| shift.admit()) else {
            return (Settle::Release, None);
        };
        if is_suspect(job) {
            *durable.suspect.lock() = Some((job.id, thread::current().id()));
            held.notes.deaths += 1;
            if held.note().is_err() {
                return (Settle::Release, None);
            }
        }
        self.control
            .set_attempts(held.notes.attempts(&held.lease.job));
        let stop = held.lease.stop.clone();
        let cx = JobContext {
            engine: shift.engine,
            control: &self.control,
            lease: Some(&stop),
            listener: None,
        };
        let (attempt, result) = admitted.attempt(&cx, held.notes.tally, || handler.run(held, &cx));
        (held.notes.deaths, held.notes.tally.attempts) = (0, cx.attempt());
        if result.is_err() && held.is_cancelled() {
            return self.cancel(held);
        }
        if attempt == Attempt::Failed && (cx.is_cancelled() || shift.engine.is_closed()) {
            // It stopped because it was asked to, so it spends no attempt and keeps its place.
            return (held.again(held.lease.job.due, None, false), None);
        }
        if !matches!(attempt, Attempt::Snoozed(_)) {
            held.notes.error = result.err().map(|error| summary(&error));
        }
        let plan = plan.map(|plan| held.registered_again(&plan).unwrap_or(plan));
        held.follow(attempt, &retry, plan.as_ref())
    }

    fn cancel(&self, held: &mut Held) -> Verdict {
        let durable = held.durable.clone();
        let undone = catch(|| durable.handlers[self.handler].1.undo(held));
        match undone.map_err(BoxError::from).and_then(|undone| undone) {
            Ok(Some(ending)) => (Settle::Remove, Some(ending)),
            Ok(None) => {
                held.sign = Some(Sign::Stalled);
                (Settle::Release, None)
            }
            Err(error) => held.fail(summary(&error)),
        }
    }
}

impl Work for Leased {
    fn control(&self) -> &Control {
        &self.control
    }

    fn kind(&self) -> Option<Arc<str>> {
        Some(self.kind.clone())
    }

    fn run(&self, shift: &Shift) -> bool {
        let held = self.held.lock().take();
        if let Some(mut held) = held {
            let timer = Instant::now();
            held.started = held.durable.now();
            let verdict = catch(|| self.attempt(&mut held, shift));
            let verdict = verdict.unwrap_or_else(|panic| held.fail(panic.to_string()));
            let ran = self.control.attempts() > 0;
            held.settle(
                verdict,
                ran.then(|| timer.elapsed()),
                self.control.attempts(),
            );
        }
        true
    }

    fn abandon(&self) {
        let held = self.held.lock().take();
        if let Some(held) = held {
            held.settle((Settle::Release, None), None, 0);
        }
    }
}

impl Held {
    /// Whether a cancel has been recorded. A lost lease and a shutdown stop the job too.
    fn is_cancelled(&self) -> bool {
        let Lease { job, stop, .. } = &self.lease;
        job.cancelled || (stop.is_stopped() && self.durable.is_cancelled(job.id))
    }

    /// Takes in a recurring job's priority as it is stored by now, and gives its plan. A program
    /// registers its jobs as it starts, which is just when the overdue ones run.
    fn registered_again(&mut self, plan: &Plan) -> Option<Plan> {
        let id = plan.is_endless().then_some(self.lease.job.id)?;
        let job = self.durable.queue.get(id).ok()??;
        (self.lease.job.priority, self.notes.priority) =
            (job.priority, Notes::of(&job).ok()?.priority);
        plan_of(&job).ok()?
    }

    /// Records the notes now, and keeps the lease.
    pub(super) fn note(&self) -> Result<(), StoreError> {
        let notes = self.notes.text();
        let want = Want {
            history: self.durable.history,
            ..Want::default()
        };
        let settlement = self.settlement(Settle::Note { notes }, None);
        match self.durable.queue.exchange(&[settlement], &want)?.refused[..] {
            [] => Ok(()),
            _ => Err(StoreError::new(
                StoreErrorKind::Lost,
                "the job's lease was lost",
            )),
        }
    }

    fn follow(&mut self, attempt: Attempt, retry: &Retry, plan: Option<&Plan>) -> Verdict {
        let ending = match attempt {
            Attempt::Succeeded => Some(Ending::Succeeded),
            Attempt::Snoozed(_) | Attempt::Skipped => None,
            _ => Some(Ending::Failed),
        };
        let now = self.durable.now();
        let settle = match self.notes.tally.next(attempt, retry, plan, |_| now) {
            Next::End if ending == Some(Ending::Failed) => Settle::Fail {
                notes: self.notes.text(),
            },
            Next::End => return (Settle::Remove, ending.or(Some(Ending::Cancelled))),
            Next::Retry(wait) => self.again(now.saturating_add(micros_up(wait)), None, false),
            Next::Last => {
                self.sign = Some(Sign::Lowered);
                self.again(now, Some(Priority::Low), false)
            }
            Next::Occurrence(due) => self.again(due, None, plan.is_some_and(Plan::is_endless)),
        };
        (settle, ending)
    }

    fn again(&mut self, due: u64, lowered: Option<Priority>, dormant: bool) -> Settle {
        let own = self.notes.priority.unwrap_or(self.lease.job.priority);
        self.notes.priority = lowered.map(|_| own);
        Settle::Again {
            due: due.min(NEVER),
            priority: lowered.unwrap_or(own),
            dormant,
            notes: self.notes.text(),
        }
    }

    fn fail(&mut self, error: String) -> Verdict {
        self.notes.error = Some(error);
        let notes = self.notes.text();
        (Settle::Fail { notes }, Some(Ending::Failed))
    }

    fn stay_away(&mut self) -> Verdict {
        self.notes.tally.attempts = self.notes.attempts(&self.lease.job) - 1;
        let wait = AWAY.delay_after(self.notes.deaths).unwrap_or_default();
        let due = self.started.saturating_add(micros_up(wait));
        (self.again(due, None, false), None)
    }

    /// A recurring job is paused instead of failed, or the next start would register it afresh.
    fn set_aside(&mut self, plan: Option<&Plan>) -> Verdict {
        let (job, deaths) = (&self.lease.job, std::mem::take(&mut self.notes.deaths));
        log::error!(
            "job {} is set aside, since the process keeps dying in it",
            job.id
        );
        self.notes.tally.attempts = self.notes.attempts(job) - 1;
        let (id, due) = (job.id, job.due);
        let failed = self.fail(format!(
            "set aside: the process died {deaths} times in this job"
        ));
        let mut pause = |job: &Job| {
            Edit::Replace(Job {
                paused: true,
                ..job.clone()
            })
        };
        if plan.is_some_and(Plan::is_endless) && self.durable.queue.edit(id, &mut pause).is_ok() {
            self.notes.tally = Tally::default();
            return (self.again(due, None, true), Some(Ending::Failed));
        }
        failed
    }

    fn settlement(&self, settle: Settle, execution: Option<Execution>) -> Settlement {
        Settlement {
            id: self.lease.job.id,
            fence: self.lease.fence,
            settle,
            execution,
        }
    }

    fn settle(mut self, (settle, ending): Verdict, took: Option<Duration>, attempt: u32) {
        let execution = ending.map(|ending| Execution {
            job: self.lease.job.id,
            kind: self.lease.job.kind.clone(),
            attempt,
            started: self.started.min(NEVER),
            ended: self.durable.now().min(NEVER),
            ending,
            error: self.notes.error.take().filter(|_| ending == Ending::Failed),
        });
        let settlement = self.settlement(settle, execution);
        let mut mailbox = self.durable.mailbox.lock();
        mailbox.settled.push((self.number, settlement, self.sign));
        mailbox.ran += usize::from(took.is_some());
        mailbox.busy += took.unwrap_or_default();
        drop(mailbox);
        self.durable.engine.feeder.raise();
    }
}
