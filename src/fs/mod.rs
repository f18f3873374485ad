//! The one place for file calls.
