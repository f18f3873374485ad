//! The state machine: events and the time go in, decisions come out.

use std::collections::VecDeque;
use std::time::Duration;

use super::tally::{Tally, Trip};
use super::{BreakerState, Cause, CountAs};
use crate::Retry;

/// How soon to ask again when another call is in the way, since nobody knows when it will end.
pub(super) const BUSY_RECHECK: Duration = Duration::from_millis(100);

/// How soon, at the latest, to ask again when only a person can end the wait.
const HELD_RECHECK: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    pub trip: Trip,
    pub success_threshold: u32,
    pub reset_timeout: Duration,
    pub max_reset_timeout: Duration,
    pub trial_timeout: Duration,
}

/// Leave to make one call. Its outcome counts only in the epoch that issued it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Pass {
    pub epoch: u64,
    /// Numbers the trials of a half-open epoch from 1.
    trial: u64,
}

impl Pass {
    pub fn closed(epoch: u64) -> Self {
        Self { epoch, trial: 0 }
    }

    pub fn is_trial(self) -> bool {
        self.trial > 0
    }
}

#[derive(Debug)]
enum Phase {
    Closed(Tally),
    /// `until` is `Duration::MAX` when time will not end it.
    Open {
        until: Duration,
    },
    HalfOpen {
        successes: u32,
        latest_trial: u64,
        /// The latest trial has the slot until then, unless it ends first.
        taken_until: Duration,
    },
}

#[derive(Debug)]
pub(super) struct Circuit {
    rules: Rules,
    phase: Phase,
    /// Starts at 1 and grows with every transition.
    epoch: u64,
    /// Failed trials since the circuit was last closed or forced.
    failed_trials: u32,
    /// From, to and why, oldest first, for the driver to take.
    pub transitions: VecDeque<(BreakerState, BreakerState, Cause)>,
    pub times_opened: u64,
}

impl Circuit {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            phase: Phase::Closed(Tally::default()),
            epoch: 1,
            failed_trials: 0,
            transitions: VecDeque::new(),
            times_opened: 0,
        }
    }

    pub fn state(&self) -> BreakerState {
        match self.phase {
            Phase::Closed(_) => BreakerState::Closed,
            Phase::Open { .. } => BreakerState::Open,
            Phase::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    /// The epoch and its calls so far, while closed.
    pub fn closed(&self) -> Option<(u64, &Tally)> {
        match &self.phase {
            Phase::Closed(tally) => Some((self.epoch, tally)),
            _ => None,
        }
    }

    /// How long a call that comes now should wait, or `None` if it would be let through.
    pub fn wait(&self, now: Duration) -> Option<Duration> {
        let at_most = |recheck: Duration| recheck.min(self.rules.reset_timeout);
        match self.phase {
            Phase::Open { until } if until == Duration::MAX => Some(at_most(HELD_RECHECK)),
            Phase::Open { until } if now < until => Some(until - now),
            Phase::HalfOpen { taken_until, .. } if now < taken_until => Some(at_most(BUSY_RECHECK)),
            _ => None,
        }
    }

    /// Notices that the reset timeout has passed.
    pub fn tick(&mut self, now: Duration) {
        if self.state() == BreakerState::Open && self.wait(now).is_none() {
            self.enter(BreakerState::HalfOpen, Cause::ResetTimeout, now);
        }
    }

    /// Lets a call through, or says how long it should wait.
    pub fn admit(&mut self, now: Duration) -> Result<Pass, Duration> {
        self.tick(now);
        if let Some(wait) = self.wait(now) {
            return Err(wait);
        }
        let mut pass = Pass::closed(self.epoch);
        if let Phase::HalfOpen {
            latest_trial,
            taken_until,
            ..
        } = &mut self.phase
        {
            *latest_trial += 1;
            *taken_until = now.saturating_add(self.rules.trial_timeout);
            pass.trial = *latest_trial;
        }
        Ok(pass)
    }

    /// Counts calls of the present closed epoch that succeeded. No success opens the circuit, so
    /// they can be told late and in bulk, as long as that is before the next event.
    pub fn succeeded(&mut self, calls: u64) {
        if let Phase::Closed(tally) = &mut self.phase {
            tally.succeed(calls);
        }
    }

    pub fn record(&mut self, pass: Pass, outcome: CountAs, now: Duration) {
        if pass.epoch != self.epoch {
            return;
        }
        match &mut self.phase {
            Phase::Closed(tally) => match outcome {
                CountAs::Success => tally.succeed(1),
                CountAs::Failure => {
                    if tally.fail(self.rules.trip) {
                        self.enter(BreakerState::Open, Cause::Failures, now);
                    }
                }
                CountAs::Nothing => {}
            },
            Phase::HalfOpen {
                successes,
                latest_trial,
                taken_until,
            } => {
                // A trial that lost its slot still counts: otherwise a healthy dependency that is
                // slower than the trial timeout could never close the circuit.
                if pass.trial == *latest_trial {
                    *taken_until = Duration::ZERO;
                }
                *successes += u32::from(outcome == CountAs::Success);
                if outcome == CountAs::Failure {
                    self.failed_trials = self.failed_trials.saturating_add(1);
                    self.enter(BreakerState::Open, Cause::TrialFailed, now);
                } else if *successes >= self.rules.success_threshold {
                    self.failed_trials = 0;
                    self.enter(BreakerState::Closed, Cause::TrialsSucceeded, now);
                }
            }
            Phase::Open { .. } => unreachable!("an open circuit issues no pass"),
        }
    }

    pub fn force(&mut self, state: BreakerState, now: Duration) {
        self.tick(now);
        self.failed_trials = 0;
        self.enter(state, Cause::Forced, now);
    }

    pub fn hold_open(&mut self, now: Duration) {
        self.tick(now);
        self.enter(BreakerState::Open, Cause::Held, Duration::MAX);
    }

    fn enter(&mut self, to: BreakerState, cause: Cause, since: Duration) {
        let from = self.state();
        self.transitions.push_back((from, to, cause));
        self.times_opened += u64::from(to == BreakerState::Open && from != to);
        self.epoch += 1;
        self.phase = match to {
            BreakerState::Closed => Phase::Closed(Tally::default()),
            BreakerState::Open => Phase::Open {
                until: since.saturating_add(self.reset_timeout()),
            },
            BreakerState::HalfOpen => Phase::HalfOpen {
                successes: 0,
                latest_trial: 0,
                taken_until: Duration::ZERO,
            },
        };
    }

    fn reset_timeout(&self) -> Duration {
        let (first, longest) = (self.rules.reset_timeout, self.rules.max_reset_timeout);
        let growth = Retry::forever().backoff(first, longest).no_jitter();
        let openings = self.failed_trials.saturating_add(1);
        growth.delay_after(openings).unwrap_or(longest)
    }
}
