//! The queue on plain records, for any store that one process owns.
//!
//! A queue named `q` keeps its jobs in the space `job:q`, its history in `history:q` and its pause
//! in `queue:q`. Reads go straight to the store. The first change claims the queue and builds an
//! index, so there is one writer, and a job that is stored as running was interrupted.

mod codec;
mod copy;
mod history;
mod index;
mod leasing;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use super::{
    Added, Edit, Enlist, Exchanged, Execution, Job, Queue, Settlement, Standing, Wake, Want,
};
use crate::clock::to_micros;
use crate::store::{Change, Claim, Key, Reason, Record, Store, StoreError, StoreErrorKind, Write};
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, MutexGuard};
use codec::Codec;
pub(in crate::store) use copy::{as_records, move_into_queues};
use index::Index;
use leasing::Leasing;

/// What comes before a queue's name in the names of its spaces.
const JOBS: &str = "job:";
const HISTORY: &str = "history:";
const SETTINGS: &str = "queue:";

pub(super) struct RecordQueue {
    store: Arc<dyn Store>,
    name: String,
    jobs: Arc<str>,
    history: Arc<str>,
    latest: Mutex<history::Latest>,
    owned: OnceLock<Owned>,
    loading: Mutex<()>,
}

struct Owned {
    _claim: Claim,
    next_id: AtomicU64,
    /// Held across the write of jobs with keys, so that keys are taken in one order. Other adds
    /// hold nothing, and share their syncs.
    keyed: Mutex<()>,
    /// Held across every write to a job that is stored already. Taken after `keyed`, before `index`.
    leasing: Mutex<Leasing>,
    index: Mutex<Index>,
    /// The jobs that an earlier owner left running, and that have not been leased since.
    orphans: Mutex<HashSet<u64>>,
}

impl Owned {
    /// Keeps exchanges out, if any of the jobs has a unique key to look up.
    ///
    /// During an exchange the index is ahead of the store. If a key that it has freed were taken and
    /// the exchange were lost, the next start would find two holders, and remove the new one.
    fn settle_keys<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a Job>,
    ) -> Option<MutexGuard<'_, Leasing>> {
        let unique = jobs.into_iter().any(|job| job.unique.is_some());
        unique.then(|| self.leasing.lock())
    }
}

/// The records of a space whose ids are numbers, in order.
fn numbered(store: &dyn Store, space: &str) -> Result<Vec<(u64, Record)>, StoreError> {
    let records = store.list(space)?.into_iter();
    let records = records.filter_map(|(key, record)| Some((key.id.parse().ok()?, record)));
    let mut records: Vec<_> = records.collect();
    records.sort_unstable_by_key(|(id, _)| *id);
    Ok(records)
}

/// A job that is not leased, given that this process owns the queue.
fn unleased(mut job: Job) -> Job {
    if job.standing == Standing::Running {
        job.standing = Standing::Waiting;
        job.interruptions = job.interruptions.saturating_add(1);
    }
    job
}

impl RecordQueue {
    pub fn new(store: Arc<dyn Store>, name: &str) -> Self {
        Self {
            store,
            name: name.to_owned(),
            jobs: format!("{JOBS}{name}").into(),
            history: format!("{HISTORY}{name}").into(),
            latest: Mutex::default(),
            owned: OnceLock::new(),
            loading: Mutex::new(()),
        }
    }

    fn key(&self, id: u64) -> Key {
        Key::new(self.jobs.clone(), id.to_string())
    }

    fn setting(&self, name: &str) -> Key {
        Key::new(format!("{SETTINGS}{}", self.name), name)
    }

    fn read(&self, id: u64, codec: &mut Codec) -> Result<Option<Job>, StoreError> {
        let record = self.store.read(&self.key(id))?;
        Ok(record.map(|record| codec.job(id, record)))
    }

    fn owned(&self) -> Result<&Owned, StoreError> {
        if let Some(owned) = self.owned.get() {
            return Ok(owned);
        }
        let _loading = self.loading.lock();
        match self.owned.get() {
            Some(owned) => Ok(owned),
            None => self.load().map(|owned| self.owned.get_or_init(|| owned)),
        }
    }

