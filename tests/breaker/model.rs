//! Random histories, against a model that keeps every outcome and recounts it each time.

use holdfast::BreakerState::{self, Closed, HalfOpen, Open};
use holdfast::breaker::{CountAs, Permit};

use crate::{SECOND, breaker_with};

/// Times are in seconds.
#[derive(Debug)]
struct Model {
    in_a_row: usize,
    percent: usize,
    window: usize,
    minimum_calls: usize,
    successes: usize,
    reset: u32,
    longest_reset: u32,
    trial_timeout: u32,

    now: u32,
    state: BreakerState,
    entered: u32,
    held: bool,
    stay: u32,
    /// The calls that were let through in this state and have not ended, with their start times.
    calls: Vec<(usize, u32)>,
    latest_call: usize,
    failed: Vec<bool>,
}

impl Model {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let (window, reset) = (rng.usize(1..12), rng.u32(1..6));
        Self {
            in_a_row: rng.usize(1..8),
            percent: rng.usize(1..=100),
            window,
            minimum_calls: rng.usize(1..=window),
            successes: rng.usize(1..4),
            reset,
            longest_reset: reset * rng.u32(1..6),
            trial_timeout: rng.u32(1..9),
            now: 0,
            state: Closed,
            entered: 0,
            held: false,
            stay: reset,
            calls: Vec::new(),
            latest_call: 0,
            failed: Vec::new(),
        }
    }

    fn enter(&mut self, state: BreakerState, stay: u32) {
        (self.state, self.stay, self.entered, self.held) = (state, stay, self.now, false);
        self.calls.clear();
        self.failed.clear();
    }

    fn pass(&mut self, seconds: u32) {
        self.now += seconds;
        if self.state == Open && !self.held && self.now >= self.entered + self.stay {
            self.enter(HalfOpen, self.stay);
        }
    }

    fn admit(&mut self, id: usize) -> bool {
        let has_slot =
            |(id, since): &(_, _)| *id == self.latest_call && self.now < since + self.trial_timeout;
        let admitted =
            self.state == Closed || self.state == HalfOpen && !self.calls.iter().any(has_slot);
        if admitted {
            self.calls.push((id, self.now));
            self.latest_call = id;
        }
        admitted
    }

    fn end(&mut self, id: usize, outcome: CountAs) {
        let current = self.calls.extract_if(.., |call| call.0 == id).count() == 1;
        if !current || outcome == CountAs::Nothing {
            return;
        }
        self.failed.push(outcome == CountAs::Failure);
        match (self.state, outcome) {
            (Closed, CountAs::Failure) if self.is_tripped() => self.enter(Open, self.reset),
            (HalfOpen, CountAs::Failure) => self.enter(Open, self.longest_reset.min(self.stay * 2)),
            (HalfOpen, _) if self.failed.len() == self.successes => self.enter(Closed, self.reset),
            _ => {}
        }
    }

    fn is_tripped(&self) -> bool {
        let recent = &self.failed[self.failed.len().saturating_sub(self.window)..];
        let failures = recent.iter().filter(|failed| **failed).count();
        self.failed.ends_with(&vec![true; self.in_a_row])
            || recent.len() >= self.minimum_calls && failures * 100 >= self.percent * recent.len()
    }
}

#[test]
fn random_histories_agree_with_a_plain_model() {
    let mut openings = 0;
    for seed in 0..1000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut model = Model::random(&mut rng);
        let (breaker, clock) = breaker_with(|b| {
            b.error_threshold(model.in_a_row as u32)
                .failure_rate(model.percent as f64 / 100.0, model.window as u32)
                .minimum_calls(model.minimum_calls as u32)
                .success_threshold(model.successes as u32)
                .reset_timeout(SECOND * model.reset)
                .max_reset_timeout(SECOND * model.longest_reset)
                .trial_timeout(SECOND * model.trial_timeout)
        });
        let mut permits: Vec<(usize, Permit)> = Vec::new();
        for step in 0..400 {
            match rng.u8(..100) {
                0..40 => {
                    let permit = breaker.permit().ok();
                    assert_eq!(
                        permit.is_some(),
                        model.admit(step),
                        "seed {seed}: {model:?}"
                    );
                    permits.extend(permit.map(|permit| (step, permit)));
                }
                40..80 if !permits.is_empty() => {
                    let (id, permit) = permits.swap_remove(rng.usize(..permits.len()));
                    let outcomes = [
                        CountAs::Success,
                        CountAs::Success,
                        CountAs::Failure,
                        CountAs::Nothing,
                    ];
                    let outcome = rng.choice(outcomes).unwrap();
                    permit.record(outcome);
                    model.end(id, outcome);
                }
                97 | 98 => {
                    let state = rng.choice([Closed, Open, HalfOpen]).unwrap();
                    breaker.force(state);
                    model.enter(state, model.reset);
                }
                99 if rng.u8(..4) == 0 => {
                    breaker.hold_open();
                    model.enter(Open, model.reset);
                    model.held = true;
                }
                _ => {
                    let seconds = rng.u32(..3);
                    clock.advance(SECOND * seconds);
                    model.pass(seconds);
                }
            }
            // Looking brings the breaker up to date, so it must also be right when nobody looks.
            if rng.bool() {
                assert_eq!(breaker.state(), model.state, "seed {seed}: {model:?}");
            }
        }
        openings += breaker.snapshot().times_opened;
    }
    assert!(
        openings > 10_000,
        "the histories reach the open state: {openings}"
    );
}
