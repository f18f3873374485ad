//! The order of stored jobs, in memory. It is pure, and holds no payloads.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::store::queue::{Job, Priority, Standing, Want};

#[derive(Default)]
pub(super) struct Index {
    jobs: BTreeMap<u64, Brief>,
    /// Of the jobs that have any.
    keys: HashMap<u64, Keys>,
    kind_numbers: HashMap<Arc<str>, u32>,
    kinds: Vec<OfKind>,
    lines: HashMap<Arc<str>, Line>,
}

/// What order depends on.
#[derive(Clone, Copy)]
struct Brief {
    due: u64,
    kind: u32,
    priority: Priority,
    standing: Standing,
    paused: bool,
    dormant: bool,
}

#[derive(Clone, Default)]
struct Keys {
    unique: Option<Arc<str>>,
    serial: Option<Arc<str>>,
    /// It keeps its turn in its line, as if it still ran.
    interrupted: bool,
}

#[derive(Default)]
struct OfKind {
    /// By priority, the due time and id of each job that waits for nothing else.
    ready: [BTreeSet<(u64, u64)>; 3],
    /// The same of the dormant jobs that are not paused.
    dormant: BTreeSet<(u64, u64)>,
    /// How many jobs are running, or waiting and neither paused nor dormant.
    awaited: usize,
    uniques: HashMap<Arc<str>, u64>,
}

/// The jobs with one serial key that have not failed.
#[derive(Default)]
struct Line {
    members: BTreeSet<u64>,
    running: Option<u64>,
}

impl Line {
    fn turn(&self) -> Option<u64> {
        self.running.or(self.members.first().copied())
    }
}

impl Brief {
    fn is_waiting(&self) -> bool {
        self.standing == Standing::Waiting && !self.paused
    }

    fn is_awaited(&self) -> bool {
        self.standing == Standing::Running || (self.is_waiting() && !self.dormant)
    }
}

impl Index {
    pub fn contains(&self, id: u64) -> bool {
        self.jobs.contains_key(&id)
    }

    /// The job that holds this job's unique key.
    pub fn holder(&self, job: &Job) -> Option<u64> {
        let uniques = &self.of_kind(&job.kind)?.uniques;
        uniques.get(job.unique.as_ref()?).copied()
    }

    /// Adds a job, or takes in its changes.
    pub fn put(&mut self, job: &Job) {
        let brief = Brief {
            due: job.due,
            kind: self.number_of(&job.kind),
            priority: job.priority,
            standing: job.standing,
            paused: job.paused,
            dormant: job.dormant,
        };
        if let Some(before) = self.jobs.insert(job.id, brief) {
            self.leave(job.id, &before);
        }
        let (unique, serial) = (job.unique.clone(), job.serial.clone());
        let interrupted = job.interruptions > 0;
        match unique.is_some() || serial.is_some() {
            true => self.keys.insert(
                job.id,
                Keys {
                    unique,
                    serial,
                    interrupted,
                },
            ),
            false => self.keys.remove(&job.id),
        };
        self.enter(job.id, &brief);
    }

    /// Puts the job, or removes it if there is none.
    pub fn set(&mut self, id: u64, job: Option<&Job>) {
        match job {
            Some(job) => self.put(job),
            None => self.remove(id),
        }
    }

    pub fn set_standing(&mut self, id: u64, standing: Standing) {
        if let Some(brief) = self.jobs.get_mut(&id) {
            let before = *brief;
            brief.standing = standing;
            let after = *brief;
            self.leave(id, &before);
            self.enter(id, &after);
        }
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(before) = self.jobs.remove(&id) {
            self.leave(id, &before);
            self.keys.remove(&id);
        }
    }

    /// Up to `most` ids above `after`, lowest first.
    pub fn ids(&self, after: u64, most: usize) -> Vec<u64> {
        let later = self.jobs.range(after.saturating_add(1)..);
        later.map(|(id, _)| *id).take(most).collect()
    }

