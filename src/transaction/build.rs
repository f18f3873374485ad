//! Checking a definition, and turning it into an engine.

use std::any::Any;
use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use super::builder::{Options, debug_text, unquoted};
use super::context::lift;
use super::engine::{Code, Engine};
use super::machine::{Plan, Traits};
use super::step::Settings;
use super::storage::{Shelf, Storage, Texts};
use super::{BuildError, Builder, Check, Context, Phase, Step, Transaction};
use crate::clock::{self, Timer};

const MOST_STEPS: usize = 10_000;
const LONGEST_NAME: usize = 256;

impl<D: Send + 'static, I: PartialEq + Debug + Send + Sync + 'static> Builder<D, I> {
    /// The transaction, or the first mistake in its definition.
    pub fn build(self) -> Result<Transaction<D, I>, BuildError> {
        let Self {
            mut steps,
            options,
            mistake,
        } = self;
        mistake.map_or_else(|| check_options(&options, steps.len()), Err)?;
        let ids = id_texts(&steps, &options)?;
        steps
            .iter_mut()
            .for_each(|step| step.settings.volatile |= options.volatile);

        let mut settings: Vec<_> = steps.iter().map(|step| step.settings.clone()).collect();
        settings
            .iter_mut()
            .for_each(|settings| settings.log_time |= options.log_times);
        let plan = Plan {
            steps: traits(&steps),
            durable: options.store.is_some(),
            most_deaths: options.most_deaths,
            most_moves: options.most_moves,
            undo_unless_committed: settings.iter().any(|settings| settings.volatile),
        };
        for ((id, traits), settings) in ids.iter().zip(&plan.steps).zip(&settings) {
            check_step(traits, settings).map_err(|problem| bad_step(id, problem))?;
        }

        let storage = options.store.as_ref().map(|stored| Storage {
            shelf: Shelf::new(stored.store.clone(), &options.name),
            codec: stored.codec,
            version: options.version,
            upgrades: options.upgrades.clone(),
            retention: clock::micros(options.retention),
            texts: Texts::new(options.version, &ids),
        });
        let steps: Arc<[_]> = steps.into();
        let engine = Engine {
            name: options.name.as_str().into(),
            plan,
            ids,
            settings,
            code: code(steps.clone()),
            storage,
            hooks: options.hooks.clone(),
            timer: Timer::new(options.hooks.clock.clone()),
            timed_pool: OnceLock::new(),
            live: Default::default(),
            upkeep: Default::default(),
        };
        Ok(Transaction {
            engine: Arc::new(engine),
            steps,
            options: Arc::new(options),
        })
    }
}

fn check_options<I>(options: &Options<I>, steps: usize) -> Result<(), BuildError> {
    if options.name.trim().is_empty() || options.name.len() > LONGEST_NAME {
        Err(BuildError::BadName)
    } else if steps > MOST_STEPS {
        Err(BuildError::BadOption(
            "a transaction may have at most 10,000 steps",
        ))
    } else if options.most_deaths == 0 {
        Err(BuildError::BadOption("`max_deaths` must be at least 1"))
    } else if options
        .upgrades
        .iter()
        .any(|(from, _)| *from == options.version)
    {
        Err(BuildError::BadOption(
            "`upgrade` is from the transaction's own version; raise `version`",
        ))
    } else {
        Ok(())
    }
}

fn check_step(traits: &Traits, settings: &Settings) -> Result<(), &'static str> {
    if settings
        .timeouts
        .iter()
        .flatten()
        .any(|timeout| timeout.is_zero())
    {
        Err("has a timeout of zero")
    } else if traits.no_return && (traits.group.len() > 1 || traits.undo_on_recover) {
        Err(
            "is a point of no return, so recovery may not undo it: take it out of its group, and drop `undo_on_recover`",
        )
    } else if traits.not_run_on_recovered && traits.group.len() > 1 {
        Err("is in a group, which recovery undoes and runs again: drop `not_run_on_recovered`")
    } else {
        Ok(())
    }
}

fn bad_step(step: &str, problem: impl Into<String>) -> BuildError {
    BuildError::BadStep {
        step: step.to_owned(),
        problem: problem.into(),
    }
}

fn id_texts<D, I: PartialEq + Debug>(
    steps: &[Step<D, I>],
    options: &Options<I>,
) -> Result<Arc<[Arc<str>]>, BuildError> {
    let mut seen = HashSet::new();
    let text = |(index, step): (usize, &Step<D, I>)| {
        let text: Arc<str> = match options
            .store
            .as_ref()
            .map(|stored| (stored.id_text)(&step.id))
        {
            None => debug_text(&step.id).into(),
            Some(Ok(text)) => unquoted(text).into(),
            Some(Err(error)) => {
                return Err(bad_step(
                    &debug_text(&step.id),
                    format!("has an id that cannot be stored: {error}"),
                ));
            }
        };
        let same_text = options.store.is_some() && !seen.insert(text.clone());
        if same_text || steps[..index].iter().any(|earlier| *earlier.id == *step.id) {
            return Err(BuildError::DuplicateId(text.to_string()));
        }
        Ok(text)
    };
    steps.iter().enumerate().map(text).collect()
}

fn traits<D, I>(steps: &[Step<D, I>]) -> Vec<Traits> {
    let mut all = Vec::with_capacity(steps.len());
    for members in
        steps.chunk_by(|a, b| a.settings.group.is_some() && a.settings.group == b.settings.group)
    {
        let group = all.len()..all.len() + members.len();
        all.extend(members.iter().map(|step| {
            let [has_undo, has_post, has_check] = [Phase::Undo, Phase::Post, Phase::Check]
                .map(|phase| step.bodies[phase as usize].is_some());
            Traits {
                has_undo,
                has_post,
                has_check,
                group: group.clone(),
                ..step.settings.traits
            }
        }));
    }
    all
}

fn code<D: 'static, I: PartialEq + Debug + Send + Sync + 'static>(
    steps: Arc<[Step<D, I>]>,
) -> Code {
    Box::new(move |index, phase, data, run| {
        let step = &steps[index];
        let Some(body) = &step.bodies[phase as usize] else {
            return Ok(Check::Done);
        };
        let find = |id: &I| {
            steps
                .iter()
                .position(|step| *step.id == *id)
                .ok_or_else(|| debug_text(id))
        };
        let lift =
            lift(|data: &mut dyn Any| data.downcast_mut::<D>().expect("the transaction's data"));
        body(
            lift(data),
            &mut Context {
                run,
                id: &step.id,
                find: &find,
                lift: &lift,
                merged: false,
            },
        )
    })
}
