//! Worker threads that start on demand and end when idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{Executor, Lobby, Task};
use crate::sync::{Condvar, Mutex, process_wide, thread};

/// How long an idle worker stays. A model execution ends only when all its threads have.
const LINGER: Duration = Duration::from_secs(if cfg!(holdfast_shuttle) { 0 } else { 10 });

/// Up to a fixed number of worker threads, started on demand and ended when idle.
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

struct Owner(Arc<Shared>);

struct Shared {
    name: String,
    most: usize,
    linger: Duration,
    lobby: Lobby,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    threads: usize,
    idle: usize,
    closed: bool,
}

impl Pool {
    /// A pool of at most `workers` threads (at least one), all with this name.
    pub fn new(name: &str, workers: usize) -> Self {
        Self::lingering(name, workers.max(1), LINGER)
    }

    fn lingering(name: &str, most: usize, linger: Duration) -> Self {
        let (name, lobby) = (name.to_owned(), Lobby::new(most));
        let (state, work) = (Mutex::default(), Condvar::new());
        Self(Arc::new(Owner(Arc::new(Shared {
            name,
            most,
            linger,
            lobby,
            state,
            work,
        }))))
    }
}

impl Executor for Pool {
    fn execute(&self, task: Task) {
        let shared = &self.0.0;
        let mut state = shared.state.lock();
        state.tasks.push_back(task);
        shared.work.notify_one();
        if state.tasks.len() > state.idle && state.threads < shared.most {
            let worker = shared.clone();
            state.threads +=
                usize::from(thread::spawn(&shared.name, move || worker.serve()).is_ok());
        }
    }

    fn lobby(&self) -> Option<&Lobby> {
        Some(&self.0.0.lobby)
    }
}

impl Shared {
    fn serve(&self) {
        self.lobby.adopt_thread();
        let mut state = self.state.lock();
        let mut expired = false;
        loop {
            if let Some(task) = state.tasks.pop_front() {
                drop(state);
                let _ = crate::error::catch(task);
                state = self.state.lock();
            } else if state.closed || expired {
                state.threads -= 1;
                return;
            } else {
                state.idle += 1;
                expired = self.work.wait_for(&mut state, self.linger).timed_out();
                state.idle -= 1;
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.work.notify_all();
    }
}

/// One thread that runs every task given to it, in order, and lives as long as any clone.
#[derive(Clone)]
pub struct PinnedThread(Pool);

impl PinnedThread {
    /// A thread with this name, started at the first task.
    pub fn new(name: &str) -> Self {
        Self(Pool::lingering(name, 1, Duration::MAX))
    }
}

impl Executor for PinnedThread {
    fn execute(&self, task: Task) {
        self.0.execute(task);
    }

    fn lobby(&self) -> Option<&Lobby> {
        self.0.lobby()
    }
}

/// The pool for whatever has no thread of its own: callback runs, and their store calls.
pub(crate) fn background() -> &'static Pool {
    process_wide!(Pool = Pool::new("holdfast", 256))
}
