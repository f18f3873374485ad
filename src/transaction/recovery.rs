//! Finishing or undoing the runs that a store holds.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::engine::{Engine, Hold};
use super::machine::Pause;
use super::progress::Listener;
use super::report::AnyData;
use super::run::{GivenData, Picked, Run, Why};
use super::storage::{self, Signal};
use super::{Error, Progress, Report, RunId, RunInfo};
use crate::executor::{Executor, background, call_back, hand_over};
use crate::store::Key;

/// What to do with a run that a crash interrupted on its way forward.
///
/// Whatever the mode, a run that had failed or was cancelled finishes its undo, one that had
/// succeeded runs its posts, and one that is past its point of no return continues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Recovery {
    /// Runs the interrupted step again, and goes on.
    Continue,
    /// Undoes everything, and runs from the first step.
    Restart,
    /// Undoes everything. The run ends cancelled.
    Undo,
}

type MakeData = Box<dyn FnMut(&RunInfo) -> AnyData + Send>;

/// A recovery that is about to start. See [`Transaction::recovery`](super::Transaction::recovery).
#[must_use = "nothing happens until `run` or `start`"]
pub struct Recover<D> {
    engine: Arc<Engine>,
    mode: Recovery,
    /// The runs still to look at, once they are known.
    left: Option<VecDeque<RunId>>,
    why: Why,
    make_data: Option<MakeData>,
    listener: Option<Listener>,
    callback_on: Option<Arc<dyn Executor>>,
    reports: Vec<Report<D>>,
}

impl<D: Send + 'static> Recover<D> {
    pub(super) fn new(engine: &Arc<Engine>, mode: Recovery) -> Self {
        let engine = engine.clone();
        Self {
            engine,
            mode,
            left: None,
            why: Why::Sweep,
            make_data: None,
            listener: None,
            callback_on: None,
            reports: Vec::new(),
        }
    }

    /// Recovers just this run. It is an error if there is none, or it is being executed.
    ///
    /// An owned run is recovered too, and so is a suspended one unless the mode is `Continue`.
    pub fn only(self, id: impl AsRef<str>) -> Self {
        self.one(id.as_ref(), Why::Named)
    }

    /// Like [`only`](Self::only), and forgives the run's deaths, so that one that was set aside
    /// runs again.
    pub fn retry(self, id: impl AsRef<str>) -> Self {
        self.one(id.as_ref(), Why::Retry)
    }

    /// Gives each run the data that `make` returns for it. The stored data need not parse.
    pub fn with_data(mut self, mut make: impl FnMut(&RunInfo) -> D + Send + 'static) -> Self {
        self.make_data = Some(Box::new(move |run| Box::new(make(run))));
        self
    }

    /// Tells `listener` of the recovered runs' progress, on the thread where it happens.
    pub fn on_progress(mut self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Calls the callback of [`start`](Self::start) on this executor.
    pub fn callback_on(mut self, executor: impl Executor) -> Self {
        self.callback_on = Some(Arc::new(executor));
        self
    }

    /// Recovers the runs one at a time, and returns a report for each.
    pub fn run(mut self) -> Result<Vec<Report<D>>, Error> {
        while let Some(picked) = self.next()? {
            self.reports.push(picked.run().typed());
        }
        Ok(self.reports)
    }

    /// Does as [`run`](Self::run) in the background, and calls `callback` exactly once.
    pub fn start(mut self, callback: impl FnOnce(Result<Vec<Report<D>>, Error>) + Send + 'static) {
        let step = move || match self.next() {
            Ok(Some(picked)) => picked.start(move |report| {
                self.reports.push(report.typed());
                self.start(callback);
            }),
            end => {
                drop(self.engine);
                let result = end.map(|_| self.reports);
                call_back(self.callback_on.as_ref(), move || callback(result));
            }
        };
        hand_over(background(), Box::new(step));
    }

    /// Claims the next run. The first call makes the list.
    fn next(&mut self) -> Result<Option<Picked>, Error> {
        let left = match &mut self.left {
            Some(left) => left,
            unlisted => {
                self.engine.prune();
                unlisted.insert(self.engine.survey(self.mode)?.into())
            }
        };
        while let Some(id) = left.pop_front() {
            let given = self.make_data.as_mut().map(|make| &mut **make as GivenData);
            match self
                .engine
                .pick_up(&id, self.why, self.mode, given, self.listener.clone())
            {
                Ok(None) => {}
                Err(Error::ShutDown) if !self.reports.is_empty() => break,
                // The reports so far must reach the caller, so this run's trouble becomes one too.
                Err(error @ Error::Store(_)) if self.why == Why::Sweep => {
                    self.reports
                        .push(self.engine.unusable(&id, error.into()).typed());
                }
                picked => return picked,
            }
        }
        Ok(None)
    }

    /// Recovers just this run, if `why` calls for it.
    pub(super) fn one(self, id: &str, why: Why) -> Self {
        Self {
            left: Some([id.into()].into()),
            why,
            ..self
        }
    }
}

