//! Cancelling a run, and handing it between threads.
