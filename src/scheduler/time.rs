//! The three timelines that a job can wait on, in microseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::clock::{Clock, micros, to_micros};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Timeline {
    /// For delays and retries.
    Monotonic,
    /// For dates and cron expressions.
    Wall,
    /// For periods: wall time without its steps back. It counts a laptop's sleep, and a clock that
    /// is set back a year does not silence a job for a year.
    Steady,
}

impl Timeline {
    pub const ALL: [Self; 3] = [Self::Monotonic, Self::Wall, Self::Steady];
}

/// A time on one timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Due(pub Timeline, pub u64);

/// One moment on every timeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Now(pub [u64; 3]);

impl Now {
    pub fn on(self, timeline: Timeline) -> u64 {
        self.0[timeline as usize]
    }

    /// How long it is to `due`, or 0 if that has passed.
    pub fn until(self, Due(timeline, at): Due) -> u64 {
        at.saturating_sub(self.on(timeline))
    }

    /// `due` as a wall time.
    pub fn to_wall(self, Due(timeline, at): Due) -> u64 {
        let wall = at.saturating_add(self.on(Timeline::Wall));
        wall.saturating_sub(self.on(timeline))
    }
}

/// Microseconds, rounded up so that nothing is early.
pub(super) fn micros_up(duration: Duration) -> u64 {
    micros(duration.saturating_add(Duration::from_nanos(999)))
}

/// A wall time, rounded up likewise.
pub(super) fn date_up(date: SystemTime) -> u64 {
    micros_up(date.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// The monotonic time `wait` from now.
pub(super) fn after(clock: &dyn Clock, wait: Duration) -> Due {
    let at = crate::clock::deadline(clock, wait);
    Due(Timeline::Monotonic, micros_up(at))
}

/// Reads a clock, and adds up how far its wall time has been set back.
#[derive(Default)]
pub(super) struct Reader {
    /// Wall time less monotonic time, at the last reading.
    offset: Option<i128>,
    set_back: u64,
}

impl Reader {
    /// Smaller differences between the two clocks are drift, or a thread that was held up.
    const JUMP: u64 = 1_000_000;

    pub fn read(&mut self, clock: &dyn Clock) -> Now {
        let monotonic = micros(clock.monotonic());
        let wall = to_micros(clock.now());
        let offset = i128::from(wall) - i128::from(monotonic);
        let moved = self.offset.map(|before| before - offset);
        let jumped = moved.is_none_or(|moved| moved.unsigned_abs() > Self::JUMP.into());
        // Time that passed between the two readings would look like a jump.
        if jumped && micros(clock.monotonic()).saturating_sub(monotonic) <= Self::JUMP {
            let back = u64::try_from(moved.unwrap_or(0)).unwrap_or(0);
            self.set_back = self.set_back.saturating_add(back);
            self.offset = Some(offset);
        }
        Now([monotonic, wall, wall.saturating_add(self.set_back)])
    }
}
