//! Worker threads that start on demand and end when idle.

mod crew;

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use super::{Executor, Lobby, Task};
use crate::sync::process_wide;
use crew::{Crew, WithoutThreads};

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Up to a fixed number of worker threads, started on demand and ended when idle. Clones share them.
///
/// Tasks are taken in the order given and may block: while there is room for another thread, no
/// task waits for a slow one. A task's panic ends only that task. If the system will start no
/// thread, tasks wait for those that the pool has, and are dropped if it has none.
///
/// Dropping the last clone does not block. Tasks already given still run, and then the threads end.
///
/// ```
/// use holdfast::executor::{Executor, Pool};
///
/// let pool = Pool::new("thumbnails", 4);
/// let (done, results) = std::sync::mpsc::channel();
/// pool.execute(Box::new(move || done.send(6 * 7).unwrap()));
/// assert_eq!(results.recv(), Ok(42));
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

/// Workers hold the crew too, so this is what tells it that no more tasks can come.
struct Owner(Arc<Crew>);

impl Pool {
    /// A pool of at most `workers` threads (at least one), all with this name. A thread ends after
    /// ten seconds without work.
    pub fn new(name: &str, workers: usize) -> Self {
        Self::with_idle_timeout(name, workers, IDLE_TIMEOUT)
    }

    /// Like [`new`](Self::new), where a thread ends after `idle` without work.
    pub fn with_idle_timeout(name: &str, workers: usize, idle: Duration) -> Self {
        Self::of(Crew::new(
            name,
            workers.max(1),
            idle,
            WithoutThreads::Refuse,
        ))
    }

    fn of(crew: Crew) -> Self {
        Self(Arc::new(Owner(Arc::new(crew))))
    }

    /// How many threads it has now, busy or idle.
    pub fn threads(&self) -> usize {
        self.0.0.threads()
    }
}

impl Executor for Pool {
    #[inline]
    fn execute(&self, task: Task) {
        self.0.0.give(task);
    }

    fn lobby(&self) -> Option<&Lobby> {
        Some(&self.0.0.lobby)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// One thread that runs every task given to it, in order, and lives as long as any clone.
///
/// ```
/// use holdfast::executor::{Executor, PinnedThread};
///
/// let printer = PinnedThread::new("printer");
/// let (done, names) = std::sync::mpsc::channel();
/// printer.execute(Box::new(move || done.send(std::thread::current()).unwrap()));
/// assert_eq!(names.recv().unwrap().name(), Some("printer"));
/// ```
#[derive(Debug, Clone)]
pub struct PinnedThread(Pool);

impl PinnedThread {
    /// A thread with this name, started at the first task.
    pub fn new(name: &str) -> Self {
        Self(Pool::with_idle_timeout(name, 1, Duration::MAX))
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
///
/// It is also where a refused task reports that, so it cannot refuse: with no thread to be had, the
/// caller of `execute` runs the task.
pub(crate) fn background() -> &'static Pool {
    // A model execution ends only when all its threads have, and nothing drops this pool.
    const IDLE: Duration = if cfg!(holdfast_shuttle) {
        Duration::ZERO
    } else {
        IDLE_TIMEOUT
    };
    process_wide!(
        Pool = Pool::of(Crew::new(
            "holdfast",
            256,
            IDLE,
            WithoutThreads::RunOnCaller
        ))
    )
}

impl Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.0.0.name)
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
