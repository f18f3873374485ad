//! A clock that moves only when told to.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Clock, from_micros, micros, to_micros};
use crate::sync::{Condvar, Mutex, thread};

/// A clock for tests, which moves only when told to. Clones share one time.
///
/// Wall time starts at 2030-01-01 00:00 UTC.
///
/// ```
/// use holdfast::{clock::Clock, testing::ManualClock};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let before = clock.now();
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(clock.now(), before + Duration::from_secs(60));
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<Shared>);

struct Shared {
    time: Mutex<Time>,
    parked: Condvar,
    automatic: bool,
}

struct Time {
    wall: u64,
    monotonic: Duration,
    sleepers: Vec<(thread::Thread, Duration)>,
}

impl ManualClock {
    /// A clock that stands still until it is advanced.
    pub fn new() -> Self {
        Self::starting(false)
    }

    /// A clock that jumps to the end of any wait, so that backoff takes no real time.
    ///
    /// Every timeout fires at once too, so it suits code that has none.
    pub fn automatic() -> Self {
        Self::starting(true)
    }

    fn starting(automatic: bool) -> Self {
        const START_OF_2030: u64 = 1_893_456_000_000_000;
        let time = Time {
            wall: START_OF_2030,
            monotonic: Duration::ZERO,
            sleepers: Vec::new(),
        };
        Self(Arc::new(Shared {
            time: Mutex::new(time),
            parked: Condvar::new(),
            automatic,
        }))
    }

    /// Moves wall and monotonic time forward, and wakes whatever waits on this clock.
    pub fn advance(&self, by: Duration) {
        self.0.time.lock().advance(by);
    }

    /// Sets wall time alone, as a clock correction or a laptop's sleep does.
    pub fn set_wall(&self, to: SystemTime) {
        let mut time = self.0.time.lock();
        time.wall = to_micros(to);
        time.advance(Duration::ZERO);
    }

    /// Blocks until some thread waits on this clock with a deadline, and returns the time left to
    /// the earliest. Call it before [`advance`](Self::advance) to know that the wait has begun.
    pub fn wait_for_sleeper(&self) -> Duration {
        let mut time = self.0.time.lock();
        loop {
            let earliest = time.sleepers.iter().map(|(_, deadline)| *deadline).min();
            match earliest.filter(|deadline| *deadline != Duration::MAX) {
                Some(deadline) => return deadline - time.monotonic,
                None => self.0.parked.wait(&mut time),
            }
        }
    }
}

impl Time {
    fn advance(&mut self, by: Duration) {
        self.wall = self.wall.saturating_add(micros(by));
        self.monotonic = self.monotonic.saturating_add(by);
        self.sleepers
            .drain(..)
            .for_each(|(thread, _)| thread.unpark());
    }
}

impl Clock for ManualClock {
    fn now(&self) -> SystemTime {
        from_micros(self.0.time.lock().wall)
    }

    fn monotonic(&self) -> Duration {
        self.0.time.lock().monotonic
    }

    fn park_until(&self, deadline: Duration) {
        let me = thread::current();
        let mut time = self.0.time.lock();
        let left = deadline.saturating_sub(time.monotonic);
        if left.is_zero() {
            return;
        }
        if self.0.automatic && deadline != Duration::MAX {
            return time.advance(left);
        }
        time.sleepers.push((me.clone(), deadline));
        self.0.parked.notify_all();
        drop(time);
        thread::park();
        self.0
            .time
            .lock()
            .sleepers
            .retain(|(thread, _)| thread.id() != me.id());
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ManualClock")
            .field("monotonic", &self.monotonic())
            .finish()
    }
}
