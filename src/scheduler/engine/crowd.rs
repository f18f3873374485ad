//! Keeps workers from getting in each other's way.
//!
//! When jobs take less time than passing the lock from core to core, one worker is faster than
//! several. The others then step back, and one stands by in case the jobs begin to block.

use std::time::{Duration, Instant};

use super::{Engine, Guard};
use crate::sync::thread;

/// Jobs that start closer together than this are best left to one worker.
const TINY: Duration = Duration::from_micros(2);

/// How many jobs a worker starts between two looks at the others.
const LOOK_EVERY: u32 = 16;

/// How often the worker that stands by looks whether jobs are still flowing.
const NAP: Duration = Duration::from_micros(250);

#[derive(Default, Clone, Copy)]
pub(super) struct Crowd {
    starts: u32,
    retreats: u32,
}

/// What one worker saw at its last look.
#[derive(Default)]
pub(super) struct Pace {
    starts: u32,
    seen: Option<(Crowd, Instant)>,
}

impl Pace {
    pub fn count_start(&mut self, crowd: &mut Crowd) {
        self.starts += 1;
        crowd.starts = crowd.starts.wrapping_add(1);
    }

    /// Whether another worker is racing through tiny jobs too, and has not just stepped back itself.
    pub fn should_retreat(&mut self, crowd: &mut Crowd) -> bool {
        if self.starts < LOOK_EVERY || cfg!(holdfast_shuttle) {
            return false;
        }
        let (own, now) = (std::mem::take(&mut self.starts), Instant::now());
        let retreat = self
            .seen
            .replace((*crowd, now))
            .is_some_and(|(seen, then)| {
                let all = crowd.starts.wrapping_sub(seen.starts);
                all > own && seen.retreats == crowd.retreats && now - then < TINY * all
            });
        crowd.retreats = crowd.retreats.wrapping_add(retreat.into());
        retreat
    }
}

impl Engine {
    /// Returns once jobs no longer flow without this worker. Meanwhile no other is woken.
    pub(super) fn stand_by<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        state.coming += 1;
        loop {
            let (before, then) = (state.crowd.starts, Instant::now());
            self.wake_waiters(&mut state);
            drop(state);
            thread::park_timeout(NAP);
            state = self.state.lock();
            let flowing = then.elapsed() < TINY * state.crowd.starts.wrapping_sub(before);
            if !flowing || state.active == 1 {
                state.coming -= 1;
                return state;
            }
        }
    }
}
