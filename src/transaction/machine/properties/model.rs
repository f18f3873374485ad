//! The machine makes the same calls as a plain interpreter of the rules.

use std::collections::HashMap;

use fastrand::Rng;

use super::super::{Ask, Event, Machine, Next, Outside, Pause, Plan, Return};
use super::{any_mode, any_plan, seeds, through_store};
use crate::transaction::Phase::{self, Action, Post, Undo};
use crate::{Outcome, Recovery};

/// What a call does. Both sides draw from equal generators, so they agree while their calls do.
enum Does {
    Return(Return),
    Die(Recovery),
}

struct World {
    rng: Rng,
    steps: usize,
    /// Each call with the generation of its idempotency key.
    calls: Vec<(Phase, usize, u32)>,
}

impl World {
    fn call(&mut self, phase: Phase, step: usize, generation: u32) -> Does {
        self.calls.push((phase, step, generation));
        let rng = &mut self.rng;
        Does::Return(match (rng.u32(..24), phase) {
            _ if self.calls.len() > 100 => Return::Done(None),
            (0..4, _) => return Does::Die(any_mode(rng)),
            (4..7, _) => Return::Failed {
                permanent: rng.bool(),
                nothing_happened: rng.bool(),
            },
            (7, Action) => Return::Done(Some(Ask::Cancel)),
            (8 | 9, Action) => Return::Done(Some(Ask::Back(rng.usize(..self.steps)))),
            (10 | 11, Action) => Return::Done(Some(Ask::Forward(rng.usize(..self.steps)))),
            _ => Return::Done(None),
        })
    }
}

fn run_machine(plan: &Plan, world: &mut World) -> Outcome {
    let (mut machine, mut event, mut stored) = (Machine::default(), Event::Start, None);
    loop {
        event = match machine.next(plan, event, Outside::default()) {
            Next::Record(_) => {
                stored = machine
                    .state
                    .outcome()
                    .is_none()
                    .then(|| through_store(&machine.state, plan));
                Event::Recorded
            }
            Next::Wait(..) => Event::Waited,
            Next::Call(step, phase) => {
                match world.call(phase, step, machine.state.generation_of(step)) {
                    Does::Return(returned) => Event::Returned(returned),
                    Does::Die(mode) => {
                        machine = Machine::new(stored.clone().unwrap());
                        Event::Recover {
                            mode,
                            spared: false,
                        }
                    }
                }
            }
            Next::Finish(outcome) => {
                let kept = stored.is_some_and(|state| {
                    matches!(state.pause, Some(Pause::Stuck | Pause::SetAside))
                });
                assert_eq!(kept, outcome == Outcome::Stuck);
                return outcome;
            }
        };
    }
}

/// The rules, with the call stack for a state. An `Err` is the run's outcome.
struct Model<'a> {
    plan: &'a Plan,
    world: &'a mut World,
    /// Each step that stands, and whether it finished.
    stack: Vec<(usize, bool)>,
    deaths: HashMap<(Phase, usize), u32>,
    generations: Vec<u32>,
    back_to: usize,
    moves: u32,
    committed: bool,
    recovered: bool,
}

