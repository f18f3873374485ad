//! Whatever happens, with every feature in play, a run ends wholly done or wholly undone.

use fastrand::Rng;

use super::super::{Ask, Event, Machine, Next, Outside, Pause, Plan, Return, State, Woken};
use super::{any_mode, any_plan, one_in, seeds, through_store};
use crate::Outcome;
use crate::transaction::{Check, Phase};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    None,
    Partial,
    Whole,
}

struct World<'a> {
    plan: &'a Plan,
    rng: Rng,
    /// Faults stop when this runs out, so that every run can end.
    mischief: u32,
    effects: Vec<Effect>,
    posted: bool,
    irreversible: bool,
    outside: Outside,
    stored: Option<State>,
    /// The outcome whose removal reached the store.
    removed_as: Option<Outcome>,
}

fn with_groups_and_checks(mut plan: Plan, rng: &mut Rng) -> Plan {
    let mut first = 0;
    while first < plan.steps.len() {
        let longest = plan.steps[first..]
            .iter()
            .take_while(|step| !step.no_return)
            .count()
            .max(1);
        let group = first
            ..first
                + if rng.bool() {
                    1
                } else {
                    rng.usize(1..=longest)
                };
        for step in &mut plan.steps[group.clone()] {
            (step.group, step.has_check) = (group.clone(), rng.bool());
        }
        first = group.end;
    }
    Plan {
        undo_unless_committed: one_in(rng, 6),
        ..plan
    }
}

