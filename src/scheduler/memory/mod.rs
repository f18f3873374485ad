//! Jobs in memory: closures and job types.

mod cell;
mod handle;

use std::sync::Arc;

pub use handle::{JobControl, JobHandle};

use super::board::{Terms, Turn};
use super::plan::Start;
use super::time::{self, Due, Timeline};
use super::{JobBuilder, JobContext, JobError, JobProgress, Scheduler, SchedulerError};
use crate::executor::{Executor, call_back};
use crate::{BoxError, Retry};
use cell::{Cell, Rules};

/// A job as a type of your own. Closures need no such type: see [`Scheduler::job`].
///
/// ```
/// use holdfast::scheduler::{Job, JobContext, Scheduler};
///
/// #[derive(Default)]
/// struct CountCores;
///
/// impl Job for CountCores {
///     type Output = usize;
///
///     fn run(&mut self, _cx: &JobContext) -> Result<usize, holdfast::BoxError> {
///         Ok(std::thread::available_parallelism()?.get())
///     }
/// }
///
/// let scheduler = Scheduler::builder().build()?;
/// assert!(scheduler.job_default::<CountCores>().schedule()?.join()? > 0);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub trait Job {
    /// What it gives its handle.
    type Output: Send + 'static;

    /// Makes one attempt.
    fn run(&mut self, cx: &JobContext) -> Result<Self::Output, BoxError>;
}

/// The work of a job in memory, as a [`JobBuilder`] holds it.
pub struct InMemory<F>(F);

impl<F> std::fmt::Debug for InMemory<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("InMemory").finish_non_exhaustive()
    }
}

impl Scheduler {
    /// A job that calls `work` for each attempt.
    pub fn job<T, F>(&self, work: F) -> JobBuilder<'_, InMemory<F>>
    where
        T: Send + 'static,
        F: FnMut(&JobContext) -> Result<T, BoxError> + Send + 'static,
    {
        JobBuilder::new(self, InMemory(work))
    }

    /// A job that runs this value for each attempt.
    #[expect(clippy::type_complexity, reason = "the closure has no name")]
    pub fn job_value<J: Job + Send + 'static>(
        &self,
        mut job: J,
    ) -> JobBuilder<'_, InMemory<impl FnMut(&JobContext) -> Result<J::Output, BoxError> + use<J>>>
    {
        self.job(move |cx| job.run(cx))
    }

    /// A job that `factory` builds on the worker, just before each attempt.
    #[expect(clippy::type_complexity, reason = "the closure has no name")]
    pub fn job_from<J: Job, F: FnMut() -> J + Send + 'static>(
        &self,
        mut factory: F,
    ) -> JobBuilder<'_, InMemory<impl FnMut(&JobContext) -> Result<J::Output, BoxError> + use<J, F>>>
    {
        self.job(move |cx| factory().run(cx))
    }

    /// A job that `Default` builds on the worker, just before each attempt.
    #[expect(clippy::type_complexity, reason = "the closure has no name")]
    pub fn job_default<J: Job + Default + 'static>(
        &self,
    ) -> JobBuilder<'_, InMemory<impl FnMut(&JobContext) -> Result<J::Output, BoxError> + use<J>>>
    {
        self.job(|cx| J::default().run(cx))
    }
}

/// `None`, of a type that takes no room.
fn no_callback<T: 'static>() -> Option<impl FnOnce(T) + Send + 'static> {
    Some(drop).filter(|_| false)
}

