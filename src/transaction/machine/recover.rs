//! Picking up a run from its record.

use super::{At, Doubt, Fault, Machine, Pause, Plan, State, Then};
use crate::transaction::{Outcome, Phase, Recovery};

impl State {
    /// Whether recovery in this mode ends by undoing the run, as far as can be told beforehand.
    pub fn will_be_undone(&self, plan: &Plan, mode: Recovery) -> bool {
        match self.at {
            At::Undo {
                then: Then::Fail | Then::Cancel,
                ..
            } => true,
            At::Post(_) | At::Ended(_) => false,
            At::Action(_) | At::Undo { .. } => self.mode_in_force(plan, mode) == Recovery::Undo,
        }
    }

    /// Whether the run is at or past its point of no return, or has succeeded.
    pub fn too_late_to_cancel(&self, plan: &Plan) -> bool {
        match self.at {
            _ if self.committed => true,
            At::Action(step) => {
                self.may_have_finished() && plan.steps.get(step).is_some_and(|step| step.no_return)
            }
            At::Post(_) | At::Ended(Outcome::Success) => true,
            At::Undo { .. } | At::Ended(_) => false,
        }
    }

    /// Whether a stored cancel counts. One from another process may have come too late.
    pub fn heeds_cancel(&self) -> bool {
        !self.committed && !matches!(self.at, At::Post(_))
    }

    /// Whether the current action may have done all of its work.
    fn may_have_finished(&self) -> bool {
        self.pause.is_none() || self.unsure
    }

    fn mode_in_force(&self, plan: &Plan, mode: Recovery) -> Recovery {
        match mode {
            _ if self.committed => Recovery::Continue,
            Recovery::Continue if plan.undo_unless_committed => Recovery::Undo,
            _ => mode,
        }
    }
}

impl Machine {
    pub(super) fn recover(&mut self, plan: &Plan, mode: Recovery, spared: bool) {
        let state = &mut self.state;
        if state.pause == Some(Pause::SetAside) {
            self.finished = Some(Outcome::Stuck);
            return;
        }
        let (interrupted, may_have_finished) = (state.pause.is_none(), state.may_have_finished());
        match state.at {
            _ if !interrupted || spared => {}
            At::Post(_) if !state.recovered => state.died_in_posts = true,
            _ => state.count_death(),
        }
        if state.pause.take() == Some(Pause::Stuck) {
            state.attempts = 0;
        }
        // Only the errors that explain the run's course still hold.
        state.errors.retain(|note| match state.at {
            At::Undo { .. } => note.phase != Phase::Undo,
            At::Post(_) => note.phase == Phase::Post,
            At::Action(_) | At::Ended(_) => false,
        });
        state.recovered = true;
        self.unrecorded = true;
        self.succeeded = matches!(state.at, At::Post(_));

        match state.at {
            At::Action(step) => {
                (state.touched, state.unsure) = (state.touched || interrupted, may_have_finished);
                self.recover_action(plan, step, mode, may_have_finished);
            }
            _ if state.deaths_here() >= plan.most_deaths => {
                self.turn_undo(plan, mode);
                self.set_aside();
            }
            _ => self.turn_undo(plan, mode),
        }
    }

    fn recover_action(
        &mut self,
        plan: &Plan,
        step: usize,
        mode: Recovery,
        may_have_finished: bool,
    ) {
        if !may_have_finished || self.state.group.is_some() {
            return self.follow_mode(plan, step, mode);
        }
        let (traits, deaths) = (&plan.steps[step], self.state.deaths_here());
        let continuing = self.state.mode_in_force(plan, mode) == Recovery::Continue;
        match (traits.no_return, traits.has_check) {
            // The check gets a turn of its own at the limit, as only it can allow an undo.
            (true, true) if deaths > plan.most_deaths => self.set_aside(),
            (true, true) => self.doubt = Some(Doubt::Crash(mode)),
            (false, true) if continuing && deaths < plan.most_deaths => {
                self.doubt = Some(Doubt::Crash(mode))
            }
            _ => {
                self.state.committed |= traits.no_return;
                self.follow_mode(plan, step, mode);
            }
        }
    }

    /// Decides what follows an action that is not known to have finished.
    pub(super) fn follow_mode(&mut self, plan: &Plan, step: usize, mode: Recovery) {
        let deaths = self.state.deaths_here();
        let deadly = deaths >= plan.most_deaths;
        if deadly && self.state.committed && self.state.group.is_none() {
            return self.set_aside();
        }
        if deadly {
            self.fault(Fault::Died(deaths));
        }
        let mut down_to = self
            .state
            .touched
            .then_some(step)
            .filter(|step| plan.steps[*step].undo_on_recover);
        if let Some((first, end)) = self.state.group {
            self.state.touched = false;
            self.state.push(step..end, true);
            down_to = self.state.ran_from(first).next().map(|(step, _)| step);
        }
        if let Some(lowest) = down_to.filter(|lowest| plan.steps[*lowest].undo_on_recover) {
            let below = self
                .state
                .ran_from(0)
                .rev()
                .map(|(step, _)| step)
                .skip_while(|step| *step >= lowest);
            down_to = below
                .take_while(|step| plan.steps[*step].undo_on_recover)
                .last()
                .or(down_to);
        }
        match (self.state.mode_in_force(plan, mode), down_to) {
            _ if deadly && !self.state.committed => self.undo(0, Then::Fail),
            (Recovery::Undo, _) => self.undo(0, Then::Cancel),
            (Recovery::Restart, _) => self.undo(0, Then::Resume),
            (Recovery::Continue, Some(down_to)) => self.undo(down_to, Then::Resume),
            (Recovery::Continue, None) => {}
        }
        if deadly && self.state.committed {
            self.pause(Pause::SetAside);
        }
    }

    /// An undo that was to be followed by more steps goes as far as the mode says.
    fn turn_undo(&mut self, plan: &Plan, mode: Recovery) {
        if let At::Undo {
            then: Then::Resume, ..
        } = self.state.at
        {
            match self.state.mode_in_force(plan, mode) {
                Recovery::Undo => {
                    self.state.at = At::Undo {
                        down_to: 0,
                        then: Then::Cancel,
                    }
                }
                Recovery::Restart => {
                    self.state.at = At::Undo {
                        down_to: 0,
                        then: Then::Resume,
                    }
                }
                Recovery::Continue => {}
            }
        }
    }

    fn set_aside(&mut self) {
        self.fault(Fault::Died(self.state.deaths_here()));
        self.pause(Pause::SetAside);
    }
}
