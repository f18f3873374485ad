//! Reaching a run from outside: cancel, resume and shutdown.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::engine::{Engine, Hold};
use super::link::{Life, Link};
use super::run::{ended_report, load};
use super::storage::{self, Signal};
use super::{Error, Outcome, RunId};
use crate::StopToken;
use crate::clock::{self, SystemClock};
use crate::store::{Change, Claim, Key, Reason, Record, Write};
use crate::sync::thread;

/// How often a process that executes runs on a shared store looks for cancels from other processes.
const LOOK_FOR_CANCELS: Duration = Duration::from_secs(1);

/// The answer to a cancel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cancellation {
    /// The run will not succeed: it is being undone, or has been.
    Accepted,
    /// The run has reached its point of no return, or finished its last step.
    TooLate,
    /// Another process has the run, and heeds the stored request within about a second. The run may
    /// get to its end or its point of no return first.
    Requested,
}

impl Cancellation {
    pub(super) fn after(outcome: Outcome) -> Self {
        if outcome == Outcome::Success {
            Self::TooLate
        } else {
            Self::Accepted
        }
    }
}

impl Engine {
    /// Cancels a run that is live here. `None` means that it no longer is.
    pub(super) fn cancel_live(&self, link: &Link) -> Result<Option<Cancellation>, Error> {
        let answer = link.wait(|shared| match shared.life {
            Life::Opening | Life::Leaving => None,
            Life::New | Life::Over => Some(Err(None)),
            Life::Running if shared.too_late => Some(Err(Some(Cancellation::TooLate))),
            Life::Running => {
                shared.outside.cancel = true;
                Some(Ok((shared.id.clone(), shared.nonce)))
            }
        });
        let (id, nonce) = match answer {
            Ok(run) => run,
            Err(answer) => return Ok(answer),
        };
        link.interrupt();
        if self.storage.is_some() {
            self.send(&id, nonce, Signal::Cancel)?;
        }
        Ok(Some(Cancellation::Accepted))
    }

    pub(super) fn cancel(self: &Arc<Self>, id: &RunId) -> Result<Cancellation, Error> {
        let held = loop {
            let link = match self.running(id) {
                Some(link) => link,
                None => match self.hold(id)? {
                    Hold::Got(held) => break Some(held),
                    Hold::Here(link) => link,
                    // It may never look for requests.
                    Hold::NextDoor => return Err(Error::Busy(id.to_string())),
                    Hold::Elsewhere => break None,
                },
            };
            if let Some(answer) = self.cancel_live(&link)? {
                return Ok(answer);
            }
        };
        let shelf = &self.storage()?.shelf;
        let (record, answer) = match &held {
            Some(held) => (held.record.clone(), Cancellation::Accepted),
            None => (shelf.read(&shelf.run_key(id))?, Cancellation::Requested),
        };
        let Some(record) = &record else {
            let ended = ended_report(self, id)?.ok_or_else(|| Error::UnknownRun(id.to_string()))?;
            return Ok(Cancellation::after(ended.outcome()));
        };
        let (head, state) = load(self, record)?;
        if state.too_late_to_cancel(&self.plan) {
            return Ok(Cancellation::TooLate);
        }
        self.send(id, head.run.nonce, Signal::Cancel)?;
        drop(held);
        self.wake_in_background(id.clone());
        Ok(answer)
    }

    /// Heeds other processes' cancels for as long as any run is live here.
    pub(super) fn watch_for_cancels(self: &Arc<Self>) {
        if std::mem::replace(&mut self.live.lock().watched, true) {
            return;
        }
        let engine = Arc::downgrade(self);
        let watch = move || {
            while clock::sleep(&SystemClock, LOOK_FOR_CANCELS, &StopToken::new())
                && engine.upgrade().is_some_and(|engine| engine.heed_cancels())
            {}
        };
        if thread::spawn("holdfast-cancels", watch).is_err() {
            self.live.lock().watched = false;
        }
    }

    /// Also removes the requests that came after their run's end. Returns whether to look again.
    fn heed_cancels(&self) -> bool {
        let Some(storage) = &self.storage else {
            return false;
        };
        let mut live = self.live.lock();
        let again = !live.runs.is_empty();
        live.watched = again;
        drop(live);
        for (id, nonce, key) in self.signals().unwrap_or_default() {
            let is_news = |link: &Arc<Link>| {
                let shared = link.lock();
                shared.nonce == nonce && !shared.outside.cancel
            };
            if key == storage.shelf.signal_key(nonce, Signal::Cancel) {
                self.tidy(&id, nonce, key);
                let link = self.running(&id).filter(is_news);
                let _ = link.map(|link| self.cancel_live(&link));
            }
        }
        again
    }

