//! Where a run stands: the part of the machine that is stored.
//!
//! Steps are positions in the list of ids that is stored beside this, so a record's size does not
//! grow with the number of steps behind it. These names are the stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::text::is_default;
use crate::transaction::{Outcome, Phase};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct State {
    pub at: At,
    /// The steps that have run and are not undone, in order. Gaps are skipped steps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ran: Vec<Span>,
    /// The steps that this record announces, if several.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<(usize, usize)>,
    /// Why no code is running. Without it, a record that is found unclaimed tells of a death.
    #[serde(skip_serializing_if = "is_default")]
    pub pause: Option<Pause>,
    /// Whether an earlier attempt of the current action may have had an effect.
    #[serde(skip_serializing_if = "is_default")]
    pub touched: bool,
    /// Whether it may even have finished, and no check has said otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub unsure: bool,
    /// How often each step has been undone to run again, which goes into its idempotency key. An
    /// entry gives the count for the steps from its position up to the next entry's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generations: Vec<(usize, u32)>,
    /// The target of the `go_back` that is under way.
    #[serde(skip_serializing_if = "is_default")]
    pub back_to: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub moves: u32,
    /// Failed attempts at the current action, undo or post.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deaths: Vec<(usize, Phase, u32)>,
    /// A death among posts that were not recorded one by one. It counts against each of them.
    #[serde(skip_serializing_if = "is_default")]
    pub died_in_posts: bool,
    /// Whether the point of no return is behind.
    #[serde(skip_serializing_if = "is_default")]
    pub committed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub recovered: bool,
    /// What ended the current step's suspension.
    #[serde(skip_serializing_if = "is_default")]
    pub woken: Option<Woken>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Note>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum At {
    Action(usize),
    /// Undoing the last step of `ran`, and so on to `down_to`.
    Undo {
        down_to: usize,
        then: Then,
    },
    Post(usize),
    Ended(Outcome),
}

impl Default for At {
    fn default() -> Self {
        Self::Action(0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Then {
    Fail,
    Cancel,
    Resume,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Pause {
    /// Between two attempts.
    Backoff,
    Shutdown,
    /// Until an input comes, or this wall time.
    Suspended(u64),
    /// Until the next recovery.
    Stuck,
    /// Until an explicit retry.
    SetAside,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Woken {
    Input(String),
    Deadline,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Span {
    pub from: usize,
    pub to: usize,
    /// Begun but not finished: these steps have an undo coming, and no post.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

/// An error, as much of it as outlives the process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Note {
    pub step: Option<String>,
    pub phase: Phase,
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub permanent: bool,
}

impl State {
    pub(super) fn push(&mut self, steps: Range<usize>, partial: bool) {
        match self.ran.last_mut() {
            Some(last) if (last.to, last.partial) == (steps.start, partial) => last.to = steps.end,
            _ => self.ran.push(Span {
                from: steps.start,
                to: steps.end,
                partial,
            }),
        }
    }

    pub(super) fn pop(&mut self) {
        if let Some(last) = self.ran.last_mut() {
            last.to -= 1;
            if last.to == last.from {
                self.ran.pop();
            }
        }
    }

    /// The last step that has run and is not undone.
    pub fn top(&self) -> Option<usize> {
        self.ran.last().map(|span| span.to - 1)
    }

    /// The steps of `ran` from `first` on, each with its span.
    pub(super) fn ran_from(&self, first: usize) -> impl DoubleEndedIterator<Item = (usize, &Span)> {
        let spans = &self.ran[self.ran.partition_point(|span| span.to <= first)..];
        spans
            .iter()
            .flat_map(move |span| (span.from.max(first)..span.to).map(move |step| (step, span)))
    }

    /// Whether `step` has begun without finishing.
    pub fn is_partial(&self, step: usize) -> bool {
        self.ran_from(step)
            .next()
            .is_some_and(|(_, span)| span.partial)
    }

    pub fn generation_of(&self, step: usize) -> u32 {
        let entry = self.generations.iter().rfind(|(from, _)| *from <= step);
        entry.map_or(0, |(_, generation)| *generation)
    }

    /// Gives `step` a new idempotency key.
    pub(super) fn renew(&mut self, step: usize) {
        let entries = [
            (step, self.generation_of(step).wrapping_add(1)),
            (step + 1, self.generation_of(step + 1)),
        ];
        let [start, end] = [step, step + 2]
            .map(|bound| self.generations.partition_point(|(from, _)| *from < bound));
        self.generations.splice(start..end.max(start), entries);
        self.generations.dedup_by_key(|(_, generation)| *generation);
    }

    /// The step and phase that the run is in.
    pub fn place(&self) -> Option<(usize, Phase)> {
        match self.at {
            At::Action(step) => Some((step, Phase::Action)),
            At::Undo { .. } => Some((self.top()?, Phase::Undo)),
            At::Post(step) => Some((step, Phase::Post)),
            At::Ended(_) => None,
        }
    }

    /// The outcome, once the run has one.
    pub fn outcome(&self) -> Option<Outcome> {
        if let At::Ended(outcome) = self.at {
            Some(outcome)
        } else {
            None
        }
    }

    /// The number of steps behind a run that has only gone forward, one attempt at a time.
    pub fn untroubled_progress(&self) -> Option<usize> {
        let troubled = self.recovered || self.touched || self.attempts > 0 || self.moves > 0;
        let forward = matches!(self.at, At::Action(_) | At::Post(_)) && self.pause.is_none();
        (forward && !troubled && self.ran.len() <= 1 && self.woken.is_none())
            .then(|| self.top().map_or(0, |top| top + 1))
    }

    pub fn is_cancelling(&self) -> bool {
        matches!(self.at, At::Undo { then, .. } if then == Then::Cancel)
    }

    pub fn will_resume(&self) -> bool {
        matches!(self.at, At::Undo { then, .. } if then == Then::Resume)
    }

    /// How often the process has died in the current place.
    pub fn deaths_here(&self) -> u32 {
        let here = self
            .deaths
            .iter()
            .find(|(step, phase, _)| Some((*step, *phase)) == self.blamed());
        here.map_or(0, |(.., count)| *count)
            .saturating_add(self.died_in_posts.into())
    }

    pub(super) fn count_death(&mut self) {
        let Some((step, phase)) = self.blamed() else {
            return;
        };
        match self
            .deaths
            .iter_mut()
            .find(|entry| (entry.0, entry.1) == (step, phase))
        {
            Some((.., count)) => *count = count.saturating_add(1),
            None => self.deaths.push((step, phase, 1)),
        }
    }

    /// The current place has made progress, so its deaths no longer count.
    pub(super) fn forgive(&mut self) {
        let blamed = self.blamed();
        self.deaths
            .retain(|(step, phase, _)| Some((*step, *phase)) != blamed);
    }

    /// A group dies as one, under the name of its first step.
    fn blamed(&self) -> Option<(usize, Phase)> {
        self.group
            .map(|(first, _)| (first, Phase::Action))
            .or(self.place())
    }

    /// Lets the next recovery try again, whatever has happened so far.
    pub fn pardon(&mut self) {
        self.deaths.clear();
        self.died_in_posts = false;
        if self.pause == Some(Pause::SetAside) {
            self.pause = Some(Pause::Stuck);
            // Posts' errors outlast a recovery, and the last is the one that set the run aside.
            if matches!(self.at, At::Post(_)) {
                self.errors.pop();
            }
        }
    }

    /// How many steps, counted from the first, the run depends on. `None` if the state is not one
    /// that the machine can have written.
    pub fn reach(&self) -> Option<usize> {
        let ran = self.ran.iter().try_fold(0, |end, span| {
            (end <= span.from && span.from < span.to).then_some(span.to)
        })?;
        match (self.at, self.group) {
            (At::Action(step), Some((from, to))) => {
                (ran <= step && (from..to).contains(&step)).then_some(to)
            }
            (At::Action(step), None) => {
                let begun = self.touched || self.pause.is_none();
                step.checked_add(begun.into()).filter(|_| ran <= step)
            }
            (At::Undo { down_to, .. }, None) => Some(ran.max(down_to)),
            (At::Post(step), None) => (step < ran).then_some(ran),
            (At::Ended(_), _) | (_, Some(_)) => None,
        }
    }
}
