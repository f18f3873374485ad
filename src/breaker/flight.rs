//! The hand-off of one timed call between its caller and a worker.
//!
//! Both move one [`Stage`] under one lock, so a call is either started or withdrawn, and its result
//! is either returned or late, never both.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::CountAs;
use super::circuit::Pass;
use super::permit::Admission;
use super::shared::{End, Shared};
use super::timed::at_cap;
use crate::StopToken;
use crate::clock::{Alarm, micros};
use crate::error::catch;
use crate::executor::{Executor, Task, background};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, SPIN, spin_until, thread};

/// A call this short is over before its caller could sleep and be woken.
const VERY_SHORT: Duration = Duration::from_micros(10);

/// Even a free worker may take this long to start on a busy machine.
const START_UP: Duration = Duration::from_millis(50);

pub(super) type OnLate<T, E> = Box<dyn FnOnce(Result<T, E>) + Send>;
type Admitted = Admission<Arc<Shared>>;
type Ended<T, E> = std::thread::Result<Result<T, E>>;

pub(super) struct Flight<F, T, E> {
    breaker: Arc<Shared>,
    queued_at: Duration,
    caller: thread::Thread,
    stop: StopToken,
    stage: Mutex<Stage<F, T, E>>,
    /// The executor is done with the task. The caller can poll this without the lock.
    returned: AtomicBool,
}

enum Stage<F, T, E> {
    Queued(F),
    Running {
        since: Duration,
    },
    Finished {
        ended: Ended<T, E>,
        took: Duration,
    },
    /// The task was dropped, or came up when it could no longer start.
    Refused(F),
    /// The caller left before the call started.
    Withdrawn,
    /// The caller left while it ran.
    Abandoned {
        admission: Admitted,
        on_late: Option<OnLate<T, E>>,
        /// For a call that started late: rings when it has had a whole timeout.
        alarm: Option<Alarm>,
    },
    Over,
}

/// What the caller's wait came to. An admission that it gets back is still to be recorded.
pub(super) enum Landing<T, E> {
    InTime(Admitted, Ended<T, E>),
    NeverStarted(Admitted),
    TimedOut { counted: bool },
}

/// The executor's share of a flight. Run or not, dropping it wakes the caller.
struct Ticket<F, T, E>(Arc<Flight<F, T, E>>);

