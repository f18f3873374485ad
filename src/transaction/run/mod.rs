//! The driver: it does what the machine says, and tells it what came of that.

mod call;
mod ledger;
mod reopen;
mod reply;
mod start;
mod threads;
mod watchdog;

use std::sync::Arc;

use log::Level;

pub(super) use reopen::{GivenData, Picked, Why, load};
pub(super) use reply::Reply;
pub(super) use start::{Start, ended_report};

use super::engine::{Engine, Seat};
use super::link::Life;
use super::machine::{Event, Fault, Machine, Next, State};
use super::progress::Listener;
use super::report::AnyData;
use super::storage::Origin;
use super::{Error, Outcome, Phase, RunError, RunId, Status};
use crate::BoxError;
use crate::executor::Executor;
use call::Call;
use ledger::Ledger;

/// The most errors that a record keeps: the first, and the latest.
const MOST_NOTES: usize = 16;

/// One execution of a transaction. It moves from thread to thread as a whole, so whatever holds it
/// is the only thing that can act for it: no retry or undo can overtake a running action.
pub(super) struct Run {
    pub origin: Origin,
    pub call: Call,
    pub resources: Vec<AnyData>,
    machine: Machine,
    /// Missing while user code borrows it.
    data: Option<AnyData>,
    errors: Vec<RunError>,
    listener: Option<Listener>,
    reply: Arc<Reply>,
    /// The plain executor that the run has moved to. Before that, its home is the blocking caller's
    /// thread or the background pool.
    home: Option<Arc<dyn Executor>>,
    /// On a thread that was lent for one call.
    away: bool,
    ledger: Option<Ledger>,
    seat: Seat,
}

/// The run and what has happened to it, unless it has left this thread.
type Flow = Option<(Box<Run>, Event)>;

impl Run {
    fn new(
        seat: Seat,
        origin: Origin,
        data: AnyData,
        listener: Option<Listener>,
        reply: Arc<Reply>,
    ) -> Box<Self> {
        Box::new(Self {
            origin,
            call: Call::default(),
            resources: Vec::new(),
            machine: Machine::default(),
            data: Some(data),
            errors: Vec::new(),
            listener,
            reply,
            home: None,
            away: false,
            ledger: None,
            seat,
        })
    }

    pub fn id(&self) -> &RunId {
        &self.seat.id
    }

    pub fn engine(&self) -> &Engine {
        &self.seat.engine
    }

    pub fn state(&self) -> &State {
        &self.machine.state
    }

    /// Carries the run on until it ends, or leaves this thread.
    fn drive(self: Box<Self>, event: Event) {
        let mut flow = Some((self, event));
        while let Some((mut run, event)) = flow {
            flow = if run.away {
                run.go_home(move |_| event)
            } else {
                match run.think(event) {
                    Next::Record(recording) => run.record(recording),
                    Next::Call(step, phase) => run.place_call(step, phase),
                    Next::Wait(step, phase) => run.rest(step, phase),
                    Next::Finish(outcome) => run.finish(outcome),
                }
            };
        }
    }

    /// The machine runs under the link's lock, so a cancel is either seen by it or told "too late".
    fn think(&mut self, event: Event) -> Next {
        let (plan, recovering) = (
            &self.seat.engine.plan,
            matches!(event, Event::Recover { .. }),
        );
        let mut shared = self.seat.link.lock();
        let next = self.machine.next(plan, event, shared.outside);
        // A recovery would go by the stored record, so "too late" holds until a new one replaces it.
        shared.too_late &= matches!(next, Next::Record(_));
        shared.too_late |= self.machine.state.too_late_to_cancel(plan);
        (shared.rest, shared.overdue) = (None, false);
        let life = match next {
            _ if self.machine.is_leaving() => Life::Leaving,
            Next::Record(_) if shared.life == Life::Opening => Life::Opening,
            _ => Life::Running,
        };
        let changed = std::mem::replace(&mut shared.life, life) != life;
        if changed {
            shared.notify();
        }
        drop(shared);

        if changed && self.is_shared() {
            self.seat.engine.watch_for_cancels();
        }
        if recovering {
            self.errors = self
                .state()
                .errors
                .iter()
                .map(RunError::from_note)
                .collect();
        }
        for (step, phase, fault) in std::mem::take(&mut self.machine.faults) {
            if let Some(cause) = self.explain(step, phase, fault) {
                self.add_error(Some(step), phase, cause);
            }
        }
        next
    }

