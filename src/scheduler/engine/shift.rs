//! One job's time on a worker: its breaker's leave, its attempt, and its next turn.

use std::cell::Cell;
use std::sync::Arc;

use super::{Engine, State};
use crate::BoxError;
use crate::breaker::{Breaker, CountAs, Permit};
use crate::clock::micros;
use crate::error::{Marked, catch};
use crate::scheduler::board::{Slot, Turn};
use crate::scheduler::context::Snooze;
use crate::scheduler::kind::Known;
use crate::scheduler::policy::{Attempt, Tally, Witness};
use crate::scheduler::time::micros_up;
use crate::scheduler::{JobContext, JobId, Priority};

pub(in crate::scheduler) struct Shift<'a> {
    pub engine: &'a Arc<Engine>,
    slot: Slot,
    lane: u16,
    releases: u64,
    moved_on: Cell<bool>,
}

/// Leave to make an attempt.
#[derive(Default)]
pub(in crate::scheduler) struct Admitted<'a> {
    permit: Option<(Permit, &'a Known, &'a Breaker)>,
    /// Set if this is the breaker's trial. The lane's other jobs ask again once it is over, so this
    /// must be dropped after the permit.
    trial: Option<Trial<'a>>,
}

struct Trial<'a>(&'a Arc<Engine>, u16);

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}

impl<'a> Shift<'a> {
    pub(super) fn new(engine: &'a Arc<Engine>, slot: Slot, lane: u16, releases: u64) -> Self {
        Self {
            engine,
            slot,
            lane,
            releases,
            moved_on: Cell::new(false),
        }
    }

    pub(super) fn has_moved_on(&self) -> bool {
        self.moved_on.get()
    }

    /// Asks the lane's breaker, if it has one. A refusal holds the lane for as long as it says.
    #[inline]
    pub fn admit(&self) -> Option<Admitted<'a>> {
        if self.lane == 0 {
            return Some(Admitted::default());
        }
        self.ask_breaker()
    }

    fn ask_breaker(&self) -> Option<Admitted<'a>> {
        let Some((kind, breaker)) = self.engine.kinds.breaker_of(self.lane) else {
            return Some(Admitted::default());
        };
        let asked = micros(self.engine.clock.monotonic());
        match breaker.permit() {
            Ok(permit) => {
                let trial = permit.is_trial();
                Some(Admitted {
                    permit: Some((permit, kind, breaker)),
                    trial: trial.then(|| Trial(self.engine, self.lane)),
                })
            }
            Err(refusal) => {
                let wait = micros_up(refusal.retry_after().unwrap_or_default());
                let mut state = self.engine.state.lock();
                // A shutdown waits for the lane's other jobs, so each must get its refusal at once.
                if !state.closed {
                    let lane = &mut state.board.lanes[usize::from(self.lane)];
                    lane.hold(asked.saturating_add(wait), self.releases);
                }
                None
            }
        }
    }

    /// Gives the job another turn. Returns `false` if it was cancelled or the engine is closed.
    pub fn again(&self, turn: Turn) -> bool {
        self.move_on(|state| state.board.again(self.slot, turn))
    }

    /// Like [`again`](Self::again), for a job that has failed a trial.
    pub fn last(&self, own: Priority) -> bool {
        self.move_on(|state| state.board.put_last(self.slot, own))
    }

    /// Like [`again`](Self::again), for a job that was refused and keeps its place.
    pub fn put_back(&self) -> bool {
        self.move_on(|state| state.board.put_back(self.slot))
    }

    fn move_on(&self, place: impl FnOnce(&mut State)) -> bool {
        let mut state = self.engine.state.lock();
        let entry = state.board.get(self.slot);
        let stopped = entry.is_some_and(|entry| entry.body.control().is_stopped());
        self.moved_on.set(!stopped && !state.closed);
        if self.moved_on.get() {
            self.engine.inbox.move_all(&mut state);
            place(&mut state);
        }
        self.moved_on.get()
    }
}

impl Admitted<'_> {
    /// Runs the user's code, tells the breaker, and says how it went.
    ///
    /// A panic, a permanent error, a snooze and an error after a request to stop say nothing about
    /// the dependency, so the breaker does not hear of them.
    pub fn attempt<T>(
        self,
        cx: &JobContext,
        tally: Tally,
        user_code: impl FnOnce() -> Result<T, BoxError>,
    ) -> (Attempt, Result<T, BoxError>) {
        let Self { trial, permit } = self;
        let error = match catch(user_code) {
            Ok(Ok(value)) => {
                permit.into_iter().for_each(|(permit, ..)| permit.success());
                return (Attempt::Succeeded, Ok(value));
            }
            Ok(Err(error)) => Marked::from(error),
            Err(panic) => {
                log::warn!("job {} panicked in attempt {}", cx.id(), cx.attempt());
                return (Attempt::Failed, Err(panic.into()));
            }
        };
        let attempt = if let Some(Snooze(wait)) = error.error.downcast_ref() {
            Attempt::Snoozed(*wait)
        } else if error.permanent {
            Attempt::Hopeless
        } else if let Some((permit, kind, breaker)) = permit.filter(|_| !cx.is_cancelled()) {
            tell(permit, kind, breaker, &error.error, (cx.id(), &tally))
        } else {
            Attempt::Failed
        };
        drop(trial);
        if !matches!(attempt, Attempt::Snoozed(_)) && !cx.is_cancelled() {
            log::warn!("job {} failed in attempt {}", cx.id(), cx.attempt());
        }
        (attempt, Err(error.error))
    }
}

/// Tells the breaker of an error, unless the job has shown that the fault is its own.
fn tell(
    permit: Permit,
    kind: &Known,
    breaker: &Breaker,
    error: &BoxError,
    (job, tally): (JobId, &Tally),
) -> Attempt {
    let count = catch(|| permit.classify(&**error)).unwrap_or(CountAs::Nothing);
    if count != CountAs::Failure {
        permit.record(count);
        return Attempt::Failed;
    }
    let (witness, trial) = (breaker.snapshot().successes as Witness, permit.is_trial());
    if tally.is_on_its_own(witness, || kind.excuses.lock().take(witness, job)) {
        return Attempt::OnItsOwn(witness, breaker.reset_timeout());
    }
    permit.failure();
    match trial {
        true => Attempt::FailedTrial(witness),
        false => Attempt::Outage(witness),
    }
}
