//! Durable jobs. A feeder thread leases them from their queue and puts them on the engine's board,
//! where they compete with the jobs in memory; what becomes of them goes back in batches.

mod feeder;
mod handle;
mod job;
mod leased;
mod notes;
mod room;
mod share;
mod stored;
mod suspects;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

pub use handle::DurableHandle;
pub use job::InStore;
pub use stored::{Execution, StoredJob, StoredJobs};

use super::engine::{Engine, deadline, park_until};
use super::kind::Known;
use super::{JobContext, SchedulerError};
use crate::clock::to_micros;
use crate::executor::Pool;
use crate::store::Store;
use crate::store::queue::{self, Ending, Queue, Wake};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{Mutex, thread};
use crate::{BoxError, permanent, text};
use feeder::{Feeder, Mailbox};
use leased::Held;

/// The code of one kind of durable job.
pub(super) trait Handler: Send + Sync {
    fn run(&self, job: &mut Held, cx: &JobContext) -> Result<(), BoxError>;

    /// Says why it cannot work, if it cannot.
    fn check(&self) -> Result<(), &'static str> {
        Ok(())
    }

    /// Told that an attempt was cut short and left no notes, before anything else is done with the job.
    fn interrupted(&self, _job: &mut Held) {}

    /// Undoes what an unfinished attempt of a cancelled job has left, unless it is too late.
    /// `None` says that it cannot be done just now.
    fn undo(&self, _job: &mut Held) -> Result<Option<Ending>, BoxError> {
        Ok(Some(Ending::Cancelled))
    }
}

pub(super) fn closure<P: DeserializeOwned>(
    handler: impl Fn(P, &JobContext) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Box<dyn Handler> {
    struct Closure<F>(F);
    impl<F: Fn(&str, &JobContext) -> Result<(), BoxError> + Send + Sync> Handler for Closure<F> {
        fn run(&self, job: &mut Held, cx: &JobContext) -> Result<(), BoxError> {
            self.0(&job.lease.job.payload, cx)
        }
    }
    Box::new(Closure(move |payload: &str, cx: &JobContext| {
        handler(text::decode(payload).map_err(permanent)?, cx)
    }))
}

pub(super) struct Config {
    pub name: String,
    pub history: usize,
    pub deaths: u32,
    pub handlers: Vec<(String, Box<dyn Handler>)>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "default".to_owned(),
            history: 1000,
            deaths: 3,
            handlers: Vec::new(),
        }
    }
}

pub(super) struct Durable {
    engine: Arc<Engine>,
    queue: Arc<dyn Queue>,
    name: String,
    history: usize,
    deaths: u32,
    /// In order of name.
    handlers: Vec<(Arc<Known>, Box<dyn Handler>)>,
    /// The kinds that waiting for all jobs waits for.
    awaited: Mutex<BTreeSet<Arc<str>>>,
    mailbox: Mutex<Mailbox>,
    changes: Arc<Changes>,
    feeder: Mutex<Option<thread::JoinHandle<()>>>,
    /// A thread for each running transaction, which passes its job's cancel on.
    cancellers: Pool,
    /// The suspect that started last, and its thread.
    suspect: Mutex<Option<(u64, thread::ThreadId)>>,
    stopped: AtomicBool,
    /// How many callers are storing jobs just now.
    adding: AtomicU64,
    /// Counts the pauses that were recorded here. A job that was leased before one goes back.
    pauses: AtomicU64,
    wake: Arc<Wake>,
}

/// Tells waiting threads that the queue may have changed.
#[derive(Default)]
struct Changes {
    count: AtomicU64,
    waiters: Mutex<Vec<thread::Thread>>,
}

