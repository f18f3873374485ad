//! One handler's part of the leases: how many more its limit and its breaker allow.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::breaker::{Breaker, BreakerState};
use crate::scheduler::engine::State;
use crate::scheduler::kind::Known;

/// What the end of a lease says about more than its job.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// The job failed a trial, and is last until the breaker closes.
    Lowered,
    /// The handler can do nothing just now, and the job would be leased again at once.
    Stalled,
}

pub(super) struct Share {
    lane: usize,
    limit: usize,
    breaker: Option<Breaker>,
    held: usize,
    /// Whether its breaker was open or half-open when the round began.
    pub trying: bool,
    /// If the breaker would have refused a call then, the monotonic time to ask it again.
    shut_until: Option<Duration>,
    /// Its handler is left alone until this monotonic time.
    stalled_until: Option<Duration>,
    /// It is stalled, or a job was refused and the breaker has been shut since. Leasing one more would
    /// only cost syncs.
    pub refused: bool,
    /// The lease that is to be the breaker's trial, and the monotonic time from which it keeps no
    /// other out. Older ones may hang, and do not stand for it.
    trial: Option<(u64, Duration)>,
    /// The ids of its jobs that are last until the breaker closes.
    pub lowered: BTreeSet<u64>,
}

impl Share {
    pub fn new(kind: &Known) -> Self {
        Self {
            lane: kind.lane.into(),
            limit: kind.settings.limit.unwrap_or(usize::MAX),
            breaker: kind.settings.breaker.clone(),
            held: 0,
            trying: false,
            shut_until: None,
            stalled_until: None,
            refused: false,
            trial: None,
            lowered: BTreeSet::new(),
        }
    }

    /// Asks the breaker, so call it outside the engine's lock, which the breaker's listeners take.
    pub fn begin_round(&mut self, now: Duration) {
        let tripped = |breaker: &&Breaker| breaker.state() != BreakerState::Closed;
        let tripped = self.breaker.as_ref().filter(tripped);
        let wait = tripped.and_then(|breaker| breaker.snapshot().retry_after);
        self.trying = tripped.is_some();
        self.shut_until = wait.map(|wait| now.saturating_add(wait));
        self.trial.take_if(|(_, ends)| !self.trying || *ends <= now);
        self.stalled_until.take_if(|until| *until <= now);
    }

    /// Takes in whether a job has been refused. Gives the monotonic time to look again, if any.
    pub fn look_at_lane(&mut self, state: &State) -> Option<Duration> {
        let held_until = state.board.lanes[self.lane].held_until();
        let shut_until = self.shut_until.filter(|_| self.refused);
        let until = held_until
            .map(Duration::from_micros)
            .or(shut_until)
            .max(self.stalled_until);
        self.refused = until.is_some();
        until
    }

    pub fn trial_ends(&self) -> Option<Duration> {
        self.trial.map(|(_, ends)| ends)
    }

    pub fn leased(&mut self, number: u64, now: Duration) {
        self.held += 1;
        let breaker = self.breaker.as_ref().filter(|_| self.trying);
        self.trial = breaker.map(|breaker| (number, now.saturating_add(breaker.trial_timeout())));
    }

    pub fn settled(&mut self, number: u64) {
        self.held -= 1;
        self.trial.take_if(|(trial, _)| *trial == number);
    }

    pub fn stall(&mut self, now: Duration) {
        self.stalled_until = Some(now.saturating_add(Duration::from_secs(5)));
    }

    pub fn is_over_limit(&self) -> bool {
        self.held > self.limit
    }

    /// How many more it can take.
    pub fn room(&self, ahead: usize) -> usize {
        if self.refused {
            0
        } else if self.trying {
            usize::from(self.trial.is_none() && self.held < self.limit)
        } else {
            self.limit.saturating_add(ahead).saturating_sub(self.held)
        }
    }

    /// How many will not start soon.
    pub fn surplus(&self, ahead: usize) -> usize {
        match self.refused {
            true => self.held,
            false => self.held.saturating_sub(self.limit.saturating_add(ahead)),
        }
    }
}
