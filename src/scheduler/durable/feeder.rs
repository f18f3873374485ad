//! The thread that talks to the queue. Each round records what has ended and leases what there is
//! room for, in one exchange.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Durable;
use super::job::Submission;
use super::leased::Leased;
use super::notes;
use super::room::Ahead;
use super::share::{Share, Sign};
use super::suspects::{Moment, Suspects};
use crate::Retry;
use crate::clock::{WALL_RECHECK, to_micros};
use crate::error::catch;
use crate::scheduler::JobId;
use crate::scheduler::board::Place;
use crate::scheduler::engine::{State, Work, abandon, deadline, park_until};
use crate::scheduler::time::{Now, Timeline};
use crate::store::StoreError;
use crate::store::queue::{Exchanged, Job, Lease, Settlement, Want};
use crate::sync::atomic::Ordering;
use crate::sync::thread;

/// What other threads leave for the feeder.
#[derive(Default)]
pub(super) struct Mailbox {
    /// Each with the number that the feeder gave its lease, and what it means for its kind.
    pub settled: Vec<(u64, Settlement, Option<Sign>)>,
    /// How many of them were run, and how long that took.
    pub ran: usize,
    pub busy: Duration,
    pub submissions: Vec<Submission>,
    /// Submissions that are not stored yet, here or in the feeder's hands.
    pub unstored: usize,
}

pub(super) struct Feeder {
    durable: Arc<Durable>,
    /// The leases that have not ended, oldest first.
    held: BTreeMap<u64, Arc<Leased>>,
    /// One for each handler.
    shares: Vec<Share>,
    suspects: Suspects,
    leases: u64,
    unrecorded: Vec<Settlement>,
    ahead: Ahead,
    last_progress: Instant,
    failures: u32,
}

/// When to look again, if nothing happens.
struct Rest {
    monotonic: Duration,
    wall: u64,
}

impl Feeder {
    /// When fewer jobs than this were all there was, and a caller is already storing more, the next
    /// round waits for `GATHER`. A round for each job would take every other sync from that caller.
    const TRICKLE: usize = 32;
    const GATHER: Duration = Duration::from_millis(1);

    pub fn new(durable: Arc<Durable>) -> Self {
        let shares = durable.handlers.iter().map(|(kind, _)| Share::new(kind));
        Self {
            held: BTreeMap::new(),
            shares: shares.collect(),
            suspects: Suspects::default(),
            leases: 0,
            unrecorded: Vec::new(),
            ahead: Ahead::default(),
            last_progress: Instant::now(),
            failures: 0,
            durable,
        }
    }

    pub fn serve(mut self) {
        let durable = self.durable.clone();
        durable.engine.feeder.listen();
        loop {
            let closed = durable.engine.is_closed();
            if closed {
                durable.changes.announce();
            }
            self.read_mail();
            let rest = self.round();
            if closed && self.held.is_empty() && self.suspects.is_empty() {
                break;
            }
            match rest {
                Ok(rest) => self.rest(&rest),
                Err(error) => self.back_off(&error),
            }
        }
        if !self.unrecorded.is_empty() {
            let (count, name) = (self.unrecorded.len(), &durable.name);
            log::error!(
                "queue {name:?}: the end of {count} jobs was not recorded; they will run again"
            );
        }
        durable.stopped.store(true, Ordering::SeqCst);
        durable.changes.announce();
    }

    fn read_mail(&mut self) {
        let mut guard = self.durable.mailbox.lock();
        let mail = std::mem::take(&mut *guard);
        guard.unstored = mail.unstored;
        drop(guard);
        self.durable.store_submitted(mail.submissions);
        if mail.ran > 0 {
            self.last_progress = Instant::now();
        } else if self.last_progress.elapsed() >= Ahead::PATIENCE {
            self.ahead.reset();
        }
        self.ahead
            .learn(mail.ran, mail.busy, self.durable.engine.workers);
        for (number, settlement, sign) in mail.settled {
            if let Some(leased) = self.held.remove(&number) {
                let share = &mut self.shares[leased.handler];
                share.settled(number);
                match sign {
                    Some(Sign::Lowered) => _ = share.lowered.insert(settlement.id),
                    Some(Sign::Stalled) => share.stall(self.durable.engine.clock.monotonic()),
                    None => {}
                }
            }
            self.suspects.settled(settlement.id);
            self.unrecorded.push(settlement);
        }
    }

