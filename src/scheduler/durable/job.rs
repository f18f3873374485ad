//! Scheduling durable jobs.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::notes::{NEVER, Notes, is_recurring, plan_of};
use super::{Durable, DurableHandle};
use crate::executor::{Executor, background, call_back};
use crate::scheduler::plan::{Plan, Rule};
use crate::scheduler::{JobBuilder, Kind, Scheduler, SchedulerError, check_name};
use crate::store::queue::{Added, Edit, Enlist, Job, Standing};
use crate::store::{StoreError, check_limit};
use crate::sync::atomic::Ordering;
use crate::{DataError, text};

/// The most bytes in a payload's RON: 16 MiB.
const MOST_PAYLOAD_BYTES: usize = 16 << 20;

/// The most bytes in a plan's RON, which is rewritten at each attempt: about 60,000 dates.
const MOST_PLAN_BYTES: usize = 1 << 20;

/// The work of a durable job, as a [`JobBuilder`] holds it.
pub struct InStore {
    kind: &'static str,
    payload: Result<Arc<str>, DataError>,
    /// Reads a payload and writes it again.
    rewrite: fn(&str) -> Result<String, DataError>,
}

impl std::fmt::Debug for InStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InStore")
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

type Stored = Result<DurableHandle, SchedulerError>;

/// A job for the feeder to store, and whom to tell.
pub(super) struct Submission(Job, Box<dyn FnOnce(Stored) + Send>);

impl Scheduler {
    /// A durable job of this kind. Its handler may be in another process, or in a later version.
    ///
    /// The payload's RON may take 16 MiB, and must read back.
    pub fn durable<P: Serialize + DeserializeOwned>(
        &self,
        kind: &Kind<P>,
        payload: &P,
    ) -> JobBuilder<'_, InStore> {
        let (kind, payload) = (kind.name(), text::encode(payload));
        let rewrite = |payload: &str| text::write(&text::decode::<P>(payload)?);
        JobBuilder::new(
            self,
            InStore {
                kind,
                payload,
                rewrite,
            },
        )
    }

    /// Schedules durable jobs in one write: all of them, or none. A recurring job whose key is held
    /// takes further writes, which can fail alone.
    ///
    /// ```
    /// # use holdfast::{scheduler::{Kind, Scheduler}, store::MemoryStore};
    /// const RESIZE: Kind<u32> = Kind::new("resize");
    /// let scheduler = Scheduler::builder().store(MemoryStore::new()).build()?;
    /// let jobs = (0..500).map(|photo| scheduler.durable(&RESIZE, &photo));
    /// assert_eq!(scheduler.schedule_batch(jobs)?.len(), 500);
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn schedule_batch<'a>(
        &'a self,
        jobs: impl IntoIterator<Item = JobBuilder<'a, InStore>>,
    ) -> Result<Vec<DurableHandle>, SchedulerError> {
        let durable = Durable::accepting(self)?;
        let now = durable.now();
        let jobs = jobs.into_iter().map(|job| job.prepare(now));
        durable.store(jobs.collect::<Result<_, _>>()?)
    }
}

