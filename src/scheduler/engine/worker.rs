//! A worker's loop, and the rule for waking one.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::crowd::Pace;
use super::{Engine, Guard, Shift, State, Work, contain};
use crate::clock::WALL_RECHECK;
use crate::executor::{Executor, guarded};
use crate::scheduler::Priority;
use crate::scheduler::time::{Due, Now, Timeline};
use crate::sync::{thread, thread_local};

/// Linux ends a timed wait up to this much late on purpose, so a wait asks for this much less.
const TIMER_SLACK: Duration = Duration::from_micros(50);

/// A second timekeeper waits this much longer than the first. It is there in case the first is
/// still busy by then, so that the first need wake nobody before it starts a job.
const SECOND_KEEPER_LAG: Duration = Duration::from_micros(150);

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
        let sooner = self.take_sooner(state);
        let spare = state.active < self.workers;
        let kept = state.timekeepers.iter().any(Option::is_some);
        let (mut summon, mut rouse) = (false, 0);
        if state.coming == 0 && (spare || kept) {
            let arrivals = !state.board.paused && !self.inbox.is_empty(state);
            let work = arrivals || state.board.peek().is_some();
            summon = spare && (work || (!kept && state.board.deadlines().next().is_some()));
            rouse = usize::from(work && !spare);
        }
        if sooner || state.board.len() == 0 {
            rouse = state.timekeepers.len();
        }
        let mut roused = [None, None];
        let timekeepers = state.timekeepers.iter_mut().rev().filter_map(Option::take);
        for (place, timekeeper) in roused.iter_mut().take(rouse).zip(timekeepers) {
            *place = Some(timekeeper);
            state.coming += 1;
        }
        state.active += usize::from(summon);
        state.coming += usize::from(summon);
        drop(guard);
        roused.iter().flatten().for_each(thread::Thread::unpark);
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
        let mut spent: Option<Arc<dyn Work>> = None;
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
            let best = state.board.peek();
            if best.is_none_or(|best| best == Priority::Low) && !state.board.paused {
                self.inbox.move_some(&mut state);
            }
            // A destructor that waits for the next job must not hold that job's turn.
            let may_block = spent.as_ref().is_some_and(|work| work.holds_user_value());
            if !retreating
                && !may_block
                && let Some((slot, work, lane)) = state.board.start()
            {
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
                if may_block {
                    self.dispatch(state);
                } else {
                    self.wake_waiters(&mut state);
                    drop(state);
                }
                contain(|| drop(spent.take()));
                state = self.state.lock();
            } else if let Some((rank, deadline)) =
                now.and_then(|now| self.time_to_keep(&state, now))
            {
                state.board.shrink();
                state = self.keep_time(state, rank, deadline);
            } else {
                break;
            }
        }
        state.active -= 1;
        state.board.shrink();
        self.inbox.shrink(&mut state);
        self.dispatch(state);
        SERVING.with(|serving| serving.set(0));
        contain(|| drop(spent));
    }

    /// This worker's rank as a timekeeper and the monotonic time to wait for, if it is needed.
    fn time_to_keep(&self, state: &State, now: Now) -> Option<(usize, Duration)> {
        let wait = |due @ Due(timeline, _)| {
            let wait = Duration::from_micros(now.until(due));
            match timeline {
                Timeline::Monotonic => wait,
                Timeline::Wall | Timeline::Steady => wait.min(WALL_RECHECK),
            }
        };
        let wait = state.board.deadlines().map(wait).min()?;
        let deadline = Duration::from_micros(now.on(Timeline::Monotonic)) + wait;
        match state.timekeepers {
            [None, _] => Some((0, deadline)),
            [_, None] if self.real_time => Some((1, deadline + SECOND_KEEPER_LAG)),
            _ => None,
        }
    }

    fn keep_time<'a>(&'a self, mut state: Guard<'a>, rank: usize, deadline: Duration) -> Guard<'a> {
        let me = thread::current();
        // The other timekeeper may be waiting for a later time than the board has by now.
        let sooner = self.take_sooner(&mut state);
        let other = state.timekeepers[1 - rank].take_if(|_| sooner);
        state.coming += usize::from(other.is_some());
        state.timekeepers[rank] = Some(me.clone());
        self.wake_waiters(&mut state);
        drop(state);
        other.iter().for_each(thread::Thread::unpark);
        if self.real_time && rank == 0 {
            let early = deadline.saturating_sub(TIMER_SLACK);
            self.clock.park_until(early);
            while (early..deadline).contains(&self.clock.monotonic()) {
                std::hint::spin_loop();
            }
        } else {
            self.clock.park_until(deadline);
        }
        let mut state = self.state.lock();
        let unroused = state.timekeepers[rank].take_if(|keeper| keeper.id() == me.id());
        state.coming -= usize::from(unroused.is_none());
        state
    }
}
