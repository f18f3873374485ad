//! [`Queue`] on the table of jobs.

mod add;
mod exchange;
mod held;
mod read;
mod watch;

use std::sync::{Arc, Weak};
use std::time::Duration;

use postgres::Client;
use uuid::Uuid;

use super::call::{Call, bigint, bytes};
use super::columns::Columns;
use super::line::Line;
use super::link::Failure;
use super::schema::IDENTITY;
use super::session::Sessions;
use super::unavailable;
use super::writer::Writer;
use crate::store::StoreError;
use crate::store::queue::{
    Added, Edit, Enlist, Exchanged, Execution, Job, Queue, Settle, Settlement, Standing, Wake, Want,
};
use crate::sync::atomic::{AtomicUsize, Ordering};
use add::NewJobs;
use exchange::{Outcome, Removals, Returns};
use held::{Entry, Held};
use read::{Reader, Seen};
use watch::Watch;

/// How often an edit starts over because its job changed, before it gives up.
const MOST_CONFLICTS: u32 = 1000;

/// From this many settlements on, recording them beside the next lease is quicker than before it.
const WORTH_A_CONNECTION: usize = 128;

/// A job that was leased longer ago than this may have been paused since, so the server is asked.
const FRESH: Duration = Duration::from_secs(1);

/// Each sort of change has its own line, so that one which waits for a lock stops no other.
pub(super) struct Jobs {
    identity: String,
    reader: Arc<Reader>,
    adds: Writer<NewJobs>,
    removals: Writer<Removals>,
    exchanges: Line,
    edits: Line,
    held: Arc<Held>,
    watch: Arc<Watch>,
    /// How many executions were recorded from here since the history was last pruned.
    unpruned: AtomicUsize,
}

#[derive(Clone)]
struct Name(Arc<str>, Uuid);

impl Name {
    fn bytes(&self) -> Vec<u8> {
        bytes(&self.0)
    }

    /// Stands for this queue and a kind in the indexes. It is stored, so it must never change.
    fn lane(&self, kind: &str) -> i64 {
        let (high, low) = Uuid::new_v5(&self.1, kind.as_bytes()).as_u64_pair();
        (high ^ low).cast_signed()
    }
}

impl Jobs {
    pub fn new(sessions: &Arc<Sessions>, identity: &str, name: &str) -> Self {
        let reader = Arc::new(Reader {
            server: sessions.server.clone(),
            queue: Name(name.into(), Uuid::new_v5(&Uuid::nil(), name.as_bytes())),
        });
        let held = Arc::default();
        Self {
            identity: identity.to_owned(),
            adds: Writer::new(sessions),
            removals: Writer::new(sessions),
            exchanges: Line::new(sessions),
            edits: Line::new(sessions),
            watch: Arc::new(Watch::new(&reader, &held)),
            reader,
            held,
            // Nothing is known of the history yet, so the first exchange prunes it.
            unpruned: AtomicUsize::new(usize::MAX / 2),
        }
    }

    /// Pruning reads the whole history, so it waits until that has grown by a part of its limit.
    fn should_prune(&self, recorded: usize, keep: usize) -> bool {
        let due = self.unpruned.fetch_add(recorded, Ordering::Relaxed) + recorded > keep / 4;
        if due {
            self.unpruned.store(0, Ordering::Relaxed);
        }
        due
    }

    fn settle_and_lease(
        &self,
        settled: &[Settlement],
        want: &Want,
        prune: bool,
    ) -> Result<Exchanged, StoreError> {
        let Outcome {
            session,
            next_due,
            refused,
            leased,
        } = Returns::settling(settled, want.history).send(
            &self.exchanges,
            &self.reader.queue,
            want,
            prune,
        )?;
        self.record(settled, &refused);
        let mut jobs = match leased.is_empty() {
            true => Vec::new(),
            false => self.reader.leased(session.id, leased).inspect_err(|_| {
                session.lose("it could not read the jobs that it leased");
            })?,
        };
        jobs.sort_by_key(|(job, _)| (job.priority, job.due, job.id));
        let leases = self.held.lease(&session, jobs);
        Ok(Exchanged {
            leases,
            refused,
            next_due,
        })
    }

