//! Group commit: whoever has the turn writes and syncs for everyone who is waiting.
//!
//! A blocking caller who finds the turn free takes it, so a lone caller never changes threads. The
//! writer thread takes it for everyone else. A turn ends before its callers are told, so what they
//! do next (write again, or drop the journal) never waits for the thread that tells them.

use std::mem;
use std::sync::OnceLock;

use super::Stats;
use super::batch::{Batch, Group, Waiter};
use super::disk::{Disk, Fault};
use super::error::{JournalError, Result};
use super::folder::Folder;
use super::line::live_bytes;
use super::policy::Policy;
use crate::error::catch;
use crate::store::{Completion, StoreError, Table};
use crate::sync::{Condvar, Mutex, MutexGuard, thread};

/// With this much unwritten, a lazy write waits like any other.
const MOST_LAZY_BYTES: u64 = 1 << 20;

/// After a turn with this many waiters, blocking callers leave the next one to the writer thread.
/// The first to be woken would otherwise sync for the few who are back, and syncs cost CPU too.
const CROWD: usize = if cfg!(holdfast_shuttle) { 2 } else { 8 };

pub(super) struct Committer {
    pub folder: Folder,
    policy: Policy,
    state: Mutex<State>,
    writer: OnceLock<thread::Thread>,
    /// Wakes the writer thread.
    work: Condvar,
    /// Wakes those who wait for a turn of their own.
    turn_ended: Condvar,
}

struct State {
    /// What is durable, with the lazy batches on top.
    records: Table,
    /// Whoever takes it out has the turn. It is gone for good once `released`.
    disk: Option<Box<Disk>>,
    queue: Box<Group>,
    /// An empty group, whose room the next queue takes over.
    spent: Option<Box<Group>>,
    /// Whether anything was queued since the writer thread last tidied up.
    untidy: bool,
    /// Whether the last turn had a [`CROWD`].
    crowded: bool,
    turns: u64,
    stats: Stats,
    failure: Option<StoreError>,
    closed: bool,
    released: bool,
}

impl State {
    /// Whether someone waits for a batch in the queue.
    fn is_urgent(&self) -> bool {
        self.queue.awaited() > 0
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Busy,
    Idle,
    Reopen,
    Close,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Committer {
    pub fn new(folder: Folder, policy: Policy, disk: Disk, records: Table) -> Self {
        let state = State {
            records,
            disk: Some(Box::new(disk)),
            queue: Box::default(),
            spent: None,
            untidy: false,
            crowded: false,
            turns: 0,
            stats: Stats::default(),
            failure: None,
            closed: false,
            released: false,
        };
        Self {
            folder,
            policy,
            state: Mutex::new(state),
            writer: OnceLock::new(),
            work: Condvar::new(),
            turn_ended: Condvar::new(),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Table) -> T) -> Result<T, StoreError> {
        let state = self.state.lock();
        match state.closed {
            true => Err(self.closed_error().refusal()),
            false => Ok(look(&state.records)),
        }
    }

    pub fn stats(&self) -> Stats {
        self.state.lock().stats
    }

    pub fn failure(&self) -> Option<StoreError> {
        self.state.lock().failure.clone()
    }

    pub fn write(&self, mut batch: Batch) -> Result<(), StoreError> {
        let mut state = self.lock_if_open()?;
        self.push(&mut state, &mut batch, Waiter::Blocked);
        let place = state.queue.last();
        let writer_is_other = || self.writer.get().map(|w| w.id() != thread::current().id());
        let is_free = state.disk.is_some();
        if is_free && !(state.crowded && writer_is_other() == Some(true)) {
            return self.take_turn(state, Turn::Busy, |group, _| group.result(place));
        }
        let ticket = state.queue.ticket(place);
        if writer_is_other() == Some(false) {
            // A completion that writes cannot leave its batch to the thread that it is blocking.
            let is_taken = |state: &mut State| state.is_urgent() && state.disk.is_none();
            self.turn_ended.wait_while(&mut state, is_taken);
            match state.is_urgent() {
                true => self.take_turn(state, Turn::Busy, |_, _| ()),
                false => drop(state),
            }
        } else {
            drop(state);
            if is_free {
                self.work.notify_one();
            }
        }
        ticket.wait()
    }

    pub fn submit(&self, mut batch: Batch, done: Completion) {
        match self.lock_if_open() {
            Ok(mut state) => {
                self.push(&mut state, &mut batch, Waiter::Callback(done));
                let is_free = state.disk.is_some();
                drop(state);
                if is_free {
                    self.work.notify_one();
                }
            }
            Err(error) => {
                drop(batch);
                let _ = catch(|| done(Err(error)));
            }
        }
    }

    pub fn write_lazily(&self, mut batch: Batch) -> Result<(), StoreError> {
        let claims = batch.take_claims();
        let mut state = self.lock_if_open()?;
        let spoiled = state.disk.as_ref().is_some_and(|disk| disk.is_spoiled());
        if spoiled || batch.starts() || state.queue.bytes() + batch.bytes() > MOST_LAZY_BYTES {
            drop(state);
            return self.write(batch);
        }
        batch.show(&mut state.records);
        self.push(&mut state, &mut batch, Waiter::Nobody);
        drop((state, claims));
        Ok(())
    }

    pub fn reopen(&self) -> Result<()> {
        let mut state = self.state.lock();
        let must_wait = |s: &mut State| s.failure.is_some() && s.disk.is_none() && !s.closed;
        self.turn_ended.wait_while(&mut state, must_wait);
        match (state.closed, &state.failure) {
            (true, _) => Err(self.closed_error()),
            (false, None) => Ok(()),
            (false, Some(_)) => self.take_turn(state, Turn::Reopen, |_, ended| ended),
        }
    }

    /// When this returns, on any thread, the queue has been written and the folder is free.
    pub fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.closed = true;
        self.work.notify_one();
        let must_wait = |state: &mut State| state.disk.is_none() && !state.released;
        self.turn_ended.wait_while(&mut state, must_wait);
        match state.released {
            true => Ok(()),
            false => self.take_turn(state, Turn::Close, |_, ended| ended),
        }
    }

    /// The writer thread.
    pub fn serve(&self) {
        self.writer.get_or_init(thread::current);
        let mut state = self.state.lock();
        while !state.closed {
            let turn = if state.is_urgent() && state.disk.is_some() {
                Turn::Busy
            } else if state.untidy {
                let turns = state.turns;
                let waited = self.work.wait_for(&mut state, self.policy.idle);
                let quiet = waited.timed_out() && state.turns == turns;
                if !quiet || state.disk.is_none() || state.closed {
                    continue;
                }
                (state.untidy, state.spent) = (false, None);
                Turn::Idle
            } else {
                self.work.wait(&mut state);
                continue;
            };
            // Callers hear of an error through their batches, or at their next write.
            self.take_turn(state, turn, |_, _| ());
            state = self.state.lock();
        }
    }

    fn closed_error(&self) -> JournalError {
        let folder = self.folder.path().to_owned();
        JournalError::Closed { folder }
    }

    fn lock_if_open(&self) -> Result<Guard<'_>, StoreError> {
        let state = self.state.lock();
        match &state.failure {
            _ if state.closed => Err(self.closed_error().refusal()),
            Some(failure) => Err(JournalError::Halted(failure.clone()).refusal()),
            None => Ok(state),
        }
    }