impl<D> std::fmt::Debug for Recover<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recover")
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Claims a stored run, if `why` calls for it.
    pub(super) fn pick_up(
        self: &Arc<Self>,
        id: &RunId,
        why: Why,
        mode: Recovery,
        given: Option<GivenData>,
        listener: Option<Listener>,
    ) -> Result<Option<Picked>, Error> {
        let hold = match self.hold(id) {
            // The signal is stored, and the next recovery acts on it.
            Err(Error::ShutDown) if why == Why::Wake => return Ok(None),
            hold => hold?,
        };
        let held = match hold {
            Hold::Got(held) if held.record.is_some() => held,
            _ if matches!(why, Why::Sweep | Why::Wake) => return Ok(None),
            Hold::Got(_) => return Err(Error::UnknownRun(id.to_string())),
            _ => return Err(Error::Busy(id.to_string())),
        };
        Ok(Run::reopen(held, why, mode, given, listener))
    }

    /// The runs that recovery should pick up: those to undo newest first, then the rest oldest
    /// first. On the way it sets alarms for parked runs, and removes signals whose run is gone.
    pub(super) fn survey(self: &Arc<Self>, mode: Recovery) -> Result<Vec<RunId>, Error> {
        let shelf = &self.storage()?.shelf;
        let mut signals = HashSet::new();
        for (id, nonce, key) in self.signals()? {
            self.tidy(&id, nonce, key.clone());
            signals.insert(key);
        }
        let free: HashSet<Key> = shelf
            .ask(|store| store.unclaimed(&shelf.runs))?
            .into_iter()
            .collect();
        if free.is_empty() {
            return Ok(Vec::new());
        }
        let (now, mut runs) = (self.now(), Vec::new());
        for (key, record) in shelf.ask(|store| store.list(&shelf.runs))? {
            let id = RunId(key.id.clone());
            let (head, state, _) = match storage::parse_run(&record) {
                _ if !free.contains(&key) => continue,
                Ok(run) => run,
                Err(_) => {
                    runs.push(((2, 0, 0), id));
                    continue;
                }
            };
            let signalled = |signal| signals.contains(&shelf.signal_key(head.run.nonce, signal));
            let cancelled =
                !signals.is_empty() && state.heeds_cancel() && signalled(Signal::Cancel);
            match state.pause {
                _ if head.run.owned => {}
                Some(Pause::Suspended(until))
                    if now < until && !cancelled && !signalled(Signal::Input) =>
                {
                    self.watch_deadline(&id, until);
                }
                _ if cancelled || state.will_be_undone(&self.plan, mode) => {
                    runs.push(((0, !head.run.started, !head.run.order), id));
                }
                _ => runs.push(((1, head.run.started, head.run.order), id)),
            }
        }
        runs.sort_unstable();
        Ok(runs.into_iter().map(|(_, id)| id).collect())
    }
}
