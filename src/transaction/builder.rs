//! Putting a transaction together.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::engine::Hooks;
use super::storage::{Codec, Upgrade};
use super::{BuildError, Error, Progress, Report, RunId, Step, Transaction};
use crate::clock::{self, Clock};
use crate::store::Store;
use crate::{BoxError, DataError, text};

/// Puts a [`Transaction`] together. Mistakes are reported by [`build`](Self::build).
#[must_use = "call `build` to get the transaction"]
pub struct Builder<D, I = &'static str> {
    pub(super) steps: Vec<Step<D, I>>,
    pub(super) options: Options<I>,
    pub(super) mistake: Option<BuildError>,
}

pub(super) struct Options<I> {
    pub name: String,
    pub hooks: Hooks,
    pub store: Option<Stored<I>>,
    pub version: u32,
    pub upgrades: Vec<(u32, Upgrade)>,
    pub retention: Duration,
    pub most_deaths: u32,
    pub most_moves: u32,
    pub log_times: bool,
    pub volatile: bool,
}

pub(super) struct Stored<I> {
    pub store: Arc<dyn Store>,
    pub codec: Codec,
    pub id_text: fn(&I) -> Result<String, DataError>,
}

impl<I> Clone for Options<I> {
    fn clone(&self) -> Self {
        let store = self.store.as_ref().map(|stored| Stored {
            store: stored.store.clone(),
            ..*stored
        });
        Self {
            name: self.name.clone(),
            hooks: self.hooks.clone(),
            store,
            upgrades: self.upgrades.clone(),
            ..*self
        }
    }
}

/// An id for a message, or for a transaction that has no store.
pub(super) fn debug_text(id: &impl Debug) -> String {
    unquoted(format!("{id:?}"))
}

/// A string's content, or else the text as it is.
pub(super) fn unquoted(text: String) -> String {
    if text.starts_with('"') {
        ron::from_str(&text).unwrap_or(text)
    } else {
        text
    }
}

impl<D: Send + 'static, I: PartialEq + Debug + Send + Sync + 'static> Builder<D, I> {
    pub(super) fn new(name: String) -> Self {
        let hooks = Hooks {
            clock: clock::system(),
            run_ids: None,
            logger: None,
            progress: None,
            late: None,
        };
        let options = Options {
            name,
            hooks,
            store: None,
            version: 1,
            upgrades: Vec::new(),
            retention: Duration::from_secs(24 * 3600),
            most_deaths: 3,
            most_moves: 10_000,
            log_times: false,
            volatile: false,
        };
        Self {
            steps: Vec::new(),
            options,
            mistake: None,
        }
    }

    /// Adds a step at the end.
    pub fn step(self, step: Step<D, I>) -> Self {
        self.steps(step)
    }

    /// Adds steps at the end.
    pub fn steps(mut self, steps: impl IntoIterator<Item = Step<D, I>>) -> Self {
        self.steps.extend(steps);
        self
    }

    /// Adds steps that share one record and one sync. See [`Step::group`].
    pub fn group(self, steps: impl IntoIterator<Item = Step<D, I>>) -> Self {
        self.steps(Step::group(steps))
    }

    /// Adds another transaction's steps at the end. See [`Transaction::adapt`].
    pub fn merge<E: Send + 'static, J: Send + Sync + 'static>(
        self,
        other: &Transaction<E, J>,
        id: impl Fn(&J) -> I + Send + Sync + 'static,
        part: impl Fn(&mut D) -> &mut E + Send + Sync + 'static,
    ) -> Self {
        self.steps(other.adapt(id, part))
    }

    /// Inserts one step or several, so that the first has this index.
    pub fn insert_at(self, index: usize, steps: impl IntoIterator<Item = Step<D, I>>) -> Self {
        let count = self.steps.len();
        self.insert(
            (index <= count)
                .then_some(index)
                .ok_or(BuildError::BadIndex {
                    index,
                    steps: count,
                }),
            steps,
        )
    }

    /// Inserts one step or several before the step with this id.
    pub fn insert_before(self, id: I, steps: impl IntoIterator<Item = Step<D, I>>) -> Self {
        let index = self.position(&id);
        self.insert(index, steps)
    }

    /// Inserts one step or several after the step with this id.
    pub fn insert_after(self, id: I, steps: impl IntoIterator<Item = Step<D, I>>) -> Self {
        let index = self.position(&id).map(|index| index + 1);
        self.insert(index, steps)
    }

