//! Callers that wait for the engine. Their timeouts are in real time, whatever its clock.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, State};
use crate::clock::{self, Clock, SystemClock};
use crate::executor::park_helping;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, thread};

#[derive(Debug, Clone, Copy)]
pub(in crate::scheduler) enum Until {
    /// No job is left that is worth waiting for.
    Idle,
    /// No job can start, and those that run are waiting too.
    Quiet,
    /// Fewer jobs than this are waiting.
    Room(usize),
}

/// The real time `timeout` from now, for [`park_until`].
pub(in crate::scheduler) fn deadline(timeout: Duration) -> Option<Duration> {
    Some(clock::deadline(&SystemClock, timeout))
}

/// Parks until `done` or the deadline, and returns whether it is done.
pub(in crate::scheduler) fn park_until(
    deadline: Option<Duration>,
    mut done: impl FnMut() -> bool,
) -> bool {
    while !done() {
        if deadline.is_some_and(|deadline| SystemClock.monotonic() >= deadline) {
            return false;
        }
        park_helping(|| SystemClock.park_until(deadline.unwrap_or(Duration::MAX)));
    }
    true
}

impl Engine {
    /// Returns whether `until` came true before the deadline, if only for a moment.
    pub fn wait(self: &Arc<Self>, until: Until, deadline: Option<Duration>) -> bool {
        let me = thread::current();
        let is_me = |(waiter, _): &(thread::Thread, Until)| waiter.id() == me.id();
        self.lending(|| {
            self.change(|state| {
                self.advance(state);
                state.waiters.push((me.clone(), until));
            });
            let met = park_until(deadline, || !self.state.lock().waiters.iter().any(is_me));
            if !met {
                self.state.lock().waiters.retain(|waiter| !is_me(waiter));
            }
            met
        })
    }

    /// Runs `wait`. If the caller is a job, another worker takes its place meanwhile.
    pub fn lending<T>(self: &Arc<Self>, wait: impl FnOnce() -> T) -> T {
        let job = self.is_inside().then(|| thread::current().id());
        if let Some(job) = job {
            self.change(|state| {
                state.active -= 1;
                state.lenders.push(job);
            });
            self.feeder.raise();
        }
        let answer = self.as_outsider(wait);
        if let Some(job) = job {
            self.change(|state| {
                state.active += 1;
                state.lenders.retain(|lender| *lender != job);
            });
            self.feeder.raise();
        }
        answer
    }

    /// A count that changes whenever a job is scheduled in memory.
    pub fn jobs_made(&self) -> u64 {
        self.inbox.numbers_given()
    }

    pub(super) fn wake_waiters(&self, state: &mut State) {
        if state.waiters.is_empty() {
            return;
        }
        // During a pause no worker empties the inbox.
        if state.board.paused {
            self.inbox.move_all(state);
        }
        if !self.inbox.is_empty(state) {
            return;
        }
        let (counts, board) = (state.board.counts(), &mut state.board);
        state.waiters.retain(|(waiter, until)| {
            let met = match *until {
                Until::Idle => counts.awaited == 0,
                Until::Quiet => counts.running <= state.lenders.len() && board.peek().is_none(),
                Until::Room(bound) => counts.own_waiting < bound || state.closed,
            };
            if met {
                waiter.unpark();
            }
            !met
        });
    }
}

/// Wakes one thread. Unlike a bare unpark, it is not used up when that thread parks inside a store.
pub(in crate::scheduler) struct Signal {
    raised: AtomicBool,
    thread: Mutex<Option<thread::Thread>>,
}

impl Signal {
    pub fn new() -> Self {
        Self {
            raised: AtomicBool::new(false),
            thread: Mutex::new(None),
        }
    }

    pub fn listen(&self) {
        *self.thread.lock() = Some(thread::current());
    }

    pub fn raise(&self) {
        if !self.raised.swap(true, Ordering::SeqCst)
            && let Some(thread) = &*self.thread.lock()
        {
            thread.unpark();
        }
    }

    /// Whether it was raised since this was last asked.
    pub fn take(&self) -> bool {
        self.raised.swap(false, Ordering::SeqCst)
    }
}
