//! One step: its code, and its settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::machine::Traits;
use super::{Context, Phase};
use crate::executor::{Affinity, Executor};
use crate::{BoxError, Breaker, Retry};

/// A check's answer to "did the action happen?". See [`Step::check`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// It happened in full: the run goes on after it.
    Done,
    /// It did not, and no longer can: it may be run again or undone.
    NotDone,
    /// There is no telling just now: the run is stuck until a later recovery.
    Unknown,
}

/// A step written as a type. See [`Step::of`].
///
/// ```
/// use holdfast::transaction::{Actions, Context};
/// use holdfast::{BoxError, Step, Transaction};
///
/// struct Add(u32);
///
/// impl Actions<u32> for Add {
///     fn action(&self, sum: &mut u32, _cx: &mut Context<u32>) -> Result<(), BoxError> {
///         *sum += self.0;
///         Ok(())
///     }
/// }
///
/// let add = Transaction::builder("add").step(Step::of("two", Add(2))).build()?;
/// assert_eq!(add.run(5).into_result()?, 7);
/// # Ok::<(), BoxError>(())
/// ```
#[allow(unused_variables, reason = "the names document the default methods")]
pub trait Actions<D, I = &'static str>: Send + Sync + 'static {
    /// The step's work. See [`Step::new`].
    fn action(&self, data: &mut D, cx: &mut Context<D, I>) -> Result<(), BoxError>;

    /// See [`Step::undo`].
    fn undo(&self, data: &mut D, cx: &mut Context<D, I>) -> Result<(), BoxError> {
        cx.has_no_undo()
    }

    /// See [`Step::post`].
    fn post(&self, data: &mut D, cx: &mut Context<D, I>) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Code of any phase. All but a check answer `Done`.
pub(super) type Body<D, I> =
    Arc<dyn Fn(&mut D, &mut Context<D, I>) -> Result<Check, BoxError> + Send + Sync>;

/// An action, with an optional undo and post, under an id of type `I`.
///
/// ```
/// use holdfast::{Retry, Step};
///
/// let step = Step::new("add", |list: &mut Vec<&str>, _cx| Ok(list.push("milk")))
///     .undo(|list, _cx| Ok(list.retain(|item| *item != "milk")))
///     .retry(Retry::times(3));
/// ```
#[must_use = "a step does nothing until it is added to a transaction"]
pub struct Step<D, I = &'static str> {
    pub(super) id: Arc<I>,
    /// By [`Phase`]: action, undo, post and check.
    pub(super) bodies: [Option<Body<D, I>>; 4],
    pub(super) settings: Settings,
}

/// Arrays go by [`Phase::slot`].
#[derive(Clone, Default)]
pub(super) struct Settings {
    pub traits: Traits,
    pub executors: [Option<Arc<dyn Executor>>; 3],
    pub timeouts: [Option<Duration>; 3],
    pub grace: Option<Duration>,
    pub breaker: Option<Breaker>,
    pub same_executor: bool,
    pub log_time: bool,
    /// Neighbours with the same number share a record.
    pub group: Option<u64>,
    /// From a transaction that is undone unless committed.
    pub volatile: bool,
}

impl Settings {
    pub fn executor(&self, phase: Phase) -> Option<&Arc<dyn Executor>> {
        let lent = self.executors[0]
            .as_ref()
            .filter(|own| self.same_executor || own.affinity() == Affinity::Ui);
        self.executors[phase.slot()].as_ref().or(lent)
    }
}

pub(super) fn new_group() -> u64 {
    static GROUPS: AtomicU64 = AtomicU64::new(0);
    GROUPS.fetch_add(1, Ordering::Relaxed)
}

impl<D: 'static, I: 'static> Step<D, I> {
    /// A step with this id and action.
    ///
    /// After a crash the action may run again, so it must tolerate having happened in part or
    /// whole. [`Context::idempotency_key`] and [`check`](Self::check) help with that.
    pub fn new(
        id: I,
        action: impl Fn(&mut D, &mut Context<D, I>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        let step = Self {
            id: Arc::new(id),
            bodies: Default::default(),
            settings: Settings::default(),
        };
        step.with(Phase::Action, action)
    }

    /// A step whose action, undo and post are the methods of a value.
    pub fn of(id: I, actions: impl Actions<D, I>) -> Self {
        let action = Arc::new(actions);
        let (undo, post) = (action.clone(), action.clone());
        Self::new(id, move |data, cx| action.action(data, cx))
            .undo(move |data, cx| undo.undo(data, cx))
            .post(move |data, cx| post.post(data, cx))
    }

    /// Makes steps share one record and one sync. After a crash any of them may have run, so
    /// recovery undoes the whole group before it goes on. Add the result with
    /// [`Builder::steps`](super::Builder::steps), or insert it.
    pub fn group(steps: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let group = Some(new_group());
        steps
            .into_iter()
            .map(|step| step.set(|settings| settings.group = group))
            .collect()
    }

    /// How to take the action back, when this or a later step fails or the run is cancelled.
    ///
    /// The action may have happened in full, in part or not at all, and the undo may itself be
    /// repeated.
    pub fn undo(
        self,
        undo: impl Fn(&mut D, &mut Context<D, I>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with(Phase::Undo, undo)
    }

    /// What to do once the whole run has succeeded. Its failure is reported and undoes nothing.
    /// After a crash it may run again.
    pub fn post(
        self,
        post: impl Fn(&mut D, &mut Context<D, I>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with(Phase::Post, post)
    }

    /// Finds out whether the action happened. It is asked after a timeout, and before a recovery
    /// would run the action again. It may fill in the data that the action would have set. An
    /// error counts as [`Check::Unknown`].
    pub fn check(
        mut self,
        check: impl Fn(&mut D, &mut Context<D, I>) -> Result<Check, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.bodies[Phase::Check as usize] = Some(Arc::new(check));
        self
    }

    /// Retries a failed action, unless its error is [`permanent`](crate::permanent). An attempt
    /// sees the data as the one before left it.
    pub fn retry(self, retry: Retry) -> Self {
        self.set(|settings| settings.traits.retry[Phase::Action.slot()] = retry)
    }

    /// Retries a failed undo. When the retries are used up, the run is stuck.
    pub fn retry_undo(self, retry: Retry) -> Self {
        self.set(|settings| settings.traits.retry[Phase::Undo.slot()] = retry)
    }

    /// Retries a failed post.
    pub fn retry_post(self, retry: Retry) -> Self {
        self.set(|settings| settings.traits.retry[Phase::Post.slot()] = retry)
    }

    /// Fails an attempt of the action (or its check) that takes longer than this.
    ///
    /// The action runs on a worker, or on its executor. At the timeout its
    /// [`stop_token`](Context::stop_token) is stopped. No retry or undo starts until it returns. If
    /// it has not after the [`grace`](Self::grace), the caller gets a stuck report whose status is
    /// `Running`, and the run goes on by itself later: see
    /// [`Builder::on_late_report`](super::Builder::on_late_report).
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeouts[Phase::Action.slot()] = Some(timeout))
    }

    /// Like [`timeout`](Self::timeout), for the undo.
    pub fn timeout_undo(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeouts[Phase::Undo.slot()] = Some(timeout))
    }

