//! How many jobs there are of each sort.

use super::{Entry, Place};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::scheduler) struct Counts {
    /// Those that waiting for all jobs waits for.
    pub awaited: usize,
    pub running: usize,
    /// Those of this process's own that are waiting, due, and running.
    pub own_waiting: usize,
    pub own_ready: usize,
    pub own_running: usize,
}

/// Jobs move far more often than they are counted, so a move changes little and a count adds up.
#[derive(Default)]
pub(super) struct Census {
    /// Own jobs and stored jobs, by place.
    places: [[usize; Place::Running as usize + 1]; 2],
    unawaited: usize,
}

impl Census {
    /// Counts the entry in (1) or out (-1).
    pub fn add<B>(&mut self, entry: &Entry<B>, sign: isize) {
        let count = &mut self.places[usize::from(entry.stored)][entry.place as usize];
        *count = count.wrapping_add_signed(sign);
        if !entry.is_awaited() {
            self.unawaited = self.unawaited.wrapping_add_signed(sign);
        }
    }

    pub fn counts(&self) -> Counts {
        let [own, stored] = self.places;
        let (all_own, own_running) = (own.iter().sum::<usize>(), own[Place::Running as usize]);
        Counts {
            awaited: all_own + stored.iter().sum::<usize>() - self.unawaited,
            running: own_running + stored[Place::Running as usize],
            own_waiting: all_own - own_running,
            own_ready: own[Place::Ready as usize],
            own_running,
        }
    }
}
