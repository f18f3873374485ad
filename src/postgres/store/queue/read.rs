//! The queue's queries. None of them writes.

use std::sync::Arc;

use postgres::Row;

use super::super::call::{Call, bigint};
use super::super::columns::{Columns, Text};
use super::super::server::Server;
use super::Name;
use crate::store::StoreError;
use crate::store::queue::{Execution, Job, Priority, Standing};
use crate::text;

const COLUMNS: &str = "id, kind, payload, priority, unique_key, serial_key, plan, due, dormant,
    paused, cancelled, notes, failed, interruptions, owner";

const HISTORY: &str = "SELECT execution FROM (
        SELECT * FROM {schema}.history
        WHERE queue = $1 AND ($2 IS NULL OR $2 = ANY (jobs)) ORDER BY id DESC LIMIT $3) h,
        unnest(jobs, executions) WITH ORDINALITY AS e (job, execution, position)
    WHERE $2 IS NULL OR job = $2 ORDER BY id DESC, position DESC LIMIT $3";

/// The order holds the planner to the partial indexes, whatever it believes of the table's size.
const BUSY: &str = "SELECT FROM unnest($1) AS l WHERE (
        SELECT true FROM {schema}.jobs
        WHERE priority = ANY ('{0,1,2}') AND lane = l AND NOT (failed OR paused OR behind)
            AND (due <= $2 OR NOT dormant OR owner <> 0)
        ORDER BY priority, due, id LIMIT 1
    ) OR (
        SELECT true FROM {schema}.jobs
        WHERE lane = l AND NOT failed AND (paused OR behind)
            AND (NOT paused AND (due <= $2 OR NOT dormant) OR owner IN (TABLE {schema}.alive))
        ORDER BY paused LIMIT 1
    ) LIMIT 1";

pub(super) struct Reader {
    pub server: Arc<Server>,
    pub queue: Name,
}

/// A job, and what tells whether it has changed since.
pub(super) struct Seen {
    pub job: Job,
    pub version: String,
}

impl Reader {
    pub fn get(&self, id: u64) -> Result<Option<Seen>, StoreError> {
        let Ok(id) = i64::try_from(id) else {
            return Ok(None);
        };
        Ok(self.jobs("id = $2", |call| call.with(id))?.pop())
    }

    pub fn list(&self, after: u64, most: usize) -> Result<Vec<Job>, StoreError> {
        let bounds = |call: Call| call.with(bigint(after)).with(bigint(most));
        let seen = self.jobs("id > $2 ORDER BY id LIMIT $3", bounds)?;
        Ok(seen.into_iter().map(|seen| seen.job).collect())
    }

    /// Those of the jobs that the session holds, each with its fence.
    pub fn leased(&self, session: i64, mut ids: Vec<i64>) -> Result<Vec<(Job, u64)>, StoreError> {
        let sql = format!("SELECT {COLUMNS}, fence FROM {{schema}}.leased($1, $2, $3, $4)");
        ids.sort_unstable();
        let stretches = Vec::from_iter(ids.chunk_by(|id, next| next - id == 1));
        let read = |row| {
            let mut row = Columns::of(row);
            let (mut job, _) = job(&mut row)?;
            job.standing = Standing::Running;
            Ok((job, row.number()?))
        };
        let rows = self.select(&sql, |call| {
            (call.column(&stretches, |ids| ids[0]))
                .column(&stretches, |ids| ids[ids.len() - 1])
                .with(session)
        })?;
        rows.iter().map(read).collect()
    }

    /// The leased jobs that someone has cancelled.
    pub fn cancelled(&self) -> Result<Vec<u64>, StoreError> {
        let sql = "SELECT id FROM {schema}.jobs WHERE queue = $1 AND cancelled AND owner <> 0";
        let rows = self.select(sql, |call| call)?;
        rows.iter().map(|row| Columns::of(row).number()).collect()
    }

    /// Whether the job is cancelled, and whether it or the whole queue is paused.
    pub fn halts(&self, id: u64) -> Result<(bool, bool), StoreError> {
        let sql = "SELECT cancelled, paused OR queue IN (TABLE {schema}.paused_queues)
            FROM {schema}.jobs WHERE queue = $1 AND id = $2";
        let rows = self.select(sql, |call| call.with(bigint(id)))?;
        let mut row = Columns::first(&rows)?;
        Ok((row.next()?, row.next()?))
    }

    pub fn history(&self, job: Option<u64>, most: usize) -> Result<Vec<Execution>, StoreError> {
        let rows = self.select(HISTORY, |call| {
            call.with(job.map(bigint)).with(bigint(most))
        })?;
        let read = |row| {
            let Text(execution) = Columns::of(row).next()?;
            text::decode(&execution).map_err(StoreError::other)
        };
        rows.iter().map(read).collect()
    }

    pub fn is_busy(&self, kinds: &[Arc<str>], now: u64) -> Result<bool, StoreError> {
        let lanes = self
            .server
            .statement(BUSY)
            .column(kinds, |kind| self.queue.lane(kind));
        Ok(!self.server.run(lanes.with(bigint(now)))?.is_empty())
    }

    /// A job whose lease has lapsed shows as waiting, with one more interruption.
    fn jobs(&self, filter: &str, more: impl FnOnce(Call) -> Call) -> Result<Vec<Seen>, StoreError> {
        let sql = format!(
            "SELECT {COLUMNS}, owner IN (TABLE {{schema}}.alive), xmin::text
            FROM {{schema}}.jobs WHERE queue = $1 AND {filter}"
        );
        let read = |row| {
            let mut row = Columns::of(row);
            let (mut job, owned) = job(&mut row)?;
            match row.next()? {
                true => job.standing = Standing::Running,
                false => job.interruptions = job.interruptions.saturating_add(owned.into()),
            }
            let version = row.next()?;
            Ok(Seen { job, version })
        };
        self.select(&sql, more)?.iter().map(read).collect()
    }

    /// `$1` is the queue.
    fn select(&self, sql: &str, more: impl FnOnce(Call) -> Call) -> Result<Vec<Row>, StoreError> {
        let call = self.server.statement(sql).with(self.queue.bytes());
        self.server.run(more(call))
    }
}

/// Reads [`COLUMNS`]: a job as if it were not leased, and whether it has an owner.
fn job(row: &mut Columns) -> Result<(Job, bool), StoreError> {
    let unknown = || StoreError::other("a stored job has a priority that is not 0, 1 or 2");
    let job = Job {
        id: row.number()?,
        kind: row.text()?,
        payload: row.text()?,
        priority: *Priority::ALL
            .get(row.number::<usize>()?)
            .ok_or_else(unknown)?,
        unique: row.optional_text()?,
        serial: row.optional_text()?,
        plan: row.text()?,
        due: row.number()?,
        dormant: row.next()?,
        paused: row.next()?,
        cancelled: row.next()?,
        notes: row.text()?,
        standing: if row.next()? {
            Standing::Failed
        } else {
            Standing::Waiting
        },
        interruptions: row.number().unwrap_or(u32::MAX),
    };
    Ok((job, row.next::<i64>()? != 0))
}
