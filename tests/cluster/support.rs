//! What the tests of this binary share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use holdfast::postgres::{Postgres, PostgresStore, PostgresStoreBuilder};
use holdfast::store::queue::{Job, Lease, Queue, Settle, Settlement, Want};
use holdfast::store::{Change, Key, Reason, Record, Store, Write};

use crate::common::PATIENCE;
use crate::server::{Server, client};

/// A lease or polling interval that no test waits out.
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn database() -> String {
    Server::shared().database()
}

/// A store whose lease ends only when a test ends it.
pub fn builder(url: &str) -> PostgresStoreBuilder {
    let database = Postgres::builder(url).timeout(PATIENCE).connect();
    PostgresStore::builder(&database.unwrap()).lease(HOUR)
}

/// Each store has its own session, as another process would.
pub fn open(url: &str) -> PostgresStore {
    builder(url).open().unwrap()
}

pub fn execute(url: &str, sql: &str) {
    client(url).batch_execute(sql).unwrap();
}

pub fn count(url: &str, from: &str) -> i64 {
    let sql = format!("SELECT count(*) FROM {from}");
    client(url).query_typed_one(&sql, &[]).unwrap().get(0)
}

/// Ends every lease on the server's clock. Their holders do not know yet.
pub fn lapse_all(url: &str) {
    execute(url, "UPDATE holdfast.sessions SET expires = now()");
}

/// Polls for something that happens on the server's clock or in another process.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[cfg(unix)]
pub fn signal(child: &crate::common::Child, name: &str) {
    let script = format!("kill -{name} {}", child.process.id());
    let sent = std::process::Command::new("sh")
        .args(["-c", &script])
        .status();
    assert!(sent.unwrap().success());
}

pub fn key(id: &str) -> Key {
    Key::new("notes", id)
}

pub fn put(text: &str) -> Change {
    Change::Put(Record::new("head", text, "data"))
}

pub fn unclaimed_put(id: &str, text: &str) -> Write {
    Write::new(key(id), put(text), Reason::Step)
}

pub fn state(store: &impl Store, id: &str) -> Option<String> {
    let record = store.read(&key(id)).unwrap();
    record.map(|record| record.state.to_string())
}

pub fn queue(store: &PostgresStore) -> Arc<dyn Queue> {
    store.queue("default").unwrap().unwrap()
}

pub fn job(kind: &str) -> Job {
    Job {
        kind: kind.into(),
        ..Job::default()
    }
}

pub fn want(kinds: &[&str], most: usize) -> Want {
    Want {
        now: 1000,
        most,
        kinds: kinds.iter().map(|&kind| (kind.into(), most)).collect(),
        history: 100,
    }
}

pub fn lease(queue: &Arc<dyn Queue>, kinds: &[&str], most: usize) -> Vec<Lease> {
    queue.exchange(&[], &want(kinds, most)).unwrap().leases
}

pub fn ids(leases: &[Lease]) -> Vec<u64> {
    leases.iter().map(|lease| lease.job.id).collect()
}

/// Returns whether the settlement was accepted.
pub fn settle(queue: &Arc<dyn Queue>, lease: &Lease, settle: Settle) -> bool {
    let settled = [Settlement {
        id: lease.job.id,
        fence: lease.fence,
        settle,
        execution: None,
    }];
    let exchanged = queue.exchange(&settled, &want(&[], 0)).unwrap();
    exchanged.refused.is_empty()
}