impl Changes {
    fn announce(&self) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.waiters.lock().iter().for_each(thread::Thread::unpark);
    }

    /// Calls `look` now and after each change, until it has an answer or the deadline passes.
    fn wait<T>(&self, until: Option<Duration>, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        // A store that failed to answer announces nothing when it is back.
        const LOOK_AGAIN: Duration = Duration::from_secs(5);
        let me = thread::current();
        self.waiters.lock().push(me.clone());
        let answer = loop {
            let seen = self.count.load(Ordering::SeqCst);
            let answer = look();
            if answer.is_some()
                || until.is_some_and(|until| Some(until) <= deadline(Duration::ZERO))
            {
                break answer;
            }
            let until = until.into_iter().chain(deadline(LOOK_AGAIN)).min();
            park_until(until, || self.count.load(Ordering::SeqCst) != seen);
        };
        self.waiters.lock().retain(|other| other.id() != me.id());
        answer
    }
}

impl Durable {
    pub fn start(
        engine: &Arc<Engine>,
        store: Arc<dyn Store>,
        config: Config,
    ) -> Result<Arc<Self>, SchedulerError> {
        let mut handlers = BTreeMap::new();
        for (name, handler) in config.handlers {
            handler.check().map_err(SchedulerError::Conflict)?;
            let known = engine.kinds.get(&name).cloned();
            let known = known.ok_or_else(|| SchedulerError::UnknownKind(name.clone()))?;
            if handlers
                .insert(known.name.clone(), (known, handler))
                .is_some()
            {
                return Err(SchedulerError::DuplicateKind(name));
            }
        }
        let changes = Arc::new(Changes::default());
        let (woken, told) = (engine.clone(), changes.clone());
        let durable = Arc::new(Self {
            engine: engine.clone(),
            queue: queue::open(store, &config.name)?,
            name: config.name,
            history: config.history,
            deaths: config.deaths,
            awaited: Mutex::new(handlers.keys().cloned().collect()),
            handlers: handlers.into_values().collect(),
            mailbox: Mutex::default(),
            changes,
            feeder: Mutex::new(None),
            cancellers: Pool::new("holdfast-cancel", usize::MAX),
            suspect: Mutex::new(None),
            stopped: AtomicBool::new(false),
            adding: AtomicU64::new(0),
            pauses: AtomicU64::new(0),
            wake: Arc::new(move || {
                woken.feeder.raise();
                told.announce();
            }),
        });
        durable.queue.watch(Arc::downgrade(&durable.wake))?;
        engine.durable.get_or_init(|| Arc::downgrade(&durable));
        let feeder = Feeder::new(durable.clone());
        let thread = thread::spawn("holdfast-feeder", move || feeder.serve());
        let thread = thread.map_err(|error| SchedulerError::Thread(error.to_string()))?;
        *durable.feeder.lock() = Some(thread);
        Ok(durable)
    }

    pub fn of(engine: &Engine) -> Result<Arc<Self>, SchedulerError> {
        let durable = engine.durable.get().ok_or(SchedulerError::NoStore)?;
        durable.upgrade().ok_or(SchedulerError::ShutDown)
    }

    fn now(&self) -> u64 {
        to_micros(self.engine.clock.now())
    }

    /// Whether a cancel of the job has been recorded.
    fn is_cancelled(&self, id: u64) -> bool {
        matches!(self.queue.get(id), Ok(Some(job)) if job.cancelled)
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Waits until no stored job is worth waiting for, or nothing here would run it any more.
    pub fn wait_idle(&self, deadline: Option<Duration>) -> bool {
        let is_idle = || {
            let unstored = self.mailbox.lock().unstored > 0;
            let kinds: Vec<_> = self.awaited.lock().iter().cloned().collect();
            !unstored && matches!(self.queue.is_busy(&kinds, self.now()), Ok(false))
        };
        // The feeder may not have seen yet that the clock has moved.
        self.engine.feeder.raise();
        let look = || (self.is_stopped() || is_idle()).then_some(());
        self.changes.wait(deadline, look).is_some()
    }

    /// Waits for the feeder to record the last results and let go of the store.
    pub fn wait_stopped(&self, deadline: Option<Duration>) -> bool {
        let look = || self.is_stopped().then_some(());
        let stopped = self.changes.wait(deadline, look).is_some();
        let feeder = self.feeder.lock().take_if(|_| stopped);
        feeder.map(thread::JoinHandle::join);
        stopped
    }
}
