//! A worker's loop, and the rule for waking one.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::crowd::Pace;
use super::{Engine, Guard, Shift, State, contain};
use crate::clock::WALL_RECHECK;
use crate::executor::{Executor, guarded};
use crate::scheduler::time::{Due, Now, Timeline};
use crate::sync::{thread, thread_local};

/// Linux ends a timed wait up to this much late on purpose, so a wait asks for this much less.
const TIMER_SLACK: Duration = Duration::from_micros(50);

thread_local! {
    /// The address of the engine that this thread works for.
    static SERVING: Cell<usize> = const { Cell::new(0) };
}

impl Engine {
    /// Whether the caller is one of this engine's jobs.
    pub fn is_inside(&self) -> bool {
        SERVING.try_with(Cell::get).ok() == Some(std::ptr::from_ref(self).addr())
    }

    /// Runs `body` as if on a thread of the user's: a job lends its worker only once.
    pub(super) fn as_outsider<T>(&self, body: impl FnOnce() -> T) -> T {
        let serving = SERVING.try_with(Cell::take).unwrap_or(0);
        let answer = body();
        let _ = SERVING.try_with(|cell| cell.set(serving));
        answer
    }

    /// Lets go of the lock, leaving this true: if a job can start and a worker is spare, one is
    /// coming; and if a job waits for its time and a worker is spare, one keeps the time.
    ///
    /// Workers are woken one at a time, each by the last, so a burst costs its caller one wake-up.
    pub(super) fn dispatch(self: &Arc<Self>, mut guard: Guard) {
        let state = &mut *guard;
        self.wake_waiters(state);
        let sooner = state.board.take_sooner();
        let spare = state.active < self.workers;
        let (mut summon, mut rouse) = (false, false);
        if state.coming == 0 && (spare || state.timekeeper.is_some()) {
            let work = state.board.peek().is_some() || !self.inbox.is_empty();
            let unkept = state.timekeeper.is_none() && state.board.deadlines().next().is_some();
            summon = spare && (work || unkept);
            rouse = work && !spare;
        }
        rouse |= sooner || state.board.counts().all == 0;
        let timekeeper = state.timekeeper.take_if(|_| rouse);
        state.active += usize::from(summon);
        state.coming += usize::from(summon) + usize::from(timekeeper.is_some());
        drop(guard);
        if let Some(timekeeper) = timekeeper {
            timekeeper.unpark();
        }
        if summon {
            let engine = self.clone();
            // If the pool can start no thread, the background pool stands in.
            self.pool.execute(guarded(move |_| engine.serve()));
        }
    }

    fn serve(self: &Arc<Self>) {
        SERVING.with(|serving| serving.set(Arc::as_ptr(self).addr()));
        let mut state = self.state.lock();
        state.coming -= 1;
        // The last job, which holds the user's value and so is dropped outside the lock.
        let mut spent = None;
        let (mut pace, mut retreating) = (Pace::default(), false);
        // There are too many workers for a while after a job that lent its own has stopped waiting.
        while state.active <= self.workers {
            if spent.is_none() && std::mem::take(&mut retreating) {
                if state.coming > 0 {
                    break;
                }
                state = self.stand_by(state);
            }
            let timed = state.board.deadlines().next().is_some();
            let now = timed.then(|| self.advance(&mut state));
            if self.inbox.beats(state.board.peek()) {
                self.inbox.empty_into(&mut state);
            }
            if !retreating && let Some((slot, work, lane)) = state.board.start() {
                let work = work.clone();
                let releases = state.board.lanes[usize::from(lane)].releases();
                pace.count_start(&mut state.crowd);
                self.dispatch(state);
                let shift = Shift::new(self, slot, lane, releases);
                contain(|| drop(spent.take()));
                let ended = contain(|| work.run(&shift)).unwrap_or(!shift.has_moved_on());
                state = self.state.lock();
                if ended {
                    state.board.remove(slot);
                }
                if std::mem::take(&mut state.feeder_waits) {
                    self.feeder.raise();
                }
                spent = Some(work);
                retreating = pace.should_retreat(&mut state.crowd);
            } else if spent.is_some() {
                self.wake_waiters(&mut state);
                drop(state);
                contain(|| drop(spent.take()));
                state = self.state.lock();
            } else if let Some(deadline) = now.and_then(|now| self.time_to_keep(&state, now)) {
                state = self.keep_time(state, deadline);
            } else {
                break;
            }
        }
        state.active -= 1;
        state.board.shrink();
        self.dispatch(state);
        SERVING.with(|serving| serving.set(0));
        contain(|| drop(spent));
    }

    /// The monotonic time to look at the board again, if nobody else sees to that.
    fn time_to_keep(&self, state: &State, now: Now) -> Option<Duration> {
        let wait = |Due(timeline, at)| {
            let wait = Duration::from_micros(at.saturating_sub(now.on(timeline)));
            match timeline {
                Timeline::Monotonic => wait,
                Timeline::Wall | Timeline::Steady => wait.min(WALL_RECHECK),
            }
        };
        let wait = state.board.deadlines().map(wait).min();
        let wait = wait.filter(|_| state.timekeeper.is_none())?;
        Some(Duration::from_micros(now.on(Timeline::Monotonic)) + wait)
    }

    fn keep_time<'a>(&'a self, mut state: Guard<'a>, deadline: Duration) -> Guard<'a> {
        let me = thread::current();
        state.timekeeper = Some(me.clone());
        state.board.take_sooner();
        self.wake_waiters(&mut state);
        drop(state);
        if self.real_time {
            let early = deadline.saturating_sub(TIMER_SLACK);
            self.clock.park_until(early);
            while (early..deadline).contains(&self.clock.monotonic()) {
                std::hint::spin_loop();
            }
        } else {
            self.clock.park_until(deadline);
        }
        let mut state = self.state.lock();
        let roused = state.timekeeper.take_if(|keeper| keeper.id() == me.id());
        state.coming -= usize::from(roused.is_none());
        state
    }
}
