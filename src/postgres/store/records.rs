//! [`Store`] on the table of records.

use std::sync::Arc;

use postgres::Row;

use super::PostgresStore;
use super::batch::{Batch, Hold};
use super::call::bytes;
use super::columns::Columns;
use super::deferred::Deferred;
use super::queue::Jobs;
use super::server::Server;
use super::session::Sessions;
use super::writer::Writer;
use crate::store::queue::Queue;
use crate::store::{
    Claim, Claims, Completion, Key, MAX_KEY_BYTES, Record, Store, StoreError, StoreErrorKind,
    Write, check_limit,
};
use crate::sync::atomic::{AtomicI64, Ordering};

/// How many writes may be deferred before a lazy write waits like any other.
const MOST_DEFERRED: usize = 10_000;

const READ: &str = "SELECT head, state, data FROM {schema}.records
    WHERE space = $1 AND id = $2 AND head IS NOT NULL";
const LIST: &str = "SELECT id, head, state, data FROM {schema}.records
    WHERE space = $1 AND head IS NOT NULL";
const SPACES: &str = "SELECT DISTINCT space FROM {schema}.records WHERE head IS NOT NULL";
const QUEUES: &str =
    "SELECT queue FROM {schema}.jobs UNION SELECT queue FROM {schema}.paused_queues";
const UNCLAIMED: &str = "SELECT id FROM {schema}.records
    WHERE space = $1 AND head IS NOT NULL AND owner NOT IN (TABLE {schema}.alive)";
const CLAIMED: &str = "SELECT FROM {schema}.records
    WHERE space = $1 AND id = $2 AND owner IN (TABLE {schema}.alive)";

pub(super) struct Records {
    writer: Writer<Batch>,
    sessions: Arc<Sessions>,
    identity: String,
    claims: Claims,
    fences: AtomicI64,
    deferred: Arc<Deferred>,
}

/// The token of a [`Claim`]. It keeps the store open.
struct Token {
    records: Arc<Records>,
    hold: Arc<Hold>,
    /// Freed after the release is queued, so this process's next claim of the key comes after it.
    local: Claim,
}

impl Records {
    pub fn new(server: Server, identity: String) -> Self {
        let sessions = Arc::new(Sessions::new(Arc::new(server)));
        Self {
            writer: Writer::new(&sessions),
            sessions,
            identity,
            claims: Claims::default(),
            fences: AtomicI64::new(1),
            deferred: Arc::default(),
        }
    }

    pub fn server(&self) -> &Server {
        &self.sessions.server
    }

    fn catch_up(&self, space: Option<&str>) -> Result<(), StoreError> {
        self.writer.check_caller()?;
        self.deferred.catch_up(space, || self.writer.hurry());
        Ok(())
    }

    fn fetch(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        let row = self.look_up(READ, key)?;
        row.map(|row| record(Columns::of(&row))).transpose()
    }

    fn look_up(&self, sql: &str, key: &Key) -> Result<Option<Row>, StoreError> {
        let call = self.server().statement(sql);
        let call = call.with(bytes(&key.space)).with(bytes(&key.id));
        Ok(self.server().run(call)?.pop())
    }

    /// The first half of a claim: the key within this process, and a fence to ask for it with.
    fn reserve(self: &Arc<Self>, key: &Key) -> Result<Option<Token>, StoreError> {
        key.check_size()?;
        let session = self.sessions.current(self.server().deadline())?;
        Ok(self.claims.take(key).map(|local| Token {
            records: self.clone(),
            hold: Arc::new(Hold::new(
                session,
                self.fences.fetch_add(1, Ordering::Relaxed),
            )),
            local,
        }))
    }
}

impl Token {
    fn into_claim(self) -> Claim {
        let (key, lost) = (self.local.key().clone(), self.hold.lost.clone());
        let session = self.hold.session.clone();
        Claim::leased(key, lost, move || session.is_live(), self)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if self.hold.lost.is_stopped() {
            return;
        }
        let (key, session) = (self.local.key(), self.hold.session.clone());
        let pending = self.records.deferred.note(&key.space);
        let done = move |ended: Result<bool, StoreError>| {
            if ended.is_err() {
                session.lose("it could not release a key");
            }
            drop(pending);
        };
        let release = Batch::release(key, &self.hold);
        self.records.writer.defer(release, Box::new(done));
    }
}

