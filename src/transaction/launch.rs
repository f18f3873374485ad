//! Starting a run with options, and the handle to it.

use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::engine::Engine;
use super::id::new_nonce;
use super::link::{Life, Link};
use super::run::{Reply, Start};
use super::storage::Origin;
use super::{Cancellation, Error, Outcome, Progress, Report, RunId};
use crate::clock::{self, SystemClock};
use crate::executor::{Executor, Fallback, in_background};

/// A run that is about to start. See [`Transaction::prepare`](super::Transaction::prepare).
#[must_use = "nothing happens until `run` or `start`"]
pub struct Launch<D> {
    start: Fallback<Start>,
    callback_on: Option<Arc<dyn Executor>>,
    data: PhantomData<fn(D) -> D>,
}

impl<D: Send + 'static> Launch<D> {
    pub(super) fn new(engine: &Arc<Engine>, data: D) -> Self {
        let (nonce, order) = new_nonce();
        let id = match &engine.hooks.run_ids {
            Some(create) => create(),
            None => RunId::from(
                &*nonce
                    .hyphenated()
                    .encode_lower(&mut uuid::Uuid::encode_buffer()),
            ),
        };
        let origin = Origin {
            nonce,
            started: 0,
            order,
            keyed: false,
            owned: false,
        };
        let (engine, link) = (engine.clone(), Link::new(id, nonce));
        let start = Start {
            engine,
            link,
            origin,
            data: Box::new(data),
            listener: None,
        };
        // A handle to a run that is never started must not wait for ever.
        let start = Fallback::new(start, |start| start.link.set_reported(Outcome::Cancelled));
        Self {
            start,
            callback_on: None,
            data: PhantomData,
        }
    }

    /// Gives the run a key, which becomes its id. Starting twice with one key runs once: the second
    /// start waits for the first if that is running in this process, and gets a
    /// [duplicate](Report::is_duplicate) report. It needs a store, which keeps the outcome for
    /// [`Builder::keep_outcomes`](super::Builder::keep_outcomes).
    pub fn key(mut self, key: impl Into<RunId>) -> Self {
        let id = key.into();
        let mut shared = self.start.link.lock();
        (shared.id, shared.keyed) = (id, true);
        drop(shared);
        self.start.origin.keyed = true;
        self
    }

    /// Makes the caller, and not recovery, responsible for a keyed run, as a job is.
    ///
    /// `recover` leaves it alone, and the same start again continues it. Its outcome is kept until
    /// [`Transaction::discard`](super::Transaction::discard).
    pub fn owned(mut self) -> Self {
        (self.start.origin.keyed, self.start.origin.owned) = (true, true);
        self
    }

    /// Tells `listener` of this run's progress, on the thread where it happens.
    pub fn on_progress(mut self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.start.listener = Some(Arc::new(listener));
        self
    }

    /// Calls the callback of [`start`](Self::start) on this executor, instead of where the run
    /// ends. If the executor drops it, it is called on a background thread.
    pub fn callback_on(mut self, executor: impl Executor) -> Self {
        self.callback_on = Some(Arc::new(executor));
        self
    }

    /// A handle, by which another thread can cancel a blocking [`run`](Self::run).
    pub fn handle(&self) -> RunHandle {
        RunHandle {
            link: self.start.link.clone(),
            engine: Arc::downgrade(&self.start.engine),
        }
    }

    /// Runs to the end, on this thread unless an executor moves it.
    pub fn run(self) -> Report<D> {
        let reply = Reply::blocking();
        self.launch(reply.clone());
        reply.wait().typed()
    }

    /// Starts the run on a background thread, and calls `callback` exactly once with its report.
    /// The calling thread never waits for the store.
    pub fn start(mut self, callback: impl FnOnce(Report<D>) + Send + 'static) -> RunHandle {
        let handle = self.handle();
        let reply = Reply::callback(
            Box::new(|report| callback(report.typed())),
            self.callback_on.take(),
        );
        self.launch(reply);
        handle
    }

    fn launch(mut self, reply: Arc<Reply>) {
        let mut start = self.start.take();
        start.origin.started = start.engine.now();
        start.launch(reply);
    }
}

impl<D> std::fmt::Debug for Launch<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let id = self.start.link.lock().id.clone();
        f.debug_struct("Launch")
            .field("run_id", &id)
            .finish_non_exhaustive()
    }
}

/// Cancels or waits for one run, from any thread. Dropping it does nothing to the run.
///
/// ```
/// use holdfast::{Outcome, Step, Transaction};
///
/// let download = Transaction::builder("download")
///     .step(Step::new("fetch", |_: &mut (), cx| Ok(cx.stop_token().wait())))
///     .build()?;
/// let handle = download.start((), |report| println!("{report}"));
/// handle.cancel()?;
/// assert_eq!(handle.wait(), Outcome::Cancelled);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct RunHandle {
    link: Arc<Link>,
    engine: Weak<Engine>,
}

impl RunHandle {
    /// The run's id.
    pub fn run_id(&self) -> RunId {
        self.link.lock().id.clone()
    }

    /// Cancels the run: no further action starts, the running one has its
    /// [`stop_token`](super::Context::stop_token) stopped, and all is undone.
    ///
    /// It waits until the cancel is recorded, but not for the undo. After an error the run is
    /// still cancelled in this process, but might go on after a crash.
    pub fn cancel(&self) -> Result<Cancellation, Error> {
        let mut shared = self.link.lock();
        let (new, keyed) = (shared.life == Life::New, shared.keyed);
        shared.outside.cancel |= new;
        drop(shared);
        let engine = self.engine.upgrade();
        if new {
            // An earlier run may have the key, and then the answer is about that one.
            return match engine
                .filter(|_| keyed)
                .map(|engine| engine.cancel(&self.run_id()))
            {
                None | Some(Err(Error::UnknownRun(_) | Error::NoStore(_))) => {
                    Ok(Cancellation::Accepted)
                }
                Some(answer) => answer,
            };
        }
        if let Some(answer) = engine
            .as_ref()
            .map(|engine| engine.cancel_live(&self.link))
            .transpose()?
            .flatten()
        {
            return Ok(answer);
        }
        let ended = self.link.lock().ended;
        match ended {
            Some(outcome) => Ok(Cancellation::after(outcome)),
            None => engine.ok_or(Error::ShutDown)?.cancel(&self.run_id()),
        }
    }

    /// Does as [`cancel`](Self::cancel) on a background thread, so that a UI thread does not wait
    /// for the disk.
    pub fn start_cancel(
        &self,
        callback: impl FnOnce(Result<Cancellation, Error>) + Send + 'static,
    ) {
        let handle = self.clone();
        in_background(move || handle.cancel(), callback);
    }

    /// The outcome, once it has been reported.
    pub fn outcome(&self) -> Option<Outcome> {
        self.link.lock().reported
    }

    /// Blocks until the run's callback has been called, or handed to its executor.
    pub fn wait(&self) -> Outcome {
        self.link.wait(|shared| shared.reported)
    }

    /// Like [`wait`](Self::wait), for at most `timeout` of real time.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Outcome> {
        self.link.wait_until(
            &SystemClock,
            clock::deadline(&SystemClock, timeout),
            |shared| shared.reported,
        )
    }
}

impl std::fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RunHandle")
            .field("run_id", &self.run_id())
            .field("outcome", &self.outcome())
            .finish()
    }
}
