//! Which thread a run is on, and how it moves or waits.

use std::sync::Arc;
use std::time::Duration;

use super::{Flow, Run};
use crate::StopToken;
use crate::clock;
use crate::error::catch;
use crate::executor::{Affinity, Executor, Lobby, Pool, background, guarded, hand_over};
use crate::sync::{Mutex, thread};
use crate::transaction::link::Rest;
use crate::transaction::machine::Event;
use crate::transaction::{Error, Phase, Stage};

/// The most calls with a timeout that one transaction runs at once.
const TIMED_WORKERS: usize = 1024;

/// Hands a run back from an executor that runs tasks inside `execute`. Driving on from there would
/// grow the stack with every step.
struct Relay {
    /// The sending thread, until `execute` has returned.
    sender: Option<thread::Thread>,
    flow: Flow,
}

impl Run {
    /// Calls a step's code on the thread where it belongs.
    pub(super) fn place_call(mut self: Box<Self>, step: usize, phase: Phase) -> Flow {
        let engine = self.engine();
        let settings = &engine.settings[step];
        let timeout = settings.timeouts[phase.slot()];
        let (executor, stay): (Arc<dyn Executor>, _) = match (settings.executor(phase), timeout) {
            (Some(executor), _) => (executor.clone(), executor.affinity() == Affinity::Plain),
            (None, Some(_)) => {
                let pool = engine
                    .timed_pool
                    .get_or_init(|| Pool::new("holdfast-timed", TIMED_WORKERS));
                (Arc::new(pool.clone()), false)
            }
            (None, None) => {
                let event = self.call(step, phase, Ok(()));
                return Some((self, event));
            }
        };
        let home = stay.then(|| executor.clone());
        let inline = timeout.is_none() && executor.is_current();
        let call = move |run: &mut Self, arrived: Result<(), Error>| {
            match home.filter(|_| arrived.is_ok()) {
                Some(home) => run.home = Some(home),
                None => run.away = !inline,
            }
            run.call(step, phase, arrived)
        };
        if inline {
            let event = call(&mut self, Ok(()));
            return Some((self, event));
        }
        self.hop(&*executor, timeout, call)
    }

    /// Takes the run home from another thread, and does `then` there. A run that does not
    /// [hold its thread](Self::holds_thread) always leaves this one.
    pub(super) fn go_home(
        mut self: Box<Self>,
        then: impl FnOnce(&mut Self) -> Event + Send + 'static,
    ) -> Flow {
        self.away = false;
        let Some(home) = self.home.clone() else {
            self.reply.clone().execute(Box::new(move || {
                let event = then(&mut self);
                self.drive(event);
            }));
            return None;
        };
        self.hop(&*home, None, move |run, arrived| {
            if arrived.is_err() {
                (run.home, run.away) = (None, true);
            }
            then(run)
        })
    }

    /// Whether the run must keep its thread while it waits. A closure's thread, once left, cannot be
    /// had again; the library's own executors can.
    pub(super) fn holds_thread(&self) -> bool {
        self.home
            .as_ref()
            .map_or(self.reply.is_blocking(), |home| home.lobby().is_none())
    }

    /// Whether the run waits for the store on this thread. A blocking run does, to spare itself two
    /// hand-overs, unless others wait for the thread and could share its sync.
    pub(super) fn writes_here(&self) -> bool {
        let lobby = self.home.as_ref().and_then(|home| home.lobby());
        let is_wanted = || lobby.is_some_and(Lobby::has_waiting) && !self.reply.is_here();
        self.holds_thread() || (self.reply.is_blocking() && !is_wanted())
    }

    /// Does `work` on the executor and drives on from there. If the executor drops the task, or does
    /// not start it within `patience`, `work` gets the reason, in the background.
    fn hop(
        mut self: Box<Self>,
        executor: &dyn Executor,
        patience: Option<Duration>,
        work: impl FnOnce(&mut Self, Result<(), Error>) -> Event + Send + 'static,
    ) -> Flow {
        let engine = self.engine();
        let alarm = patience.map(|wait| {
            (
                engine.timer.clone(),
                clock::deadline(&*engine.hooks.clock, wait),
                wait,
            )
        });
        let new_relay = || {
            Arc::new(Mutex::new(Relay {
                sender: Some(thread::current()),
                flow: None,
            }))
        };
        let relay = executor.lobby().is_none().then(new_relay);
        let way_back = relay.clone();
        let go = move |arrived: Result<(), Error>| {
            let event = work(&mut self, arrived);
            if let Some(mut relay) = way_back.as_ref().map(|relay| relay.lock())
                && relay
                    .sender
                    .as_ref()
                    .is_some_and(|sender| sender.id() == thread::current().id())
            {
                relay.flow = Some((self, event));
                return;
            }
            self.drive(event);
        };
        let verdict = |ran: bool| ran.then_some(()).ok_or(Error::Refused);

        match alarm {
            None => hand_over(executor, guarded(move |ran| go(verdict(ran)))),
            Some((timer, deadline, wait)) => {
                let for_executor = Arc::new(Mutex::new(Some(go)));
                let for_alarm = for_executor.clone();
                let alarm = timer.set(deadline, move || {
                    let Some(go) = for_alarm.lock().take() else {
                        return;
                    };
                    background().execute(Box::new(move || go(Err(Error::NotStarted(wait)))));
                });
                let task = guarded(move |ran| {
                    timer.take(alarm);
                    let Some(go) = for_executor.lock().take() else {
                        return;
                    };
                    go(verdict(ran));
                });
                // Not through the lobby: a blocked caller that ran this itself could not time out.
                let _ = catch(|| executor.execute(task));
            }
        }
        let relay = relay?;
        let mut relay = relay.lock();
        relay.sender = None;
        relay.flow.take()
    }

    /// Waits between two attempts. A cancel or a shutdown cuts that short.
    pub(super) fn rest(mut self: Box<Self>, step: usize, phase: Phase) -> Flow {
        let retry = self.engine().plan.steps[step].retry[phase.slot()];
        let wait = self
            .call
            .postponed
            .take()
            .or(retry.delay_after(self.state().attempts))
            .unwrap_or_default();
        self.call.phase = phase;
        self.tell(Stage::Retrying(wait));

        let (link, timer) = (self.seat.link.clone(), self.engine().timer.clone());
        let deadline = clock::deadline(&*self.engine().hooks.clock, wait);
        let (cancellable, holds_thread) = (
            phase == Phase::Action && !self.state().committed,
            self.holds_thread(),
        );
        let mut shared = link.lock();
        if wait.is_zero() || shared.interrupts(cancellable) {
            return Some((self, Event::Waited));
        }
        shared.notify();
        if holds_thread {
            let token = StopToken::new();
            let waker = token.clone();
            shared.rest = Some(Rest {
                wake: Box::new(move || waker.stop()),
                cancellable,
            });
            drop(shared);
            clock::sleep_until(&*self.engine().hooks.clock, deadline, &token);
            let event = self.waited();
            return Some((self, event));
        }
        let alarm = timer.set(deadline, move || drop(self.go_home(Self::waited)));
        let wake = Box::new(move || timer.take(alarm).into_iter().for_each(|ring| ring()));
        shared.rest = Some(Rest { wake, cancellable });
        None
    }
}