    fn record(&self, settled: &[Settlement], refused: &[u64]) {
        self.held.settle(settled, refused);
        let ends_a_lease = |one: &Settlement| !matches!(one.settle, Settle::Note { .. });
        if settled.iter().any(ends_a_lease) {
            self.watch.tell();
        }
    }

    /// Whether no pause holds a leased job back. A cancel is carried out all the same.
    fn is_let_go(&self, id: u64) -> bool {
        self.reader.halts(id).is_ok_and(|(cancelled, paused)| {
            if cancelled {
                self.held.stop(id);
            }
            cancelled || !paused
        })
    }

    /// Lets leases lapse though their session goes on, or else ends the session.
    fn abandon(&self, leases: Vec<(u64, Entry)>) {
        if leases.is_empty() {
            return;
        }
        leases.iter().for_each(|(_, entry)| entry.stop.stop());
        let returns = Returns::abandoning(leases.iter().map(|(id, entry)| (*id, entry.fence)));
        match returns.send(&self.exchanges, &self.reader.queue, &Want::default(), false) {
            Ok(_) => self.watch.tell(),
            Err(_) => {
                for (_, entry) in leases {
                    entry.session.lose("it could not give jobs back");
                }
            }
        }
    }

    /// Returns `false` if the job has changed since it was seen.
    fn apply(
        &self,
        seen: &Seen,
        job: &Job,
        removal: Option<&Execution>,
    ) -> Result<bool, StoreError> {
        add::checked_size(job)?;
        let removal = removal.map(crate::text::own);
        let running = seen.job.standing == Standing::Running;
        let reply = self.edits.send("edit_job", |call, _| {
            call.with(self.reader.queue.bytes())
                .with(bigint(seen.job.id))
                .with(seen.version.clone())
                .with(running)
                .with(removal.as_deref().map(bytes))
                .with(bigint(job.due))
                .with(bigint(job.interruptions))
                .with(job.priority as i64)
                .with(job.standing == Standing::Failed)
                .with(job.paused)
                .with(job.dormant)
                .with(job.cancelled)
                .with(job.unique.is_some())
                .with(bytes(&job.plan))
                .with(bytes(&job.notes))
                .with(bytes(&job.payload))
        })?;
        let applied = !reply.answer.is_empty();
        let recorded = usize::from(applied && removal.is_some());
        self.unpruned.fetch_add(recorded, Ordering::Relaxed);
        if applied && running && job.cancelled {
            self.held.stop(seen.job.id);
            self.watch.tell_of_cancel();
        } else if applied {
            self.watch.tell();
        }
        Ok(applied)
    }
}

impl Queue for Jobs {
    fn add(&self, jobs: Vec<Job>) -> Result<Vec<Added>, StoreError> {
        let added = self.adds.call(NewJobs::new(&self.reader.queue, jobs)?)?;
        self.watch.tell();
        Ok(added)
    }

    fn add_within(&self, jobs: Vec<Job>, unit: &mut dyn Enlist) -> Result<Vec<Added>, StoreError> {
        let elsewhere = || {
            unavailable(
                "a job can be scheduled in a unit only if the unit is on the PostgreSQL database \
                 of the scheduler's store",
            )
        };
        let client = unit
            .connection()
            .and_then(|any| any.downcast_mut::<Client>());
        let client = client.ok_or_else(elsewhere)?;
        let jobs = [NewJobs::new(&self.reader.queue, jobs)?];
        let call = NewJobs::arguments(&jobs, Call::default());
        let sql = format!(
            "SELECT {{schema}}.insert_jobs({}) FROM {{schema}}.layout WHERE {IDENTITY} = ${}",
            call.placeholders(),
            call.count() + 1,
        );
        let call = call.with(self.identity.clone());
        let rows = call.sql(self.reader.server.in_schema(&sql)).run(client);
        let rows = rows.map_err(|error| match error.code() {
            Some(&postgres::error::SqlState::UNDEFINED_TABLE) => elsewhere(),
            _ => Failure::from(error).error,
        })?;
        let answers: Vec<i64> = Columns::of(rows.first().ok_or_else(elsewhere)?).next()?;
        Ok(answers.into_iter().map(add::added).collect())
    }

