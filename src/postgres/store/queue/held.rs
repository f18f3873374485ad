//! The jobs that one queue has leased and not yet settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::super::session::Session;
use crate::StopToken;
use crate::store::queue::{Job, Lease, Settle, Settlement};
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Held(Mutex<HashMap<u64, Entry>>);

pub(super) struct Entry {
    pub session: Arc<Session>,
    pub fence: u64,
    pub stop: StopToken,
    serial: bool,
    leased: Instant,
}

impl Held {
    pub fn lease(&self, session: &Arc<Session>, jobs: Vec<(Job, u64)>) -> Vec<Lease> {
        let (mut held, leased) = (self.0.lock(), Instant::now());
        let lease = |(job, fence): (Job, u64)| {
            let stop = StopToken::new();
            stop.follow(&session.lost);
            if job.cancelled {
                stop.stop();
            }
            let entry = Entry {
                session: session.clone(),
                fence,
                stop: stop.clone(),
                serial: job.serial.is_some(),
                leased,
            };
            held.insert(job.id, entry);
            Lease { job, fence, stop }
        };
        jobs.into_iter().map(lease).collect()
    }

    pub fn settle(&self, settled: &[Settlement], refused: &[u64]) {
        let refused: HashSet<_> = refused.iter().collect();
        let mut held = self.0.lock();
        for Settlement {
            id, fence, settle, ..
        } in settled
        {
            let Some(entry) = held.get(id).filter(|entry| entry.fence == *fence) else {
                continue;
            };
            if refused.contains(id) {
                entry.stop.stop();
            } else if matches!(settle, Settle::Note { .. }) {
                continue;
            }
            held.remove(id);
        }
    }

    /// Splits off the settlements that cannot make another job leasable: the second list.
    pub fn split(&self, settled: &[Settlement]) -> (Vec<Settlement>, Vec<Settlement>) {
        let held = self.0.lock();
        let is_plain = |id| held.get(&id).is_some_and(|entry| !entry.serial);
        let matters = |one: &Settlement| one.settle != Settle::Remove || !is_plain(one.id);
        settled.iter().cloned().partition(matters)
    }

    /// How long ago the job was leased, if that lease is still good.
    pub fn age(&self, id: u64, fence: u64) -> Option<Duration> {
        let held = self.0.lock();
        let entry = held.get(&id).filter(|entry| entry.fence == fence)?;
        let (session, leased) = (entry.session.clone(), entry.leased);
        drop(held);
        session.is_live().then(|| leased.elapsed())
    }

    pub fn stop(&self, id: u64) {
        if let Some(entry) = self.0.lock().get(&id) {
            entry.stop.stop();
        }
    }

    /// Forgets the jobs of lost sessions, and gives the ids of the others.
    pub fn live(&self) -> Vec<u64> {
        let mut held = self.0.lock();
        held.retain(|_, entry| !entry.session.lost.is_stopped());
        held.keys().copied().collect()
    }

    pub fn take(&self, ids: impl Iterator<Item = u64>) -> Vec<(u64, Entry)> {
        let mut held = self.0.lock();
        ids.filter_map(|id| held.remove_entry(&id)).collect()
    }
}
