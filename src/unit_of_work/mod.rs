//! Database transactions that repositories share, and sagas around them.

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
