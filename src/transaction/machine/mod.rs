//! The pure core: a state and an event in, the next thing to do out.
//!
//! There is no thread, lock, clock or I/O here. Live, resumed and recovered runs all go through
//! [`Machine::next`].

mod events;
mod plan;
#[cfg(test)]
mod properties;
mod recover;
mod state;

pub(crate) use events::{Ask, Event, Return};
pub(crate) use plan::{Plan, Traits};
use state::{At, Then};
pub(crate) use state::{Note, Pause, State, Woken};

use super::{Outcome, Phase, Recovery};
use crate::store::Reason;

/// What the driver must do, and then report as an [`Event`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Next {
    Record(Recording),
    Call(usize, Phase),
    /// Wait before another attempt.
    Wait(usize, Phase),
    Finish(Outcome),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Recording {
    pub reason: Reason,
    /// No action will run on this record's data, so older data may stand in if it cannot be stored.
    pub any_data: bool,
    /// Losing the record would only repeat posts.
    pub lazy: bool,
}

/// What has been asked of the run from outside. Both stay set once they are.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Outside {
    pub cancel: bool,
    pub shutdown: bool,
}

/// An error that the report must hold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// The last attempt's error stands.
    GaveUp,
    WrongWay {
        to: usize,
    },
    TooManyMoves,
    PastNoReturn,
    Died(u32),
    InDoubt,
}

/// Why a step's check is being asked.
#[derive(Debug, Clone, Copy)]
enum Doubt {
    Crash(Recovery),
    Failure { permanent: bool },
}

#[derive(Default)]
pub(crate) struct Machine {
    pub state: State,
    /// For the driver to take.
    pub faults: Vec<(usize, Phase, Fault)>,
    /// The state must be recorded before anything else happens.
    unrecorded: bool,
    doubt: Option<Doubt>,
    /// The highest step that recovery has undone to run it again, as another recovery would.
    redone: Option<usize>,
    /// Success is durable.
    succeeded: bool,
    /// The store will not be asked again.
    finished: Option<Outcome>,
}

impl Machine {
    /// A machine for a new or a stored run. Its first event says which.
    pub fn new(state: State) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    /// The one transition function.
    pub fn next(&mut self, plan: &Plan, event: Event, outside: Outside) -> Next {
        self.apply(plan, event, outside);
        loop {
            if let Some(next) = self.decide(plan, outside) {
                return next;
            }
        }
    }

    /// Whether the run is on its way to rest in the store, and no longer heeds [`Outside`].
    pub fn is_leaving(&self) -> bool {
        self.finished.is_some() || !matches!(self.state.pause, None | Some(Pause::Backoff))
    }

    /// The running code has got somewhere. The caller records the state.
    pub fn checkpoint(&mut self) {
        self.state.touched = matches!(self.state.at, At::Action(_));
        // A checkpoint is no progress in work that recovery undoes, as it does a whole group.
        let is_redone = matches!(self.state.at, At::Action(step) if Some(step) <= self.redone);
        if self.state.group.is_none() && !is_redone {
            self.state.forgive();
        }
    }

    /// `None` means that the state has changed, and must be looked at again.
    fn decide(&mut self, plan: &Plan, outside: Outside) -> Option<Next> {
        if let Some(outcome) = self.finished {
            return Some(Next::Finish(outcome));
        }
        if self.is_leaving() {
            return self
                .record(plan, Reason::Halt)
                .or(Some(Next::Finish(Outcome::Stuck)));
        }
        match self.state.at {
            At::Action(step) => self.go_forward(plan, step, outside),
            At::Undo { down_to, then } => self.go_back(plan, down_to, then, outside),
            At::Post(from) => self.run_posts(plan, from, outside),
            At::Ended(outcome) => self
                .record(plan, Reason::End)
                .or(Some(Next::Finish(outcome))),
        }
    }

    fn go_forward(&mut self, plan: &Plan, step: usize, outside: Outside) -> Option<Next> {
        let cancel = outside.cancel && !self.state.committed;
        let traits = plan.steps.get(step);
        if self.doubt.is_some() && (!cancel || plan.steps[step].no_return) {
            if outside.shutdown {
                self.pause(Pause::Shutdown);
                return None;
            }
            return self
                .record(plan, Reason::Step)
                .or(Some(Next::Call(step, Phase::Check)));
        }
        match traits {
            _ if cancel => self.undo(0, Then::Cancel),
            None => self.move_to(At::Post(0)),
            Some(traits) if traits.not_run_on_recovered && self.state.recovered => {
                self.abandon_action();
                self.move_to(At::Action(step + 1));
            }
            Some(_) if outside.shutdown => self.pause(Pause::Shutdown),
            Some(traits) => {
                if self.unrecorded && self.state.pause.is_none() {
                    self.state.group =
                        (traits.group.len() > 1).then_some((traits.group.start, traits.group.end));
                }
                return Some(self.attempt(plan, step, Phase::Action, Reason::Step));
            }
        }
        None
    }