    fn round(&mut self) -> Result<Rest, StoreError> {
        let engine = &self.durable.engine.clone();
        let asked = engine.clock.monotonic();
        (self.shares.iter_mut()).for_each(|share| share.begin_round(asked));
        self.restore_priorities();
        let pauses = self.durable.pauses.load(Ordering::SeqCst);
        let suspect = *self.durable.suspect.lock();
        let (moment, surplus, want, hold) = engine.change(|state| {
            let now = engine.advance(state);
            let waiting = suspect.filter(|(_, thread)| state.lenders.contains(thread));
            let moment = Moment {
                monotonic: Duration::from_micros(now.on(Timeline::Monotonic)),
                waiting: waiting.map(|(job, _)| job),
            };
            let shares = self.shares.iter_mut();
            let hold = shares.filter_map(|share| share.look_at_lane(state)).min();
            self.dismiss_suspects(state);
            (
                moment,
                self.take_surplus(state),
                self.want(state, now),
                hold,
            )
        });
        surplus.into_iter().for_each(abandon);
        let mut rest = Rest {
            monotonic: hold.unwrap_or(Duration::MAX),
            wall: u64::MAX,
        };
        let (recording, mut leases) = (!self.unrecorded.is_empty(), Vec::new());
        if recording || want.most > 0 {
            let began = Instant::now();
            let exchanged = self.exchange(&want)?;
            if !exchanged.leases.is_empty() {
                // A slow store is not a stall of the workers.
                self.last_progress += began.elapsed();
            }
            if let Some(due) = exchanged.next_due {
                let wait = Duration::from_micros(due.saturating_sub(want.now)).min(WALL_RECHECK);
                let deadline = moment.monotonic + wait;
                (rest.monotonic, rest.wall) = (rest.monotonic.min(deadline), due);
            }
            leases = exchanged.leases;
        }
        let hungry = !want.kinds.is_empty() && leases.len() == want.most;
        let serial = leases.iter().any(|lease| lease.job.serial.is_some());
        let trickle = !hungry && !serial && (1..Self::TRICKLE).contains(&leases.len());
        self.suspects.detain(&mut leases, pauses);
        let has_room = want.most > 0;
        let suspect = has_room.then(|| self.suspects.next(moment)).flatten();
        let others = leases.into_iter().map(|lease| (lease, pauses));
        let hungry = hungry || (has_room && self.suspects.has_next(moment));
        self.hand_out(suspect.into_iter().chain(others), hungry, moment.monotonic);
        let trials = self.shares.iter().filter_map(Share::trial_ends);
        let turns = trials.chain(self.suspects.deadline(moment));
        rest.monotonic = turns.fold(rest.monotonic, Duration::min);
        if recording {
            self.durable.changes.announce();
        }
        if trickle && self.durable.adding.load(Ordering::Relaxed) > 0 && !cfg!(holdfast_shuttle) {
            park_until(deadline(Self::GATHER), || false);
        }
        Ok(rest)
    }

    fn dismiss_suspects(&mut self, state: &State) {
        let handlers = self.durable.handlers.iter().zip(&self.shares);
        let refused = handlers.filter(|(_, share)| share.refused);
        let is_refused = |job: &Job| refused.clone().any(|((kind, _), _)| kind.name == job.kind);
        let halted = state.closed || state.board.paused;
        let dismissed = self.suspects.dismiss(|job| halted || is_refused(job));
        self.unrecorded.extend(dismissed);
    }

    /// Each costs a write, so a round takes only a few. One that fails stays last until it has run.
    fn restore_priorities(&mut self) {
        const FEW: usize = 4;
        let Durable { engine, queue, .. } = &*self.durable;
        let in_hand = |id: &u64| {
            let mut held = self.held.values().map(|leased| leased.control().id());
            self.unrecorded.iter().any(|one| one.id == *id)
                || held.any(|it| it == JobId::Stored(*id))
        };
        for share in self.shares.iter_mut().filter(|share| !share.trying) {
            let free = share.lowered.iter().copied().filter(|id| !in_hand(id));
            for id in Vec::from_iter(free.take(FEW)) {
                let _ = catch(|| queue.edit(id, &mut notes::restore_priority));
                share.lowered.remove(&id);
                engine.feeder.raise();
            }
        }
    }

    fn exchange(&mut self, want: &Want) -> Result<Exchanged, StoreError> {
        let name = &self.durable.name;
        let exchanged = catch(|| self.durable.queue.exchange(&self.unrecorded, want));
        let exchanged = exchanged.map_err(StoreError::other)??;
        for id in &exchanged.refused {
            log::warn!("queue {name:?}: the lease of job {id} was lost, so it may run again");
        }
        if std::mem::take(&mut self.failures) > 0 {
            log::info!("queue {name:?} works again");
            self.durable.engine.feeder.raise();
        }
        self.unrecorded.clear();
        Ok(exchanged)
    }

    /// A job that has lent its worker still counts among the leases.
    fn workers(&self, state: &State) -> usize {
        let workers = self.durable.engine.workers;
        workers.saturating_add(state.lenders.len())
    }

    /// The workers that stored jobs may count on. Jobs in memory that are running keep theirs; but
    /// while others are queued no worker ever falls free, and stored jobs compete for them all.
    fn free_workers(&self, state: &State) -> usize {
        let counts = state.board.counts();
        let taken = if counts.own_ready == 0 {
            counts.own_running
        } else {
            0
        };
        let workers = self.workers(state);
        workers.saturating_sub(taken + self.held.len())
    }

