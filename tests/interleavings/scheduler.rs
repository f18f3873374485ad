//! Cancelling, waiting and shutting down.