    /// Every stored signal, after the id and the nonce of its run.
    pub(super) fn signals(&self) -> Result<Vec<(RunId, Uuid, Key)>, Error> {
        let shelf = &self.storage()?.shelf;
        let address = |(key, record): (Key, Record)| {
            let (id, nonce): (String, Uuid) = crate::text::decode(&record.head).ok()?;
            Some((id.into(), nonce, key))
        };
        let signals = shelf.ask(|store| store.list(&shelf.signals))?;
        Ok(signals.into_iter().filter_map(address).collect())
    }

    /// Stores an input for the run's current or next suspension.
    pub(super) fn send_input(&self, id: &RunId, input: Arc<str>) -> Result<(), Error> {
        let shelf = &self.storage()?.shelf;
        // A run that is just starting is waited for, so that its record is there.
        self.running(id);
        let record = shelf
            .read(&shelf.run_key(id))?
            .ok_or_else(|| Error::UnknownRun(id.to_string()))?;
        let nonce = storage::parse_run(&record)?.0.run.nonce;
        match shelf.ask(|store| store.claim(&shelf.signal_key(nonce, Signal::Input)))? {
            Some((claim, None)) => self.put_signal(id, nonce, claim.key(), Some(&claim), input),
            _ => Err(Error::AlreadyResumed(id.to_string())),
        }
    }

    fn send(&self, id: &RunId, nonce: Uuid, signal: Signal) -> Result<(), Error> {
        let key = self.storage()?.shelf.signal_key(nonce, signal);
        self.put_signal(id, nonce, &key, None, "()".into())
    }

    fn put_signal(
        &self,
        id: &RunId,
        nonce: Uuid,
        key: &Key,
        claim: Option<&Claim>,
        data: Arc<str>,
    ) -> Result<(), Error> {
        let record = Record::new(crate::text::own(&(id.as_str(), nonce)), "()", data);
        let mut write = Write::new(key.clone(), Change::Put(record), Reason::Signal);
        write.claim = claim.cloned();
        self.storage()?
            .shelf
            .ask(|store| store.write(vec![write]))?;
        self.tidy(id, nonce, key.clone());
        Ok(())
    }

    /// Sees to it that a signal goes when its run does, which may be now.
    pub(super) fn tidy(&self, id: &RunId, nonce: Uuid, signal: Key) {
        let link = self.live.lock().runs.get(id).cloned();
        if let Some(mut shared) = link.as_ref().map(|link| link.lock())
            && (shared.life, shared.nonce) == (Life::Running, nonce)
        {
            if !shared.signals.contains(&signal) {
                shared.signals.push(signal);
            }
            return;
        }
        let Some(shelf) = self.storage.as_ref().map(|storage| &storage.shelf) else {
            return;
        };
        let replaced = |record: Record| {
            storage::parse_run(&record).is_ok_and(|(head, ..)| head.run.nonce != nonce)
        };
        if shelf
            .read(&shelf.run_key(id))
            .is_ok_and(|record| record.is_none_or(replaced))
        {
            shelf.forget(vec![signal]);
        }
    }

    pub(super) fn shut_down(&self, timeout: Duration) -> bool {
        let deadline = clock::deadline(&*self.hooks.clock, timeout);
        let links: Vec<_> = {
            let mut live = self.live.lock();
            live.shut_down = true;
            live.runs.values().cloned().collect()
        };
        self.upkeep.stop(&self.timer);
        for link in &links {
            let mut shared = link.lock();
            shared.outside.shutdown = self.plan.can_pause();
            shared.outside.cancel |= !self.plan.can_pause() && !shared.too_late;
            drop(shared);
            link.interrupt();
        }
        let mut all_stopped = true;
        for link in &links {
            let over = link.wait_until(&*self.hooks.clock, deadline, |shared| {
                (shared.life == Life::Over).then_some(())
            });
            if over.is_none() {
                all_stopped = false;
                let (id, nonce) = {
                    let shared = link.lock();
                    (shared.id.clone(), shared.nonce)
                };
                self.log(
                    log::Level::Warn,
                    &id,
                    format_args!("still running at the shutdown's deadline"),
                );
                // If this cannot be recorded, the worst that follows is one death too many.
                let _ = self.send(&id, nonce, Signal::Spared);
            }
        }
        all_stopped
    }
}