impl JobBuilder<'_, InStore> {
    /// Leaves the job out if one of its kind with this key is waiting or running. The handle is then
    /// that job's. A key is free again once its job has ended or was cancelled.
    ///
    /// A recurring job is registered under its key, or else under its payload. Registering it again
    /// takes the new payload and priority and keeps its pause, and its next time unless its period
    /// or expression has changed. If a job that does not recur has the key, that one runs too.
    pub fn unique(self, key: impl Into<String>) -> Self {
        self.with(|extras| extras.unique = Some(key.into()))
    }

    /// Stores the job. Once this returns, the job survives a crash and runs at least once.
    pub fn schedule(self) -> Result<DurableHandle, SchedulerError> {
        let scheduler = self.scheduler;
        Ok(scheduler.schedule_batch([self])?.remove(0))
    }

    /// Stores the job inside a unit of work on the store's own database, so that it exists if and
    /// only if the unit commits. Use the handle only after that.
    ///
    /// A job whose unique key is held at the commit is left out, though its handle may not say so.
    /// That goes for a recurring job too: only `schedule` brings a stored one up to date.
    pub fn schedule_in(self, unit: &mut impl Enlist) -> Result<DurableHandle, SchedulerError> {
        let durable = Durable::accepting(self.scheduler)?;
        let jobs = vec![self.prepare(durable.now())?];
        durable.await_kinds(&jobs);
        let added = durable.queue.add_within(jobs, unit)?.remove(0);
        let told = Arc::downgrade(&durable);
        unit.after_commit(Box::new(move || {
            let Some(durable) = told.upgrade() else {
                return;
            };
            if let Err(error) = durable.queue.committed(&[added.id]) {
                log::error!("job {} may wait for the next start: {error}", added.id);
            }
            (durable.wake)();
        }));
        Ok(DurableHandle::new(&durable, added))
    }

    /// Like [`schedule`](Self::schedule), but it does not touch the disk on this thread. `callback`
    /// is called once, on a background thread, when the job is stored or refused.
    /// [`UiHandle::callback`](crate::executor::UiHandle::callback) makes one for a UI thread.
    ///
    /// Jobs that one thread submits are stored in order.
    pub fn submit(self, callback: impl FnOnce(Stored) + Send + 'static) {
        self.submit_to(None, callback);
    }

    /// Like [`submit`](Self::submit), with the callback on `executor`.
    pub fn submit_on(
        self,
        executor: impl Executor,
        callback: impl FnOnce(Stored) + Send + 'static,
    ) {
        self.submit_to(Some(Arc::new(executor)), callback);
    }

    fn submit_to(
        self,
        executor: Option<Arc<dyn Executor>>,
        callback: impl FnOnce(Stored) + Send + 'static,
    ) {
        let tell = move |stored| call_back(executor.as_ref(), move || callback(stored));
        let prepared = Durable::of(&self.scheduler.engine)
            .and_then(|durable| Ok((self.prepare(durable.now())?, durable)));
        let error = match prepared {
            Ok((job, durable)) => {
                let mut mailbox = durable.mailbox.lock();
                if !durable.engine.is_closed() {
                    mailbox.submissions.push(Submission(job, Box::new(tell)));
                    mailbox.unstored += 1;
                    return durable.engine.feeder.raise();
                }
                SchedulerError::ShutDown
            }
            Err(error) => error,
        };
        background().execute(Box::new(move || tell(Err(error))));
    }

    fn prepare(self, now: u64) -> Result<Job, SchedulerError> {
        check_name("a kind's name", self.work.kind)?;
        let payload = self.work.payload?;
        check_limit("a job's payload", payload.len(), MOST_PAYLOAD_BYTES)?;
        let mut extras = self.extras.map(|extras| *extras).unwrap_or_default();
        let (due, plan) = extras.resolve(self.start, now)?;
        let dormant = plan.as_ref().is_some_and(Plan::is_endless);
        let unique = match extras.unique {
            None if dormant => Some(key_of(&payload, self.work.rewrite)?),
            unique => unique,
        };
        unique
            .iter()
            .try_for_each(|key| check_name("a unique key", key))?;
        let plan = plan.as_ref().map(text::write).transpose()?;
        check_limit(
            "a list of dates",
            plan.as_ref().map_or(0, String::len),
            MOST_PLAN_BYTES,
        )?;
        Ok(Job {
            kind: self.work.kind.into(),
            payload,
            priority: self.priority,
            unique: unique.map(Into::into),
            serial: extras.serial.map(Into::into),
            plan: plan.map(Into::into).unwrap_or_default(),
            due: due.min(NEVER),
            dormant,
            ..Job::default()
        })
    }
}

impl Durable {
    fn accepting(scheduler: &Scheduler) -> Result<Arc<Self>, SchedulerError> {
        match scheduler.engine.is_closed() {
            true => Err(SchedulerError::ShutDown),
            false => Self::of(&scheduler.engine),
        }
    }

    fn await_kinds(&self, jobs: &[Job]) {
        let kinds = jobs.chunk_by(|one, other| one.kind == other.kind);
        self.awaited
            .lock()
            .extend(kinds.map(|jobs| jobs[0].kind.clone()));
    }

