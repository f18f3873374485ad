//! What a job's handle, its attempts and the engine share.

use std::sync::Arc;

use super::board::Slot;
use super::{JobId, JobProgress, JobState};
use crate::StopToken;
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use crate::sync::{Mutex, thread};

pub(super) type ProgressListener = Arc<dyn Fn(JobProgress) + Send + Sync>;

pub(super) struct Control {
    number: u64,
    /// Written and read under the engine's lock.
    slot: AtomicU32,
    attempts: AtomicU32,
    stop: AtomicBool,
    stored: bool,
    watched: Mutex<Watched>,
}

enum Watched {
    /// Few jobs are watched, and the others do not pay for the room.
    Live(Option<Box<Watch>>),
    Ended(JobState),
}

#[derive(Default)]
struct Watch {
    waiters: Vec<thread::Thread>,
    token: Option<StopToken>,
    progress: Option<JobProgress>,
}

impl Control {
    pub fn new(id: JobId) -> Self {
        let (JobId::Memory(number) | JobId::Stored(number)) = id;
        Self {
            number,
            slot: AtomicU32::new(Slot::MAX),
            attempts: AtomicU32::new(0),
            stop: AtomicBool::new(false),
            stored: matches!(id, JobId::Stored(_)),
            watched: Mutex::new(Watched::Live(None)),
        }
    }

    /// The control of a leased job, whose token the queue stops too.
    pub fn leased(id: u64, stop: &StopToken) -> Self {
        let control = Self::new(JobId::Stored(id));
        control.watch(|watch| watch.token = Some(stop.clone()));
        control
    }

    pub fn id(&self) -> JobId {
        match self.stored {
            true => JobId::Stored(self.number),
            false => JobId::Memory(self.number),
        }
    }

    pub fn slot(&self) -> Slot {
        self.slot.load(Ordering::Relaxed)
    }

    pub fn set_slot(&self, slot: Slot) {
        self.slot.store(slot, Ordering::Relaxed);
    }

    pub fn attempts(&self) -> u32 {
        self.attempts.load(Ordering::Relaxed)
    }

    pub fn set_attempts(&self, attempts: u32) {
        self.attempts.store(attempts, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::SeqCst)
    }

    pub fn stop(&self) {
        self.stop.store(true, Ordering::SeqCst);
        if let Some(Some(token)) = self.watch(|watch| watch.token.clone()) {
            token.stop();
        }
    }

    /// A token that [`stop`](Self::stop) stops.
    pub fn token(&self) -> StopToken {
        let token = self.watch(|watch| watch.token.get_or_insert_default().clone());
        let token = token.unwrap_or_default();
        if self.is_stopped() {
            token.stop();
        }
        token
    }

    pub fn progress(&self) -> Option<JobProgress> {
        match &*self.watched.lock() {
            Watched::Live(watch) => watch.as_ref()?.progress,
            Watched::Ended(_) => None,
        }
    }

    pub fn set_progress(&self, progress: JobProgress) {
        self.watch(|watch| watch.progress = Some(progress));
    }

    pub fn ended(&self) -> Option<JobState> {
        match *self.watched.lock() {
            Watched::Live(_) => None,
            Watched::Ended(state) => Some(state),
        }
    }

    pub fn end(&self, state: JobState) {
        let before = std::mem::replace(&mut *self.watched.lock(), Watched::Ended(state));
        if let Watched::Live(Some(watch)) = before {
            watch.waiters.iter().for_each(thread::Thread::unpark);
        }
    }

    /// Runs `wait`, during which the job's end unparks this thread.
    pub fn while_watching<T>(&self, wait: impl FnOnce() -> T) -> T {
        let me = thread::current();
        self.watch(|watch| watch.waiters.push(me.clone()));
        let answer = wait();
        self.watch(|watch| watch.waiters.retain(|other| other.id() != me.id()));
        answer
    }

    fn watch<T>(&self, change: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        match &mut *self.watched.lock() {
            Watched::Live(watch) => Some(change(watch.get_or_insert_default())),
            Watched::Ended(_) => None,
        }
    }
}
