//! What a job's handle, its attempts and the engine share.

use std::sync::Arc;

use super::board::Slot;
use super::{JobId, JobProgress, JobState};
use crate::StopToken;
use crate::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use crate::sync::{Mutex, thread};

pub(super) type ProgressListener = Arc<dyn Fn(JobProgress) + Send + Sync>;

pub(super) struct Control {
    number: u64,
    /// Written and read under the engine's lock.
    slot: AtomicU32,
    attempts: AtomicU32,
    stop: AtomicBool,
    stored: bool,
    /// One more than the place of its final state in `ENDS`, or 0.
    ended: AtomicU8,
    /// Few jobs are watched, and the others pay for neither the room nor the lock.
    watched: AtomicBool,
    watch: Mutex<Option<Box<Watch>>>,
}

const ENDS: [JobState; 3] = [JobState::Succeeded, JobState::Failed, JobState::Cancelled];

#[derive(Default)]
struct Watch {
    waiters: Vec<thread::Thread>,
    token: Option<StopToken>,
    progress: Option<JobProgress>,
}

impl Control {
    #[inline]
    pub fn new(id: JobId) -> Self {
        let (JobId::Memory(number) | JobId::Stored(number)) = id;
        Self {
            number,
            slot: AtomicU32::new(Slot::MAX),
            attempts: AtomicU32::new(0),
            stop: AtomicBool::new(false),
            stored: matches!(id, JobId::Stored(_)),
            ended: AtomicU8::new(0),
            watched: AtomicBool::new(false),
            watch: Mutex::new(None),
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

    #[inline]
    pub fn set_slot(&self, slot: Slot) {
        self.slot.store(slot, Ordering::Relaxed);
    }

    pub fn attempts(&self) -> u32 {
        self.attempts.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set_attempts(&self, attempts: u32) {
        self.attempts.store(attempts, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::SeqCst)
    }

    pub fn stop(&self) {
        self.stop.store(true, Ordering::SeqCst);
        if let Some(token) = self.watch(|watch| watch.token.clone()) {
            token.stop();
        }
    }

    /// A token that [`stop`](Self::stop) stops.
    pub fn token(&self) -> StopToken {
        let token = self.watch(|watch| watch.token.get_or_insert_default().clone());
        if self.is_stopped() {
            token.stop();
        }
        token
    }

    pub fn progress(&self) -> Option<JobProgress> {
        let progress = self.watch.lock().as_ref()?.progress;
        progress.filter(|_| self.ended().is_none())
    }

    pub fn set_progress(&self, progress: JobProgress) {
        self.watch(|watch| watch.progress = Some(progress));
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::SeqCst) > 0
    }

    pub fn ended(&self) -> Option<JobState> {
        let place = self.ended.load(Ordering::SeqCst).checked_sub(1)?;
        Some(ENDS[usize::from(place)])
    }

    #[inline]
    pub fn end(&self, state: JobState) {
        let ended = (1..).zip(ENDS).find(|(_, end)| *end == state);
        self.ended
            .store(ended.map_or(0, |(ended, _)| ended), Ordering::SeqCst);
        if self.watched.load(Ordering::SeqCst) {
            self.watch(|watch| watch.waiters.iter().for_each(thread::Thread::unpark));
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

    fn watch<T>(&self, change: impl FnOnce(&mut Watch) -> T) -> T {
        self.watched.store(true, Ordering::SeqCst);
        change(self.watch.lock().get_or_insert_default())
    }
}