    fn push(&self, state: &mut State, batch: &mut Batch, waiter: Waiter) {
        state.queue.add(batch, waiter);
        // The writer thread then keeps time by itself, so a busy lone caller never wakes it.
        if !mem::replace(&mut state.untidy, true) {
            self.work.notify_one();
        }
    }

    /// Writes the queue. The turn must be free. `answer` gets the group, and its first error.
    fn take_turn<T>(
        &self,
        mut state: Guard<'_>,
        turn: Turn,
        answer: impl FnOnce(&Group, Result<()>) -> T,
    ) -> T {
        let mut disk = state.disk.take().expect("the turn is free");
        let spent = state.spent.take().unwrap_or_default();
        let mut group = mem::replace(&mut state.queue, spent);
        state.turns += 1;

        let ended = match state.failure.clone() {
            Some(_) if turn == Turn::Reopen => Self::compact(&mut state, &mut disk, turn)
                .map(|()| state.failure = None)
                .map_err(JournalError::from),
            Some(failure) => Err(JournalError::Unwritten(failure)),
            None => (self.flush(&mut state, &mut disk, &mut group, turn))
                .map_err(JournalError::Unwritten),
        };
        let mut behind = None;
        if let Some(failure) = state.failure.clone() {
            disk.spoil();
            let halted = JournalError::Halted(failure).refusal();
            group.refuse(&halted);
            behind.insert(mem::take(&mut state.queue)).refuse(&halted);
        }

        // A lazy batch was applied ahead of those before it. Applying it again in its proper place
        // gives the same records as if it had waited.
        let State { records, queue, .. } = &mut *state;
        group.settle(records);
        behind.as_ref().unwrap_or(queue).show_lazy(records);

        if turn == Turn::Close {
            MutexGuard::unlocked(&mut state, || disk.close());
            state.released = true;
        } else {
            state.disk = Some(disk);
        }
        state.crowded = group.awaited() >= CROWD;
        let more = state.is_urgent();
        drop(state);
        self.turn_ended.notify_all();
        if more {
            self.work.notify_one();
        }
        let answer = answer(&group, ended);
        group.complete();
        behind.iter_mut().for_each(|behind| behind.complete());
        if let Some(mut state) = self.state.try_lock().filter(|_| turn == Turn::Busy) {
            state.spent.get_or_insert(group);
        }
        answer
    }

    /// Marks each batch that is refused, or else sets `failure`. The error is the first of either.
    #[inline]
    fn flush(
        &self,
        state: &mut Guard<'_>,
        disk: &mut Disk,
        group: &mut Group,
        turn: Turn,
    ) -> Result<(), StoreError> {
        let live = live_bytes(&state.records);
        if disk.wants_compaction(live, turn != Turn::Busy) {
            match Self::compact(state, disk, turn) {
                Ok(()) => {}
                Err(Fault::Passing(_)) if !disk.is_spoiled() => {}
                Err(Fault::Passing(error)) => {
                    let error = error.refusal();
                    group.refuse(&error);
                    return Err(error);
                }
                Err(Fault::Fatal(error)) => {
                    return Err(state.failure.insert(StoreError::other(error)).clone());
                }
            }
        }
        let reserve = |added| self.policy.reserve(live + added);
        match MutexGuard::unlocked(state, || group.write(disk, reserve)) {
            Ok(written) => state.stats.syncs += u64::from(written && self.policy.sync),
            Err(failure) => state.failure = Some(failure),
        }
        if turn == Turn::Idle && state.failure.is_none() {
            MutexGuard::unlocked(state, || disk.tidy());
        }
        group.first_refusal().map_or(Ok(()), Err)
    }

    fn compact(state: &mut Guard<'_>, disk: &mut Disk, turn: Turn) -> Result<(), Fault> {
        let records = state.records.clone();
        MutexGuard::unlocked(state, move || disk.compact(&records, turn != Turn::Busy))?;
        state.stats.compactions += 1;
        Ok(())
    }
}