impl<T, F> JobBuilder<'_, InMemory<F>>
where
    T: Send + 'static,
    F: FnMut(&JobContext) -> Result<T, BoxError> + Send + 'static,
{
    /// Tries it again after a failure. The default is its kind's policy, or else no retry.
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|extras| extras.retry = Some(retry))
    }

    /// Gives it the [limit](super::SchedulerBuilder::limit), the
    /// [retry](super::SchedulerBuilder::retry) and the [breaker](super::SchedulerBuilder::breaker)
    /// of this kind.
    pub fn kind(self, kind: impl AsRef<str>) -> Self {
        self.with(|extras| extras.kind = Some(kind.as_ref().to_owned()))
    }

    /// Calls `listener`, on the worker, whenever the job reports progress.
    /// [`UiHandle::listener`](crate::executor::UiHandle::listener) makes one for a UI thread.
    pub fn on_progress(self, listener: impl Fn(JobProgress) + Send + Sync + 'static) -> Self {
        self.with(|extras| extras.listener = Some(Arc::new(listener)))
    }

    /// Schedules it. If the queue has a [bound](super::SchedulerBuilder::bound), waits for room.
    pub fn schedule(self) -> Result<JobHandle<T>, SchedulerError> {
        self.submit(no_callback(), true)
    }

    /// Schedules it, or fails with [`Full`](SchedulerError::Full) instead of waiting for room.
    pub fn try_schedule(self) -> Result<JobHandle<T>, SchedulerError> {
        self.submit(no_callback(), false)
    }

    /// Schedules it, and gives its value or error to `callback`, once, on the thread where it ends.
    /// [`UiHandle::callback`](crate::executor::UiHandle::callback) makes one for a UI thread.
    ///
    /// It never blocks: at the bound it fails with [`Full`](SchedulerError::Full).
    pub fn schedule_then(
        self,
        callback: impl FnOnce(Result<T, JobError>) + Send + 'static,
    ) -> Result<JobControl, SchedulerError> {
        self.submit_with_callback(None, callback)
    }

    /// Like [`schedule_then`](Self::schedule_then), with the callback on `executor`.
    pub fn schedule_then_on(
        self,
        executor: impl Executor,
        callback: impl FnOnce(Result<T, JobError>) + Send + 'static,
    ) -> Result<JobControl, SchedulerError> {
        self.submit_with_callback(Some(Arc::new(executor)), callback)
    }

    fn submit_with_callback(
        self,
        executor: Option<Arc<dyn Executor>>,
        callback: impl FnOnce(Result<T, JobError>) + Send + 'static,
    ) -> Result<JobControl, SchedulerError> {
        let then = move |result| call_back(executor.as_ref(), move || callback(result));
        Ok(self.submit(Some(then), false)?.control())
    }

    fn submit(
        self,
        then: Option<impl FnOnce(Result<T, JobError>) + Send + 'static>,
        block: bool,
    ) -> Result<JobHandle<T>, SchedulerError> {
        let engine = &self.scheduler.engine;
        let (mut terms, mut rules) = (Terms::default(), None);
        let mut turn = Turn {
            priority: self.priority,
            ..Turn::default()
        };
        if let Start::After(delay) = self.start {
            turn.due = Some(time::after(&*engine.clock, delay));
        }
        let mut occurrence = 0;
        if self.extras.is_some() || matches!(self.start, Start::At(_)) {
            let (mut extras, now) = (self.extras.unwrap_or_default(), engine.now());
            let (first, plan) = extras.resolve(self.start, now.on(Timeline::Wall))?;
            if plan.is_some() || matches!(self.start, Start::At(_)) {
                let timeline = plan.as_ref().map_or(Timeline::Wall, |plan| plan.timeline());
                occurrence = first.saturating_add(now.on(timeline) - now.on(Timeline::Wall));
                turn.due = Some(Due(timeline, occurrence));
                turn.dormant = plan.as_ref().is_some_and(|plan| plan.is_endless());
            }
            let kind = extras.kind.map(|name| {
                let known = engine.kinds.get(&name).cloned();
                known.ok_or(SchedulerError::UnknownKind(name))
            });
            let kind = kind.transpose()?;
            terms.lane = kind.as_ref().map_or(0, |kind| kind.lane);
            terms.serial = extras.serial.map(Arc::new);
            rules = Rules::boxed(kind, extras.retry, plan, extras.listener);
        }
        let job = (self.work.0, then);
        let cell = Arc::new(Cell::new(
            engine.next_id(),
            job,
            rules,
            turn.priority,
            occurrence,
        ));
        let slot = engine.submit(cell.clone(), terms, turn, block)?;
        Ok(JobHandle::new(engine.clone(), cell, slot))
    }
}
