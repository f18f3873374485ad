//! Sagas: transactions whose steps need no ids, and may share a unit of work.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Database, Markers, Unit, UnitFactory, shared};
use crate::store::Store;
use crate::transaction::{Actions, BuildError, Builder, Context};
use crate::{BoxError, Step, Transaction};

/// Builds a [`Transaction`] from steps that need no ids.
///
/// [`undo`](Saga::undo), [`named`](Self::named) and [`with`](Self::with) apply to the step before
/// them. When a step fails, it and all earlier steps are undone, last first.
///
/// ```
/// use holdfast::{Outcome, Saga};
///
/// let trip = Saga::new("trip")
///     .step(|booked: &mut Vec<&str>, _cx| Ok(booked.push("flight")))
///     .undo(|booked, _cx| Ok(booked.clear()))
///     .step(|_booked, _cx| Err("no rooms".into()))
///     .build()?;
///
/// let report = trip.run(Vec::new());
/// assert_eq!(report.outcome(), Outcome::Failed);
/// assert_eq!(report.errors()[0].step(), Some("step 2 of 2"));
/// assert!(report.data().unwrap().is_empty());
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[must_use = "call `build` to get the transaction"]
pub struct Saga<D, U = ()> {
    builder: Builder<D, String>,
    steps: Vec<Draft<D>>,
    mistake: Option<&'static str>,
    store_location: Option<String>,
    units: U,
}

/// A step that waits for its id, which may depend on how many steps follow.
struct Draft<D> {
    name: Option<String>,
    make: Box<dyn FnOnce(String) -> Step<D, String>>,
}

/// A [`Saga`] whose steps share one unit of work. [`UnitFactory::saga`] makes one.
pub type UnitSaga<D, B> = Saga<D, UnitFactory<B>>;

/// A step of a [`UnitSaga`], written as a type.
#[allow(unused_variables, reason = "the names document the default method")]
pub trait UnitActions<D, B: Database>: Send + Sync + 'static {
    /// The step's work.
    fn action(
        &self,
        data: &mut D,
        unit: &mut Unit<B>,
        cx: &mut Context<D, String>,
    ) -> Result<(), BoxError>;

    /// Takes back what the action did outside the database.
    fn undo(
        &self,
        data: &mut D,
        unit: &mut Unit<B>,
        cx: &mut Context<D, String>,
    ) -> Result<(), BoxError> {
        cx.has_no_undo()
    }
}

impl<D: Send + 'static, U> Saga<D, U> {
    fn over(name: impl Into<String>, units: U) -> Self {
        let builder = Transaction::builder(name);
        Self {
            builder,
            steps: Vec::new(),
            mistake: None,
            store_location: None,
            units,
        }
    }

    /// Names the last step, for reports and stored runs. Without a name it is "step 2 of 5", so a
    /// stored run no longer fits once a step is added, and cannot tell that two were swapped.
    pub fn named(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.change_last(|last| Draft { name, ..last })
    }

    /// Changes the last step: to give it a retry, a timeout, a breaker, an executor or a post.
    pub fn with(self, change: impl FnOnce(Step<D, String>) -> Step<D, String> + 'static) -> Self {
        self.change_last(|Draft { name, make }| Draft {
            name,
            make: Box::new(|id| change(make(id))),
        })
    }

    /// Records every run in this store, so that it can be recovered after a crash or a failed undo.
    pub fn store(mut self, store: impl Store) -> Self
    where
        D: Serialize + DeserializeOwned,
    {
        self.store_location = store.location().map(str::to_owned);
        self.configure(|builder| builder.store(store))
    }

    /// Sets any other option of the transaction, such as its clock or its version.
    pub fn configure(
        mut self,
        change: impl FnOnce(Builder<D, String>) -> Builder<D, String>,
    ) -> Self {
        self.builder = change(self.builder);
        self
    }

    fn push(mut self, make: impl FnOnce(String) -> Step<D, String> + 'static) -> Self {
        self.steps.push(Draft {
            name: None,
            make: Box::new(make),
        });
        self
    }

    fn change_last(mut self, change: impl FnOnce(Draft<D>) -> Draft<D>) -> Self {
        match self.steps.pop() {
            Some(last) => self.steps.push(change(last)),
            None => self.mistake = Some("`undo`, `named` and `with` must follow a step"),
        }
        self
    }

    fn take_steps(&mut self) -> Result<Vec<Step<D, String>>, BuildError> {
        if let Some(mistake) = self.mistake {
            return Err(BuildError::BadOption(mistake));
        }
        let count = self.steps.len();
        let steps = (1..)
            .zip(self.steps.drain(..))
            .map(|(number, Draft { name, make })| {
                make(name.unwrap_or_else(|| format!("step {number} of {count}")))
            });
        Ok(steps.collect())
    }
}

