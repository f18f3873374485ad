//! A step with a short unit of its own, which happens exactly once.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::marker::Marker;
use super::{Database, DatabaseErrorKind, Markers, Unit, UnitFactory};
use crate::error::catch;
use crate::transaction::{Check, Context};
use crate::{BoxError, Step, nothing_happened, text};

type InUnit<D, B, I> =
    Box<dyn Fn(&mut D, &mut Unit<B>, &Context<D, I>) -> Result<(), BoxError> + Send + Sync>;
type Post<D, I> = Box<dyn Fn(&mut D, &mut Context<D, I>) -> Result<(), BoxError> + Send + Sync>;

/// A step that is being given its undo and post. See [`UnitFactory::step`].
#[must_use = "call `build` to get the step"]
pub struct UnitStep<D, B: Database, I = &'static str> {
    id: I,
    code: Code<D, B, I>,
}

struct Code<D, B: Database, I> {
    units: UnitFactory<B>,
    action: InUnit<D, B, I>,
    undo: Option<InUnit<D, B, I>>,
    post: Option<Post<D, I>>,
}

impl<B: Markers> UnitFactory<B> {
    /// A step for any transaction, with a unit of its own that commits when the action returns.
    ///
    /// The action's database work, the jobs that it schedules in the unit, its changes to the data
    /// and the mark that it is done commit together, so they happen exactly once, through any crash.
    /// A conflict is retried as in [`run`](Self::run). The store may be in the same SQLite file.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use holdfast::{Transaction, UnitFactory, sqlite::{Sqlite, SqliteStore}};
    /// # let folder = tempfile::tempdir()?;
    /// # let units = UnitFactory::new(Sqlite::open(folder.path().join("shop.db"))?);
    /// # units.run(|unit| Ok(unit.execute_batch("CREATE TABLE orders (item)")?))?;
    /// let place = units
    ///     .step("place", |order: &mut i64, unit, _cx| {
    ///         unit.execute("INSERT INTO orders VALUES ('rope')", [])?;
    ///         *order = unit.last_insert_rowid();
    ///         Ok(())
    ///     })
    ///     .undo(|order, unit, _cx| {
    ///         unit.execute("DELETE FROM orders WHERE rowid = ?1", [*order])?;
    ///         Ok(())
    ///     });
    /// let checkout = Transaction::builder("checkout")
    ///     .step(place.build())
    ///     .store(SqliteStore::new(units.database())?)
    ///     .build()?;
    /// assert_eq!(checkout.run(0).into_result()?, 1);
    /// # }
    /// # Ok::<(), holdfast::BoxError>(())
    /// ```
    pub fn step<D, I>(
        &self,
        id: I,
        action: impl Fn(&mut D, &mut Unit<B>, &Context<D, I>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> UnitStep<D, B, I> {
        let code = Code {
            units: self.clone(),
            action: Box::new(action),
            undo: None,
            post: None,
        };
        UnitStep { id, code }
    }
}

impl<D: Serialize + DeserializeOwned + 'static, B: Markers, I: 'static> UnitStep<D, B, I> {
    /// Takes the action back, in a unit of its own. That commits exactly once, and only if the
    /// action did.
    pub fn undo(
        mut self,
        undo: impl Fn(&mut D, &mut Unit<B>, &Context<D, I>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.code.undo = Some(Box::new(undo));
        self
    }

    /// See [`Step::post`].
    pub fn post(
        mut self,
        post: impl Fn(&mut D, &mut Context<D, I>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.code.post = Some(Box::new(post));
        self
    }

    /// The step, ready for a retry, a timeout or an executor. Its undo, post and check look after
    /// the mark, so do not replace them.
    pub fn build(self) -> Step<D, I> {
        let code = Arc::new(self.code);
        let [action, check, undo, post] = [(); 4].map(|()| code.clone());
        Step::new(self.id, move |data, cx| action.act(data, cx))
            .check(move |data, cx| check.check(data, cx))
            .undo(move |data, cx| undo.undo(data, cx))
            .post(move |data, cx| {
                let deleted = Marker::of(cx).delete(&post.units);
                post.post
                    .as_ref()
                    .map_or(Ok(()), |post| post(data, cx))
                    .and(deleted)
            })
    }
}

/// A marker's text is the data as the action left it, or empty if the action did not change it.
impl<D: Serialize + DeserializeOwned, B: Markers, I> Code<D, B, I> {
    fn act(&self, data: &mut D, cx: &Context<D, I>) -> Result<(), BoxError> {
        let mut in_doubt = false;
        let acted = self.attempts(data, |data, before| {
            let (marker, mut unit) = (Marker::of(cx), self.units.begin()?);
            if let Some(after) = marker.add(&mut unit, "")? {
                return restore(data, &after);
            }
            // From here a recovery elsewhere waits for this unit. One that came earlier took the claim.
            cx.stop_if_asked()?;
            (self.action)(data, &mut unit, cx)?;
            let after = text::write(data)?;
            if after != before {
                text::prove::<D>(Some(data), &after)?;
                marker.rewrite(&mut unit, &after)?;
            }
            if let Err(error) = unit.commit_in_place() {
                let settled = match error.kind() {
                    DatabaseErrorKind::OutcomeUnknown => marker.settle(&self.units),
                    _ => Ok(None),
                };
                in_doubt = settled.is_err();
                settled.ok().flatten().ok_or(error)?;
            }
            unit.call_hooks();
            Ok(())
        });
        // The undo needs the database, which may be the very thing that failed.
        acted.map_err(|error| {
            if in_doubt {
                error
            } else {
                nothing_happened(error)
            }
        })
    }

    fn check(&self, data: &mut D, cx: &Context<D, I>) -> Result<Check, BoxError> {
        match Marker::of(cx).settle(&self.units)? {
            Some(after) => restore(data, &after).map(|()| Check::Done),
            None => Ok(Check::NotDone),
        }
    }

    fn undo(&self, data: &mut D, cx: &mut Context<D, I>) -> Result<(), BoxError> {
        self.attempts(data, |data, _| {
            let (marker, mut unit) = (Marker::of(cx), self.units.begin()?);
            let committed = marker.add(&mut unit, "")?;
            if let Some(after) = committed.as_ref().filter(|_| cx.is_partial()) {
                restore(data, after)?;
            }
            match (committed, &self.undo) {
                (Some(_), Some(undo)) => {
                    undo(data, &mut unit, cx)?;
                    marker.remove(&mut unit)?;
                }
                // A recovery may come to this step again, and must find it done. By then the
                // marker's data would overwrite what earlier steps have set anew.
                (Some(_), None) if cx.is_recovered() && cx.will_resume() => {
                    marker.rewrite(&mut unit, "")?
                }
                _ => marker.remove(&mut unit)?,
            }
            Ok(unit.commit()?)
        })?;
        match self.undo {
            Some(_) => Ok(()),
            None => cx.has_no_undo(),
        }
    }

    /// Retries conflicts, and rolls the data back along with each unit that fails.
    fn attempts(
        &self,
        data: &mut D,
        mut attempt: impl FnMut(&mut D, &str) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        self.units.database.prepare_markers()?;
        self.units.retry_conflicts(|| {
            // Data that cannot be written must not keep an undo from running.
            let before = text::write(data).unwrap_or_default();
            let result = catch(|| attempt(data, &before)).unwrap_or_else(|panic| Err(panic.into()));
            if result.is_err() && !text::write(data).is_ok_and(|now| now == before) {
                restore(data, &before)?;
            }
            result
        })
    }
}

fn restore<D: DeserializeOwned>(data: &mut D, saved: &str) -> Result<(), BoxError> {
    if !saved.is_empty() {
        *data = text::decode(saved)?;
    }
    Ok(())
}

impl<D, B: Database, I: fmt::Debug> fmt::Debug for UnitStep<D, B, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnitStep")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
