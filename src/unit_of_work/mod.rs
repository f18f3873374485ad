//! Database transactions that repositories share, and sagas around them.
//!
//! - A [`UnitFactory`] begins [`Unit`]s on a [`Database`], and [runs](UnitFactory::run) tasks in them.
//! - A [`Saga`] is a transaction whose steps need no ids.
//! - [`UnitFactory::saga`] gives all steps of a saga one unit, which commits at the end.
//! - [`UnitFactory::step`] gives one step a unit of its own, so that it happens exactly once.
//!
//! The features `sqlite` and `postgres` each add a database.

mod database;
mod error;
mod factory;
mod marker;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod pool;
mod saga;
mod shared;
mod source;
mod step;
mod unit;

pub use database::{Access, Database, Isolation, Markers};
pub use error::{DatabaseError, DatabaseErrorKind};
pub use factory::UnitFactory;
pub use saga::{Saga, UnitActions, UnitSaga};
pub use source::ConnectionSource;
pub use step::UnitStep;
pub use unit::Unit;
