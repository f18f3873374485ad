//! Waiting without sleeping, for what is expected within microseconds.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A little more than it takes to put a thread to sleep and wake it again.
pub(crate) const SPIN: Duration = Duration::from_micros(50);

/// A spin this long has lost its core to other work.
const CROWDED: Duration = Duration::from_micros(500);

const LONGEST_REST: Duration = Duration::from_secs(1);

thread_local! {
    /// When this thread's last rest from spinning ends, and how long that rest is.
    static REST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// Polls `ready` for up to [`SPIN`], and returns whether it came true. Between polls it yields,
/// since the thread that it waits for may need this core.
///
/// When every core is taken, a yield costs a whole time slice, while a sleeper would be woken at
/// once. So a thread that meets this rests from spinning, for longer each time that it recurs.
pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
    let (start, rest) = (Instant::now(), REST.get());
    // A model execution must not depend on real time.
    if cfg!(holdfast_shuttle) || rest.is_some_and(|(end, _)| start < end) {
        return false;
    }
    let mut spent = Duration::ZERO;
    while spent < SPIN && !ready() {
        super::thread::yield_now();
        spent = start.elapsed();
    }
    if spent > CROWDED {
        let recurs = rest.filter(|(end, _)| start - *end < spent);
        let length = recurs.map_or(spent, |(_, last)| last * 8).min(LONGEST_REST);
        REST.set(Some((Instant::now() + length, length)));
    }
    ready()
}
