//! The driver: it keeps the [`Board`] under a lock, and gives it threads and time.
//!
//! There is no timer thread. An idle worker keeps the time and starts the job that it waited for,
//! which spares a delayed job a hand-over. No user code runs, or is dropped, under the lock, but
//! the clock is read there.

mod crowd;
mod inbox;
mod shift;
mod wait;
mod worker;

use std::sync::{Arc, OnceLock, Weak};

pub(super) use shift::{Admitted, Shift};
pub(super) use wait::{Signal, Until, deadline, park_until};

use super::board::{Board, Entry, Lane, Place, Slot, Terms, Turn};
use super::control::Control;
use super::durable::Durable;
use super::kind::Kinds;
use super::time::{Now, Reader, Timeline};
use super::{Cancel, JobId, JobInfo, JobProgress, JobState, Priority, SchedulerError};
use crate::clock::{self, Clock, from_micros, micros};
use crate::executor::Pool;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, MutexGuard, thread};
use crowd::Crowd;
use inbox::{Arrivals, Inbox};

/// A job as the engine sees it.
pub(super) trait Work: Send + Sync {
    fn control(&self) -> &Control;

    fn kind(&self) -> Option<Arc<str>>;

    /// Makes one attempt. Returns `false` if it gave the job another turn through `shift`.
    fn run(&self, shift: &Shift) -> bool;

    /// Whether, once it has ended, dropping it may run user code.
    fn holds_user_value(&self) -> bool {
        false
    }

    /// Ends the job while it waits.
    fn abandon(&self);
}

pub(super) struct Engine {
    pub clock: Arc<dyn Clock>,
    pub kinds: Kinds,
    pub workers: usize,
    pub durable: OnceLock<Weak<Durable>>,
    /// Wakes the thread that feeds stored jobs in.
    pub feeder: Signal,
    bound: Option<usize>,
    /// Whether the clock moves by itself, so that the end of a wait can be spun out.
    real_time: bool,
    pool: Pool,
    inbox: Inbox,
    /// No timer is due before this monotonic time, unless the wall clock jumps. Written under the lock.
    calm_until: AtomicU64,
    state: crossbeam::utils::CachePadded<Mutex<State>>,
}

pub(super) struct State {
    pub board: Board<Arc<dyn Work>>,
    pub closed: bool,
    /// A shutdown has missed its deadline, and nobody waits for what still runs.
    aborted: bool,
    /// The feeder is to be woken when a worker is next free.
    pub feeder_waits: bool,
    reader: Reader,
    /// Workers at their loop or on their way to it, less those lent out by a job that waits.
    active: usize,
    /// Of those, the ones that are about to look at the board.
    coming: usize,
    /// The threads of the running jobs that have given up their worker while they wait.
    pub lenders: Vec<thread::ThreadId>,
    crowd: Crowd,
    /// Jobs taken from the inbox that are not on the board yet.
    arrived: Arrivals,
    /// The worker that keeps the time, and the one that stands behind it.
    timekeepers: [Option<thread::Thread>; 2],
    waiters: Vec<(thread::Thread, Until)>,
}

type Guard<'a> = MutexGuard<'a, State>;

impl State {
    pub fn insert(&mut self, work: Arc<dyn Work>, terms: Terms, turn: Turn) -> Slot {
        let slot = self.board.insert(work, terms, turn);
        if let Some(entry) = self.board.get(slot) {
            entry.body.control().set_slot(slot);
        }
        slot
    }

    /// The job's entry, unless it has left the board and its slot may be another's.
    pub fn find(&self, control: &Control) -> Option<&Entry<Arc<dyn Work>>> {
        self.find_in(control.slot(), control)
    }

    fn find_in(&self, slot: Slot, control: &Control) -> Option<&Entry<Arc<dyn Work>>> {
        let entry = self.board.get(slot);
        entry.filter(|entry| std::ptr::eq(entry.body.control(), control))
    }

    /// Takes jobs off the board, for the caller to abandon once it has let go of the lock.
    pub fn take(&mut self, slots: impl IntoIterator<Item = Slot>) -> Vec<Arc<dyn Work>> {
        let slots = slots.into_iter();
        slots.filter_map(|slot| self.board.remove(slot)).collect()
    }
}

impl Engine {
    /// How many threads jobs that wait for other jobs can add to the workers.
    const MOST_LENT: usize = 256;

