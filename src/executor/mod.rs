//! Where code runs: a closure, a [`PinnedThread`], a [`Pool`] or a [`UiQueue`].
//!
//! ```
//! use holdfast::executor::{Executor, Task};
//!
//! let new_thread = |task: Task| drop(std::thread::spawn(task));
//! let (done, wait) = std::sync::mpsc::channel();
//! new_thread.execute(Box::new(move || done.send(7).unwrap()));
//! assert_eq!(wait.recv(), Ok(7));
//! ```

mod fallback;
mod lobby;
mod pool;
mod ui;

use std::sync::Arc;

pub(crate) use fallback::Fallback;
#[doc(hidden)]
pub use lobby::Lobby;
pub(crate) use lobby::park_helping;
pub(crate) use pool::background;
pub use pool::{PinnedThread, Pool};
pub use ui::{UiHandle, UiQueue};

use crate::error::catch;

/// A piece of work. Call it to run it; drop it to refuse it.
pub type Task = Box<dyn FnOnce() + Send>;

/// Anything that takes a task and runs it. A closure `|task: Task| ...` is one.
pub trait Executor: Send + Sync + 'static {
    /// Runs the task, now or later, on any thread. A task that is dropped fails its step.
    fn execute(&self, task: Task);

    /// Whether the calling thread is this executor's, so that a task may run inline.
    fn is_current(&self) -> bool {
        self.lobby().is_some_and(Lobby::is_current)
    }

    /// What a run may do on this executor's threads.
    fn affinity(&self) -> Affinity {
        Affinity::Plain
    }

    /// This executor, marked to run only the actions pinned to it: never the next step, a retry's
    /// wait or a disk sync.
    fn pinned_only(self) -> PinnedOnly<Self>
    where
        Self: Sized,
    {
        PinnedOnly(self)
    }

    #[doc(hidden)]
    fn lobby(&self) -> Option<&Lobby> {
        None
    }
}

/// What a run may do on an executor's threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Affinity {
    /// After an action the run stays here, until another executor moves it.
    Plain,
    /// Only the actions pinned to it run here.
    PinnedOnly,
    /// Like `PinnedOnly`, and it also takes the undo and post of a step pinned to it.
    Ui,
}

impl<F: Fn(Task) + Send + Sync + 'static> Executor for F {
    fn execute(&self, task: Task) {
        self(task);
    }
}

/// An executor that runs only the actions pinned to it. See [`Executor::pinned_only`].
#[derive(Debug, Clone)]
pub struct PinnedOnly<E>(E);

impl<E: Executor> Executor for PinnedOnly<E> {
    fn execute(&self, task: Task) {
        self.0.execute(task);
    }

    fn is_current(&self) -> bool {
        self.0.is_current()
    }

    fn affinity(&self) -> Affinity {
        match self.0.affinity() {
            Affinity::Plain => Affinity::PinnedOnly,
            stricter => stricter,
        }
    }

    fn lobby(&self) -> Option<&Lobby> {
        self.0.lobby()
    }
}

/// A task that learns whether it was run or dropped.
pub(crate) fn guarded(body: impl FnOnce(bool) + Send + 'static) -> Task {
    // The executor may be dropping its queue under a lock, or unwinding.
    let mut body = Fallback::new(body, |body| {
        background().execute(Box::new(move || body(false)))
    });
    Box::new(move || body.take()(true))
}

/// Hands over a task that someone may be blocked on. An executor that panics has refused it.
pub(crate) fn hand_over(executor: &dyn Executor, task: Task) {
    let task = match executor.lobby() {
        Some(lobby) => lobby.admit(task),
        None => task,
    };
    let _ = catch(|| executor.execute(task));
}

/// Calls a user's callback exactly once: on `executor`, inline if there is none or this is its
/// thread, and on a background thread if it drops the task.
pub(crate) fn call_back(
    executor: Option<&Arc<dyn Executor>>,
    callback: impl FnOnce() + Send + 'static,
) {
    let call = move |_ran| {
        if catch(callback).is_err() {
            log::error!("a callback panicked");
        }
    };
    match executor {
        Some(executor) if !executor.is_current() => drop(catch(|| executor.execute(guarded(call)))),
        _ => call(true),
    }
}

/// The callback form of a blocking call.
pub(crate) fn in_background<T: Send + 'static>(
    call: impl FnOnce() -> T + Send + 'static,
    callback: impl FnOnce(T) + Send + 'static,
) {
    let task = move || {
        let result = call();
        call_back(None, move || callback(result));
    };
    hand_over(background(), Box::new(task));
}