impl Model<'_> {
    fn run(&mut self) -> Outcome {
        let mut step = 0;
        while step < self.plan.steps.len() {
            match self.action(step) {
                Ok(next) => step = next,
                Err(outcome) => return outcome,
            }
        }
        self.posts()
    }

    fn may_retry(&self, phase: Phase, step: usize, permanent: bool, failures: &mut u32) -> bool {
        *failures += 1;
        !permanent && self.plan.steps[step].retry[phase.slot()].allows(*failures)
    }

    /// Counts a death, and says whether that was one too many.
    fn die(&mut self, phase: Phase, step: usize, extra: u32) -> bool {
        self.recovered = true;
        let deaths = self.deaths.entry((phase, step)).or_default();
        *deaths += 1;
        *deaths + extra >= self.plan.most_deaths
    }

    /// Runs one action to its end, and gives the next step.
    fn action(&mut self, step: usize) -> Result<usize, Outcome> {
        let (traits, mut failures, mut touched) = (&self.plan.steps[step], 0, false);
        let (down_to, ending) = loop {
            if self.recovered && traits.not_run_on_recovered {
                self.stack.extend(touched.then_some((step, false)));
                return Ok(step + 1);
            }
            let does = self.world.call(Action, step, self.generations[step]);
            touched |= !matches!(
                does,
                Does::Return(Return::Failed {
                    nothing_happened: true,
                    ..
                })
            );
            match does {
                Does::Return(Return::Failed { permanent, .. })
                    if self.may_retry(Action, step, permanent, &mut failures) => {}
                Does::Return(Return::Done(None)) => return Ok(self.finish(step, step + 1)),
                Does::Return(Return::Done(Some(ask))) => match ask {
                    Ask::Forward(to) if to > step => return Ok(self.finish(step, to)),
                    Ask::Cancel if self.committed => return Ok(self.finish(step, step + 1)),
                    Ask::Cancel => break (0, Some(Outcome::Cancelled)),
                    Ask::Back(to)
                        if to <= step && !self.committed && self.moves < self.plan.most_moves =>
                    {
                        (self.moves, self.back_to) = (self.moves + 1, to);
                        self.deaths.remove(&(Action, step));
                        break (to, None);
                    }
                    _ => break (0, Some(Outcome::Failed)),
                },
                Does::Return(_) => break (0, Some(Outcome::Failed)),
                Does::Die(mode) => {
                    self.committed |= traits.no_return;
                    match mode {
                        _ if self.die(Action, step, 0) => break (0, Some(Outcome::Failed)),
                        Recovery::Undo if !self.committed => break (0, Some(Outcome::Cancelled)),
                        Recovery::Restart if !self.committed => break (0, None),
                        _ if traits.undo_on_recover => {
                            let flagged =
                                self.stack.iter().rev().take_while(|(below, ..)| {
                                    self.plan.steps[*below].undo_on_recover
                                });
                            break (flagged.last().map_or(step, |(lowest, ..)| *lowest), None);
                        }
                        _ => {}
                    }
                }
            }
        };
        if self.committed && ending.is_some() {
            return Err(Outcome::Stuck);
        }
        self.stack.extend(touched.then_some((step, false)));
        self.undo(down_to, ending)
    }

    fn finish(&mut self, step: usize, next: usize) -> usize {
        self.deaths.remove(&(Action, step));
        self.stack.push((step, true));
        self.committed |= self.plan.steps[step].no_return;
        next
    }

    fn undo(&mut self, mut down_to: usize, mut ending: Option<Outcome>) -> Result<usize, Outcome> {
        while let Some((step, _)) = self.stack.pop_if(|(step, ..)| *step >= down_to) {
            let mut failures = 0;
            while self.plan.steps[step].has_undo {
                match self.world.call(Undo, step, self.generations[step]) {
                    Does::Return(Return::Done(_)) => break,
                    Does::Return(Return::Failed { permanent, .. })
                        if self.may_retry(Undo, step, permanent, &mut failures) => {}
                    Does::Die(mode) if !self.die(Undo, step, 0) => {
                        if mode != Recovery::Continue && ending.is_none() && !self.committed {
                            (down_to, ending) =
                                (0, (mode == Recovery::Undo).then_some(Outcome::Cancelled));
                        }
                    }
                    _ => return Err(Outcome::Stuck),
                }
            }
            self.deaths.remove(&(Undo, step));
            self.generations[step] +=
                u32::from(self.plan.steps[step].has_undo || step >= self.back_to);
        }
        self.back_to = usize::MAX;
        ending.map_or(Ok(down_to), Err)
    }

    fn posts(&mut self) -> Outcome {
        let posts: Vec<_> = self
            .stack
            .iter()
            .filter(|(step, finished)| *finished && self.plan.steps[*step].has_post)
            .copied()
            .collect();
        // A first run records only its first post, and retries. A death among those counts for all.
        let (mut index, mut failures, mut recorded, mut shared_deaths) = (0, 0, (0, 0), 0);
        while let Some(&(step, _)) = posts.get(index) {
            match self.world.call(Post, step, self.generations[step]) {
                Does::Return(Return::Failed { permanent, .. })
                    if self.may_retry(Post, step, permanent, &mut failures) =>
                {
                    recorded = (index, failures);
                }
                Does::Return(_) => (index, failures) = (index + 1, 0),
                Does::Die(_) if !self.recovered && self.plan.most_deaths > 1 => {
                    (self.recovered, shared_deaths, (index, failures)) = (true, 1, recorded);
                }
                Does::Die(_) if self.die(Post, step, shared_deaths) => return Outcome::Stuck,
                Does::Die(_) => {}
            }
        }
        Outcome::Success
    }
}

#[test]
fn the_machine_makes_the_calls_that_the_rules_prescribe() {
    let mut outcomes = std::collections::HashSet::new();
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let plan = any_plan(&mut rng);
        let [mut real, mut ideal] = [(); 2].map(|()| World {
            rng: rng.clone(),
            steps: plan.steps.len(),
            calls: Vec::new(),
        });
        let outcome = run_machine(&plan, &mut real);
        let (stack, deaths) = Default::default();
        let mut model = Model {
            plan: &plan,
            world: &mut ideal,
            stack,
            deaths,
            generations: vec![0; plan.steps.len()],
            back_to: usize::MAX,
            moves: 0,
            committed: false,
            recovered: false,
        };
        assert_eq!(
            (outcome, &real.calls),
            (model.run(), &ideal.calls),
            "seed {seed}"
        );
        outcomes.insert(outcome);
    }
    assert_eq!(outcomes.len(), 4);
}
