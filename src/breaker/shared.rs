//! Drives the circuit for many threads.
//!
//! While it is closed, a call reads `gate` and a success adds to a striped counter. Every other
//! event takes the lock, and first tells the circuit of the successes since the last one.

use std::sync::Arc;
use std::time::Duration;

use super::builder::Settings;
use super::circuit::{Circuit, Pass};
use super::counter::Counter;
use super::monitor::Listener;
use super::timed::Workers;
use super::{BreakerSnapshot, CallError, CountAs, Transition};
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::sync::{Mutex, MutexGuard};

/// The gate of a circuit that is not closed. No epoch has this number.
const SHUT: u64 = 0;

pub(super) struct Shared {
    pub name: Arc<str>,
    pub settings: Arc<Settings>,
    pub workers: Workers,
    /// The circuit's epoch while it is closed.
    gate: AtomicU64,
    quick_successes: Counter,
    /// A copy of the setting, one load nearer.
    max_concurrent: Option<usize>,
    /// Kept only under a limit on concurrent calls.
    running: AtomicUsize,
    locked: Mutex<Locked>,
}

struct Locked {
    circuit: Circuit,
    /// How many of the quick successes the circuit has been told of.
    told: u64,
    totals: Totals,
    listeners: Vec<Listener>,
    /// Some thread is announcing transitions, and will announce any new ones too, in order.
    announcing: bool,
}

#[derive(Default)]
struct Totals {
    successes: u64,
    failures: u64,
    timeouts: u64,
    ignored: u64,
    refused: u64,
}

/// How an admitted call ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Counted(CountAs),
    TimedOut,
    NeverStarted,
}

impl Shared {
    pub fn new(name: &str, settings: Arc<Settings>) -> Self {
        let circuit = Circuit::new(settings.rules);
        Self {
            name: name.into(),
            workers: Workers::new(name, &settings),
            gate: AtomicU64::new(gate_of(&circuit)),
            quick_successes: Counter::default(),
            max_concurrent: settings.max_concurrent,
            running: AtomicUsize::new(0),
            locked: Mutex::new(Locked {
                circuit,
                told: 0,
                totals: Totals::default(),
                listeners: settings.listeners.clone(),
                announcing: false,
            }),
            settings,
        }
    }

    /// Lets a call through. It owes one [`record`](Self::record) and one [`leave`](Self::leave).
    #[inline(always)]
    pub fn admit(&self) -> Result<Pass, CallError> {
        let pass = match self.gate.load(Ordering::Acquire) {
            SHUT => self.ask_circuit()?,
            epoch => Pass::closed(epoch),
        };
        if let Some(limit) = self.max_concurrent {
            self.enter(pass, limit)?;
        }
        Ok(pass)
    }

    #[cold]
    fn ask_circuit(&self) -> Result<Pass, CallError> {
        let answer = self.update(|locked, now| {
            let answer = locked.circuit.admit(now);
            locked.totals.refused += u64::from(answer.is_err());
            answer
        });
        answer.map_err(|retry_after| CallError::Open {
            breaker: self.name.clone(),
            retry_after,
        })
    }

    fn enter(&self, pass: Pass, limit: usize) -> Result<(), CallError> {
        let one_more = |running| (running < limit).then(|| running + 1);
        let entered = (self.running).fetch_update(Ordering::Acquire, Ordering::Relaxed, one_more);
        entered.map(drop).map_err(|_| {
            self.record(pass, End::NeverStarted);
            let breaker = self.name.clone();
            CallError::Busy { breaker, limit }
        })
    }

    #[inline(always)]
    pub fn leave(&self) {
        if self.max_concurrent.is_some() {
            self.running.fetch_sub(1, Ordering::Release);
        }
    }

    #[inline(always)]
    pub fn record(&self, pass: Pass, end: End) {
        let succeeded = end == End::Counted(CountAs::Success);
        if succeeded && self.gate.load(Ordering::Acquire) == pass.epoch {
            self.quick_successes.add_one();
        } else {
            self.record_in_circuit(pass, end);
        }
    }

