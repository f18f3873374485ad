//! What a transaction does with nobody asking: waking parked runs, forgetting old outcomes, and
//! recovering in the background.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use uuid::Uuid;

use super::engine::{Engine, Hold, ReportListener};
use super::report::AnyData;
use super::run::Why;
use super::storage::{self, Ending, Signal};
use super::{Error, Recovery, Report, RunId, Status};
use crate::clock::{self, Alarm, Timer, WALL_RECHECK};
use crate::executor::{Executor, background};
use crate::store::{Change, Reason, Record, Write};
use crate::sync::{Mutex, thread};
use crate::{Retry, StopToken};

/// How often background recovery looks for runs that have become free.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How background recovery spaces its tries at a run that stays stuck.
const STUCK_BACKOFF: Retry = Retry::forever()
    .backoff(Duration::from_secs(5), Duration::from_secs(3600))
    .no_jitter();
/// How often outcomes past their retention are removed, in microseconds.
const PRUNE_EVERY: u64 = 600_000_000;

#[derive(Default)]
pub(super) struct Upkeep(Mutex<Duties>);

#[derive(Default)]
struct Duties {
    /// Parked runs, by wall time.
    deadlines: BTreeSet<(u64, RunId)>,
    alarm: Option<Alarm>,
    next_prune: Option<u64>,
    keepers: Vec<(StopToken, ReportListener)>,
}

impl Upkeep {
    pub fn keeper_listener(&self) -> Option<ReportListener> {
        let duties = self.0.lock();
        duties
            .keepers
            .iter()
            .rfind(|(stop, _)| !stop.is_stopped())
            .map(|(_, listener)| listener.clone())
    }

    pub fn stop(&self, timer: &Timer) {
        let duties = std::mem::take(&mut *self.0.lock());
        duties.alarm.map(|alarm| timer.take(alarm));
        duties.keepers.iter().for_each(|(stop, _)| stop.stop());
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.upkeep.stop(&self.timer);
    }
}

impl Engine {
    /// Looks after a run that has just been parked and released.
    pub(super) fn watch_parked(self: &Arc<Self>, id: &RunId, nonce: Uuid, until: u64) {
        // Another process may have sent an input while this one still held the claim.
        let shelf = self.storage.as_ref().map(|storage| &storage.shelf);
        match shelf.map(|shelf| shelf.read(&shelf.signal_key(nonce, Signal::Input))) {
            Some(Ok(Some(_))) => self.wake_in_background(id.clone()),
            _ => self.watch_deadline(id, until),
        }
    }

    pub(super) fn watch_deadline(self: &Arc<Self>, id: &RunId, until: u64) {
        if until != u64::MAX && self.upkeep.0.lock().deadlines.insert((until, id.clone())) {
            self.set_alarm();
        }
    }

    pub(super) fn forget_deadline(&self, id: &RunId, until: u64) {
        self.upkeep.0.lock().deadlines.remove(&(until, id.clone()));
    }

    fn set_alarm(self: &Arc<Self>) {
        let (now, monotonic) = (self.now(), self.hooks.clock.monotonic());
        let mut duties = self.upkeep.0.lock();
        let engine = Arc::downgrade(self);
        let new = duties.deadlines.first().map(|(first, _)| {
            let wait = Duration::from_micros(first.saturating_sub(now)).min(WALL_RECHECK);
            self.timer.set(monotonic.saturating_add(wait), move || {
                engine.upgrade().iter().for_each(Self::wake_due)
            })
        });
        std::mem::replace(&mut duties.alarm, new).map(|old| self.timer.take(old));
    }

    fn wake_due(self: &Arc<Self>) {
        let first_not_due = (self.now().saturating_add(1), RunId::from(""));
        let mut duties = self.upkeep.0.lock();
        let later = duties.deadlines.split_off(&first_not_due);
        let due = std::mem::replace(&mut duties.deadlines, later);
        drop(duties);
        due.into_iter()
            .for_each(|(_, id)| self.wake_in_background(id));
        self.set_alarm();
    }

    /// Carries a stored run on if a signal or its deadline calls for it. Its report is a late one.
    pub(super) fn wake_in_background(self: &Arc<Self>, id: RunId) {
        let engine = self.clone();
        background().execute(Box::new(move || {
            let late = engine.late_listener();
            let picked = engine.pick_up(&id, Why::Wake, Recovery::Continue, None, None);
            if let Err(Error::Store(error)) = &picked {
                engine.log(
                    log::Level::Warn,
                    &id,
                    format_args!("cannot be woken just now: {error}"),
                );
                engine.watch_deadline(
                    &id,
                    engine.now().saturating_add(clock::micros(WALL_RECHECK)),
                );
            }
            drop(engine);
            if let Ok(Some(picked)) = picked {
                picked.start(late);
            }
        }));
    }

    /// Prunes in the background, if it is time to.
    pub(super) fn prune_soon(self: &Arc<Self>) {
        let now = self.now();
        let later = now.saturating_add(PRUNE_EVERY);
        let mut duties = self.upkeep.0.lock();
        let next = duties.next_prune.get_or_insert(later);
        // A time further off than that is left over from before the clock was set back.
        if !(now..=later).contains(next) {
            *next = later;
            let engine = self.clone();
            background().execute(Box::new(move || engine.prune()));
        }
    }