    fn committed(&self, _: &[u64]) -> Result<(), StoreError> {
        self.watch.tell();
        Ok(())
    }

    fn import(&self, jobs: Vec<Job>) -> Result<(), StoreError> {
        NewJobs::new(&self.reader.queue, jobs)?.import(&self.edits)?;
        self.watch.tell();
        Ok(())
    }

    fn exchange(&self, settled: &[Settlement], want: &Want) -> Result<Exchanged, StoreError> {
        let executed = settled.iter().filter(|one| one.execution.is_some());
        let prune = self.should_prune(executed.count(), want.history);
        if settled.len() < WORTH_A_CONNECTION || want.most == 0 {
            return self.settle_and_lease(settled, want, prune);
        }
        let (rest, removed) = self.held.split(settled);
        let removals = self.removals.start(Removals {
            queue: self.reader.queue.clone(),
            settled: removed.clone(),
            keep: want.history,
        });
        let exchanged = self.settle_and_lease(&rest, want, prune);
        let refused = removals().inspect_err(|_| {
            // The caller is never told of these leases, so it would never end them.
            let leases = exchanged.iter().flat_map(|exchanged| &exchanged.leases);
            self.abandon(self.held.take(leases.map(|lease| lease.job.id)));
        })?;
        self.record(&removed, &refused);
        exchanged.map(|mut exchanged| {
            exchanged.refused.extend(refused);
            exchanged
        })
    }

    fn holds(&self, id: u64, fence: u64) -> bool {
        let age = || self.held.age(id, fence);
        age().is_some_and(|waited| waited < FRESH || (self.is_let_go(id) && age().is_some()))
    }

    fn edit(&self, id: u64, decide: &mut dyn FnMut(&Job) -> Edit) -> Result<bool, StoreError> {
        for _ in 0..MOST_CONFLICTS {
            let Some(seen) = self.reader.get(id)? else {
                return Ok(false);
            };
            let applied = match decide(&seen.job) {
                Edit::Leave => true,
                Edit::Replace(job) => self.apply(&seen, &job, None)?,
                Edit::Remove(execution) => self.apply(&seen, &Job::default(), Some(&execution))?,
            };
            if applied {
                return Ok(true);
            }
        }
        Err(unavailable(format!(
            "job {id} keeps changing, and was left as it is; try again"
        )))
    }

    fn set_paused(&self, paused: bool) -> Result<(), StoreError> {
        let arguments = |call: Call, _: &_| call.with(self.reader.queue.bytes()).with(paused);
        self.edits.send("pause_queue", arguments)?;
        self.watch.tell();
        Ok(())
    }

    fn get(&self, id: u64) -> Result<Option<Job>, StoreError> {
        Ok(self.reader.get(id)?.map(|seen| seen.job))
    }

    fn list(&self, after: u64, most: usize) -> Result<Vec<Job>, StoreError> {
        self.reader.list(after, most)
    }

    fn history(&self, job: Option<u64>, most: usize) -> Result<Vec<Execution>, StoreError> {
        self.reader.history(job, most)
    }

    fn is_busy(&self, kinds: &[Arc<str>], now: u64) -> Result<bool, StoreError> {
        self.reader.is_busy(kinds, now)
    }

    fn watch(&self, wake: Weak<Wake>) -> Result<(), StoreError> {
        self.watch.start(wake)
    }
}

impl Drop for Jobs {
    fn drop(&mut self) {
        self.abandon(self.held.take(self.held.live().into_iter()));
        self.watch.close();
    }
}
