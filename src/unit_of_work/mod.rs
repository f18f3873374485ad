//! Units of work and sagas.