    /// Like [`timeout`](Self::timeout), for the post.
    pub fn timeout_post(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeouts[Phase::Post.slot()] = Some(timeout))
    }

    /// How much longer the caller waits for code that has timed out. The default is the timeout
    /// over again.
    pub fn grace(self, grace: Duration) -> Self {
        self.set(|settings| settings.grace = Some(grace))
    }

    /// Puts the action behind a circuit breaker, which counts its failures and timeouts.
    ///
    /// While the circuit is open the action is not called: with a [`retry`](Self::retry) the step
    /// waits for it without spending attempts, and without one it fails, having done nothing. The
    /// time limit is the step's [`timeout`](Self::timeout), not the breaker's. The undo and post are
    /// never held back.
    pub fn breaker(self, breaker: Breaker) -> Self {
        self.set(|settings| settings.breaker = Some(breaker))
    }

    /// Runs the action (and its check) on this executor.
    pub fn on(self, executor: impl Executor) -> Self {
        self.set(|settings| settings.executors[Phase::Action.slot()] = Some(Arc::new(executor)))
    }

    /// Runs the undo on this executor.
    pub fn undo_on(self, executor: impl Executor) -> Self {
        self.set(|settings| settings.executors[Phase::Undo.slot()] = Some(Arc::new(executor)))
    }

    /// Runs the post on this executor.
    pub fn post_on(self, executor: impl Executor) -> Self {
        self.set(|settings| settings.executors[Phase::Post.slot()] = Some(Arc::new(executor)))
    }

    /// Lends the action's executor to an undo or post that has none.
    pub fn same_executor_for_all(self) -> Self {
        self.set(|settings| settings.same_executor = true)
    }

    /// If a crash interrupts this step, recovery undoes it before running it again. Steps right
    /// before it that have this flag are undone and run again too.
    pub fn undo_on_recover(self) -> Self {
        self.set(|settings| settings.traits.undo_on_recover = true)
    }

    /// A recovered run does not start this action. If the step had begun it keeps its undo, and if
    /// it had finished it keeps its post.
    pub fn not_run_on_recovered(self) -> Self {
        self.set(|settings| settings.traits.not_run_on_recovered = true)
    }

    /// Once this action has happened, the run only goes forward: a cancel is too late, a later
    /// failure leaves it stuck, and every recovery mode continues it.
    ///
    /// With a [`check`](Self::check) the step is a commit point: after an error, a timeout or a
    /// crash in the action, the check decides. Without one, an error means that it did not happen,
    /// and a timeout or a crash that it may have, so the run goes forward.
    pub fn point_of_no_return(self) -> Self {
        self.set(|settings| settings.traits.no_return = true)
    }

    /// Logs how long the action, undo and post take, at level `Info`.
    pub fn log_time(self) -> Self {
        self.set(|settings| settings.log_time = true)
    }

    /// The step's id.
    pub fn id(&self) -> &I {
        &self.id
    }

    pub(crate) fn is_point_of_no_return(&self) -> bool {
        self.settings.traits.no_return
    }

    fn with(
        mut self,
        phase: Phase,
        body: impl Fn(&mut D, &mut Context<D, I>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.bodies[phase as usize] = Some(Arc::new(move |data, cx| {
            body(data, cx).map(|()| Check::Done)
        }));
        self
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// The step with each of its bodies replaced.
    pub(super) fn wrap<E, J>(
        &self,
        id: Arc<J>,
        mut wrap: impl FnMut(Phase, Body<D, I>) -> Body<E, J>,
    ) -> Step<E, J> {
        let phases = [Phase::Action, Phase::Undo, Phase::Post, Phase::Check];
        let bodies = phases.map(|phase| {
            self.bodies[phase as usize]
                .clone()
                .map(|body| wrap(phase, body))
        });
        Step {
            id,
            bodies,
            settings: self.settings.clone(),
        }
    }
}

/// A step is a list of one, so it fits wherever several do.
impl<D, I> IntoIterator for Step<D, I> {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

impl<D, I> Clone for Step<D, I> {
    fn clone(&self) -> Self {
        Self {
            id: self.id.clone(),
            bodies: self.bodies.clone(),
            settings: self.settings.clone(),
        }
    }
}

impl<D, I: std::fmt::Debug> std::fmt::Debug for Step<D, I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Step")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
