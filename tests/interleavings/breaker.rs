//! The timeout hand-off and the half-open trial.