impl Store for PostgresStore {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        self.0.catch_up(Some(&key.space))?;
        self.0.fetch(key)
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        let entry = |mut row: Columns| Ok((Key::new(space, row.text()?), record(row)?));
        self.select(LIST, space, entry)
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        self.0.catch_up(None)?;
        self.names(SPACES)
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        match batch.is_empty() {
            true => Ok(()),
            false => verdict(self.0.writer.call(prepare(&batch)?)),
        }
    }

    fn claims(&self) -> &Claims {
        &self.0.claims
    }

    fn submit(&self, batch: Vec<Write>, done: Completion) {
        let prepared = match prepare(&batch) {
            Ok(prepared) => prepared,
            Err(error) => {
                drop(batch);
                return done(Err(error));
            }
        };
        // The batch's claims are released after it is written, and before anyone is told.
        let done = move |ended| {
            drop(batch);
            done(verdict(ended));
        };
        self.0.writer.submit(prepared, Box::new(done));
    }

    fn write_lazily(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        if self.0.deferred.len() >= MOST_DEFERRED {
            return self.write(batch);
        }
        let prepared = prepare(&batch)?;
        let note = |write: &Write| self.0.deferred.note(&write.key.space);
        let pending: Vec<_> = batch.iter().map(note).collect();
        let done = move |ended| {
            if let Err(error) = verdict(ended) {
                log::warn!("a deferred write to the PostgreSQL store is lost: {error}");
            }
            drop(pending);
        };
        self.0.writer.defer(prepared, Box::new(done));
        Ok(())
    }

    fn claim(&self, key: &Key) -> Result<Option<(Claim, Option<Record>)>, StoreError> {
        while let Some(token) = self.0.reserve(key)? {
            if self.0.writer.call(Batch::claim(key, &token.hold))? {
                return Ok(Some((token.into_claim(), self.0.fetch(key)?)));
            }
            // A refusal says nothing about the key if it was this process's lease that had ended.
            if token.hold.session.is_live() {
                break;
            }
        }
        Ok(None)
    }

    fn claim_new(&self, key: &Key) -> Result<Option<Claim>, StoreError> {
        Ok(self.0.reserve(key)?.map(Token::into_claim))
    }

    fn is_claimed(&self, key: &Key) -> Result<bool, StoreError> {
        self.0.catch_up(Some(&key.space))?;
        Ok(self.0.claims.is_held(key) || self.0.look_up(CLAIMED, key)?.is_some())
    }

    fn unclaimed(&self, space: &str) -> Result<Vec<Key>, StoreError> {
        let mut keys = self.select(UNCLAIMED, space, |mut row| Ok(Key::new(space, row.text()?)))?;
        keys.retain(|key| !self.0.claims.is_held(key));
        Ok(keys)
    }

    fn queue(&self, name: &str) -> Result<Option<Arc<dyn Queue>>, StoreError> {
        check_limit("a queue's name", name.len(), MAX_KEY_BYTES)?;
        let jobs = Jobs::new(&self.0.sessions, &self.0.identity, name);
        Ok(Some(Arc::new(jobs)))
    }

    fn queue_names(&self) -> Result<Vec<String>, StoreError> {
        self.names(QUEUES)
    }
}

impl PostgresStore {
    fn names(&self, sql: &str) -> Result<Vec<String>, StoreError> {
        let rows = self.0.server().run(self.0.server().statement(sql))?;
        let name = |row| Ok(Columns::of(row).text()?.to_string());
        rows.iter().map(name).collect()
    }

    fn select<T>(
        &self,
        sql: &str,
        space: &str,
        read: impl Fn(Columns) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.0.catch_up(Some(space))?;
        let server = self.0.server();
        let rows = server.run(server.statement(sql).with(bytes(space)))?;
        rows.iter().map(Columns::of).map(read).collect()
    }
}

fn prepare(batch: &[Write]) -> Result<Batch, StoreError> {
    let hold = |claim: &Claim| {
        let token = claim.token::<Token>().filter(|_| !claim.is_lost());
        token.map(|token| token.hold.clone()).ok_or_else(lost)
    };
    let writes = batch.iter().map(|write| {
        write.check_size()?;
        let hold = write.claim.as_ref().map(hold).transpose()?;
        Ok((write.key.clone(), write.change.clone(), hold))
    });
    writes.collect::<Result<_, _>>().map(Batch::writes)
}

fn verdict(applied: Result<bool, StoreError>) -> Result<(), StoreError> {
    applied?.then_some(()).ok_or_else(lost)
}

fn lost() -> StoreError {
    let message = "nothing was written: this process's lease lapsed, or another has the key";
    StoreError::new(StoreErrorKind::Lost, message)
}

fn record(mut row: Columns) -> Result<Record, StoreError> {
    Ok(Record::new(row.text()?, row.text()?, row.text()?))
}
