//! What can happen to a run, and what each thing does to its state.

use super::{At, Doubt, Fault, Machine, Outside, Pause, Plan, Then, Woken};
use crate::transaction::{Check, Outcome, Phase, Recovery};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    Start,
    /// `spared`: the process was shutting down, so this is no death.
    Recover {
        mode: Recovery,
        spared: bool,
    },
    Woken(Woken),
    Recorded,
    NotRecorded,
    /// Someone else may own the run by now.
    Lost,
    Returned(Return),
    Checked(Check),
    Waited,
}

/// How an action, an undo or a post came back.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Return {
    Done(Option<Ask>),
    Failed {
        permanent: bool,
        nothing_happened: bool,
    },
    TimedOut,
    /// The step's type turned out to have no undo.
    NoUndo,
    /// It stopped midway, because it was asked to.
    Stopped,
    /// It was not called, and should be later.
    Postponed,
}

/// What an action can ask for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ask {
    Cancel,
    Back(usize),
    Forward(usize),
    Suspend(u64),
}

impl Machine {
    pub(super) fn apply(&mut self, plan: &Plan, event: Event, outside: Outside) {
        match event {
            Event::Start => self.unrecorded = true,
            Event::Recover { mode, spared } => self.recover(plan, mode, spared),
            Event::Woken(woken) => {
                self.state.woken = Some(woken);
                self.go_on();
            }
            Event::Waited => self.go_on(),
            Event::Recorded => {
                self.unrecorded = false;
                self.succeeded |= matches!(self.state.at, At::Post(_));
            }
            Event::NotRecorded => self.not_recorded(),
            Event::Lost => self.leave_store(),
            Event::Returned(returned) => match self.state.place() {
                Some((step, Phase::Action)) => self.action_returned(plan, step, returned, outside),
                Some((step, phase)) => self.undo_or_post_returned(plan, step, phase, returned),
                None => {}
            },
            Event::Checked(answer) => self.checked(plan, answer, outside),
        }
    }

    fn go_on(&mut self) {
        self.state.pause = None;
        self.unrecorded = true;
    }

    fn not_recorded(&mut self) {
        let forward = matches!(
            self.state.at,
            At::Action(_) | At::Post(_) | At::Ended(Outcome::Success)
        );
        let in_doubt = self.doubt.is_some()
            || matches!(self.state.pause, Some(Pause::Stuck | Pause::SetAside));
        if forward && !self.succeeded && !self.state.committed && !in_doubt {
            self.undo(0, Then::Fail);
        } else {
            self.leave_store();
        }
    }

    /// Whatever record the store holds stands, for the next recovery.
    fn leave_store(&mut self) {
        let only_removal_left = self.succeeded && self.state.at == At::Ended(Outcome::Success);
        self.state.pause = Some(Pause::Stuck);
        self.finished = Some(if only_removal_left {
            Outcome::Success
        } else {
            Outcome::Stuck
        });
    }

    fn action_returned(&mut self, plan: &Plan, step: usize, returned: Return, outside: Outside) {
        let traits = &plan.steps[step];
        let harmless = matches!(
            returned,
            Return::Postponed
                | Return::Failed {
                    nothing_happened: true,
                    ..
                }
        );
        self.state.touched |= !harmless;
        self.state.unsure = (harmless && self.state.unsure)
            || matches!(returned, Return::Stopped | Return::TimedOut);
        match returned {
            Return::Done(None) | Return::NoUndo => self.finish_action(plan, step, step + 1),
            Return::Done(Some(ask)) => self.grant(plan, step, ask, outside),
            Return::Stopped => {}
            Return::Postponed if self.state.pause.is_some() => {}
            Return::Postponed => self.pause(Pause::Backoff),
            Return::TimedOut if traits.has_check => {
                self.doubt = Some(Doubt::Failure { permanent: false })
            }
            Return::TimedOut => {
                self.state.committed |= traits.no_return;
                self.action_failed(plan, step, false, outside);
            }
            Return::Failed { permanent, .. }
                if traits.no_return && traits.has_check && !harmless =>
            {
                (self.doubt, self.state.unsure) = (Some(Doubt::Failure { permanent }), true);
            }
            Return::Failed { permanent, .. } => self.action_failed(plan, step, permanent, outside),
        }
    }

