//! Wall and monotonic time, replaceable.
//!
//! Timeouts and backoff use monotonic time. Whatever is stored or tied to a date uses wall time.
//! Tests use [`ManualClock`](crate::testing::ManualClock).

pub(crate) mod manual;
mod timer;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::StopToken;
use crate::sync::thread;
pub(crate) use timer::{Alarm, Timer};

/// A source of time. A closure that returns a [`SystemTime`] is one, and replaces wall time only.
///
/// It may be read under the library's locks, so it must not call the library.
///
/// ```
/// use holdfast::clock::Clock;
/// use std::time::UNIX_EPOCH;
///
/// let frozen = || UNIX_EPOCH;
/// assert_eq!(frozen.now(), UNIX_EPOCH);
/// ```
pub trait Clock: Send + Sync + 'static {
    /// Wall time. It may jump either way.
    fn now(&self) -> SystemTime;

    /// Time since some fixed moment. It never goes back, and may stand still during suspend.
    fn monotonic(&self) -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed()
    }

    /// Parks this thread until [`monotonic`](Self::monotonic) reaches `deadline` or the thread is
    /// unparked. It may return early. `Duration::MAX` means no deadline.
    fn park_until(&self, deadline: Duration) {
        if deadline == Duration::MAX {
            thread::park();
        } else {
            thread::park_timeout(deadline.saturating_sub(self.monotonic()));
        }
    }
}

/// The operating system's clocks: the default everywhere.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}

impl<F: Fn() -> SystemTime + Send + Sync + 'static> Clock for F {
    fn now(&self) -> SystemTime {
        self()
    }
}

pub(crate) fn system() -> Arc<dyn Clock> {
    Arc::new(SystemClock)
}

/// The longest that anything waits for a date before it looks at the wall clock again, which is
/// how a jump or a wake-up from suspend is noticed.
pub(crate) const WALL_RECHECK: Duration = Duration::from_secs(10);

/// The monotonic time `wait` from now.
pub(crate) fn deadline(clock: &dyn Clock, wait: Duration) -> Duration {
    clock.monotonic().saturating_add(wait)
}

/// Sleeps for `wait`. Returns `false` if `stop` cut it short.
pub(crate) fn sleep(clock: &dyn Clock, wait: Duration, stop: &StopToken) -> bool {
    sleep_until(clock, deadline(clock, wait), stop)
}

/// Like [`sleep`], up to a monotonic deadline.
pub(crate) fn sleep_until(clock: &dyn Clock, deadline: Duration, stop: &StopToken) -> bool {
    stop.park_while(|| {
        let early = clock.monotonic() < deadline;
        if early {
            clock.park_until(deadline);
        }
        early
    });
    !stop.is_stopped()
}

/// Wall time as stored: microseconds since 1970, saturating. `u64::MAX` means never.
pub(crate) fn to_micros(time: SystemTime) -> u64 {
    micros(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// A duration in microseconds, saturating.
pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// The inverse of [`to_micros`], held to the year 9999, which every platform can represent.
pub(crate) fn from_micros(micros: u64) -> SystemTime {
    const END_OF_9999: u64 = 253_402_207_200_000_000;
    UNIX_EPOCH + Duration::from_micros(micros.min(END_OF_9999))
}