    fn load(&self) -> Result<Owned, StoreError> {
        let Some((claim, _)) = self.store.claim(&self.setting("owner"))? else {
            let name = &self.name;
            let message = format!(
                "the job queue {name:?} is in use; use that scheduler, or give this one another name"
            );
            return Err(StoreError::new(StoreErrorKind::Unavailable, message));
        };
        let (records, mut codec) = (numbered(&*self.store, &self.jobs)?, Codec::new());
        // Ids start from the time, so that those of finished jobs need no record to stay unused.
        let recent = history::read(&*self.store, &self.history)?.take(1000);
        let used = recent.map(|execution| execution.job);
        let used = used.chain(records.last().map(|(id, _)| *id)).max();
        let next_id = to_micros(SystemTime::now()).max(used.unwrap_or(0).saturating_add(1));
        let pages = history::Pages::load(&*self.store, &self.history)?;
        let paused = self.store.read(&self.setting("paused"))?.is_some();
        let owned = Owned {
            _claim: claim,
            next_id: AtomicU64::new(next_id),
            keyed: Mutex::new(()),
            leasing: Mutex::new(Leasing::new(pages, paused)),
            index: Mutex::default(),
            orphans: Mutex::default(),
        };
        let jobs = records
            .into_iter()
            .map(|(id, record)| codec.job(id, record));
        self.adopt(&owned, jobs)?;
        Ok(owned)
    }

    /// Indexes jobs that are found in the store. A unit writes its jobs without seeing the keys
    /// that are held, so it is here that its duplicates are removed.
    fn adopt(&self, owned: &Owned, jobs: impl Iterator<Item = Job>) -> Result<(), StoreError> {
        let mut duplicates = Vec::new();
        let mut index = owned.index.lock();
        for job in jobs {
            if job.standing == Standing::Running {
                owned.orphans.lock().insert(job.id);
            }
            match index.holder(&job) {
                Some(_) => {
                    duplicates.push(Write::new(self.key(job.id), Change::Remove, Reason::End))
                }
                None => index.put(&unleased(job)),
            }
        }
        drop(index);
        self.write(duplicates)
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        match batch.is_empty() {
            true => Ok(()),
            false => self.store.write(batch),
        }
    }

    fn number(owned: &Owned, jobs: &mut [Job]) {
        let first = owned
            .next_id
            .fetch_add(jobs.len() as u64, Ordering::Relaxed);
        (first..).zip(jobs).for_each(|(id, job)| job.id = id);
    }

    fn puts(&self, jobs: &[Job]) -> Vec<Write> {
        let mut codec = Codec::new();
        let put = |job: &Job| Write::new(self.key(job.id), codec.put(job), Reason::Start);
        jobs.iter().map(put).collect()
    }

    /// A stored job as it is shown: once the queue is owned, only a leased job is running.
    fn shown(&self, job: Job) -> Job {
        let is_orphan = |owned: &Owned| owned.orphans.lock().contains(&job.id);
        match job.standing == Standing::Running && self.owned.get().is_some_and(is_orphan) {
            true => unleased(job),
            false => job,
        }
    }
}

impl Queue for RecordQueue {
    fn add(&self, mut jobs: Vec<Job>) -> Result<Vec<Added>, StoreError> {
        let owned = self.owned()?;
        let keyed = |job: &Job| job.unique.is_some() || job.serial.is_some();
        let _keyed = jobs.iter().any(keyed).then(|| owned.keyed.lock());
        Self::number(owned, &mut jobs);
        let settled = owned.settle_keys(&jobs);
        let (mut answers, mut taken) = (Vec::with_capacity(jobs.len()), HashMap::new());
        jobs.retain(|job| {
            let id = job.unique.clone().map_or(job.id, |unique| {
                let holder = owned.index.lock().holder(job);
                holder.unwrap_or_else(|| *taken.entry((job.kind.clone(), unique)).or_insert(job.id))
            });
            let duplicate = id != job.id;
            answers.push(Added { id, duplicate });
            !duplicate
        });
        drop(settled);
        self.write(self.puts(&jobs))?;
        let mut index = owned.index.lock();
        jobs.iter().for_each(|job| index.put(job));
        Ok(answers)
    }

