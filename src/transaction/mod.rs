//! Steps that all happen or are all undone, through errors, panics and crashes.
//!
//! A [`Transaction`] is a definition, and a *run* is one execution of it. A [`Step`] has an
//! *action*, and may have an *undo* and a *post*. With a [store](Builder::store), every step is
//! recorded before it starts, and [`Transaction::recover`] finishes or undoes what a crash left.

mod build;
mod builder;
mod context;
mod engine;
mod error;
mod id;
mod inspect;
mod intercept;
mod keeper;
mod launch;
mod link;
mod machine;
mod merge;
mod progress;
mod recovery;
mod report;
mod run;
mod signal;
mod step;
mod storage;
mod upkeep;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use builder::Builder;
pub use context::Context;
pub use error::{BuildError, Error};
pub use id::{IdempotencyKey, RunId};
pub use inspect::{Inspector, RunInfo};
pub(crate) use intercept::Site;
pub use keeper::Recovering;
pub use launch::{Launch, RunHandle};
pub use progress::{Progress, Reporter, Stage};
pub use recovery::{Recover, Recovery};
pub use report::{Failure, Outcome, Phase, Report, RunError, Status};
pub use signal::Cancellation;
pub use step::{Actions, Check, Step};

use crate::executor::in_background;
use engine::{Engine, Hold};
use run::Why;

/// Steps over data of type `D`, with ids of type `I`. Build it once; clones share it, and it runs
/// any number of times at once.
///
/// ```
/// use holdfast::{Outcome, Step, Transaction};
///
/// let booking = Transaction::builder("booking")
///     .step(Step::new("flight", |held: &mut Vec<&str>, _cx| Ok(held.push("flight")))
///         .undo(|held, _cx| Ok(held.retain(|item| *item != "flight"))))
///     .step(Step::new("hotel", |_held, _cx| Err("no rooms".into())))
///     .build()?;
///
/// let report = booking.run(Vec::new());
/// assert_eq!(report.outcome(), Outcome::Failed);
/// assert_eq!(report.errors()[0].step(), Some("hotel"));
/// assert!(report.data().unwrap().is_empty());
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub struct Transaction<D, I = &'static str> {
    engine: Arc<Engine>,
    steps: Arc<[Step<D, I>]>,
    options: Arc<builder::Options<I>>,
}

impl<D: Send + 'static, I: PartialEq + Debug + Send + Sync + 'static> Transaction<D, I> {
    /// Begins a definition. The name is in every log line, and finds the runs in a store.
    pub fn builder(name: impl Into<String>) -> Builder<D, I> {
        Builder::new(name.into())
    }

    /// This definition again, to change: to give it a store, or more steps.
    pub fn to_builder(&self) -> Builder<D, I> {
        Builder {
            steps: self.steps.to_vec(),
            options: (*self.options).clone(),
            mistake: None,
        }
    }
}