impl<F, T, E> Flight<F, T, E>
where
    F: FnOnce(&StopToken) -> Result<T, E> + Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    pub fn new(breaker: &Arc<Shared>, work: F) -> (Arc<Self>, Task) {
        let flight = Arc::new(Self {
            breaker: breaker.clone(),
            queued_at: breaker.settings.clock.monotonic(),
            caller: thread::current(),
            stop: StopToken::new(),
            stage: Mutex::new(Stage::Queued(work)),
            returned: AtomicBool::new(false),
        });
        let ticket = Ticket(flight.clone());
        let task = move || {
            let ticket = ticket;
            ticket.0.run();
        };
        (flight, Box::new(task))
    }

    fn now(&self) -> Duration {
        self.breaker.settings.clock.monotonic()
    }

    fn timeout(&self) -> Duration {
        self.breaker.settings.invocation_timeout
    }

    /// Whether a call that started then is given the whole timeout from its start. Otherwise the
    /// wait for a worker comes out of its time, so that the caller is not kept much longer.
    fn is_prompt(&self, since: Duration) -> bool {
        since.saturating_sub(self.queued_at) <= START_UP.max(self.timeout() / 10)
    }

    fn deadline(&self, stage: &Stage<F, T, E>) -> Duration {
        let start = match *stage {
            Stage::Running { since } if self.is_prompt(since) => since,
            Stage::Running { .. } | Stage::Queued(_) => self.queued_at,
            _ => return Duration::ZERO,
        };
        start.saturating_add(self.timeout())
    }

    /// The caller's side.
    pub fn wait(
        self: &Arc<Self>,
        mut admission: Admitted,
        on_late: Option<OnLate<T, E>>,
    ) -> Landing<T, E> {
        let (breaker, workers) = (&self.breaker, &self.breaker.workers);
        if micros(self.queued_at) < workers.brisk_until.load(Ordering::Relaxed) {
            spin_until(|| self.returned.load(Ordering::Acquire));
        }
        let (mut stage, now) = loop {
            let now = self.now();
            let stage = self.stage.lock();
            let deadline = self.deadline(&stage);
            if deadline <= now && deadline != Duration::MAX {
                break (stage, now);
            }
            drop(stage);
            breaker.settings.clock.park_until(deadline);
        };
        match std::mem::replace(&mut *stage, Stage::Over) {
            Stage::Finished { ended, took } => {
                drop(stage);
                let brisk = took < VERY_SHORT;
                let until = if brisk {
                    micros(now.saturating_add(SPIN))
                } else {
                    0
                };
                workers.brisk_until.store(until, Ordering::Relaxed);
                if took < self.timeout() {
                    return Landing::InTime(admission, ended);
                }
                self.stop.stop();
                admission.finish(End::TimedOut);
                // Not here: it could keep the caller, or want a lock that the caller holds.
                let flight = self.clone();
                background().execute(Box::new(move || flight.deliver_late(ended, on_late)));
                Landing::TimedOut { counted: true }
            }
            Stage::Running { since } => {
                let counted = self.is_prompt(since);
                let pass = admission.pass.take_if(|_| counted);
                let alarm = (!counted).then(|| self.time_out_later(since));
                workers.abandoned.fetch_add(1, Ordering::SeqCst);
                *stage = Stage::Abandoned {
                    admission,
                    on_late,
                    alarm,
                };
                drop(stage);
                self.time_out(pass);
                Landing::TimedOut { counted }
            }
            Stage::Queued(_work) => {
                workers.withdrawn.fetch_add(1, Ordering::SeqCst);
                *stage = Stage::Withdrawn;
                drop(stage);
                Landing::NeverStarted(admission)
            }
            Stage::Refused(_work) => {
                drop(stage);
                Landing::NeverStarted(admission)
            }
            _ => unreachable!("the other stages begin when the caller leaves"),
        }
    }

    /// Stops and counts a call that has had its whole time, if this thread is the one with its pass.
    fn time_out(&self, pass: Option<Pass>) {
        if let Some(pass) = pass {
            self.stop.stop();
            self.breaker.record(pass, End::TimedOut);
        }
    }

    /// Lets a call that started late have its whole time after its caller has left. Stopped sooner
    /// it would prove nothing, and a hang behind a standing queue would never open the circuit.
    fn time_out_later(self: &Arc<Self>, since: Duration) -> Alarm {
        let flight = self.clone();
        let ring = move || {
            let pass = match &mut *flight.stage.lock() {
                Stage::Abandoned { admission, .. } => admission.pass.take(),
                _ => None,
            };
            flight.time_out(pass);
        };
        let deadline = since.saturating_add(self.timeout());
        self.breaker.workers.timer.set(deadline, ring)
    }

    /// The worker's side.
    fn run(&self) {
        let since = self.now();
        let Some(work) = self.start(since) else {
            return;
        };
        let ended = catch_unwind(AssertUnwindSafe(|| work(&self.stop)));
        let took = self.now().saturating_sub(since);
        let mut stage = self.stage.lock();
        let Stage::Abandoned {
            admission,
            on_late,
            alarm,
        } = std::mem::replace(&mut *stage, Stage::Over)
        else {
            *stage = Stage::Finished { ended, took };
            return;
        };
        drop(stage);
        let workers = &self.breaker.workers;
        drop(alarm.and_then(|alarm| workers.timer.take(alarm)));
        self.stop.stop();
        // Only a call that started late can still have its pass. Its classifier left with its
        // caller, so its result says nothing, but using up the whole timeout does.
        admission.finish(if took < self.timeout() {
            End::Counted(CountAs::Nothing)
        } else {
            End::TimedOut
        });
        workers.abandoned.fetch_sub(1, Ordering::SeqCst);
        self.deliver_late(ended, on_late);
    }

    fn start(&self, since: Duration) -> Option<F> {
        let mut stage = self.stage.lock();
        if since >= self.deadline(&stage) || at_cap(&self.breaker) {
            return None;
        }
        match std::mem::replace(&mut *stage, Stage::Running { since }) {
            Stage::Queued(work) => Some(work),
            _ => unreachable!("a task runs once, and only a queued call has time left"),
        }
    }

    fn deliver_late(&self, ended: Ended<T, E>, on_late: Option<OnLate<T, E>>) {
        let delivered = catch(|| ended.map(|result| on_late.map(|receive| receive(result))));
        if !matches!(delivered, Ok(Ok(_))) {
            let name = &self.breaker.name;
            log::error!("a timed-out call through breaker {name:?} panicked");
        }
    }
}

impl<F, T, E> Drop for Ticket<F, T, E> {
    fn drop(&mut self) {
        let flight = &self.0;
        let mut stage = flight.stage.lock();
        *stage = match std::mem::replace(&mut *stage, Stage::Over) {
            Stage::Queued(work) => Stage::Refused(work),
            Stage::Withdrawn => {
                flight
                    .breaker
                    .workers
                    .withdrawn
                    .fetch_sub(1, Ordering::SeqCst);
                Stage::Over
            }
            other => other,
        };
        let awaited = !matches!(*stage, Stage::Over);
        drop(stage);
        if awaited {
            flight.returned.store(true, Ordering::Release);
            flight.caller.unpark();
        }
    }
}
