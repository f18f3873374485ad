//! A job in memory: its closure, and later its result, in the one allocation that it costs.

use std::sync::Arc;

use crate::error::catch;
use crate::scheduler::board::Turn;
use crate::scheduler::control::{Control, ProgressListener};
use crate::scheduler::engine::{Shift, Work};
use crate::scheduler::kind::Known;
use crate::scheduler::plan::Plan;
use crate::scheduler::policy::{Attempt, Next, Tally};
use crate::scheduler::time::{self, Due};
use crate::scheduler::{JobContext, JobError, JobId, JobState, Priority};
use crate::sync::Mutex;
use crate::{BoxError, Retry};

/// What a job has beyond a priority and a time.
pub(super) struct Rules {
    kind: Option<Arc<Known>>,
    retry: Option<Retry>,
    plan: Option<Plan>,
    listener: Option<ProgressListener>,
}

impl Rules {
    const NONE: Self = Self {
        kind: None,
        retry: None,
        plan: None,
        listener: None,
    };

    pub fn boxed(
        kind: Option<Arc<Known>>,
        retry: Option<Retry>,
        plan: Option<Plan>,
        listener: Option<ProgressListener>,
    ) -> Option<Box<Self>> {
        let any = kind.is_some() || retry.is_some() || plan.is_some() || listener.is_some();
        any.then(|| {
            Box::new(Self {
                kind,
                retry,
                plan,
                listener,
            })
        })
    }

    fn retry(&self) -> Retry {
        let of_kind = || self.kind.as_ref()?.settings.retry;
        self.retry.or_else(of_kind).unwrap_or_default()
    }
}

pub(super) struct Cell<T, F, C> {
    control: Control,
    rules: Option<Box<Rules>>,
    stage: Mutex<Stage<T, F, C>>,
}

enum Stage<T, F, C> {
    Waiting(Pending<F, C>),
    /// A worker has the closure, or the result has been handed over.
    Away,
    Ended(Result<T, JobError>),
}

struct Pending<F, C> {
    work: F,
    then: Option<C>,
    tally: Tally,
    priority: Priority,
}

/// A cell as its handle sees it.
pub(super) trait Outcome<T>: Work {
    /// Call it once the job has ended.
    fn take(&self) -> Option<Result<T, JobError>>;
}

impl<T, F, C: FnOnce(Result<T, JobError>)> Cell<T, F, C> {
    pub fn new(
        id: JobId,
        (work, then): (F, Option<C>),
        rules: Option<Box<Rules>>,
        priority: Priority,
        occurrence: u64,
    ) -> Self {
        let tally = Tally {
            occurrence,
            ..Tally::default()
        };
        Self {
            control: Control::new(id),
            rules,
            stage: Mutex::new(Stage::Waiting(Pending {
                work,
                then,
                tally,
                priority,
            })),
        }
    }

    // Inlined, as `end` is, so that an empty job is not spent copying `Pending` about.
    #[inline(always)]
    fn take_pending(&self) -> Option<Pending<F, C>> {
        let mut stage = self.stage.lock();
        match std::mem::replace(&mut *stage, Stage::Away) {
            Stage::Waiting(pending) => Some(pending),
            other => {
                *stage = other;
                None
            }
        }
    }

    /// `last` is the result of the attempt just made, if one was.
    #[inline(always)]
    fn end(&self, pending: Pending<F, C>, last: Option<Result<T, BoxError>>) {
        let Pending { work, then, .. } = pending;
        // Whoever waits for the job may count on what its closure held being free.
        if catch(|| drop(work)).is_err() {
            log::error!("the destructor of job {} panicked", self.control.id());
        }
        let (state, result) = match last {
            Some(Ok(value)) => (JobState::Succeeded, Ok(value)),
            Some(Err(error)) if !self.control.is_stopped() => {
                (JobState::Failed, Err(JobError::Failed(error)))
            }
            _ => (JobState::Cancelled, Err(JobError::Cancelled)),
        };
        match then {
            Some(then) => {
                self.control.end(state);
                then(result);
            }
            None => {
                *self.stage.lock() = Stage::Ended(result);
                self.control.end(state);
            }
        }
    }

