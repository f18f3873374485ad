//! Where plain jobs wait to be put on the board, so that scheduling them does not contend with the
//! workers. Workers empty it only when it may hold the best job, which is seldom under load.

use std::sync::Arc;

use crossbeam::utils::CachePadded;

use super::{State, Work};
use crate::scheduler::board::{Terms, Turn};
use crate::scheduler::{Priority, SchedulerError};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

const EMPTY: u8 = Priority::ALL.len() as u8;

pub(super) type Arrivals = Vec<(Arc<dyn Work>, Priority)>;

pub(super) struct Inbox {
    intake: CachePadded<Intake>,
    /// The highest priority within, or `EMPTY`. Like `closed`, it is written under the lock.
    best: CachePadded<AtomicU8>,
    closed: AtomicBool,
}

struct Intake {
    numbers: AtomicU64,
    jobs: Mutex<Arrivals>,
}

impl Inbox {
    pub fn new() -> Self {
        let intake = Intake {
            numbers: AtomicU64::new(1),
            jobs: Mutex::new(Vec::new()),
        };
        Self {
            intake: intake.into(),
            best: AtomicU8::new(EMPTY).into(),
            closed: AtomicBool::new(false),
        }
    }

    pub fn next_number(&self) -> u64 {
        self.intake.numbers.fetch_add(1, Ordering::Relaxed)
    }

    pub fn numbers_given(&self) -> u64 {
        self.intake.numbers.load(Ordering::Relaxed)
    }

    /// Returns whether the job is the first, whose caller must see that a worker comes.
    pub fn push(&self, work: Arc<dyn Work>, priority: Priority) -> Result<bool, SchedulerError> {
        let mut jobs = self.intake.jobs.lock();
        if self.is_closed() {
            return Err(SchedulerError::ShutDown);
        }
        jobs.push((work, priority));
        if (priority as u8) < self.best.load(Ordering::Relaxed) {
            self.best.store(priority as u8, Ordering::SeqCst);
        }
        Ok(jobs.len() == 1)
    }

    /// Whether it holds a job that goes before one of this priority, or any job if there is none.
    pub fn beats(&self, priority: Option<Priority>) -> bool {
        self.best.load(Ordering::SeqCst) < priority.map_or(EMPTY, |priority| priority as u8)
    }

    pub fn is_empty(&self) -> bool {
        !self.beats(None)
    }

    pub fn empty_into(&self, state: &mut State) {
        if self.is_empty() {
            return;
        }
        let mut guard = self.intake.jobs.lock();
        let mut jobs = std::mem::replace(&mut *guard, std::mem::take(&mut state.spare_inbox));
        self.best.store(EMPTY, Ordering::SeqCst);
        drop(guard);
        for (work, priority) in jobs.drain(..) {
            let turn = Turn {
                priority,
                ..Turn::default()
            };
            state.insert(work, Terms::default(), turn);
        }
        jobs.shrink_to(4096);
        state.spare_inbox = jobs;
    }

    pub fn close(&self) {
        let _jobs = self.intake.jobs.lock();
        self.closed.store(true, Ordering::SeqCst);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }
}
