//! Database transactions that repositories share, and sagas around them.

mod database;
mod error;
mod factory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod pool;
mod source;
mod unit;

pub use database::{Access, Database, Isolation, Markers};
pub use error::{DatabaseError, DatabaseErrorKind};
pub use factory::UnitFactory;
pub use source::ConnectionSource;
pub use unit::Unit;
