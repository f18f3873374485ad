//! A store that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use holdfast::StopToken;
use holdfast::scheduler::*;
use holdfast::store::{
    Claims, Key, MemoryStore, Reason, Record, Store, StoreError, StoreErrorKind, Write,
};
use holdfast::testing::ManualClock;

use crate::stores::AnyStore;
use crate::support::*;

type Hook = Box<dyn Fn(&[Write]) -> bool + Send + Sync>;

/// Refuses all writes from some point on, and those that its hook does not agree to.
pub struct Unreliable {
    disk: MemoryStore,
    claims: Claims,
    /// Counts on below zero.
    writes_left: AtomicI64,
    agrees: Hook,
}

impl Unreliable {
    pub fn new(disk: &MemoryStore) -> Arc<Self> {
        Self::with_hook(disk, Box::new(|_| true))
    }

    fn with_hook(disk: &MemoryStore, agrees: Hook) -> Arc<Self> {
        Arc::new(Self {
            disk: disk.clone(),
            claims: Claims::default(),
            writes_left: i64::MAX.into(),
            agrees,
        })
    }

    pub fn fail_after(&self, writes: i64) {
        self.writes_left.store(writes, SeqCst);
    }

    pub fn refused(&self) -> i64 {
        (-self.writes_left.load(SeqCst)).max(0)
    }
}

/// A store that shows each batch to a hook, and refuses it unless the hook agrees.
pub fn hooked(
    disk: &MemoryStore,
    hook: impl Fn(&[Write]) -> bool + Send + Sync + 'static,
) -> AnyStore {
    Unreliable::with_hook(disk, Box::new(hook))
}

impl Store for Unreliable {
    crate::common::reads_from!(disk);

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        match self.writes_left.fetch_sub(1, SeqCst) {
            1.. if (self.agrees)(&batch) => self.disk.write(batch),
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
fn a_unique_key_is_not_free_before_the_end_of_its_job_is_stored() {
    let (disk, clock, log) = (MemoryStore::new(), ManualClock::new(), Log::default());
    let [ending, answered] = [(); 2].map(|()| StopToken::new());
    let (has_ended, was_answered) = (ending.clone(), answered.clone());
    let store = hooked(&disk, move |batch| {
        let ends = batch.iter().any(|write| write.reason == Reason::End);
        if ends {
            ending.stop();
            was_answered.wait_timeout(Duration::from_millis(100));
        }
        !ends
    });
    let start = |store| {
        durable(&store, &clock)
            .handle(&NUMBER, log.handler())
            .build()
            .unwrap()
    };
    let scheduler = start(store);
    let schedule = |number| {
        scheduler
            .durable(&NUMBER, &number)
            .unique("a")
            .schedule()
            .unwrap()
    };
    schedule(1);
    has_ended.wait();
    assert!(schedule(2).is_duplicate());
    answered.stop();
    drop(scheduler);
    start(Arc::new(disk)).wait_all();
    assert_eq!(log.read(), [1, 1]);
}

#[test]
fn a_recurring_job_can_be_registered_after_a_cancel_that_failed_and_yet_took_effect() {
    let disk = MemoryStore::new();
    let written = disk.clone();
    let store = hooked(&disk, move |batch| {
        let ends = batch.iter().any(|write| write.reason == Reason::End);
        !(ends && written.write(batch.to_vec()).is_ok())
    });
    let scheduler = durable(&store, &ManualClock::new()).build().unwrap();
    let register = || {
        scheduler
            .durable(&NUMBER, &1)
            .every(DAY)
            .schedule()
            .unwrap()
    };
    register().cancel().unwrap_err();
    assert!(!register().is_duplicate());
    assert_eq!(scheduler.snapshot().unwrap().len(), 1);
}

#[test]
fn an_interrupted_job_keeps_its_serial_turn_from_an_older_one_that_is_retried() {
    let (disk, clock, log) = (MemoryStore::new(), ManualClock::new(), Log::default());
    let unreliable = Unreliable::new(&disk);
    let handler = log.handler_with(|number, cx| match number {
        1 => Err(holdfast::permanent("no")),
        _ => until_stopped(cx),
    });
    let scheduler = durable(&(unreliable.clone() as AnyStore), &clock).handle(&NUMBER, handler);
    let scheduler = scheduler.build().unwrap();
    let jobs = [1, 2].map(|number| scheduler.durable(&NUMBER, &number).serial("a"));
    let older = scheduler.schedule_batch(jobs).unwrap()[0].id();
    eventually(|| log.len() == 2);
    assert!(scheduler.stored().unwrap().retry(older).unwrap());
    unreliable.fail_after(0);
    drop(scheduler);
    let scheduler = durable(&(Arc::new(disk) as AnyStore), &clock).handle(&NUMBER, log.handler());
    scheduler.build().unwrap().wait_all();
    assert_eq!(log.read(), [1, 2, 2, 1]);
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
