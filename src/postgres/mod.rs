//! The PostgreSQL back end: a database for units of work, and a store shared by many processes.

mod database;
mod store;

pub use database::*;
pub use store::*;