    pub fn new(
        name: &str,
        workers: usize,
        bound: Option<usize>,
        clock: Option<Arc<dyn Clock>>,
        kinds: Kinds,
    ) -> Self {
        let state = State {
            board: Board::new(kinds.lane_limits().map(Lane::new).collect()),
            closed: false,
            aborted: false,
            feeder_waits: false,
            reader: Reader::default(),
            active: 0,
            coming: 0,
            lenders: Vec::new(),
            crowd: Crowd::default(),
            arrived: Arrivals::new(),
            timekeepers: [None, None],
            waiters: Vec::new(),
        };
        let threads = workers.saturating_add(Self::MOST_LENT);
        Self {
            real_time: clock.is_none(),
            clock: clock.unwrap_or_else(clock::system),
            kinds,
            workers,
            durable: OnceLock::new(),
            feeder: Signal::new(),
            bound,
            pool: Pool::new(&format!("holdfast-{name}"), threads),
            inbox: Inbox::new(),
            calm_until: AtomicU64::new(u64::MAX),
            state: Mutex::new(state).into(),
        }
    }

    pub fn next_id(&self) -> JobId {
        JobId::Memory(self.inbox.next_number())
    }

    /// Changes the state, with every accepted job on the board, and then wakes whoever that concerns.
    pub fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        self.inbox.move_all(&mut state);
        let answer = change(&mut state);
        self.dispatch(state);
        answer
    }

    /// Reads the clock, and makes ready whatever is due.
    pub fn advance(&self, state: &mut State) -> Now {
        let now = state.reader.read(&*self.clock);
        if state.board.deadlines().any(|due| due.1 <= now.on(due.0)) {
            self.inbox.move_all(state);
        }
        state.board.advance(now);
        let monotonic = now.on(Timeline::Monotonic);
        if self.calm_until.load(Ordering::Relaxed) <= monotonic {
            let wait = state.board.deadlines().map(|due| now.until(due)).min();
            let calm_until = monotonic.saturating_add(wait.unwrap_or(u64::MAX));
            self.calm_until.store(calm_until, Ordering::Relaxed);
        }
        now
    }

    /// Whether a deadline has come nearer since this was last asked.
    fn take_sooner(&self, state: &mut State) -> bool {
        let sooner = state.board.take_sooner();
        if sooner {
            self.calm_until.store(0, Ordering::Relaxed);
        }
        sooner
    }

    /// While every worker is busy nobody keeps the time, and a new job would overtake those that have
    /// fallen due meanwhile.
    fn catch_up(self: &Arc<Self>) {
        let calm_until = self.calm_until.load(Ordering::Relaxed);
        if calm_until < u64::MAX && calm_until <= micros(self.clock.monotonic()) {
            self.change(|state| self.advance(state));
        }
    }

    pub fn now(&self) -> Now {
        self.state.lock().reader.read(&*self.clock)
    }

    pub fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }

    /// Accepts a job. At the bound it waits for room if `block` is set. Gives its slot, if it has one yet.
    pub fn submit(
        self: &Arc<Self>,
        work: Arc<dyn Work>,
        terms: Terms,
        turn: Turn,
        block: bool,
    ) -> Result<Option<Slot>, SchedulerError> {
        if turn.due.is_none() {
            self.catch_up();
        }
        let plain = turn.due.is_none() && terms.lane == 0 && terms.serial.is_none();
        if plain && turn.priority == Priority::Medium && self.bound.is_none() {
            if self.inbox.push(work)? {
                self.dispatch(self.state.lock());
            }
            return Ok(None);
        }
        let mut job = Some((work, terms));
        loop {
            let answer = self.change(|state| {
                if state.closed {
                    return Err(SchedulerError::ShutDown);
                }
                let waiting = state.board.counts().own_waiting;
                if let Some(bound) = self.bound.filter(|bound| waiting >= *bound) {
                    return Err(SchedulerError::Full(bound));
                }
                Ok((job.take()).map(|(work, terms)| state.insert(work, terms, turn)))
            });
            match answer {
                Err(SchedulerError::Full(bound)) if block => self.wait(Until::Room(bound), None),
                answer => return answer,
            };
        }
    }

    /// Among many jobs, neither a job nor its entry is in the processor's cache. Given the `slot`,
    /// both are fetched at once.
    pub fn cancel(self: &Arc<Self>, control: &Control, slot: Option<Slot>) -> Cancel {
        let mut taken = None;
        let answer = self.change(|state| {
            let (ended, slot) = (control.has_ended(), slot.unwrap_or_else(|| control.slot()));
            match state.find_in(slot, control).map(|entry| entry.place) {
                Some(Place::Running) if !ended => {
                    control.stop();
                    Cancel::Stopping
                }
                Some(Place::Running) | None => Cancel::TooLate,
                Some(_) => {
                    taken = state.board.remove(slot);
                    Cancel::Cancelled
                }
            }
        });
        taken.into_iter().for_each(abandon);
        answer
    }

    pub fn set_job_paused(self: &Arc<Self>, control: &Control, paused: bool) -> bool {
        self.change(|state| {
            let live = state.find(control).is_some() && control.ended().is_none();
            if live && !state.closed {
                state.board.set_paused(control.slot(), paused);
            }
            live
        })
    }

    pub fn set_paused(self: &Arc<Self>, paused: bool) {
        self.change(|state| state.board.paused = paused && !state.closed);
        self.feeder.raise();
    }

    /// Lets a lane's jobs ask their breaker again.
    pub fn release(self: &Arc<Self>, lane: u16) {
        self.change(|state| state.board.lanes[usize::from(lane)].release());
        self.feeder.raise();
    }

    /// A lane's breaker has closed.
    pub fn restore(self: &Arc<Self>, lane: u16) {
        self.change(|state| state.board.restore(lane.into()));
    }

    pub fn state_of(self: &Arc<Self>, control: &Control) -> JobState {
        let live = self.change(|state| {
            let now = self.advance(state);
            state.find(control).map(|entry| describe(entry, now).state)
        });
        // Only a cancel takes a job off the board before it has marked the end.
        control.ended().or(live).unwrap_or(JobState::Cancelled)
    }

    /// Searches the board, so it is for stored jobs, whose handles know no slot.
    pub fn progress_of(&self, id: JobId) -> Option<JobProgress> {
        let state = self.state.lock();
        let mut controls = state.board.iter().map(|(_, entry)| entry.body.control());
        controls.find(|control| control.id() == id)?.progress()
    }

    /// Every job on the board that has not ended, stored ones included.
    pub fn snapshot(self: &Arc<Self>) -> Vec<JobInfo> {
        self.change(|state| {
            let now = self.advance(state);
            let entries = state.board.iter().map(|(_, entry)| entry);
            let live = entries.filter(|entry| entry.body.control().ended().is_none());
            live.map(|entry| describe(entry, now)).collect()
        })
    }

    /// Takes no more jobs, and gives up those that cannot start now and those that are stored.
    pub fn close(self: &Arc<Self>) {
        self.give_up(|entry| entry.stored);
    }

    /// Gives up every waiting job, and asks the running ones to stop.
    pub fn abort(self: &Arc<Self>) {
        self.state.lock().aborted = true;
        self.give_up(|_| true);
    }

    pub fn is_aborted(&self) -> bool {
        self.state.lock().aborted
    }

    fn give_up(self: &Arc<Self>, also: impl Fn(&Entry<Arc<dyn Work>>) -> bool) {
        let taken = self.change(|state| {
            // Both under the lock, so that a job which fails to schedule another gets no new turn.
            self.inbox.close(state);
            state.closed = true;
            let now = self.advance(state);
            let mut slots = state.board.cannot_start(now);
            for (slot, entry) in state.board.iter().filter(|(_, entry)| also(entry)) {
                match entry.place {
                    Place::Running => entry.body.control().stop(),
                    _ => slots.push(slot),
                }
            }
            state.take(slots)
        });
        for work in taken {
            if let id @ JobId::Memory(_) = work.control().id() {
                log::warn!("job {id} is cancelled, because its scheduler is shutting down");
            }
            abandon(work);
        }
        self.feeder.raise();
    }
}

pub(super) fn abandon(work: Arc<dyn Work>) {
    contain(move || work.abandon());
}

/// Runs what may call or drop user code outside an attempt, where a panic has no job to fail.
fn contain<T>(body: impl FnOnce() -> T) -> Option<T> {
    let answer = crate::error::catch(body);
    answer
        .inspect_err(|_| log::error!("a job's destructor panicked"))
        .ok()
}

fn describe(entry: &Entry<Arc<dyn Work>>, now: Now) -> JobInfo {
    let (control, due) = (entry.body.control(), entry.due());
    let early = due.is_some_and(|due| due.1 > now.on(due.0));
    JobInfo {
        id: control.id(),
        kind: entry.body.kind(),
        state: match entry.place {
            Place::Running => JobState::Running,
            Place::Timer | Place::Line if early => JobState::Scheduled,
            _ => JobState::Queued,
        },
        priority: entry.priority,
        attempts: control.attempts(),
        due: due.map(|due| from_micros(now.to_wall(due))),
        paused: entry.paused,
        progress: control.progress(),
    }
}