impl World<'_> {
    fn fault(&mut self, chances: u32) -> bool {
        let happens = self.mischief > 0 && one_in(&mut self.rng, chances);
        self.mischief -= u32::from(happens);
        happens
    }

    fn store(&mut self, state: &State) {
        self.removed_as = state.outcome();
        self.stored = state
            .outcome()
            .is_none()
            .then(|| through_store(state, self.plan));
    }

    /// The call's result, or `None` if the process dies in it.
    fn call(&mut self, machine: &mut Machine, step: usize, phase: Phase) -> Option<Event> {
        let traits = &self.plan.steps[step];
        assert!(
            self.stored.is_some(),
            "code runs only while its run is stored"
        );
        assert!(
            !self.posted || phase == Phase::Post,
            "nothing but posts follows a post"
        );
        let (dies, fails) = (self.fault(8), self.fault(8));
        let mut returned = if fails {
            Return::Failed {
                permanent: self.rng.bool(),
                nothing_happened: false,
            }
        } else {
            Return::Done(None)
        };
        match phase {
            Phase::Action if self.fault(12) => {
                let harmless = Return::Failed {
                    permanent: false,
                    nothing_happened: true,
                };
                returned = if self.rng.bool() {
                    Return::Postponed
                } else {
                    harmless
                };
            }
            Phase::Action => returned = self.act(machine, step, returned, dies),
            Phase::Undo => {
                assert!(
                    !(traits.no_return && self.irreversible),
                    "a point of no return that happened is not undone"
                );
                let later = (step + 1..self.effects.len()).find(|later| self.stands(*later));
                assert_eq!(later, None, "undos go in reverse order");
                self.effects[step] = if fails || (dies && self.rng.bool()) {
                    self.effects[step]
                } else {
                    Effect::None
                };
            }
            Phase::Post => self.posted = true,
            _ if dies => {}
            _ if fails => return Some(Event::Checked(Check::Unknown)),
            _ => {
                return Some(Event::Checked(if self.effects[step] == Effect::Whole {
                    Check::Done
                } else {
                    Check::NotDone
                }));
            }
        }
        (!dies).then_some(Event::Returned(returned))
    }

    fn act(
        &mut self,
        machine: &mut Machine,
        step: usize,
        mut returned: Return,
        dies: bool,
    ) -> Return {
        let (traits, steps) = (&self.plan.steps[step], self.effects.len());
        assert!(
            !self.outside.cancel || machine.state.committed,
            "no action starts after a cancel"
        );
        if self.fault(12) {
            machine.checkpoint();
            self.store(&machine.state);
        }
        if self.fault(6) {
            returned = match self.rng.u32(..6) {
                0 => Return::Done(Some(Ask::Cancel)),
                1 => Return::Done(Some(Ask::Back(self.rng.usize(..steps)))),
                2 if self.plan.can_pause() => Return::Done(Some(Ask::Suspend(0))),
                3 if self.plan.can_pause() => {
                    self.outside.shutdown = true;
                    Return::Stopped
                }
                4 => Return::TimedOut,
                _ if step + 1 < steps => {
                    Return::Done(Some(Ask::Forward(self.rng.usize(step + 1..steps))))
                }
                _ => returned,
            };
        }
        let whole = match returned {
            Return::Done(None | Some(Ask::Forward(_))) => !dies || self.rng.bool(),
            Return::TimedOut => self.rng.bool(),
            Return::Failed { .. } => traits.has_check && self.rng.bool(),
            _ => false,
        };
        self.irreversible |= whole && traits.no_return;
        if whole || self.effects[step] == Effect::None {
            self.effects[step] = if whole {
                Effect::Whole
            } else {
                Effect::Partial
            };
        }
        returned
    }

    fn stands(&self, step: usize) -> bool {
        self.effects[step] != Effect::None && self.plan.steps[step].has_undo
    }

    /// One process's time with the run. `None` means that it died.
    fn live(&mut self, machine: &mut Machine, mut event: Event) -> Option<Outcome> {
        for _ in 0..10_000 {
            let next = machine.next(self.plan, event, self.outside);
            let open = !machine.is_leaving()
                && !machine.state.too_late_to_cancel(self.plan)
                && self.stored.is_some();
            event = match next {
                Next::Finish(outcome) => return Some(outcome),
                Next::Wait(..) => Event::Waited,
                Next::Call(step, phase) => self.call(machine, step, phase)?,
                Next::Record(_) => {
                    let (fails, dies) = (self.fault(16), self.fault(32));
                    if !(fails || dies) || self.rng.bool() {
                        self.store(&machine.state);
                    }
                    (!dies).then_some(if fails {
                        Event::NotRecorded
                    } else {
                        Event::Recorded
                    })?
                }
            };
            self.outside.cancel |= open && self.fault(32);
            self.outside.shutdown |= self.plan.can_pause() && self.fault(48);
        }
        panic!("the run does not end");
    }

    /// Starts the run, and then recovers it until the store is rid of it.
    fn run(&mut self) -> Option<Outcome> {
        let mut reported = self
            .live(&mut Machine::default(), Event::Start)
            .filter(|outcome| *outcome != Outcome::Stuck);
        for _ in 0..1000 {
            let Some(mut state) = self.stored.clone() else {
                assert!(
                    reported.is_none_or(|reported| self.removed_as == Some(reported)),
                    "a report stays true"
                );
                return self.removed_as;
            };
            if state.pause == Some(Pause::SetAside) {
                state.pardon();
            }
            let event = match state.pause {
                Some(Pause::Suspended(_)) if !self.outside.cancel => Event::Woken(Woken::Deadline),
                _ => Event::Recover {
                    mode: any_mode(&mut self.rng),
                    spared: self.fault(8),
                },
            };
            self.outside.shutdown = false;
            reported = reported.or(self
                .live(&mut Machine::new(state), event)
                .filter(|outcome| *outcome != Outcome::Stuck));
        }
        panic!("recovery does not end the run");
    }
}

#[test]
fn every_run_ends_wholly_done_or_wholly_undone() {
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let plan = with_groups_and_checks(any_plan(&mut rng), &mut rng);
        let (mischief, effects, outside) = (
            rng.u32(..16),
            vec![Effect::None; plan.steps.len()],
            Outside::default(),
        );
        let mut world = World {
            plan: &plan,
            rng,
            mischief,
            effects,
            posted: false,
            irreversible: false,
            outside,
            stored: None,
            removed_as: None,
        };
        let verdict = crate::error::catch(|| match world.run() {
            Some(Outcome::Success) => assert!(!world.outside.cancel, "an accepted cancel is kept"),
            _ => {
                assert_eq!(
                    (0..plan.steps.len()).find(|step| world.stands(*step)),
                    None,
                    "all is undone"
                );
                assert!(
                    !world.posted && !world.irreversible,
                    "only a success has posts, or passes a point of no return"
                );
            }
        });
        assert!(verdict.is_ok(), "seed {seed}");
    }
}
