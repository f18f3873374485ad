//! Changes to jobs that are stored already: leases, settlements and edits.

use foldhash::HashMap;

use super::codec::Codec;
use super::history::Pages;
use super::{Owned, RecordQueue, unleased};
use crate::StopToken;
use crate::store::queue::{
    Edit, Exchanged, Execution, Job, Lease, Settle, Settlement, Standing, Want,
};
use crate::store::{Change, Reason, StoreError, Write};

pub(super) struct Leasing {
    leased: HashMap<u64, Lease>,
    fences: u64,
    pages: Pages,
    /// The length of the history that the scheduler last asked for.
    keep: usize,
    pub paused: bool,
}

/// One batch in the making.
struct Round<'a> {
    queue: &'a RecordQueue,
    owned: &'a Owned,
    codec: Codec,
    batch: Vec<Write>,
}

impl<'a> Round<'a> {
    fn new(queue: &'a RecordQueue, owned: &'a Owned) -> Self {
        Self {
            queue,
            owned,
            codec: Codec::new(),
            batch: Vec::new(),
        }
    }

    fn push(&mut self, id: u64, change: Change, reason: Reason) {
        self.batch
            .push(Write::new(self.queue.key(id), change, reason));
    }

    fn update(&mut self, job: &Job, reason: Reason) {
        let change = self.codec.update(job);
        self.push(job.id, change, reason);
    }
}

/// What is stored after a settlement.
fn settle(job: &Job, settle: &Settle) -> Option<Job> {
    let changed = |standing, notes: &_| Job {
        standing,
        notes: Clone::clone(notes),
        ..job.clone()
    };
    Some(match settle {
        Settle::Remove => return None,
        Settle::Release => changed(Standing::Waiting, &job.notes),
        Settle::Note { notes } => changed(Standing::Running, notes),
        Settle::Fail { notes } => Job {
            unique: None,
            interruptions: 0,
            ..changed(Standing::Failed, notes)
        },
        Settle::Again {
            due,
            priority,
            dormant,
            notes,
        } => Job {
            due: if job.cancelled { 0 } else { *due },
            priority: *priority,
            dormant: *dormant,
            interruptions: 0,
            ..changed(Standing::Waiting, notes)
        },
    })
}

impl Leasing {
    pub fn new(pages: Pages, paused: bool) -> Self {
        Self {
            leased: HashMap::default(),
            fences: 0,
            pages,
            keep: usize::MAX,
            paused,
        }
    }

    pub fn exchange(
        &mut self,
        queue: &RecordQueue,
        owned: &Owned,
        settled: &[Settlement],
        want: &Want,
    ) -> Result<Exchanged, StoreError> {
        self.keep = want.history;
        let (settled, refused): (Vec<_>, Vec<_>) = settled.iter().partition(|settlement| {
            let lease = self.leased.get(&settlement.id);
            lease.is_some_and(|lease| lease.fence == settlement.fence)
        });
        let after = |it: &&Settlement| (it.id, settle(&self.leased[&it.id].job, &it.settle));
        let after: Vec<_> = settled.iter().map(after).collect();
        let executions = settled.iter().filter_map(|it| it.execution.as_ref());

        // The index changes first, so that the next job of a serial key is leased in the same sync.
        let mut index = owned.index.lock();
        after
            .iter()
            .for_each(|(id, job)| index.set(*id, job.as_ref()));
        let picked = if self.paused {
            Vec::new()
        } else {
            index.pick(want)
        };
        picked
            .iter()
            .for_each(|id| index.set_standing(*id, Standing::Running));
        drop(index);
        let round = Round::new(queue, owned);
        let written = self.write(round, &after, &picked, &executions.collect::<Vec<_>>());
        let mut index = owned.index.lock();
        let started = written.inspect_err(|_| {
            picked
                .iter()
                .for_each(|id| index.set_standing(*id, Standing::Waiting));
            after
                .iter()
                .for_each(|(id, _)| index.put(&self.leased[id].job));
        })?;
        let next_due = index.next_due(want);
        drop(index);
        let mut orphans = owned.orphans.lock();
        if !orphans.is_empty() {
            picked.iter().for_each(|id| _ = orphans.remove(id));
        }
        drop(orphans);

        for (id, job) in after {
            let noted = job.filter(|job| job.standing == Standing::Running);
            if let (Some(lease), Some(job)) = (self.leased.remove(&id), noted) {
                self.leased.insert(id, Lease { job, ..lease });
            }
        }
        Ok(Exchanged {
            leases: started.into_iter().map(|job| self.lease(job)).collect(),
            refused: refused.iter().map(|settlement| settlement.id).collect(),
            next_due,
        })
    }

