//! Where plain jobs (due at once, of medium priority and no kind or key) wait to be put on the board.
//!
//! Scheduling them does not contend with the workers, who take all that have arrived under one
//! lock and put them on the board a few at a time. Everything else that touches the board empties
//! the inbox first, so its jobs are always the newest.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam::utils::CachePadded;

use super::{State, Work};
use crate::scheduler::SchedulerError;
use crate::scheduler::board::{Slot, Terms, Turn};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub(super) type Arrivals = VecDeque<Arc<dyn Work>>;

pub(super) struct Inbox {
    intake: CachePadded<Intake>,
    /// Whether the intake has jobs. Like `closed`, it is written under the intake's lock.
    filled: CachePadded<AtomicBool>,
    closed: AtomicBool,
}

struct Intake {
    numbers: AtomicU64,
    jobs: Mutex<Arrivals>,
}

impl Inbox {
    /// Few enough to be in the processor's cache still when they run.
    const FEW: usize = 64;

    pub fn new() -> Self {
        let intake = Intake {
            numbers: AtomicU64::new(1),
            jobs: Mutex::default(),
        };
        Self {
            intake: intake.into(),
            filled: AtomicBool::new(false).into(),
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
    pub fn push(&self, work: Arc<dyn Work>) -> Result<bool, SchedulerError> {
        let mut jobs = self.intake.jobs.lock();
        if self.is_closed() {
            return Err(SchedulerError::ShutDown);
        }
        jobs.push_back(work);
        if jobs.len() == 1 {
            self.filled.store(true, Ordering::SeqCst);
        }
        Ok(jobs.len() == 1)
    }

    #[inline]
    pub fn is_empty(&self, state: &State) -> bool {
        state.arrived.is_empty() && !self.filled.load(Ordering::SeqCst)
    }

    pub fn move_some(&self, state: &mut State) {
        self.collect(state);
        // Writing to each in a tight loop fetches them from the scheduling core all at once.
        for work in state.arrived.iter().take(Self::FEW) {
            work.control().set_slot(Slot::MAX);
        }
        put_on_board(state, Self::FEW);
    }

    pub fn move_all(&self, state: &mut State) {
        put_on_board(state, usize::MAX);
        self.collect(state);
        put_on_board(state, usize::MAX);
    }

    fn collect(&self, state: &mut State) {
        if state.arrived.is_empty() && self.filled.load(Ordering::SeqCst) {
            let mut jobs = self.intake.jobs.lock();
            std::mem::swap(&mut *jobs, &mut state.arrived);
            self.filled.store(false, Ordering::SeqCst);
        }
    }

    /// Gives back the room that a past backlog took.
    pub fn shrink(&self, state: &mut State) {
        const KEPT: usize = 4096;
        if state.active == 0 && self.is_empty(state) {
            state.arrived.shrink_to(KEPT);
            self.intake.jobs.lock().shrink_to(KEPT);
        }
    }

    /// Takes no more jobs, and puts the last on the board.
    pub fn close(&self, state: &mut State) {
        let jobs = self.intake.jobs.lock();
        self.closed.store(true, Ordering::SeqCst);
        drop(jobs);
        self.move_all(state);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }
}

fn put_on_board(state: &mut State, most: usize) {
    for _ in 0..most {
        let Some(work) = state.arrived.pop_front() else {
            return;
        };
        state.insert(work, Terms::default(), Turn::default());
    }
}