    /// The ids of the jobs to lease, best first.
    pub fn pick(&self, want: &Want) -> Vec<u64> {
        let mut picked = Vec::new();
        for (kind, most) in &want.kinds {
            let ready = self.of_kind(kind).into_iter().flat_map(|kind| &kind.ready);
            let due = ready.enumerate().flat_map(|(priority, ready)| {
                let due = ready.range(..=(want.now, u64::MAX));
                due.map(move |job| (priority, *job))
            });
            picked.extend(due.take(want.most.min(*most)));
        }
        picked.sort_unstable();
        let ids = picked.into_iter().map(|(_, (_, id))| id);
        ids.take(want.most).collect()
    }

    pub fn next_due(&self, want: &Want) -> Option<u64> {
        let kinds = want.kinds.iter().filter_map(|(kind, _)| self.of_kind(kind));
        let ready = kinds.flat_map(|kind| &kind.ready);
        let later = ready.filter_map(|ready| ready.range((want.now, u64::MAX)..).next());
        later.map(|(due, _)| *due).min()
    }

    pub fn is_busy(&self, kind: &str, now: u64) -> bool {
        self.of_kind(kind).is_some_and(|kind| {
            kind.awaited > 0 || kind.dormant.first().is_some_and(|(due, _)| *due <= now)
        })
    }

    fn of_kind(&self, name: &str) -> Option<&OfKind> {
        Some(&self.kinds[*self.kind_numbers.get(name)? as usize])
    }

    fn number_of(&mut self, name: &Arc<str>) -> u32 {
        *self.kind_numbers.entry(name.clone()).or_insert_with(|| {
            self.kinds.push(OfKind::default());
            self.kinds.len() as u32 - 1
        })
    }

    /// A job that has failed is in no line.
    fn keys_of(&self, id: u64, brief: &Brief) -> Keys {
        let mut keys = self.keys.get(&id).cloned().unwrap_or_default();
        keys.serial.take_if(|_| brief.standing == Standing::Failed);
        keys
    }

    fn enter(&mut self, id: u64, brief: &Brief) {
        let Keys {
            unique,
            serial,
            interrupted,
        } = self.keys_of(id, brief);
        let kind = &mut self.kinds[brief.kind as usize];
        kind.awaited += usize::from(brief.is_awaited());
        if let Some(unique) = unique {
            kind.uniques.entry(unique).or_insert(id);
        }
        if brief.is_waiting() && brief.dormant {
            kind.dormant.insert((brief.due, id));
        }
        if let Some(key) = &serial {
            self.change_line(key, |line| {
                line.members.insert(id);
                if brief.standing == Standing::Running {
                    line.running = Some(id);
                } else if interrupted {
                    line.running.get_or_insert(id);
                }
            });
        } else if brief.is_waiting() {
            kind.ready[brief.priority as usize].insert((brief.due, id));
        }
    }

    fn leave(&mut self, id: u64, brief: &Brief) {
        let Keys { unique, serial, .. } = self.keys_of(id, brief);
        let kind = &mut self.kinds[brief.kind as usize];
        kind.awaited -= usize::from(brief.is_awaited());
        if let Some(unique) = unique.filter(|key| kind.uniques.get(key) == Some(&id)) {
            kind.uniques.remove(&unique);
        }
        if brief.is_waiting() {
            kind.dormant.remove(&(brief.due, id));
            kind.ready[brief.priority as usize].remove(&(brief.due, id));
        }
        if let Some(key) = &serial {
            self.change_line(key, |line| {
                line.members.remove(&id);
                line.running.take_if(|running| *running == id);
            });
        }
    }

    /// Keeps it so that of a line's jobs only the one whose turn it is can be ready.
    fn change_line(&mut self, key: &Arc<str>, change: impl FnOnce(&mut Line)) {
        let line = self.lines.entry(key.clone()).or_default();
        let before = line.turn();
        change(line);
        let after = line.turn();
        if after.is_none() {
            self.lines.remove(key);
        }
        for (id, has_turn) in [(before, false), (after, true)] {
            let Some((id, brief)) = id.and_then(|id| self.jobs.get_key_value(&id)) else {
                continue;
            };
            let ready = &mut self.kinds[brief.kind as usize].ready[brief.priority as usize];
            if has_turn && brief.is_waiting() {
                ready.insert((brief.due, *id));
            } else {
                ready.remove(&(brief.due, *id));
            }
        }
    }
}