    fn grant(&mut self, plan: &Plan, step: usize, ask: Ask, outside: Outside) {
        let refusal = match ask {
            Ask::Forward(to) if to > step => return self.finish_action(plan, step, to),
            Ask::Cancel if self.state.committed => return self.finish_action(plan, step, step + 1),
            Ask::Cancel => return self.undo(0, Then::Cancel),
            Ask::Suspend(_) if outside.cancel && !self.state.committed => return,
            Ask::Suspend(until) => {
                self.state.forgive();
                (self.state.woken, self.state.attempts) = (None, 0);
                return self.pause(Pause::Suspended(until));
            }
            Ask::Forward(to) => Fault::WrongWay { to },
            Ask::Back(to) if to > step => Fault::WrongWay { to },
            Ask::Back(_) if self.state.committed => Fault::PastNoReturn,
            Ask::Back(_) if self.state.moves >= plan.most_moves => Fault::TooManyMoves,
            Ask::Back(to) => {
                (self.state.moves, self.state.back_to) = (self.state.moves + 1, Some(to));
                self.state.forgive();
                return self.undo(to, Then::Resume);
            }
        };
        self.fault(refusal);
        self.give_up(Then::Fail);
    }

    pub(super) fn finish_action(&mut self, plan: &Plan, step: usize, next: usize) {
        if self.state.group.is_none_or(|(_, end)| next >= end) {
            self.state.forgive();
        }
        self.state.push(step..step + 1, false);
        self.state.committed |= plan.steps[step].no_return;
        self.move_to(At::Action(next));
    }

    fn action_failed(&mut self, plan: &Plan, step: usize, permanent: bool, outside: Outside) {
        let cancelled = outside.cancel && !self.state.committed;
        if !self.retry(plan, step, Phase::Action, permanent || cancelled) {
            self.give_up(if cancelled { Then::Cancel } else { Then::Fail });
        }
    }

    fn give_up(&mut self, then: Then) {
        if self.state.committed {
            self.pause(Pause::Stuck);
        } else {
            self.undo(0, then);
        }
    }

    /// Counts a failed attempt, and says whether another follows.
    fn retry(&mut self, plan: &Plan, step: usize, phase: Phase, last: bool) -> bool {
        self.state.attempts = self.state.attempts.saturating_add(1);
        let again = !last && plan.steps[step].retry[phase.slot()].allows(self.state.attempts);
        if again {
            self.pause(Pause::Backoff);
        } else {
            self.fault(Fault::GaveUp);
        }
        again
    }

    fn undo_or_post_returned(&mut self, plan: &Plan, step: usize, phase: Phase, returned: Return) {
        let done = matches!(returned, Return::Done(_) | Return::NoUndo);
        let permanent = matches!(
            returned,
            Return::Failed {
                permanent: true,
                ..
            }
        );
        if returned == Return::Stopped {
            return self.pause(Pause::Shutdown);
        }
        if !done && self.retry(plan, step, phase, permanent) {
            return;
        }
        if !done && phase == Phase::Undo {
            return self.pause(Pause::Stuck);
        }
        self.state.forgive();
        if phase == Phase::Undo {
            self.pass_undo(step, returned != Return::NoUndo);
            self.move_to(self.state.at);
        } else {
            self.move_to(At::Post(step + 1));
        }
    }

    fn checked(&mut self, plan: &Plan, answer: Check, outside: Outside) {
        let (At::Action(step), Some(doubt)) = (self.state.at, self.doubt.take()) else {
            return;
        };
        self.state.unsure = answer == Check::Unknown;
        match (answer, doubt) {
            (Check::Done, _) => self.finish_action(plan, step, step + 1),
            (Check::NotDone, Doubt::Crash(mode)) => self.follow_mode(plan, step, mode),
            (Check::NotDone, Doubt::Failure { permanent }) => {
                self.action_failed(plan, step, permanent, outside)
            }
            (Check::Unknown, _)
                if outside.cancel && !self.state.committed && !plan.steps[step].no_return => {}
            (Check::Unknown, _) => {
                if matches!(doubt, Doubt::Failure { .. }) {
                    self.fault(Fault::GaveUp);
                }
                self.faults.push((step, Phase::Check, Fault::InDoubt));
                self.pause(Pause::Stuck);
            }
        }
    }
}