    fn go_back(
        &mut self,
        plan: &Plan,
        down_to: usize,
        then: Then,
        outside: Outside,
    ) -> Option<Next> {
        if then == Then::Resume && outside.cancel && !self.state.committed {
            self.state.at = At::Undo {
                down_to: 0,
                then: Then::Cancel,
            };
            return None;
        }
        match (self.state.top().filter(|top| *top >= down_to), then) {
            (Some(top), _) if !plan.steps[top].has_undo => self.pass_undo(top, false),
            (Some(_), _) if outside.shutdown => self.pause(Pause::Shutdown),
            (Some(top), _) => return Some(self.attempt(plan, top, Phase::Undo, Reason::Undo)),
            (None, Then::Fail) => self.move_to(At::Ended(Outcome::Failed)),
            (None, Then::Cancel) => self.move_to(At::Ended(Outcome::Cancelled)),
            (None, Then::Resume) => {
                self.state.back_to = None;
                self.move_to(At::Action(down_to));
            }
        }
        None
    }

    /// A step that will run again keeps its key if nothing took its effect back, so that a recovery
    /// does not repeat the effect. To `go_back` over it is to ask for a repeat.
    fn pass_undo(&mut self, step: usize, undone: bool) {
        let state = &mut self.state;
        state.pop();
        let resumes = state.will_resume();
        if resumes && undone && state.back_to.is_none() {
            self.redone = self.redone.max(Some(step));
        }
        if resumes && (undone || state.back_to.is_some_and(|to| to <= step)) {
            state.renew(step);
        }
    }

    fn run_posts(&mut self, plan: &Plan, from: usize, outside: Outside) -> Option<Next> {
        let due = self
            .state
            .ran_from(from)
            .find(|(step, span)| !span.partial && plan.steps[*step].has_post);
        match due.map(|(step, _)| step) {
            None => self.move_to(At::Ended(Outcome::Success)),
            Some(_) if outside.shutdown && self.state.attempts > 0 => self.pause(Pause::Shutdown),
            Some(step) => {
                self.state.at = At::Post(step);
                return Some(self.attempt(plan, step, Phase::Post, Reason::Post));
            }
        }
        None
    }

    /// Code is called only after the record that announces it.
    fn attempt(&mut self, plan: &Plan, step: usize, phase: Phase, reason: Reason) -> Next {
        match self.state.pause {
            Some(_) => self
                .record(plan, Reason::Halt)
                .unwrap_or(Next::Wait(step, phase)),
            None => self.record(plan, reason).unwrap_or(Next::Call(step, phase)),
        }
    }

    fn record(&mut self, plan: &Plan, reason: Reason) -> Option<Next> {
        if !(self.unrecorded && plan.durable) {
            return None;
        }
        let backward = matches!(
            self.state.at,
            At::Undo { .. } | At::Ended(Outcome::Failed | Outcome::Cancelled)
        );
        let lazy = self.succeeded && reason == Reason::End;
        Some(Next::Record(Recording {
            reason,
            any_data: backward || self.succeeded,
            lazy,
        }))
    }

    /// Leaves the current place, and all that belongs to it.
    fn move_to(&mut self, at: At) {
        let state = &mut self.state;
        let announced = match (at, state.group) {
            (At::Action(step), Some((_, end))) => step < end,
            // A first run of the posts shares one record. After a crash each has its own, so that
            // a post that kills the process is found.
            (At::Post(_), _) => self.succeeded && !state.recovered,
            _ => false,
        };
        if !announced {
            self.unrecorded = true;
            state.group = None;
        }
        (state.at, state.attempts, state.touched, state.unsure) = (at, 0, false, false);
        (state.pause, state.woken, self.doubt) = (None, None, None);
    }

    /// The current action will not be finished. If it may have had an effect, it keeps its undo.
    fn abandon_action(&mut self) {
        if let (At::Action(step), true) = (self.state.at, self.state.touched) {
            self.state.push(step..step + 1, true);
        }
    }

    fn undo(&mut self, down_to: usize, then: Then) {
        self.abandon_action();
        self.move_to(At::Undo { down_to, then });
    }

    fn pause(&mut self, pause: Pause) {
        (self.state.pause, self.state.group) = (Some(pause), None);
        self.unrecorded = true;
    }

    fn fault(&mut self, fault: Fault) {
        if let Some((step, phase)) = self.state.place() {
            self.faults.push((step, phase, fault));
        }
    }
}
