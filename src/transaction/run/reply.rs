//! Getting the report to whoever started the run, exactly once.

use std::sync::Arc;

use crate::executor::{Executor, Task, background, call_back, hand_over, park_helping};
use crate::sync::{Mutex, thread};
use crate::transaction::Report;
use crate::transaction::link::Link;
use crate::transaction::report::AnyData;

type Callback = Box<dyn FnOnce(Report<AnyData>) + Send>;

pub(in crate::transaction) struct Reply {
    slot: Mutex<Slot>,
    caller: Option<thread::Thread>,
}

enum Slot {
    /// The blocking caller has nothing to do.
    Empty,
    /// The run comes back to the blocking caller's thread.
    Task(Task),
    Report(Report<AnyData>),
    Callback(Callback, Option<Arc<dyn Executor>>),
    Spent,
}

impl Reply {
    /// For the calling thread, which must then [`wait`](Self::wait).
    pub fn blocking() -> Arc<Self> {
        Arc::new(Self {
            slot: Mutex::new(Slot::Empty),
            caller: Some(thread::current()),
        })
    }

    pub fn callback(callback: Callback, executor: Option<Arc<dyn Executor>>) -> Arc<Self> {
        Arc::new(Self {
            slot: Mutex::new(Slot::Callback(callback, executor)),
            caller: None,
        })
    }

    pub fn is_blocking(&self) -> bool {
        self.caller.is_some()
    }

    /// Whether this is the blocking caller's thread.
    pub fn is_here(&self) -> bool {
        let is_me = |caller: &thread::Thread| caller.id() == thread::current().id();
        self.caller.as_ref().is_some_and(is_me)
    }

    pub fn is_spent(&self) -> bool {
        matches!(*self.slot.lock(), Slot::Report(_) | Slot::Spent)
    }

    pub fn wait(&self) -> Report<AnyData> {
        loop {
            let mut slot = self.slot.lock();
            match std::mem::replace(&mut *slot, Slot::Empty) {
                Slot::Report(report) => {
                    *slot = Slot::Spent;
                    return report;
                }
                Slot::Task(task) => {
                    drop(slot);
                    task();
                }
                _ => {
                    drop(slot);
                    park_helping(thread::park);
                }
            }
        }
    }

    /// Runs a task on the blocking caller's thread, or in the background if nobody waits.
    pub fn execute(&self, task: Task) {
        let mut slot = self.slot.lock();
        match (&self.caller, &*slot) {
            (Some(caller), Slot::Empty) => {
                *slot = Slot::Task(task);
                caller.unpark();
            }
            _ => {
                drop(slot);
                hand_over(background(), task);
            }
        }
    }

    /// Spends the reply on this report, calling no user code. The result does the rest.
    pub fn reserve(&self, report: Report<AnyData>) -> impl FnOnce(&Link) + Send + use<> {
        let outcome = report.outcome();
        let mut slot = self.slot.lock();
        let call = match std::mem::replace(&mut *slot, Slot::Spent) {
            Slot::Callback(callback, executor) => Some((callback, executor, report)),
            _ => {
                *slot = Slot::Report(report);
                self.caller.iter().for_each(thread::Thread::unpark);
                None
            }
        };
        move |link| {
            if let Some((callback, executor, report)) = call {
                call_back(executor.as_ref(), move || callback(report));
            }
            link.set_reported(outcome);
        }
    }

    pub fn deliver(&self, report: Report<AnyData>, link: &Link) {
        self.reserve(report)(link);
    }
}
