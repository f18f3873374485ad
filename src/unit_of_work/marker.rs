//! The row that commits with a step's work, and so tells afterwards whether that happened.

use super::{Markers, Unit, UnitFactory};
use crate::transaction::Context;
use crate::{BoxError, Isolation};

/// The marker of one step of one run.
pub(super) struct Marker(String);

impl Marker {
    pub fn of<D, I>(cx: &Context<D, I>) -> Self {
        Self(cx.idempotency_key().to_string())
    }

    /// Adds the marker, or gives the text of the one that was committed earlier.
    pub fn add<B: Markers>(
        &self,
        unit: &mut Unit<B>,
        text: &str,
    ) -> Result<Option<String>, BoxError> {
        let (database, connection) = unit.parts();
        Ok(database.mark(connection, &self.0, text)?)
    }

    pub fn rewrite<B: Markers>(&self, unit: &mut Unit<B>, text: &str) -> Result<(), BoxError> {
        let (database, connection) = unit.parts();
        Ok(database.rewrite_marker(connection, &self.0, text)?)
    }

    pub fn remove<B: Markers>(&self, unit: &mut Unit<B>) -> Result<(), BoxError> {
        let (database, connection) = unit.parts();
        Ok(database.unmark(connection, &self.0)?)
    }

    /// The marker's text if its unit committed, and `None` if it did not and no longer can.
    ///
    /// Adding the marker waits for a commit that is still in flight. Committing the attempt, rather
    /// than rolling it back, overwrites whatever a failed commit has left in SQLite's log.
    pub fn settle<B: Markers>(&self, units: &UnitFactory<B>) -> Result<Option<String>, BoxError> {
        Self::in_own_unit(units, |unit| {
            let found = self.add(unit, "")?;
            if found.is_none() {
                self.remove(unit)?;
            }
            Ok(found)
        })
    }

    /// Only for a post, which runs once the run's success is durable.
    pub fn delete<B: Markers>(&self, units: &UnitFactory<B>) -> Result<(), BoxError> {
        Self::in_own_unit(units, |unit| self.remove(unit))
    }

    fn in_own_unit<B: Markers, T>(
        units: &UnitFactory<B>,
        task: impl FnMut(&mut Unit<B>) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        units.database.prepare_markers()?;
        units.clone().isolation(Isolation::ReadCommitted).run(task)
    }
}
