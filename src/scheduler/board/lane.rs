//! The due jobs of one kind that has a limit or a breaker, or of all other kinds together.

use std::collections::VecDeque;

use super::{Priority, Ticket};

pub(in crate::scheduler) struct Lane {
    /// By priority, each in order of ticket.
    pub(super) ready: [VecDeque<Ticket>; 3],
    /// The jobs that are last until the breaker closes, and their own priorities.
    pub(super) lowered: Vec<(Ticket, Priority)>,
    pub(super) running: usize,
    limit: usize,
    /// Nothing starts before this monotonic time.
    held_until: Option<u64>,
    releases: u64,
}

impl Lane {
    pub fn new(limit: usize) -> Self {
        Self {
            ready: Default::default(),
            lowered: Vec::new(),
            running: 0,
            limit,
            held_until: None,
            releases: 0,
        }
    }

    pub fn held_until(&self) -> Option<u64> {
        self.held_until
    }

    /// How often it has been released. Read it before asking the breaker.
    pub fn releases(&self) -> u64 {
        self.releases
    }

    /// Holds it, unless it has been released since `releases` was read, which makes the breaker's
    /// refusal old news.
    pub fn hold(&mut self, until: u64, releases: u64) {
        if releases == self.releases {
            self.held_until = Some(until);
        }
    }

    pub fn release(&mut self) {
        self.releases += 1;
        self.held_until = None;
    }

    pub(super) fn advance(&mut self, monotonic: u64) {
        self.held_until.take_if(|until| *until <= monotonic);
    }

    /// The end of a hold that jobs wait for.
    pub(super) fn deadline(&self) -> Option<u64> {
        let waiting = |_: &u64| self.ready.iter().any(|ready| !ready.is_empty());
        self.held_until.filter(waiting)
    }

    pub(super) fn is_open(&self) -> bool {
        self.running < self.limit && self.held_until.is_none()
    }
}