    #[cold]
    fn record_in_circuit(&self, pass: Pass, end: End) {
        self.update(|locked, now| {
            let outcome = locked.totals.count(end);
            locked.circuit.record(pass, outcome, now);
        });
    }

    pub fn is_closed(&self) -> bool {
        self.gate.load(Ordering::Acquire) != SHUT
    }

    /// Whether a call would be refused. It causes no transition, so it calls no user code.
    pub fn is_refusing(&self, now: Duration) -> bool {
        !self.is_closed() && self.locked.lock().circuit.wait(now).is_some()
    }

    pub fn steer(&self, change: impl FnOnce(&mut Circuit, Duration)) {
        self.update(|locked, now| change(&mut locked.circuit, now));
    }

    pub fn snapshot(&self) -> BreakerSnapshot {
        self.update(|locked, now| {
            locked.circuit.tick(now);
            let Locked {
                circuit, totals, ..
            } = &*locked;
            let tally = circuit.closed().map(|(_, tally)| tally);
            let rate = self.settings.rules.trip.rate;
            BreakerSnapshot {
                state: circuit.state(),
                retry_after: circuit.wait(now),
                consecutive_failures: tally.map_or(0, |tally| tally.in_a_row),
                failure_rate: tally.and_then(|tally| tally.rate(rate?)),
                abandoned: self.workers.abandoned(),
                successes: totals.successes + locked.told,
                failures: totals.failures,
                timeouts: totals.timeouts,
                ignored: totals.ignored,
                refused: totals.refused,
                times_opened: circuit.times_opened,
            }
        })
    }

    pub fn add_listener(&self, listener: Listener) {
        self.locked.lock().listeners.push(listener);
    }

    pub fn remove_listener(&self, listener: &Listener) {
        let listeners = &mut self.locked.lock().listeners;
        listeners.retain(|other| !Arc::ptr_eq(other, listener));
    }

    fn update<T>(&self, event: impl FnOnce(&mut Locked, Duration) -> T) -> T {
        let now = self.settings.clock.monotonic();
        let mut locked = self.locked.lock();
        let total = self.quick_successes.total();
        let news = total - std::mem::replace(&mut locked.told, total);
        locked.circuit.succeeded(news);
        let answer = event(&mut locked, now);
        if !locked.circuit.transitions.is_empty() {
            self.gate.store(gate_of(&locked.circuit), Ordering::Release);
            self.announce(locked);
        }
        answer
    }

    fn announce(&self, mut locked: MutexGuard<'_, Locked>) {
        if std::mem::replace(&mut locked.announcing, true) {
            return;
        }
        while let Some((from, to, cause)) = locked.circuit.transitions.pop_front() {
            let (breaker, listeners) = (self.name.clone(), locked.listeners.clone());
            let transition = Transition {
                breaker,
                from,
                to,
                cause,
            };
            MutexGuard::unlocked(&mut locked, move || transition.announce(&listeners));
        }
        locked.announcing = false;
    }
}

fn gate_of(circuit: &Circuit) -> u64 {
    circuit.closed().map_or(SHUT, |(epoch, _)| epoch)
}

impl Totals {
    /// Counts the call, and returns what it means to the circuit.
    fn count(&mut self, end: End) -> CountAs {
        self.timeouts += u64::from(end == End::TimedOut);
        let (total, outcome) = match end {
            End::Counted(CountAs::Success) => (&mut self.successes, CountAs::Success),
            End::Counted(CountAs::Nothing) => (&mut self.ignored, CountAs::Nothing),
            End::Counted(CountAs::Failure) | End::TimedOut => {
                (&mut self.failures, CountAs::Failure)
            }
            End::NeverStarted => (&mut self.refused, CountAs::Nothing),
        };
        *total += 1;
        outcome
    }
}