    fn position(&self, id: &I) -> Result<usize, BuildError> {
        self.steps
            .iter()
            .position(|step| step.id() == id)
            .ok_or_else(|| BuildError::UnknownId(debug_text(id)))
    }

    fn insert(
        mut self,
        index: Result<usize, BuildError>,
        steps: impl IntoIterator<Item = Step<D, I>>,
    ) -> Self {
        match index {
            Ok(index) => drop(self.steps.splice(index..index, steps)),
            Err(mistake) => drop(self.mistake.get_or_insert(mistake)),
        }
        self
    }

    /// Records every run in this store, so that it can be recovered after a crash.
    ///
    /// Runs are found again by the transaction's name, and their steps by the text of their ids.
    pub fn store(mut self, store: impl Store) -> Self
    where
        D: Serialize + DeserializeOwned,
        I: Serialize,
    {
        self.options.store = Some(Stored {
            store: Arc::new(store),
            codec: Codec::of::<D>(),
            id_text: text::write_escaped::<I>,
        });
        self
    }

    /// The version of the data's type, stored with each run. The default is 1.
    pub fn version(mut self, version: u32) -> Self {
        self.options.version = version;
        self
    }

    /// Converts the data of runs that were stored by version `from`. A run of a version with no
    /// conversion is kept and reported.
    pub fn upgrade<Old: DeserializeOwned>(
        mut self,
        from: u32,
        convert: impl Fn(Old) -> Result<D, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let upgrade: Upgrade =
            Arc::new(move |text| Ok(Box::new(convert(text::decode(text).map_err(Error::Data)?)?)));
        self.options.upgrades.insert(0, (from, upgrade));
        self
    }

    /// How long the outcome of a [keyed](super::Launch::key) run is kept. The default is a day.
    pub fn keep_outcomes(mut self, retention: Duration) -> Self {
        self.options.retention = retention;
        self
    }

    /// How often the process may die in one action before the run is undone, or in one undo or post
    /// before it is set aside. The default is 3.
    pub fn max_deaths(mut self, deaths: u32) -> Self {
        self.options.most_deaths = deaths;
        self
    }

    /// How often one run may [`go_back`](super::Context::go_back) before it fails. The default is
    /// 10,000.
    pub fn max_moves_back(mut self, moves: u32) -> Self {
        self.options.most_moves = moves;
        self
    }

    /// For steps whose work dies with the process, such as an open database transaction: before the
    /// [point of no return](Step::point_of_no_return), recovery undoes a run instead of continuing
    /// it, a shutdown cancels it, and it cannot be suspended.
    pub fn undo_unless_committed(mut self) -> Self {
        self.options.volatile = true;
        self
    }

    /// The clock for start times, backoff, timeouts and deadlines.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.options.hooks.clock = Arc::new(clock);
        self
    }

    /// Makes run ids, in place of UUIDs. A run whose id an unfinished run has is refused.
    pub fn run_ids<T: Into<RunId>>(
        mut self,
        create: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        self.options.hooks.run_ids = Some(Arc::new(move || create().into()));
        self
    }

    /// Sends this transaction's log lines to `logger`, in place of the `log` facade.
    pub fn logger(self, logger: impl log::Log + 'static) -> Self {
        self.log_with(move |record| {
            if logger.enabled(record.metadata()) {
                logger.log(record);
            }
        })
    }

    /// Sends this transaction's log lines, of every level, to a closure.
    pub fn log_with(mut self, logger: impl Fn(&log::Record) + Send + Sync + 'static) -> Self {
        self.options.hooks.logger = Some(Arc::new(logger));
        self
    }

    /// Does as [`Step::log_time`] for every step.
    pub fn log_times(mut self) -> Self {
        self.options.log_times = true;
        self
    }

    /// Tells `listener` of every run's progress, on the thread where it happens.
    pub fn on_progress(mut self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.options.hooks.progress = Some(Arc::new(listener));
        self
    }

    /// Gets the reports that no caller waits for: of a run that outlived its timeout's grace, and
    /// of a stored run that a deadline or a cancel woke. Without this they go to the callback of
    /// [`keep_recovering`](Transaction::keep_recovering), or are only logged.
    pub fn on_late_report(mut self, listener: impl Fn(Report<D>) + Send + Sync + 'static) -> Self {
        self.options.hooks.late = Some(Arc::new(move |report| listener(report.typed())));
        self
    }
}

impl<D, I: Debug> Debug for Builder<D, I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.options.name)
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}