    /// Puts the closure back and has `place` give the job another turn, or else ends it.
    fn wait_again(
        &self,
        pending: Pending<F, C>,
        last: Option<Result<T, BoxError>>,
        place: impl FnOnce() -> bool,
    ) -> bool {
        *self.stage.lock() = Stage::Waiting(pending);
        if place() {
            return false;
        }
        if let Some(pending) = self.take_pending() {
            self.end(pending, last);
        }
        true
    }
}

impl<T, F, C> Work for Cell<T, F, C>
where
    T: Send,
    F: FnMut(&JobContext) -> Result<T, BoxError> + Send,
    C: FnOnce(Result<T, JobError>) + Send,
{
    fn control(&self) -> &Control {
        &self.control
    }

    fn kind(&self) -> Option<Arc<str>> {
        Some(self.rules.as_ref()?.kind.as_ref()?.name.clone())
    }

    fn run(&self, shift: &Shift) -> bool {
        let Some(mut pending) = self.take_pending() else {
            return true;
        };
        if self.control.is_stopped() {
            self.end(pending, None);
            return true;
        }
        let (engine, rules) = (shift.engine, self.rules.as_deref().unwrap_or(&Rules::NONE));
        let (plan, tally) = (rules.plan.as_ref(), &mut pending.tally);
        let now = |plan: &Plan| engine.now().on(plan.timeline());
        let missed = |plan: &Plan| tally.attempts == 0 && plan.skips(tally.occurrence, now(plan));
        let (attempt, result) = if tally.unplanned || plan.is_some_and(missed) {
            (Attempt::Skipped, None)
        } else {
            let Some(admitted) = shift.admit() else {
                return self.wait_again(pending, None, || shift.put_back());
            };
            tally.attempts = tally.attempts.saturating_add(1);
            self.control.set_attempts(tally.attempts);
            let cx = JobContext {
                engine,
                control: &self.control,
                lease: None,
                listener: rules.listener.as_ref(),
            };
            let (attempt, result) = admitted.attempt(&cx, *tally, || (pending.work)(&cx));
            (attempt, Some(result))
        };
        let mut turn = Turn {
            priority: pending.priority,
            ..Turn::default()
        };
        let next = tally.next(attempt, &rules.retry(), plan, now);
        match next {
            Next::End => {
                self.end(pending, result);
                return true;
            }
            Next::Retry(wait) => turn.due = Some(time::after(&*engine.clock, wait)),
            Next::Last => return self.wait_again(pending, result, || shift.last(turn.priority)),
            Next::Occurrence(due) => {
                self.control.set_attempts(0);
                turn.due = plan.map(|plan| Due(plan.timeline(), due));
                turn.dormant = plan.is_some_and(Plan::is_endless);
            }
        }
        // If no other turn is given, a job that had only its retries left has failed.
        let failed = !matches!(
            (next, attempt),
            (Next::Occurrence(_), _) | (_, Attempt::Snoozed(_))
        );
        self.wait_again(pending, result.filter(|_| failed), || shift.again(turn))
    }

    fn holds_user_value(&self) -> bool {
        let listens = self.rules.as_ref().is_some_and(|it| it.listener.is_some());
        std::mem::needs_drop::<T>() || listens || self.control.ended() == Some(JobState::Failed)
    }

    fn abandon(&self) {
        if let Some(pending) = self.take_pending() {
            self.end(pending, None);
        }
    }
}

impl<T, F, C> Outcome<T> for Cell<T, F, C>
where
    Self: Work,
{
    fn take(&self) -> Option<Result<T, JobError>> {
        let stage = std::mem::replace(&mut *self.stage.lock(), Stage::Away);
        match stage {
            Stage::Ended(result) => Some(result),
            _ => None,
        }
    }
}
