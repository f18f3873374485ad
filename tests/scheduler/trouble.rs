//! A store that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use holdfast::scheduler::*;
use holdfast::store::{Claims, Key, MemoryStore, Record, Store, StoreError, StoreErrorKind, Write};
use holdfast::testing::ManualClock;

use crate::stores::AnyStore;
use crate::support::*;

/// Refuses all writes from some point on.
pub struct Unreliable {
    disk: MemoryStore,
    claims: Claims,
    /// Counts on below zero.
    writes_left: AtomicI64,
}

impl Unreliable {
    pub fn new(disk: &MemoryStore) -> Arc<Self> {
        Arc::new(Self {
            disk: disk.clone(),
            claims: Claims::default(),
            writes_left: i64::MAX.into(),
        })
    }

    pub fn fail_after(&self, writes: i64) {
        self.writes_left.store(writes, SeqCst);
    }

    pub fn refused(&self) -> i64 {
        (-self.writes_left.load(SeqCst)).max(0)
    }
}

impl Store for Unreliable {
    crate::common::reads_from!(disk);

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        match self.writes_left.fetch_sub(1, SeqCst) {
            1.. => self.disk.write(batch),
            _ => Err(StoreError::new(StoreErrorKind::Full, "the disk is full")),
        }
    }

    fn claims(&self) -> &Claims {
        &self.claims
    }
}

#[test]
fn no_job_starts_unrecorded_and_each_runs_once_when_the_store_is_back() {
    for writes in 1..=4 {
        let (unreliable, log) = (Unreliable::new(&MemoryStore::new()), Log::default());
        let store: AnyStore = unreliable.clone();
        let scheduler = durable(&store, &ManualClock::new()).handle(&NUMBER, log.handler());
        let scheduler = scheduler.build().unwrap();
        let job = |number| scheduler.durable(&NUMBER, &number).serial("a");
        unreliable.fail_after(writes);
        scheduler.schedule_batch((0..3).map(job)).unwrap();
        eventually(|| unreliable.refused() > 1);
        assert_eq!(log.len() as i64, writes - 1);
        assert!(!scheduler.wait_all_timeout(Duration::ZERO));
        let refused = job(9).unique("nine").schedule().unwrap_err();
        assert!(refused.to_string().contains("the disk is full"));
        assert_eq!(
            scheduler.job(|_| Ok(())).schedule().unwrap().wait(),
            JobState::Succeeded
        );

        unreliable.fail_after(i64::MAX);
        assert!(!job(3).unique("nine").schedule().unwrap().is_duplicate());
        scheduler.wait_all();
        assert_eq!(log.read(), [0, 1, 2, 3]);
    }
}

#[test]
fn an_inspector_reads_without_a_write() {
    let disk = MemoryStore::new();
    let scheduler = Scheduler::builder().store(disk.clone()).build().unwrap();
    let id = scheduler.durable(&NUMBER, &1).schedule().unwrap().id();
    let unreliable = Unreliable::new(&disk);
    unreliable.fail_after(0);
    let jobs = StoredJobs::open(unreliable.clone(), "default").unwrap();
    assert_eq!(jobs.list().unwrap()[0].info.id, id);
    assert_eq!(jobs.state(id).unwrap(), JobState::Queued);
    assert_eq!(
        (jobs.history(9).unwrap(), unreliable.refused()),
        (vec![], 0)
    );
}