    fn add_within(
        &self,
        mut jobs: Vec<Job>,
        unit: &mut dyn Enlist,
    ) -> Result<Vec<Added>, StoreError> {
        Self::number(self.owned()?, &mut jobs);
        unit.write_records(&*self.store, self.puts(&jobs))?;
        let duplicate = false;
        let added = jobs.iter().map(|&Job { id, .. }| Added { id, duplicate });
        Ok(added.collect())
    }

    fn committed(&self, ids: &[u64]) -> Result<(), StoreError> {
        let (owned, mut codec) = (self.owned()?, Codec::new());
        let _keyed = owned.keyed.lock();
        let jobs = ids.iter().map(|id| self.read(*id, &mut codec));
        let jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        let _settled = owned.settle_keys(jobs.iter().flatten());
        self.adopt(owned, jobs.into_iter().flatten())
    }

    fn exchange(&self, settled: &[Settlement], want: &Want) -> Result<Exchanged, StoreError> {
        let owned = self.owned()?;
        owned.leasing.lock().exchange(self, owned, settled, want)
    }

    fn holds(&self, _id: u64, _fence: u64) -> bool {
        // The owner's leases end only when they are settled.
        true
    }

    fn edit(&self, id: u64, decide: &mut dyn FnMut(&Job) -> Edit) -> Result<bool, StoreError> {
        let owned = self.owned()?;
        owned.leasing.lock().edit(self, owned, id, decide)
    }

    fn set_paused(&self, paused: bool) -> Result<(), StoreError> {
        let mut leasing = self.owned()?.leasing.lock();
        let change = match paused {
            true => Change::Put(Record::new("()", "()", "()")),
            false => Change::Remove,
        };
        self.write(vec![Write::new(
            self.setting("paused"),
            change,
            Reason::Signal,
        )])?;
        leasing.paused = paused;
        Ok(())
    }

    fn get(&self, id: u64) -> Result<Option<Job>, StoreError> {
        Ok(self.read(id, &mut Codec::new())?.map(|job| self.shown(job)))
    }

    fn list(&self, after: u64, most: usize) -> Result<Vec<Job>, StoreError> {
        let mut codec = Codec::new();
        // For a long page, one call to the store is quicker than one for each job.
        let owned = self.owned.get().filter(|_| most <= 10_000);
        let Some(owned) = owned else {
            let records = numbered(&*self.store, &self.jobs)?.into_iter();
            let page = records.filter(|(id, _)| *id > after).take(most);
            let jobs = page.map(|(id, record)| self.shown(codec.job(id, record)));
            return Ok(jobs.collect());
        };
        let (mut jobs, mut after) = (Vec::new(), after);
        loop {
            let ids = owned.index.lock().ids(after, most - jobs.len());
            let Some(&last) = ids.last() else {
                return Ok(jobs);
            };
            for id in ids {
                jobs.extend(self.read(id, &mut codec)?.map(|job| self.shown(job)));
            }
            after = last;
        }
    }

    fn history(&self, job: Option<u64>, most: usize) -> Result<Vec<Execution>, StoreError> {
        if let (Some(job), 1) = (job, most) {
            let latest = self.latest.lock().of(job, &*self.store, &self.history)?;
            return Ok(Vec::from_iter(latest));
        }
        let all = history::read(&*self.store, &self.history)?;
        let wanted = all.filter(|execution| job.is_none_or(|job| job == execution.job));
        Ok(wanted.take(most).collect())
    }

    fn is_busy(&self, kinds: &[Arc<str>], now: u64) -> Result<bool, StoreError> {
        let owned = self.owned()?;
        let is_busy = || {
            let index = owned.index.lock();
            kinds.iter().any(|kind| index.is_busy(kind, now))
        };
        if is_busy() {
            return Ok(true);
        }
        // During an exchange the index is ahead of the store.
        let _settled = owned.leasing.lock();
        Ok(is_busy())
    }

    fn watch(&self, _wake: Weak<Wake>) -> Result<(), StoreError> {
        self.owned().map(drop)
    }
}
