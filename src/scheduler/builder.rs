//! Building a scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::durable::{self, Durable, Handler};
use super::engine::Engine;
use super::kind::{Kinds, Settings};
use super::{JobContext, Kind, Scheduler, SchedulerError};
use crate::breaker::Breaker;
use crate::clock::Clock;
use crate::store::Store;
use crate::{BoxError, Retry};

/// The settings of a [`Scheduler`].
#[must_use = "call `build`"]
pub struct SchedulerBuilder {
    workers: usize,
    bound: Option<usize>,
    clock: Option<Arc<dyn Clock>>,
    paused: bool,
    kinds: BTreeMap<String, Settings>,
    store: Option<Arc<dyn Store>>,
    durable: durable::Config,
}

impl SchedulerBuilder {
    pub(super) fn new() -> Self {
        Self {
            workers: 5,
            bound: None,
            clock: None,
            paused: false,
            kinds: BTreeMap::new(),
            store: None,
            durable: durable::Config::default(),
        }
    }

    /// The most jobs that run at once: 5 by default. Threads start on demand and end when idle.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// The most jobs that may wait in memory, delayed and recurring ones included. By default there
    /// is no bound. Durable jobs do not count, and a retry is never refused.
    pub fn bound(self, jobs: usize) -> Self {
        let bound = Some(jobs);
        Self { bound, ..self }
    }

    /// Replaces the system's clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }

    /// Starts no job until [`Scheduler::resume`] is called.
    pub fn paused(mut self) -> Self {
        self.paused = true;
        self
    }

    /// The most jobs of this kind that run at once in this process.
    pub fn limit(mut self, kind: impl AsRef<str>, jobs: usize) -> Self {
        self.settings(kind).limit = Some(jobs);
        self
    }

    /// How jobs of this kind are retried. Without it a job in memory is not, and a durable job is
    /// retried five times, after a second at first and twice as long each time.
    pub fn retry(mut self, kind: impl AsRef<str>, retry: Retry) -> Self {
        self.settings(kind).retry = Some(retry);
        self
    }

    /// Ties jobs of this kind to a breaker.
    ///
    /// Each attempt is one call through it, with no timeout. Failures that it counts spend no
    /// attempt, and while it is open the jobs wait without holding workers. Mark an error that is
    /// the job's own fault as [`permanent`](crate::permanent), or have the breaker's classifier
    /// leave it out; otherwise that job is tried for ever.
    pub fn breaker(mut self, kind: impl AsRef<str>, breaker: Breaker) -> Self {
        self.settings(kind).breaker = Some(breaker);
        self
    }

    /// Where durable jobs are kept: a [`Journal`](crate::journal::Journal), say.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = Some(Arc::new(store));
        self
    }

    /// The name of its queue in the store, and of its threads: `"default"` unless set. Schedulers
    /// with different names share a store and none of their jobs.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.durable.name = name.into();
        self
    }

    /// How many executions of durable jobs the store keeps at least: 1,000 by default.
    pub fn history(mut self, executions: usize) -> Self {
        self.durable.history = executions;
        self
    }

    /// How often the process may die in one durable job before the job is set aside: 3 by default.
    ///
    /// A job's first two interruptions are not counted, since any job may have caused them. After
    /// those it runs apart from the other jobs under suspicion, and a death counts against it and
    /// keeps it away for a few seconds. Raise this for jobs that outlast the process's usual life.
    pub fn deaths(mut self, deaths: u32) -> Self {
        self.durable.deaths = deaths;
        self
    }

    /// Runs the durable jobs of this kind. Jobs of a kind with no handler stay stored.
    pub fn handle<P: DeserializeOwned + 'static>(
        self,
        kind: &Kind<P>,
        handler: impl Fn(P, &JobContext) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.handler(kind.name(), durable::closure(handler))
    }

    pub(super) fn handler(mut self, kind: &str, handler: Box<dyn Handler>) -> Self {
        self.settings(kind);
        self.durable.handlers.push((kind.to_owned(), handler));
        self
    }

    fn settings(&mut self, kind: impl AsRef<str>) -> &mut Settings {
        self.kinds.entry(kind.as_ref().to_owned()).or_default()
    }

    /// Checks the settings, and starts on the stored jobs, if there is a store.
    pub fn build(self) -> Result<Scheduler, SchedulerError> {
        super::check_name("a scheduler's name", &self.durable.name)?;
        let numbers = [
            ("the number of workers", self.workers),
            ("the bound", self.bound.unwrap_or(1)),
            ("the number of deaths", self.durable.deaths as usize),
        ];
        if let Some((what, _)) = numbers.into_iter().find(|(_, number)| *number == 0) {
            return Err(SchedulerError::Zero(what));
        }
        if self.store.is_none() && !self.durable.handlers.is_empty() {
            return Err(SchedulerError::NoStore);
        }
        let (name, kinds) = (&self.durable.name, Kinds::new(self.kinds)?);
        let engine = Arc::new(Engine::new(
            name,
            self.workers,
            self.bound,
            self.clock,
            kinds,
        ));
        engine.set_paused(self.paused);
        let watches = engine.kinds.breakers().map(|(lane, breaker)| {
            let engine = Arc::downgrade(&engine);
            breaker.subscribe(move |transition| {
                let Some(engine) = engine.upgrade() else {
                    return;
                };
                if transition.to == crate::BreakerState::Closed {
                    engine.restore(lane);
                }
                engine.release(lane);
            })
        });
        let watches = watches.collect();
        let durable = self
            .store
            .map(|store| Durable::start(&engine, store, self.durable));
        Ok(Scheduler::owning(engine, durable.transpose()?, watches))
    }
}

impl std::fmt::Debug for SchedulerBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SchedulerBuilder")
            .field("name", &self.durable.name)
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}
