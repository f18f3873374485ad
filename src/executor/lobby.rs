//! Keeps an executor from deadlocking on a run that its own threads wait for.
//!
//! A run's tasks wait in the lobby, and the executor queues a ticket for each. When every thread
//! of the executor is blocked in [`park_helping`], no ticket can come up, so those threads take the
//! tasks straight from the lobby. Other queued work never runs re-entrantly.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::Task;
use crate::sync::{Mutex, thread, thread_local};

/// Helping nests on the stack, so it stops here.
const DEEPEST: u32 = 32;

thread_local! {
    static MINE: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// The identity of one of the library's own executors.
#[derive(Clone)]
pub struct Lobby(Arc<Shared>);

struct Shared {
    threads: usize,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    tasks: VecDeque<Task>,
    blocked: Vec<thread::Thread>,
}

/// Stands for the oldest task in the lobby. Dropping it drops that task.
struct Ticket(Option<Arc<Shared>>);

impl Ticket {
    fn redeem(&mut self) -> Option<Task> {
        self.0.take()?.waiting.lock().tasks.pop_front()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.redeem();
    }
}

impl Lobby {
    /// The lobby of an executor with at most this many threads.
    pub(crate) fn new(threads: usize) -> Self {
        Self(Arc::new(Shared {
            threads,
            waiting: Mutex::default(),
        }))
    }

    /// Makes the calling thread one of the executor's, for as long as both live.
    pub(crate) fn adopt_thread(&self) {
        MINE.with(|mine| {
            let mut mine = mine.borrow_mut();
            mine.retain(|lobby| lobby.strong_count() > 0);
            mine.push(Arc::downgrade(&self.0));
        });
    }

    pub(crate) fn is_current(&self) -> bool {
        let is_me = |lobby: &Weak<Shared>| lobby.as_ptr() == Arc::as_ptr(&self.0);
        MINE.try_with(|mine| mine.borrow().iter().any(is_me))
            .unwrap_or(false)
    }

    /// Whether any run is waiting for one of the executor's threads.
    pub(crate) fn has_waiting(&self) -> bool {
        !self.0.waiting.lock().tasks.is_empty()
    }

    /// Keeps the task, and returns its ticket for the executor to queue.
    pub(crate) fn admit(&self, task: Task) -> Task {
        let mut waiting = self.0.waiting.lock();
        waiting.tasks.push_back(task);
        if waiting.blocked.len() >= self.0.threads {
            waiting.blocked.iter().for_each(thread::Thread::unpark);
        }
        let mut ticket = Ticket(Some(self.0.clone()));
        Box::new(move || {
            if let Some(task) = ticket.redeem() {
                task();
            }
        })
    }
}

impl std::fmt::Debug for Lobby {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lobby").finish_non_exhaustive()
    }
}

/// Calls `park`, or instead runs one task that would otherwise wait for this thread for ever.
/// Callers loop until what they wait for has happened.
pub(crate) fn park_helping(park: impl FnOnce()) {
    let mine: Vec<_> = MINE
        .try_with(|mine| mine.borrow().iter().filter_map(Weak::upgrade).collect())
        .unwrap_or_default();
    let me = thread::current();
    let depth = DEPTH.with(Cell::get);
    let task = mine.iter().find_map(|lobby| {
        let mut waiting = lobby.waiting.lock();
        waiting.blocked.push(me.clone());
        let needed = waiting.blocked.len() >= lobby.threads && depth < DEEPEST;
        needed.then(|| waiting.tasks.pop_front())?
    });
    if task.is_none() {
        park();
    }
    for lobby in &mine {
        lobby
            .waiting
            .lock()
            .blocked
            .retain(|thread| thread.id() != me.id());
    }
    if let Some(task) = task {
        DEPTH.with(|now| now.set(depth + 1));
        let _ = crate::error::catch(task);
        DEPTH.with(|now| now.set(depth));
    }
}
