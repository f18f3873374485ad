//! Waiting without sleeping, for what is expected within microseconds.

use std::time::{Duration, Instant};

/// A little more than it takes to put a thread to sleep and wake it again.
pub(crate) const SPIN: Duration = Duration::from_micros(50);

/// Polls `ready` for up to [`SPIN`], and returns its last answer. Between polls it yields, since the
/// thread that it waits for may need this core.
pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        if cfg!(holdfast_shuttle) || start.elapsed() >= SPIN {
            return false;
        }
        super::thread::yield_now();
    }
    true
}