impl<D: Send + 'static, I> Transaction<D, I> {
    /// The transaction's name.
    pub fn name(&self) -> &str {
        &self.engine.name
    }

    /// Runs to the end, on this thread unless an executor moves it.
    pub fn run(&self, data: D) -> Report<D> {
        self.prepare(data).run()
    }

    /// Starts a run on a background thread, and calls `callback` exactly once with its report.
    pub fn start(&self, data: D, callback: impl FnOnce(Report<D>) + Send + 'static) -> RunHandle {
        self.prepare(data).start(callback)
    }

    /// A run with options: a key, a progress listener, the callback's executor.
    pub fn prepare(&self, data: D) -> Launch<D> {
        Launch::new(&self.engine, data)
    }

    /// Finishes or undoes every unfinished run, and returns a report for each.
    ///
    /// Runs that are live, suspended or owned are left alone. One that no longer fits the steps or
    /// the data's type is reported as stuck, and kept.
    pub fn recover(&self, mode: Recovery) -> Result<Vec<Report<D>>, Error> {
        self.recovery(mode).run()
    }

    /// A recovery with options: one run only, the caller's data, a callback.
    pub fn recovery(&self, mode: Recovery) -> Recover<D> {
        Recover::new(&self.engine, mode)
    }

    /// Recovers, in the background, whatever is or becomes free, and gives `each` the reports.
    ///
    /// It looks every second. A run that stays stuck is tried again after 5 seconds, then ever more
    /// rarely, down to once an hour. It takes runs one at a time, as [`recover`](Self::recover) does;
    /// but on a store that processes share, up to 32 go together unless one more death would end them.
    pub fn keep_recovering(
        &self,
        mode: Recovery,
        each: impl Fn(Report<D>) + Send + Sync + 'static,
    ) -> Result<Recovering, Error> {
        self.engine
            .keep_recovering(mode, Arc::new(move |report| each(report.typed())))
    }

    /// The unfinished runs in the store, oldest first.
    pub fn runs(&self) -> Result<Vec<RunInfo>, Error> {
        self.inspector()?.unfinished(self.name())
    }

    /// One unfinished run, or the kept outcome of a keyed one.
    pub fn status(&self, id: impl AsRef<str>) -> Result<Option<RunInfo>, Error> {
        self.inspector()?.run(self.name(), id)
    }

    /// Continues one run now, even if it was set aside for killing the process.
    pub fn retry(&self, id: impl AsRef<str>) -> Result<Report<D>, Error> {
        let mut reports = self.recovery(Recovery::Continue).retry(&id).run()?;
        reports
            .pop()
            .ok_or_else(|| Error::UnknownRun(id.as_ref().to_owned()))
    }

    /// Removes a run or its kept outcome from the store for good. Nothing is undone.
    pub fn discard(&self, id: impl AsRef<str>) -> Result<(), Error> {
        let id = RunId::from(id.as_ref());
        let Hold::Got(held) = self.engine.hold(&id)? else {
            return Err(Error::Busy(id.to_string()));
        };
        inspect::discard(
            &self.engine.storage()?.shelf,
            &id,
            &held.claim,
            held.record.as_ref(),
        )
    }

    /// Does as [`RunHandle::cancel`], by id. A run that rests in the store is undone in the
    /// background, with a [late report](Builder::on_late_report). For one that another process is
    /// executing, the answer is [`Requested`](Cancellation::Requested) or `TooLate`.
    pub fn cancel(&self, id: impl AsRef<str>) -> Result<Cancellation, Error> {
        self.engine.cancel(&id.as_ref().into())
    }

    /// Gives a [suspended](Context::suspend) run its input, and runs it on.
    ///
    /// If the run is not parked yet, the input is stored for when it is, and the result is `None`.
    ///
    /// ```
    /// use holdfast::{Outcome, Step, Transaction, store::MemoryStore};
    ///
    /// let ask = Step::new("ask", |name: &mut String, cx| {
    ///     match cx.input()? {
    ///         Some(answer) => *name = answer,
    ///         None => cx.suspend(),
    ///     }
    ///     Ok(())
    /// });
    /// let sign_up = Transaction::builder("sign up").step(ask).store(MemoryStore::new()).build()?;
    ///
    /// let parked = sign_up.run(String::new());
    /// let report = sign_up.resume(parked.run_id(), "holdfast".to_owned())?.unwrap();
    /// assert_eq!(report.into_result()?, "holdfast");
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn resume<T: Serialize + DeserializeOwned>(
        &self,
        id: impl AsRef<str>,
        input: T,
    ) -> Result<Option<Report<D>>, Error> {
        Ok(Self::wake(&self.engine, id.as_ref(), &input)?.run()?.pop())
    }

    /// Does as [`resume`](Self::resume) on a background thread, and calls `callback` exactly once.
    pub fn start_resume<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        id: impl AsRef<str>,
        input: T,
        callback: impl FnOnce(Result<Option<Report<D>>, Error>) + Send + 'static,
    ) {
        let (engine, id) = (self.engine.clone(), id.as_ref().to_owned());
        in_background(
            move || Self::wake(&engine, &id, &input),
            |wake| match wake {
                Ok(wake) => {
                    wake.start(|reports| callback(reports.map(|mut reports| reports.pop())))
                }
                Err(error) => callback(Err(error)),
            },
        );
    }

    /// Stops every run at its next step or checkpoint, and refuses new ones from now on. Returns
    /// whether all had stopped within `timeout`.
    ///
    /// The runs stay in the store for the next recovery, and count no death even if the process
    /// ends with some still in a step. Without a store they are cancelled instead.
    pub fn shutdown(&self, timeout: Duration) -> bool {
        self.engine.shut_down(timeout)
    }

    /// Stores the input, and gives the recovery that acts on it.
    fn wake<T: Serialize + DeserializeOwned>(
        engine: &Arc<Engine>,
        id: &str,
        input: &T,
    ) -> Result<Recover<D>, Error> {
        engine.send_input(&id.into(), crate::text::encode(input)?)?;
        Ok(Recover::new(engine, Recovery::Continue).one(id, Why::Wake))
    }

    fn inspector(&self) -> Result<Inspector<'_>, Error> {
        Ok(Inspector::at(
            &*self.engine.storage()?.shelf.store,
            self.engine.now(),
        ))
    }
}

impl<D, I> Clone for Transaction<D, I> {
    fn clone(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            steps: self.steps.clone(),
            options: self.options.clone(),
        }
    }
}

impl<D, I> Debug for Transaction<D, I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction")
            .field("name", &self.engine.name)
            .field("steps", &self.engine.ids)
            .finish_non_exhaustive()
    }
}
