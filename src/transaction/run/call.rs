//! One call of a step's action, undo, post or check.

use std::cell::OnceCell;
use std::time::Duration;

use log::Level;

use super::Run;
use super::watchdog::Watchdog;
use crate::breaker::{CallError, Permit};
use crate::error::{Marked, catch};
use crate::store::Claim;
use crate::transaction::machine::{Ask, Event, Return};
use crate::transaction::{Check, Error, Phase, Progress, Reporter, Stage};
use crate::{BoxError, Panic, StopToken};

/// The current call, or what the last one left.
#[derive(Default)]
pub(in crate::transaction) struct Call {
    pub step: usize,
    pub phase: Phase,
    pub asked: Option<Result<Ask, Error>>,
    pub no_undo: bool,
    stop: OnceCell<StopToken>,
    /// From the end of a wait, for the attempt that follows.
    permit: Option<Permit>,
    /// The last attempt's error, which is reported only if no retry follows.
    pub(super) failure: Option<BoxError>,
    pub(super) check_failure: Option<BoxError>,
    /// How long to wait instead of the retry's backoff.
    pub(super) postponed: Option<Duration>,
}

impl Run {
    /// Calls the code on this thread, unless `arrived` says why that is the wrong one.
    pub(super) fn call(&mut self, step: usize, phase: Phase, arrived: Result<(), Error>) -> Event {
        (self.call.step, self.call.phase) = (step, phase);
        self.call.stop.take();
        let permit = match (arrived, self.permit()) {
            (Ok(()), Ok(permit)) => Ok(permit),
            (Err(error), _) => Err(crate::nothing_happened(error)),
            (_, Err(refusal)) if self.engine().plan.steps[step].retry[phase.slot()].allows(1) => {
                return self.postpone(&refusal);
            }
            (_, Err(refusal)) => Err(crate::nothing_happened(refusal)),
        };
        self.tell(Stage::Started);
        let event = match permit {
            _ if self.is_lost() => Event::Lost,
            Ok(permit) => self.invoke(permit),
            Err(error) => self.interpret(Err(error), false),
        };
        let event = if self.is_lost() { Event::Lost } else { event };
        if event == Event::Lost {
            self.add_error(Some(step), Phase::Record, Error::Lost.into());
        }
        let done = matches!(
            event,
            Event::Returned(Return::Done(_) | Return::NoUndo)
                | Event::Checked(Check::Done | Check::NotDone)
        );
        if !done {
            self.log(
                Level::Warn,
                format_args!("step {:?} {phase} did not succeed", self.engine().ids[step]),
            );
        }
        self.tell(if done { Stage::Finished } else { Stage::Failed });
        event
    }

    /// Leave from the step's breaker, if the current call needs it.
    fn permit(&mut self) -> Result<Option<Permit>, CallError> {
        let held = self.call.permit.take();
        let breaker = self.engine().settings[self.call.step].breaker.as_ref();
        let breaker = breaker.filter(|_| self.call.phase == Phase::Action);
        breaker
            .map(|breaker| held.map_or_else(|| breaker.permit(), Ok))
            .transpose()
    }

    fn postpone(&mut self, refusal: &CallError) -> Event {
        self.call.postponed = refusal.retry_after();
        Event::Returned(Return::Postponed)
    }

    /// A wait goes on, with no new record, for as long as the breaker refuses.
    pub(super) fn waited(&mut self) -> Event {
        match self.permit() {
            Ok(permit) => self.call.permit = permit,
            Err(refusal) => return self.postpone(&refusal),
        }
        Event::Waited
    }

    fn invoke(&mut self, mut permit: Option<Permit>) -> Event {
        let (engine, step, phase) = (self.seat.engine.clone(), self.call.step, self.call.phase);
        let (settings, id, clock) = (
            &engine.settings[step],
            &engine.ids[step],
            &engine.hooks.clock,
        );
        self.log(Level::Debug, format_args!("step {id:?} {phase} starts"));
        let timeout = settings.timeouts[phase.slot()];
        let watchdog =
            timeout.map(|timeout| Watchdog::start(self, timeout, settings.grace, permit.take()));
        let began = settings.log_time.then(|| clock.monotonic());

        let mut data = self.data.take().expect("only a call takes the data");
        let result = catch(|| (engine.code)(step, phase, &mut *data, self))
            .unwrap_or_else(|panic| Err(panic.into()));
        self.data = Some(data);

        let in_time = watchdog.map_or(Ok(permit), Watchdog::stop);
        if let Some(took) = began.map(|began| clock.monotonic().saturating_sub(began)) {
            self.log(
                Level::Info,
                format_args!("step {id:?} {phase} took {took:?}"),
            );
        }
        match in_time {
            Ok(permit) => {
                if let Some(permit) = permit {
                    settle(permit, &result);
                }
                self.interpret(result, false)
            }
            // Code that was told to stop may have returned `Ok` without finishing.
            Err(timed_out) => self.interpret(Err(timed_out.into()), true),
        }
    }