    /// Writes the settled jobs and marks the picked ones as running, which it returns.
    fn write(
        &mut self,
        mut round: Round,
        settled: &[(u64, Option<Job>)],
        picked: &[u64],
        executions: &[&Execution],
    ) -> Result<Vec<Job>, StoreError> {
        let mut waiting = HashMap::default();
        for (id, job) in settled {
            let Some(job) = job else {
                round.push(*id, Change::Remove, Reason::End);
                continue;
            };
            let running = job.standing == Standing::Running;
            round.update(job, if running { Reason::Step } else { Reason::Halt });
            waiting.insert(*id, job);
        }
        let mut started = Vec::with_capacity(picked.len());
        for id in picked {
            let job = match waiting.get(id) {
                Some(job) => Some(Job::clone(job)),
                None => round.queue.read(*id, &mut round.codec)?.map(unleased),
            };
            match job {
                Some(mut job) if job.standing == Standing::Waiting => {
                    job.standing = Standing::Running;
                    round.update(&job, Reason::Step);
                    started.push(job);
                }
                // A write that reported an error took effect after all.
                other => round.owned.index.lock().set(*id, other.as_ref()),
            }
        }
        self.finish(round, executions)?;
        Ok(started)
    }

    fn finish(&mut self, mut round: Round, executions: &[&Execution]) -> Result<(), StoreError> {
        let turned = self.pages.append(executions, self.keep, &mut round.batch);
        round.queue.write(round.batch)?;
        self.pages.commit(turned);
        Ok(())
    }

    fn lease(&mut self, job: Job) -> Lease {
        self.fences += 1;
        let (fence, stop) = (self.fences, StopToken::new());
        let kept = Lease {
            job: job.clone(),
            fence,
            stop: stop.clone(),
        };
        self.leased.insert(job.id, kept);
        Lease { job, fence, stop }
    }

    pub fn edit(
        &mut self,
        queue: &RecordQueue,
        owned: &Owned,
        id: u64,
        decide: &mut dyn FnMut(&Job) -> Edit,
    ) -> Result<bool, StoreError> {
        let mut round = Round::new(queue, owned);
        let indexed = owned.index.lock().contains(id);
        let before = match self.leased.get(&id) {
            Some(lease) => Some(lease.job.clone()),
            None if indexed => queue.read(id, &mut round.codec)?.map(unleased),
            None => None,
        };
        let Some(before) = before else {
            // A removal that reported an error may have taken effect after all.
            if indexed {
                owned.index.lock().remove(id);
            }
            return Ok(false);
        };
        match decide(&before) {
            Edit::Leave => {}
            Edit::Remove(execution) => {
                round.push(id, Change::Remove, Reason::End);
                self.finish(round, &[&execution])?;
                owned.index.lock().remove(id);
            }
            Edit::Replace(job) => {
                let change = match job.payload == before.payload {
                    true => round.codec.update(&job),
                    false => round.codec.put(&job),
                };
                round.push(id, change, Reason::Signal);
                self.finish(round, &[])?;
                owned.index.lock().put(&job);
                if let Some(lease) = self.leased.get_mut(&id) {
                    if job.cancelled {
                        lease.stop.stop();
                    }
                    lease.job = job;
                }
            }
        }
        Ok(true)
    }
}
