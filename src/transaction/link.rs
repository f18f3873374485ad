//! What a live run shares with other threads.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::machine::Outside;
use super::{Outcome, RunId};
use crate::StopToken;
use crate::clock::{Clock, SystemClock};
use crate::executor::{Task, park_helping};
use crate::store::Key;
use crate::sync::{Mutex, MutexGuard, thread};

pub(super) struct Link(Mutex<Shared>);

pub(super) struct Shared {
    pub id: RunId,
    pub nonce: Uuid,
    pub life: Life,
    pub outside: Outside,
    pub too_late: bool,
    /// Its code has outlasted a timeout's grace, so nobody may be made to wait for it.
    pub overdue: bool,
    /// Whether a stored run may have this id before this one starts.
    pub keyed: bool,
    /// Set once the run is done or undone, and its record gone.
    pub ended: Option<Outcome>,
    /// Set once the caller has been told something.
    pub reported: Option<Outcome>,
    /// Cuts short the wait between two attempts.
    pub rest: Option<Rest>,
    /// Signals to remove when the run ends.
    pub signals: Vec<Key>,
    /// Starts with the same key, which try again when this run is over.
    pub followers: Vec<Task>,
    cancelled: Option<StopToken>,
    waiters: Vec<thread::Thread>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    /// Prepared, and not started.
    New,
    /// Its id is taken in this process, and it is not yet known to be stored.
    Opening,
    Running,
    /// On its way to rest in the store.
    Leaving,
    Over,
}

pub(super) struct Rest {
    pub wake: Task,
    pub cancellable: bool,
}

impl Shared {
    /// Tells waiters of a change.
    pub fn notify(&mut self) {
        self.waiters.drain(..).for_each(|thread| thread.unpark());
    }

    /// Whether a wait between attempts has lost its point.
    pub fn interrupts(&self, cancellable: bool) -> bool {
        self.outside.shutdown || (self.outside.cancel && cancellable)
    }
}

impl Link {
    pub fn new(id: RunId, nonce: Uuid) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Shared {
            id,
            nonce,
            life: Life::New,
            outside: Outside::default(),
            too_late: false,
            overdue: false,
            keyed: false,
            ended: None,
            reported: None,
            rest: None,
            signals: Vec::new(),
            followers: Vec::new(),
            cancelled: None,
            waiters: Vec::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock()
    }

    /// A token that a cancel from outside stops.
    pub fn cancelled(&self) -> StopToken {
        let mut shared = self.lock();
        let token = shared.cancelled.get_or_insert_default().clone();
        if shared.outside.cancel {
            token.stop();
        }
        token
    }

    /// Makes the run notice a change to `outside`.
    pub fn interrupt(&self) {
        let mut shared = self.lock();
        let token = shared.cancelled.clone().filter(|_| shared.outside.cancel);
        let cut_short = shared
            .rest
            .as_ref()
            .is_some_and(|rest| shared.interrupts(rest.cancellable));
        let rest = shared.rest.take_if(|_| cut_short);
        drop(shared);
        token.inspect(StopToken::stop);
        if let Some(rest) = rest {
            (rest.wake)();
        }
    }

    pub fn set_reported(&self, outcome: Outcome) {
        let mut shared = self.lock();
        shared.reported.get_or_insert(outcome);
        shared.notify();
    }

    /// Blocks until `ready` gives something. It runs under the link's lock.
    pub fn wait<T>(&self, mut ready: impl FnMut(&mut Shared) -> Option<T>) -> T {
        loop {
            if let Some(value) = self.wait_until(&SystemClock, Duration::MAX, &mut ready) {
                return value;
            }
        }
    }

    /// Like [`wait`](Self::wait), up to a monotonic deadline.
    pub fn wait_until<T>(
        &self,
        clock: &dyn Clock,
        deadline: Duration,
        mut ready: impl FnMut(&mut Shared) -> Option<T>,
    ) -> Option<T> {
        let me = thread::current();
        loop {
            let late = clock.monotonic() >= deadline;
            let mut shared = self.lock();
            shared.waiters.retain(|thread| thread.id() != me.id());
            let value = ready(&mut shared);
            if value.is_some() || late {
                return value;
            }
            shared.waiters.push(me.clone());
            drop(shared);
            park_helping(|| clock.park_until(deadline));
        }
    }
}
