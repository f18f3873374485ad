//! The RON file store.
