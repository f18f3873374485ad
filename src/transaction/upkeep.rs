//! What a transaction does with nobody asking: waking parked runs, and forgetting old outcomes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::engine::{Engine, Hold, ReportListener};
use super::machine::{Pause, State};
use super::run::Why;
use super::storage::{self, Ending, Signal, Storage};
use super::{Error, Recovery, RunId};
use crate::StopToken;
use crate::clock::{self, Alarm, Timer, WALL_RECHECK};
use crate::executor::{Executor, background};
use crate::store::{Change, Reason, Record, Write};
use crate::sync::Mutex;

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

    pub fn add_keeper(&self, stop: &StopToken, listener: &ReportListener) {
        self.0.lock().keepers.push((stop.clone(), listener.clone()));
    }

    pub fn drop_stopped_keepers(&self) {
        let mut duties = self.0.lock();
        let stopped = duties.keepers.extract_if(.., |(stop, _)| stop.is_stopped());
        let stopped: Vec<_> = stopped.collect();
        drop((duties, stopped));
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
    /// Looks after a run that stays stored, and whose claim has just been dropped.
    pub(super) fn left_stored(self: &Arc<Self>, id: &RunId, nonce: Uuid, state: &State) {
        let Some(Storage { shelf, .. }) = &self.storage else {
            return;
        };
        // Once this has answered, other processes find the run free.
        let _ = shelf.ask(|store| store.is_claimed(&shelf.run_key(id)));
        let Some(Pause::Suspended(until)) = state.pause else {
            return;
        };
        // One that found it claimed has left its signal to this one.
        let has = |signal| matches!(shelf.read(&shelf.signal_key(nonce, signal)), Ok(Some(_)));
        match has(Signal::Input) || (state.heeds_cancel() && has(Signal::Cancel)) {
            true => self.wake_in_background(id.clone()),
            false => self.watch_deadline(id, until),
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
                && let Ok(Hold::Got(held)) = self.hold(&RunId(key.id.clone()))
                && held.record.is_none()
                && shelf
                    .read(&key)
                    .is_ok_and(|record| record.is_some_and(|record| expired(&record)))
            {
                // The write under the claim changes nothing, but fails the batch if that is lost.
                let fence = Write::claimed(&held.claim, Change::Remove, Reason::End);
                let batch = vec![fence, Write::new(key, Change::Remove, Reason::End)];
                let _ = shelf.ask(|store| store.write_lazily(batch));
            }
        }
    }
}