impl<D: Send + 'static> Saga<D> {
    /// A saga with no steps yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self::over(name, ())
    }

    /// Adds a step.
    pub fn step(
        self,
        action: impl Fn(&mut D, &mut Context<D, String>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.push(|id| Step::new(id, action))
    }

    /// Adds a step that is written as a type.
    pub fn step_of(self, actions: impl Actions<D, String>) -> Self {
        self.push(|id| Step::of(id, actions))
    }

    /// Gives the last step an undo. See [`Step::undo`].
    pub fn undo(
        self,
        undo: impl Fn(&mut D, &mut Context<D, String>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with(|step| step.undo(undo))
    }

    /// The transaction, or the first mistake in its definition.
    pub fn build(mut self) -> Result<Transaction<D, String>, BuildError> {
        let steps = self.take_steps()?;
        self.builder.steps(steps).build()
    }
}

impl<B: Markers> UnitFactory<B> {
    /// Begins a saga whose steps share one unit, which commits once they have all succeeded.
    ///
    /// When a step fails, the undos run and then the unit rolls back. After a crash, recovery
    /// finishes a run whose unit committed, and undoes any other.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use holdfast::{BoxError, Journal, Outcome, UnitFactory, sqlite::Sqlite};
    /// # fn charge(_key: impl ToString) -> Result<(), BoxError> { Ok(()) }
    /// # use charge as refund_if_charged;
    /// # let folder = tempfile::tempdir()?;
    /// # let units = UnitFactory::new(Sqlite::open(folder.path().join("shop.db"))?);
    /// # units.run(|unit| Ok(unit.execute_batch("CREATE TABLE orders (id)")?))?;
    /// # let journal = Journal::open(folder.path().join("state"))?;
    /// let checkout = units
    ///     .saga("checkout")
    ///     .step(|order: &mut u32, unit, _cx| {
    ///         unit.execute("INSERT INTO orders VALUES (?1)", [*order])?;
    ///         Ok(())
    ///     })
    ///     .outside_step(|_order, cx| charge(cx.idempotency_key()))
    ///     .outside_undo(|_order, cx| refund_if_charged(cx.idempotency_key()))
    ///     .store(journal)
    ///     .build()?;
    /// assert_eq!(checkout.run(7).outcome(), Outcome::Success);
    /// # }
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn saga<D: Send + 'static>(&self, name: impl Into<String>) -> UnitSaga<D, B> {
        Saga::over(name, self.clone())
    }
}

impl<D: Send + 'static, B: Markers> UnitSaga<D, B> {
    /// Adds a step that gets the unit. If an attempt fails, its own database work is rolled back.
    pub fn step(
        self,
        action: impl Fn(&mut D, &mut Unit<B>, &mut Context<D, String>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.outside_step(move |data, cx| shared::act(cx, |unit, cx| action(data, unit, cx)))
    }

    /// Adds a step that is written as a type.
    pub fn step_of(self, actions: impl UnitActions<D, B>) -> Self {
        let actions = Arc::new(actions);
        let for_undo = actions.clone();
        self.step(move |data, unit, cx| actions.action(data, unit, cx))
            .undo(move |data, unit, cx| for_undo.undo(data, unit, cx))
    }

    /// Gives the last step an undo that gets the unit, which is rolled back afterwards, unless the
    /// run is only [going back](Context::go_back).
    ///
    /// If the unit is gone, after a crash, a failed commit or a lost connection, the undo gets a
    /// fresh one. That shows none of the saga's work, and is rolled back too.
    pub fn undo(
        self,
        undo: impl Fn(&mut D, &mut Unit<B>, &mut Context<D, String>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let units = self.units.clone();
        self.outside_undo(move |data, cx| shared::undo(&units, cx, |unit, cx| undo(data, unit, cx)))
    }

    /// Adds a step that does not use the unit.
    pub fn outside_step(
        self,
        action: impl Fn(&mut D, &mut Context<D, String>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.push(|id| Step::new(id, action))
    }

    /// Gives the last step an undo that does not use the unit, and so runs even while the database
    /// is down.
    pub fn outside_undo(
        self,
        undo: impl Fn(&mut D, &mut Context<D, String>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with(|step| step.undo(undo))
    }

    /// The transaction, or the first mistake in its definition. Its first step is `begin unit`, and
    /// its last is `commit unit`.
    pub fn build(mut self) -> Result<Transaction<D, String>, BuildError> {
        let (steps, units) = (self.take_steps()?, self.units);
        if self.store_location.is_some()
            && self.store_location.as_deref() == units.database.location()
        {
            return Err(BuildError::BadOption(shared::SAME_FILE));
        }
        if steps.iter().any(Step::is_point_of_no_return) {
            return Err(BuildError::BadOption(
                "a unit-of-work saga's point of no return is its commit; do later work in a post or a job",
            ));
        }
        self.builder
            .step(shared::begin(units.clone()))
            .steps(steps)
            .step(shared::commit(units))
            .undo_unless_committed()
            .build()
    }
}

impl<D, U> fmt::Debug for Saga<D, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saga")
            .field("builder", &self.builder)
            .field("steps", &self.steps.len())
            .finish_non_exhaustive()
    }
}
