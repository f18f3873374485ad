//! Group commit: whoever has the turn writes and syncs for everyone who is waiting.
//!
//! A blocking caller who finds the turn free takes it, so a lone caller never changes threads. The
//! writer thread takes it for everyone else. A turn ends before its callers are told, so what they
//! do next (write again, or drop the journal) never waits for the thread that tells them.

use std::mem;
use std::sync::{Arc, OnceLock};

use super::Stats;
use super::batch::{Batch, refuse_all, write_group};
use super::disk::{Disk, Fault};
use super::error::{JournalError, Result};
use super::folder::Folder;
use super::line::live_bytes;
use super::policy::Policy;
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
    queue: Vec<Batch>,
    queued_bytes: u64,
    /// Whether someone waits for a batch in the queue.
    urgent: bool,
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
            queue: Vec::new(),
            queued_bytes: 0,
            urgent: false,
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
        let slot = Arc::new(OnceLock::new());
        let (answer, caller) = (slot.clone(), thread::current());
        let is_writer = self.writer.get().is_some_and(|w| w.id() == caller.id());
        batch.done = Some(Box::new(move |ended| {
            let _ = answer.set(ended);
            caller.unpark();
        }));
        if let Some(mut state) = self.enqueue(batch) {
            // A completion that writes cannot leave its batch to the thread that it is blocking.
            let must_wait = |state: &mut State| is_writer && state.urgent && state.disk.is_none();
            self.turn_ended.wait_while(&mut state, must_wait);
            let is_free = state.urgent && state.disk.is_some();
            if is_free && state.crowded && !is_writer && self.writer.get().is_some() {
                drop(state);
                self.work.notify_one();
            } else if is_free {
                let _ = self.take_turn(state, Turn::Busy);
            }
        }
        loop {
            match slot.get() {
                Some(ended) => return ended.clone(),
                None => thread::park(),
            }
        }
    }

    pub fn submit(&self, mut batch: Batch, done: Completion) {
        batch.done = Some(done);
        if self
            .enqueue(batch)
            .is_some_and(|state| state.disk.is_some())
        {
            self.work.notify_one();
        }
    }

    pub fn write_lazily(&self, mut batch: Batch) -> Result<(), StoreError> {
        let claims = batch.take_claims();
        let mut state = self.state.lock();
        self.check_open(&state)?;
        let spoiled = state.disk.as_ref().is_some_and(|disk| disk.is_spoiled());
        if spoiled || batch.starts || state.queued_bytes + batch.bytes() > MOST_LAZY_BYTES {
            drop(state);
            return self.write(batch);
        }
        batch.show(&mut state.records);
        self.push(&mut state, batch);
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
            (false, Some(_)) => self.take_turn(state, Turn::Reopen),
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
            false => self.take_turn(state, Turn::Close),
        }
    }

    /// The writer thread.
    pub fn serve(&self) {
        self.writer.get_or_init(thread::current);
        let mut state = self.state.lock();
        while !state.closed {
            let turn = if state.urgent && state.disk.is_some() {
                Turn::Busy
            } else if state.untidy {
                let turns = state.turns;
                let waited = self.work.wait_for(&mut state, self.policy.idle);
                let quiet = waited.timed_out() && state.turns == turns;
                if !quiet || state.disk.is_none() || state.closed {
                    continue;
                }
                state.untidy = false;
                Turn::Idle
            } else {
                self.work.wait(&mut state);
                continue;
            };
            // Callers hear of an error through their batches, or at their next write.
            let _ = self.take_turn(state, turn);
            state = self.state.lock();
        }
    }

    fn closed_error(&self) -> JournalError {
        let folder = self.folder.path().to_owned();
        JournalError::Closed { folder }
    }

    fn check_open(&self, state: &State) -> Result<(), StoreError> {
        match &state.failure {
            _ if state.closed => Err(self.closed_error().refusal()),
            Some(failure) => Err(JournalError::Halted(failure.clone()).refusal()),
            None => Ok(()),
        }
    }

    /// Queues a batch that someone waits for, or refuses it through its completion.
    fn enqueue(&self, mut batch: Batch) -> Option<Guard<'_>> {
        let mut state = self.state.lock();
        if let Err(error) = self.check_open(&state) {
            drop(state);
            batch.refused = Some(error);
            batch.complete();
            return None;
        }
        state.urgent = true;
        self.push(&mut state, batch);
        Some(state)
    }

    fn push(&self, state: &mut State, batch: Batch) {
        state.queued_bytes += batch.bytes();
        state.queue.push(batch);
        // The writer thread then keeps time by itself, so a busy lone caller never wakes it.
        if !mem::replace(&mut state.untidy, true) {
            self.work.notify_one();
        }
    }

    /// Writes the queue. The turn must be free. The error is for `reopen` and `close`.
    fn take_turn(&self, mut state: Guard<'_>, turn: Turn) -> Result<()> {
        let mut disk = state.disk.take().expect("the turn is free");
        let capacity = state.queue.len();
        let mut group = mem::replace(&mut state.queue, Vec::with_capacity(capacity));
        (state.queued_bytes, state.urgent) = (0, false);
        state.turns += 1;

        let ended = match state.failure.clone() {
            Some(_) if turn == Turn::Reopen => Self::compact(&mut state, &mut disk)
                .map(|()| state.failure = None)
                .map_err(JournalError::from),
            Some(failure) => Err(JournalError::Unwritten(failure)),
            None => (self.flush(&mut state, &mut disk, &mut group, turn))
                .map_err(JournalError::Unwritten),
        };
        if let Some(failure) = state.failure.clone() {
            disk.spoil();
            group.append(&mut state.queue);
            (state.queued_bytes, state.urgent) = (0, false);
            refuse_all(&mut group, &JournalError::Halted(failure).refusal());
        }

        // A lazy batch was applied ahead of those before it. Applying it again in its proper place
        // gives the same records as if it had waited.
        let State { records, queue, .. } = &mut *state;
        group.iter_mut().for_each(|batch| batch.settle(records));
        let early = queue.iter().filter(|batch| batch.is_lazy());
        early.for_each(|batch| batch.show(records));

        if turn == Turn::Close {
            MutexGuard::unlocked(&mut state, || disk.close());
            state.released = true;
        } else {
            state.disk = Some(disk);
        }
        state.crowded = group.iter().filter(|batch| !batch.is_lazy()).count() >= CROWD;
        let more = state.urgent;
        drop(state);
        self.turn_ended.notify_all();
        if more {
            self.work.notify_one();
        }
        group.into_iter().for_each(Batch::complete);
        ended
    }

    /// Marks each batch that is refused, or else sets `failure`. The error is the first of either.
    fn flush(
        &self,
        state: &mut Guard<'_>,
        disk: &mut Disk,
        group: &mut [Batch],
        turn: Turn,
    ) -> Result<(), StoreError> {
        let live = live_bytes(&state.records);
        if disk.wants_compaction(live, turn != Turn::Busy) {
            match Self::compact(state, disk) {
                Ok(()) => {}
                Err(Fault::Passing(_)) if !disk.is_spoiled() => {}
                Err(Fault::Passing(error)) => {
                    let error = error.refusal();
                    refuse_all(group, &error);
                    return Err(error);
                }
                Err(Fault::Fatal(error)) => {
                    return Err(state.failure.insert(StoreError::other(error)).clone());
                }
            }
        }
        let reserve = |added| self.policy.reserve(live + added);
        match MutexGuard::unlocked(state, || write_group(disk, group, reserve)) {
            Ok(written) => state.stats.syncs += u64::from(written && self.policy.sync),
            Err(failure) => state.failure = Some(failure),
        }
        let refusal = group.iter().find_map(|batch| batch.refused.clone());
        refusal.map_or(Ok(()), Err)
    }

    fn compact(state: &mut Guard<'_>, disk: &mut Disk) -> Result<(), Fault> {
        let (records, live) = (state.records.all(), live_bytes(&state.records));
        MutexGuard::unlocked(state, || disk.compact(records, live))?;
        state.stats.compactions += 1;
        Ok(())
    }
}