    /// Removes the outcomes that are past their retention. What fails here waits for the next time.
    pub(super) fn prune(self: &Arc<Self>) {
        let (Some(storage), now) = (&self.storage, self.now()) else {
            return;
        };
        let shelf = &storage.shelf;
        let expired = |record: &Record| {
            storage::parse::<Ending>(record).is_ok_and(|(_, end)| end.keep_until <= now)
        };
        for (key, record) in shelf
            .ask(|store| store.list(&shelf.ended))
            .unwrap_or_default()
        {
            // The key may have been used again since it was listed.
            if expired(&record)
                && let Ok(Hold::Got(_held)) = self.hold(&RunId(key.id.clone()))
                && shelf
                    .read(&key)
                    .is_ok_and(|record| record.is_some_and(|record| expired(&record)))
            {
                let _ = shelf.ask(|store| {
                    store.write_lazily(vec![Write::new(key, Change::Remove, Reason::End)])
                });
            }
        }
    }

    pub(super) fn keep_recovering(
        self: &Arc<Self>,
        mode: Recovery,
        listener: ReportListener,
    ) -> Result<Recovering, Error> {
        self.storage()?;
        let stop = StopToken::new();
        self.upkeep
            .0
            .lock()
            .keepers
            .push((stop.clone(), listener.clone()));
        let keeper = Keeper {
            engine: Arc::downgrade(self),
            mode,
            listener,
            stop: stop.clone(),
            tried: Arc::default(),
        };
        if self.live.lock().shut_down {
            return Err(Error::ShutDown);
        }
        let clock = self.hooks.clock.clone();
        let serve = move || {
            while keeper
                .look()
                .is_some_and(|wait| clock::sleep(&*clock, wait, &keeper.stop))
            {}
        };
        thread::spawn("holdfast-recovery", serve).map_err(|error| Error::Store(error.into()))?;
        Ok(Recovering { stop: Some(stop) })
    }
}

struct Keeper {
    engine: Weak<Engine>,
    mode: Recovery,
    listener: ReportListener,
    stop: StopToken,
    /// For each run that stayed stuck: how often, and the monotonic time of its next try.
    tried: Arc<Mutex<HashMap<RunId, (u32, Duration)>>>,
}

/// The listener may hold the transaction, which would then never be dropped.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop.stop();
        if let Some(engine) = self.engine.upgrade() {
            let mut duties = engine.upkeep.0.lock();
            let stopped: Vec<_> = duties
                .keepers
                .extract_if(.., |(stop, _)| stop.is_stopped())
                .collect();
            drop((duties, stopped));
        }
    }
}

impl Keeper {
    /// Recovers what is free, and says when to look again. `None` means that the transaction is gone.
    fn look(&self) -> Option<Duration> {
        let engine = self.engine.upgrade()?;
        engine.prune_soon();
        let began = engine.hooks.clock.monotonic();
        let runs = match engine.survey(self.mode) {
            Ok(runs) => runs,
            Err(error) => {
                log::warn!(
                    "transaction {:?} cannot look for runs to recover: {error}",
                    engine.name
                );
                return Some(LOOK_EVERY);
            }
        };
        // Many parked runs make looking slow, and it should stay a small part of the time.
        let took = engine.hooks.clock.monotonic().saturating_sub(began);
        let still_there: std::collections::HashSet<_> = runs.iter().collect();
        let live: std::collections::HashSet<_> = engine.live.lock().runs.keys().cloned().collect();
        self.tried
            .lock()
            .retain(|id, _| still_there.contains(id) || live.contains(id));

        for id in runs.iter().take_while(|_| !self.stop.is_stopped()) {
            let now = engine.hooks.clock.monotonic();
            if self
                .tried
                .lock()
                .get(id)
                .is_some_and(|(_, next)| now < *next)
            {
                continue;
            }
            if let Ok(Some(picked)) = engine.pick_up(id, Why::Sweep, self.mode, None, None) {
                let (link, on_report) = (picked.link.clone(), self.on_report(&engine));
                background().execute(Box::new(move || picked.start(on_report)));
                // One at a time, so that a run that kills the process takes no other's record with
                // it. One that waits between attempts runs no code, and must not hold up the rest.
                link.wait(|shared| {
                    (shared.reported.is_some() || shared.rest.is_some()).then_some(())
                });
            }
        }
        Some(took.saturating_mul(20).clamp(LOOK_EVERY, LOOK_EVERY * 10))
    }

    fn on_report(&self, engine: &Engine) -> impl FnOnce(Report<AnyData>) + Send + use<> {
        let (listener, tried, clock) = (
            self.listener.clone(),
            self.tried.clone(),
            engine.hooks.clock.clone(),
        );
        move |report| {
            let mut news = true;
            if matches!(report.status(), Status::Stuck | Status::SetAside) {
                let now = clock.monotonic();
                let mut tried = tried.lock();
                let (times, next) = tried.entry(report.run_id().clone()).or_default();
                news = *times == 0 || report.status() == Status::Stuck;
                *times = times.saturating_add(1);
                let wait = if report.status() == Status::SetAside {
                    1
                } else {
                    *times
                };
                *next = now.saturating_add(STUCK_BACKOFF.delay_after(wait).unwrap_or_default());
            }
            if news {
                listener(report);
            }
        }
    }
}

/// Background recovery, which stops when this is dropped. Runs that it has picked up go on.
///
/// See [`Transaction::keep_recovering`](super::Transaction::keep_recovering).
#[derive(Debug)]
#[must_use = "background recovery stops when this is dropped; keep it, or `detach` it"]
pub struct Recovering {
    stop: Option<StopToken>,
}

impl Recovering {
    /// Lets recovery go on until the transaction is shut down or dropped.
    pub fn detach(mut self) {
        self.stop = None;
    }
}

impl Drop for Recovering {
    fn drop(&mut self) {
        self.stop.iter().for_each(StopToken::stop);
    }
}