    fn want(&self, state: &State, now: Now) -> Want {
        // Only a round that follows quick jobs leases ahead.
        let ahead = if self.unrecorded.is_empty() {
            0
        } else {
            self.ahead.get()
        };
        let beyond = self.held.len().saturating_sub(self.workers(state));
        let most = self
            .free_workers(state)
            .saturating_add(ahead.saturating_sub(beyond));
        // After a failure, results are recorded alone: a full store may have room for just those.
        let failing = self.failures > 0 && !self.unrecorded.is_empty();
        let wanting = !(state.closed || state.board.paused || failing);
        let handlers = self.durable.handlers.iter().zip(&self.shares);
        let kinds = handlers.filter_map(|((kind, _), share)| {
            let most = share.room(ahead).min(most.max(1));
            (wanting && most > 0).then(|| (kind.name.clone(), most))
        });
        let kinds: Vec<_> = kinds.collect();
        Want {
            now: now.on(Timeline::Wall),
            most: if kinds.is_empty() { 0 } else { most },
            kinds,
            history: self.durable.history,
        }
    }

    /// Takes the leased jobs that will not start soon off the board, the newest first.
    fn take_surplus(&self, state: &mut State) -> Vec<Arc<dyn Work>> {
        let workers = self.workers(state);
        let ahead = 2 * self.ahead.get();
        let keep = match state.board.paused {
            true => 0,
            false => workers.saturating_add(ahead),
        };
        let mut surplus = self.held.len().saturating_sub(keep);
        let of_kinds = self.shares.iter().map(|share| share.surplus(ahead));
        let mut of_kinds: Vec<_> = of_kinds.collect();
        if surplus == 0 && of_kinds.iter().all(|surplus| *surplus == 0) {
            return Vec::new();
        }
        let mut slots = Vec::new();
        for leased in self.held.values().rev() {
            let entry = state.find(leased.control());
            let waiting = entry.is_some_and(|entry| entry.place != Place::Running);
            let of_kind = &mut of_kinds[leased.handler];
            if waiting && (surplus > 0 || *of_kind > 0) {
                (surplus, *of_kind) = (surplus.saturating_sub(1), of_kind.saturating_sub(1));
                slots.push(leased.control().slot());
            }
        }
        state.take(slots)
    }

    /// Each lease comes with the count of pauses from before it. `hungry` says that there may be more
    /// than there was room for.
    fn hand_out(
        &mut self,
        leases: impl Iterator<Item = (Lease, u64)>,
        hungry: bool,
        now: Duration,
    ) {
        let durable = self.durable.clone();
        let mut jobs = Vec::with_capacity(leases.size_hint().0);
        for (lease, pauses) in leases {
            self.leases += 1;
            let Some((leased, terms, turn)) = Leased::new(&durable, self.leases, pauses, lease)
            else {
                continue;
            };
            self.shares[leased.handler].leased(self.leases, now);
            self.held.insert(self.leases, leased.clone());
            jobs.push((leased, terms, turn));
        }
        let leased_none = jobs.is_empty();
        if self.held.is_empty() {
            self.ahead.reset();
        }
        durable.engine.change(|state| {
            if !state.closed {
                let jobs = jobs.drain(..);
                jobs.for_each(|(leased, terms, turn)| _ = state.insert(leased, terms, turn));
            }
            // A worker may have fallen free since the room was counted, or a pause begun.
            let free = self.free_workers(state) > 0;
            state.feeder_waits = hungry && !free;
            if (hungry && free) || (state.board.paused && !leased_none) {
                durable.engine.feeder.raise();
            }
        });
        jobs.into_iter().for_each(|(leased, ..)| abandon(leased));
    }

    fn rest(&self, rest: &Rest) {
        let engine = &self.durable.engine;
        // Jobs that were leased ahead go back if the workers stall. Any others have a worker.
        let over_limit = self.shares.iter().any(Share::is_over_limit);
        if self.ahead.get() > 0 && (over_limit || self.held.len() > engine.workers) {
            if !engine.feeder.take() {
                thread::park_timeout(Ahead::PATIENCE);
                engine.feeder.take();
            }
            return;
        }
        let clock = &engine.clock;
        while !engine.feeder.take()
            && clock.monotonic() < rest.monotonic
            && to_micros(clock.now()) < rest.wall
        {
            clock.park_until(rest.monotonic);
        }
    }

    /// Waits in real time, and takes little notice of wake-ups, so that a dead store is not hammered.
    fn back_off(&mut self, error: &StoreError) {
        const RETRY: Retry =
            Retry::forever().backoff(Duration::from_millis(20), Duration::from_secs(5));
        if self.failures == 0 {
            log::error!(
                "queue {:?} failed, and will be tried again: {error}",
                self.durable.name
            );
        }
        self.failures = self.failures.saturating_add(1);
        let (engine, held) = (&self.durable.engine, self.held.len());
        let until = RETRY.delay_after(self.failures).and_then(deadline);
        park_until(until, || {
            engine.feeder.take();
            let mailbox = self.durable.mailbox.lock();
            !mailbox.submissions.is_empty() || (engine.is_closed() && mailbox.settled.len() == held)
        });
    }
}