    fn store(self: &Arc<Self>, jobs: Vec<Job>) -> Result<Vec<DurableHandle>, SchedulerError> {
        self.await_kinds(&jobs);
        let recurring = jobs.iter().enumerate().filter(|(_, job)| job.dormant);
        let recurring: Vec<_> = recurring.map(|(at, job)| (at, job.clone())).collect();
        self.adding.fetch_add(1, Ordering::Relaxed);
        let added = self.queue.add(jobs);
        self.adding.fetch_sub(1, Ordering::Relaxed);
        let mut added = added?;
        let registered = recurring.into_iter().try_for_each(|(at, job)| {
            added[at] = self.register_again(added[at], &job)?;
            Ok::<_, StoreError>(())
        });
        self.engine.feeder.raise();
        registered?;
        let handle = |added| DurableHandle::new(self, added);
        Ok(added.into_iter().map(handle).collect())
    }

    /// Brings the stored copy of a recurring job up to date, if there was one.
    fn register_again(&self, mut added: Added, new: &Job) -> Result<Added, StoreError> {
        let now = self.now();
        while added.duplicate {
            let mut stands = false;
            let found = self.queue.edit(added.id, &mut |old| {
                stands = old.unique.is_some() && is_recurring(old);
                match stands {
                    true => redefine(old, new, now),
                    // A job that will end cannot stand for it, but runs on without the key.
                    false => Edit::Replace(Job {
                        unique: None,
                        ..old.clone()
                    }),
                }
            })?;
            if found && stands {
                break;
            }
            added = self.queue.add(vec![new.clone()])?.remove(0);
        }
        Ok(added)
    }

    /// Stores what was submitted in one batch, and has the callbacks called elsewhere.
    pub(super) fn store_submitted(self: &Arc<Self>, submissions: Vec<Submission>) {
        if submissions.is_empty() {
            return;
        }
        let parts = submissions
            .into_iter()
            .map(|Submission(job, tell)| (job, tell));
        let (jobs, callbacks): (Vec<_>, Vec<_>) = parts.unzip();
        let stored = crate::error::catch(|| self.store(jobs));
        let stored = stored.unwrap_or_else(|panic| Err(StoreError::other(panic).into()));
        self.mailbox.lock().unstored -= callbacks.len();
        self.changes.announce();
        background().execute(Box::new(move || {
            for (at, tell) in callbacks.into_iter().enumerate() {
                tell(
                    stored
                        .as_ref()
                        .map(|all| all[at].clone())
                        .map_err(Clone::clone),
                );
            }
        }));
    }
}

/// The key of a recurring job that was given none.
fn key_of(
    payload: &str,
    rewrite: fn(&str) -> Result<String, DataError>,
) -> Result<String, SchedulerError> {
    // Each `HashMap` has an order of its own. Two entries keep theirs 32 times once in 2^32.
    let first = rewrite(payload)?;
    for _ in 0..32 {
        if rewrite(payload)? != first {
            return Err(SchedulerError::Conflict(
                "a recurring job needs a `unique` key if its payload is not always written alike, \
                 as a `HashMap` or `HashSet` is not",
            ));
        }
    }
    Ok(Uuid::new_v5(&Uuid::NAMESPACE_OID, payload.as_bytes()).to_string())
}

fn redefine(old: &Job, new: &Job, now: u64) -> Edit {
    let mut job = Job {
        payload: new.payload.clone(),
        plan: new.plan.clone(),
        ..old.clone()
    };
    // A job that is put last after a failed trial keeps its own priority in its notes.
    match Notes::of(old) {
        Ok(mut notes) if notes.priority.is_some() => {
            notes.priority = Some(new.priority);
            job.notes = notes.text();
        }
        _ => job.priority = new.priority,
    }
    if old.standing == Standing::Waiting && old.dormant {
        let rule = |job| plan_of(job).ok().flatten().map(|plan| plan.rule);
        match (rule(old), rule(new)) {
            (before, after) if before != after => {
                job.due = new.due;
                if let Ok(mut notes) = Notes::of(&job)
                    && std::mem::take(&mut notes.tally.unplanned)
                {
                    job.notes = notes.text();
                }
            }
            // A next time that is more than a period away was reckoned on a clock that was wrong.
            (_, Some(Rule::Every(period))) => {
                job.due = old.due.min(new.due.max(now.saturating_add(period)));
            }
            _ => {}
        }
    }
    match job == *old {
        true => Edit::Leave,
        false => Edit::Replace(job),
    }
}
