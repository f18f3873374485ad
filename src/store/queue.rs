//! The queue of durable jobs.

/// The queue of durable jobs.
pub trait Queue: Send + Sync + 'static {}
