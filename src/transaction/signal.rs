//! Reaching a run from outside: cancel, resume and shutdown.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::engine::{Engine, Hold};
use super::link::{Life, Link};
use super::run::{ended_report, load};
use super::storage::{self, Signal};
use super::{Error, Outcome, RunId};
use crate::clock;
use crate::store::{Change, Key, Reason, Record, Write};

/// The answer to a cancel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cancellation {
    /// The run will not succeed: it is being undone, or has been.
    Accepted,
    /// The run has reached its point of no return, or finished its last step.
    TooLate,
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
            self.send(&id, nonce, Signal::Cancel, "()".into())?;
        }
        Ok(Some(Cancellation::Accepted))
    }

    pub(super) fn cancel(self: &Arc<Self>, id: &RunId) -> Result<Cancellation, Error> {
        let held = loop {
            let link = match self.running(id) {
                Some(link) => link,
                None => match self.hold(id)? {
                    Hold::Got(held) => break held,
                    Hold::Here(link) => link,
                    Hold::Elsewhere => return Err(Error::Busy(id.to_string())),
                },
            };
            if let Some(answer) = self.cancel_live(&link)? {
                return Ok(answer);
            }
        };
        let Some(record) = &held.record else {
            let ended = ended_report(self, id)?.ok_or_else(|| Error::UnknownRun(id.to_string()))?;
            return Ok(Cancellation::after(ended.outcome()));
        };
        let (head, state) = load(self, record)?;
        if state.too_late_to_cancel(&self.plan) {
            return Ok(Cancellation::TooLate);
        }
        self.send(id, head.run.nonce, Signal::Cancel, "()".into())?;
        drop(held);
        self.wake_in_background(id.clone());
        Ok(Cancellation::Accepted)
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
            Some((_sole_sender, None)) => self.send(id, nonce, Signal::Input, input),
            _ => Err(Error::AlreadyResumed(id.to_string())),
        }
    }

    fn send(&self, id: &RunId, nonce: Uuid, signal: Signal, data: Arc<str>) -> Result<(), Error> {
        let shelf = &self.storage()?.shelf;
        let key = shelf.signal_key(nonce, signal);
        let record = Record::new(crate::text::own(&(id.as_str(), nonce)), "()", data);
        shelf.ask(|store| {
            store.write(vec![Write::new(
                key.clone(),
                Change::Put(record),
                Reason::Signal,
            )])
        })?;
        self.tidy(id, nonce, key);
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
                let _ = self.send(&id, nonce, Signal::Spared, "()".into());
            }
        }
        all_stopped
    }
}
