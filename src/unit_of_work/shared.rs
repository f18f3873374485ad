//! The one unit that all steps of a unit-of-work saga share, from its begin to its commit.

use super::marker::Marker;
use super::{Database, DatabaseError, DatabaseErrorKind, Markers, Unit, UnitFactory};
use crate::error::catch;
use crate::executor::{Executor, Pool};
use crate::transaction::{Check, Context, IdempotencyKey, Phase};
use crate::{BoxError, Step, nothing_happened, permanent};

type Cx<'a, D> = Context<'a, D, String>;

/// The run's resource.
struct Held<B: Database> {
    unit: Unit<B>,
    role: Role,
    /// The last action or undo with a timeout, and the unit's mark from before it.
    mark: Option<((IdempotencyKey, Phase), usize)>,
}

impl<B: Database> Held<B> {
    fn new(unit: Unit<B>, role: Role) -> Self {
        let mark = None;
        Self { unit, role, mark }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It holds all of the saga's database work.
    Live,
    /// It stands in for a unit that is gone, for undos. It is never committed.
    Scratch,
    /// Its commit got no answer. Only its hooks are left.
    InDoubt,
}

pub(super) const SAME_FILE: &str = "a unit-of-work saga holds its database's write lock throughout, \
    so its store cannot be in the same file; use another file or a journal, or give each step a \
    unit of its own with `UnitFactory::step`";

/// The first step. Being first, it is undone last, which rolls the unit back.
pub(super) fn begin<D: 'static, B: Markers>(units: UnitFactory<B>) -> Step<D, String> {
    let action = move |_: &mut D, cx: &mut Cx<D>| {
        if cx
            .store_location()
            .is_some_and(|store| Some(store) == units.database.location())
        {
            return Err(DatabaseError::configuration(SAME_FILE).into());
        }
        units.database.prepare_markers()?;
        cx.set_resource(Held::new(units.begin()?, Role::Live));
        Ok(())
    };
    // Runs that wait for a connection must not take the threads that its holders need to finish.
    let waiting_room = Pool::new("holdfast-begin", 4).pinned_only();
    Step::new("begin unit".to_owned(), action)
        .on(waiting_room)
        .undo(|_, cx| {
            cx.take_resource::<Held<B>>();
            Ok(())
        })
}

/// The last step, and the saga's commit point.
pub(super) fn commit<D: 'static, B: Markers>(units: UnitFactory<B>) -> Step<D, String> {
    let for_post = units.clone();
    Step::new("commit unit".to_owned(), |_, cx| try_commit::<D, B>(cx))
        .point_of_no_return()
        .check(move |_, cx| {
            let in_doubt = take::<D, B>(cx, Role::InDoubt);
            if Marker::of(cx).settle(&units)?.is_none() {
                return Ok(Check::NotDone);
            }
            in_doubt.into_iter().for_each(|held| held.unit.call_hooks());
            Ok(Check::Done)
        })
        .post(move |_, cx| Marker::of(cx).delete(&for_post))
}

fn try_commit<D, B: Markers>(cx: &mut Cx<D>) -> Result<(), BoxError> {
    let Held { mut unit, .. } = live::<D, B>(cx)?;
    Marker::of(cx)
        .add(&mut unit, "")
        .map_err(nothing_happened)?;
    // From here a recovery elsewhere waits for this unit. One that came earlier took the claim.
    cx.stop_if_asked()?;
    match unit.commit_in_place() {
        Ok(()) => {
            unit.call_hooks();
            Ok(())
        }
        Err(error) if error.kind() == DatabaseErrorKind::OutcomeUnknown => {
            cx.set_resource(Held::new(unit, Role::InDoubt));
            Err(error.into())
        }
        Err(error) => Err(nothing_happened(error)),
    }
}

/// Gives an action the saga's unit.
pub(super) fn act<D, B: Database>(
    cx: &mut Cx<D>,
    action: impl FnOnce(&mut Unit<B>, &mut Cx<D>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    lend(live(cx)?, Phase::Action, cx, action)
}

/// Gives an undo the saga's unit if that still works, and a fresh one if not.
pub(super) fn undo<D, B: Database>(
    units: &UnitFactory<B>,
    cx: &mut Cx<D>,
    mut undo: impl FnMut(&mut Unit<B>, &mut Cx<D>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    units.retry_conflicts(|| {
        let mut held = cx.take_resource::<Held<B>>();
        held.take_if(|held| held.unit.nested(|_| Ok::<_, DatabaseError>(())).is_err());
        let held = match held {
            Some(held) => held,
            None => Held::new(units.begin()?, Role::Scratch),
        };
        lend(held, Phase::Undo, cx, &mut undo).inspect_err(|error| {
            // After a serialization failure the same unit would fail again.
            if units.is_conflict(&**error) {
                cx.take_resource::<Held<B>>();
            }
        })
    })
}

/// Runs `body` under a savepoint, so that the unit outlives its failure.
fn lend<D, B: Database>(
    mut held: Held<B>,
    phase: Phase,
    cx: &mut Cx<D>,
    body: impl FnOnce(&mut Unit<B>, &mut Cx<D>) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    // An attempt that outlasts its timeout has failed even if it returns `Ok`, and then its work is
    // still in the unit when the next begins.
    if cx.has_timeout() {
        let call = (cx.idempotency_key(), phase);
        match held.mark {
            Some((marked, hooks)) if marked == call => held.unit.rewind(hooks)?,
            _ => held.mark = Some((call, held.unit.mark()?)),
        }
    }
    let result = catch(|| held.unit.nested(|unit| body(unit, cx)));
    cx.set_resource(held);
    result?
}

fn live<D, B: Database>(cx: &mut Cx<D>) -> Result<Held<B>, BoxError> {
    take(cx, Role::Live).ok_or_else(|| {
        let message = "the saga's unit is gone, and with it the database work of earlier steps";
        nothing_happened(permanent(DatabaseError::new(
            DatabaseErrorKind::RolledBack,
            message,
        )))
    })
}

/// The run's unit if it has this role. Any other is rolled back.
fn take<D, B: Database>(cx: &mut Cx<D>, role: Role) -> Option<Held<B>> {
    cx.take_resource::<Held<B>>()
        .filter(|held| held.role == role)
}