    fn interpret(&mut self, result: Result<Check, BoxError>, timed_out: bool) -> Event {
        let no_undo = std::mem::take(&mut self.call.no_undo) && self.call.phase == Phase::Undo;
        let asked = self
            .call
            .asked
            .take()
            .filter(|_| self.call.phase == Phase::Action)
            .transpose();
        let Marked {
            error,
            permanent,
            nothing_happened,
        } = Marked::from(match (result, asked) {
            (Ok(answer), _) if self.call.phase == Phase::Check => return Event::Checked(answer),
            (Ok(_), _) if no_undo => return Event::Returned(Return::NoUndo),
            (Ok(_), Ok(ask)) => return Event::Returned(Return::Done(ask)),
            (Ok(_), Err(refused)) => crate::permanent(refused),
            (Err(error), _) => error,
        });
        // Only the machine's own reasons count: it would call a step that stopped itself again at once.
        let outside = self.seat.link.lock().outside;
        let cancelled =
            outside.cancel && self.call.phase == Phase::Action && !self.state().committed;
        if is_stop(&error) && (cancelled || outside.shutdown) {
            return Event::Returned(Return::Stopped);
        }
        if self.call.phase == Phase::Check {
            self.call.check_failure = Some(error);
            return Event::Checked(Check::Unknown);
        }
        let returned = if timed_out {
            Return::TimedOut
        } else {
            Return::Failed {
                permanent,
                nothing_happened,
            }
        };
        self.call.failure = Some(if permanent {
            crate::permanent(error)
        } else {
            error
        });
        Event::Returned(returned)
    }

    pub(super) fn is_lost(&self) -> bool {
        self.claim().is_some_and(Claim::is_lost)
    }

    pub fn is_cancelled(&self) -> bool {
        let asked =
            matches!(self.call.asked, Some(Ok(Ask::Cancel))) && self.call.phase == Phase::Action;
        let state = self.state();
        !state.committed && (asked || state.is_cancelling() || self.seat.link.lock().outside.cancel)
    }

    pub fn stop_token(&self) -> &StopToken {
        self.call.stop.get_or_init(|| {
            let token = StopToken::new();
            if self.call.phase == Phase::Action && !self.state().committed {
                token.follow(&self.seat.link.cancelled());
            }
            if let Some(lost) = self.claim().and_then(Claim::lost) {
                token.follow(lost);
            }
            token
        })
    }

    /// A shutdown leaves the token alone: code that saw it and returned `Ok` would count as done.
    pub fn should_stop(&self) -> bool {
        self.stop_token().is_stopped() || self.is_lost() || self.seat.link.lock().outside.shutdown
    }

    pub fn reporter(&self) -> Reporter {
        let (
            engine,
            &Call {
                step: index, phase, ..
            },
        ) = (self.engine(), &self.call);
        let (run_id, step, steps) = (
            self.id().clone(),
            engine.ids[index].clone(),
            engine.ids.len(),
        );
        let event = Progress {
            run_id,
            step,
            index,
            steps,
            phase,
            stage: Stage::Started,
        };
        Reporter {
            event,
            listeners: [engine.hooks.progress.clone(), self.listener.clone()],
        }
    }

    pub(super) fn tell(&self, stage: Stage) {
        if self.listener.is_some() || self.engine().hooks.progress.is_some() {
            self.reporter().tell(stage);
        }
    }
}

fn is_stop(error: &BoxError) -> bool {
    let error = error
        .downcast_ref()
        .map_or(error, |marked: &Marked| &marked.error);
    matches!(error.downcast_ref(), Some(Error::Stopped))
}

/// Tells the step's breaker how the action ended.
fn settle(permit: Permit, result: &Result<Check, BoxError>) {
    match result {
        Ok(_) => permit.success(),
        Err(error) if error.is::<Panic>() => permit.failure(),
        Err(error) if is_stop(error) => {}
        Err(error) => drop(catch(|| permit.error(&**error))),
    }
}
