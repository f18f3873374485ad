//! The calls of a closed circuit, and whether they are reason to open it.

use std::collections::VecDeque;

/// When to open. Either rule is enough.
#[derive(Debug, Clone, Copy)]
pub(super) struct Trip {
    pub in_a_row: Option<u32>,
    pub rate: Option<Rate>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Rate {
    pub threshold: f64,
    pub window: u32,
    pub minimum_calls: u32,
}

/// Keeps only the failures, by their place among the calls, so that a success is one addition.
#[derive(Debug, Default)]
pub(super) struct Tally {
    calls: u64,
    failed_at: VecDeque<u64>,
    pub in_a_row: u32,
}

impl Tally {
    pub fn succeed(&mut self, calls: u64) {
        self.calls += calls;
        if calls > 0 {
            self.in_a_row = 0;
        }
    }

    /// Counts a failure, and returns whether it trips the circuit.
    pub fn fail(&mut self, trip: Trip) -> bool {
        self.calls += 1;
        self.in_a_row = self.in_a_row.saturating_add(1);
        let too_often = trip.rate.is_some_and(|rate| {
            self.failed_at.drain(..self.expired(rate));
            self.failed_at.push_back(self.calls);
            self.rate(rate).is_some_and(|share| share >= rate.threshold)
        });
        too_often || trip.in_a_row.is_some_and(|most| self.in_a_row >= most)
    }

    /// The share of the window's calls that failed, once there are enough of them.
    pub fn rate(&self, rate: Rate) -> Option<f64> {
        let calls = self.calls.min(rate.window.into());
        let failures = self.failed_at.len() - self.expired(rate);
        (calls >= rate.minimum_calls.into()).then(|| failures as f64 / calls as f64)
    }

    /// How many of the kept failures have left the window.
    fn expired(&self, rate: Rate) -> usize {
        let before_window = self.calls.saturating_sub(rate.window.into());
        self.failed_at.partition_point(|at| *at <= before_window)
    }
}