    fn explain(&mut self, step: usize, phase: Phase, fault: Fault) -> Option<BoxError> {
        let engine = &self.seat.engine;
        let error = match fault {
            Fault::GaveUp => return self.call.failure.take(),
            Fault::InDoubt if self.call.check_failure.is_some() => {
                return self.call.check_failure.take();
            }
            Fault::InDoubt => Error::InDoubt,
            Fault::WrongWay { to } => Error::WrongWay(engine.ids[to].to_string()),
            Fault::TooManyMoves => Error::TooManyMoves(engine.plan.most_moves),
            Fault::PastNoReturn => Error::PastNoReturn,
            Fault::Died(times) => Error::Died(times),
        };
        self.log(
            Level::Warn,
            format_args!("step {:?} {phase}: {error}", engine.ids[step]),
        );
        Some(error.into())
    }

    fn add_error(&mut self, step: Option<usize>, phase: Phase, cause: BoxError) {
        let step = step.and_then(|step| self.engine().ids.get(step).cloned());
        let error = RunError::new(step, phase, cause);
        if self.ledger.is_some() {
            let notes = &mut self.machine.state.errors;
            if notes.len() >= MOST_NOTES {
                notes.remove(1);
            }
            notes.push(error.to_note());
        }
        self.errors.push(error);
    }

    fn log(&self, level: Level, message: std::fmt::Arguments) {
        self.engine().log(level, self.id(), message);
    }

    fn finish(mut self: Box<Self>, outcome: Outcome) -> Flow {
        if let Some(woken) = self.find_wake() {
            return Some((self, Event::Woken(woken)));
        }
        let ended = (outcome != Outcome::Stuck).then_some(outcome);
        let status = ended.map_or(Status::at_rest(self.state().pause), Status::Ended);
        let level = match status {
            Status::Stuck | Status::SetAside => Level::Error,
            Status::Ended(Outcome::Failed) => Level::Warn,
            _ => Level::Debug,
        };
        self.log(level, format_args!("the run {}", status.in_words()));

        // With a lost claim there is no release to wait for, and perhaps no store to ask.
        let parked = matches!(status, Status::Suspended { .. });
        let look_after = ended.is_none() && (parked || !self.is_lost());

        let Self {
            origin,
            resources,
            machine,
            data,
            errors,
            reply,
            ledger,
            seat,
            ..
        } = *self;
        let _ = crate::error::catch(|| drop(resources));
        let (engine, link) = (seat.engine.clone(), seat.link.clone());
        let mut report = engine.report(&seat.id, status, errors);
        (report.data, report.summary.recovered) = (data, machine.state.recovered);

        let signals = {
            let mut shared = link.lock();
            (shared.life, shared.ended) = (Life::Leaving, ended);
            std::mem::take(&mut shared.signals)
        };
        if let (Some(storage), Some(_)) = (&engine.storage, ended) {
            storage.shelf.forget(signals);
        }
        drop((ledger, seat));
        if look_after {
            engine.left_stored(report.run_id(), origin.nonce, &machine.state);
        }
        if origin.keyed {
            engine.prune_soon();
        }
        let late = reply.is_spent().then(|| engine.late_listener());
        // Whoever gets the report may drop the transaction and reopen its store at once.
        drop(engine);
        match late {
            Some(late) => late(report),
            None => reply.deliver(report, &link),
        }
        None
    }
}
