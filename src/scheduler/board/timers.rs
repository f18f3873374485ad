//! The jobs that wait for their time on one timeline.
//!
//! A sweep shows that most timers are cancelled before they are due, as timeouts are, so putting
//! many in order is wasted. It keeps only the nearest in the heap and sets a horizon behind them.
//! Later jobs have no ticket here, and leave no stale one, until the horizon is reached.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Entry, Place, Ticket, is_live, occupied};
use crate::scheduler::time::{Now, Timeline};

/// A sweep keeps at most this many timers in the heap, and at least half as many if there are more.
const NEAR: usize = if cfg!(test) { 4 } else { 8192 };

pub(super) struct Timers {
    timeline: Timeline,
    pub(super) heap: BinaryHeap<Reverse<(u64, Ticket)>>,
    /// Every job that is due before it is in the heap, and none that is due after it.
    horizon: Option<u64>,
}

impl Timers {
    pub fn new(timeline: Timeline) -> Self {
        Self {
            timeline,
            heap: BinaryHeap::new(),
            horizon: None,
        }
    }

    /// No job is due before this.
    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        let first = self.heap.peek().map(|Reverse((due, _))| *due);
        first.or(self.horizon)
    }

    /// Whether a job that is due then surely has no ticket in the heap.
    #[inline]
    pub fn is_far(&self, due: u64) -> bool {
        self.horizon.is_some_and(|horizon| due > horizon)
    }

    #[inline]
    pub fn push(&mut self, due: u64, ticket: Ticket) {
        if !self.is_far(due) {
            self.heap.push(Reverse((due, ticket)));
        }
    }

    /// How long the first job has been due, if it is. The stale tickets before it are cleared away.
    #[inline]
    pub fn lateness<B>(&mut self, entries: &[Option<Entry<B>>], now: Now) -> Option<u64> {
        let now = now.on(self.timeline);
        if self.horizon.is_some_and(|horizon| horizon <= now) {
            self.refill(entries, usize::MAX);
        }
        loop {
            let &Reverse((due, ticket)) = self.heap.peek()?;
            if is_live(entries, ticket) {
                return now.checked_sub(due);
            }
            self.heap.pop();
        }
    }

    pub fn pop(&mut self) -> Option<Ticket> {
        self.heap.pop().map(|Reverse((_, ticket))| ticket)
    }

    /// Call it when no job is left, so that nobody waits for the horizon.
    pub fn clear(&mut self) {
        self.heap.clear();
        self.horizon = None;
    }

    pub fn sweep<B>(&mut self, entries: &[Option<Entry<B>>]) {
        if self.horizon.is_none() && self.heap.len() <= entries.len() / 8 {
            (self.heap).retain(|Reverse((_, ticket))| is_live(entries, *ticket));
        } else {
            self.refill(entries, NEAR);
        }
    }

    /// Makes the heap anew, of at most `most` timers. Unless they are few among the entries, reading
    /// those in order is quicker than looking up each timer's.
    fn refill<B>(&mut self, entries: &[Option<Entry<B>>], most: usize) {
        self.horizon = None;
        let mut near = std::mem::take(&mut self.heap).into_vec();
        near.clear();
        for (slot, entry) in occupied(entries) {
            let (due, number) = (entry.due, entry.ticket);
            let mine = entry.place == Place::Timer && entry.timeline == Some(self.timeline);
            if mine && !self.is_far(due) {
                near.push(Reverse((due, Ticket { number, slot })));
                if near.len() > most {
                    let (_, Reverse((middle, _)), _) =
                        near.select_nth_unstable_by_key(most / 2, |timer| timer.0);
                    self.horizon = Some(*middle);
                    near.truncate(most / 2);
                }
            }
        }
        near.shrink_to(most);
        self.heap = near.into();
    }
}
