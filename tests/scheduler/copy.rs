//! Jobs that move to another store.

use holdfast::clock::Clock;
use holdfast::scheduler::*;
use holdfast::store::{self, MemoryStore};
use holdfast::testing::ManualClock;

use crate::stores::AnyStore;
use crate::support::*;

fn listed(store: &AnyStore) -> Vec<String> {
    let jobs = StoredJobs::open(store.clone(), "default")
        .unwrap()
        .list()
        .unwrap();
    let describe = |job: StoredJob| {
        let StoredJob {
            info,
            payload,
            unique,
            serial,
            error,
            recurring,
            ..
        } = job;
        format!("{info:?} {payload} {unique:?} {serial:?} {error:?} {recurring}")
    };
    jobs.into_iter().map(describe).collect()
}

on_every_store! {
    fn jobs_are_copied_to_a_store_and_back_with_their_ids_and_run_there(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let old: AnyStore = std::sync::Arc::new(MemoryStore::new());
        let scheduler = durable(&old, &clock).handle(&NUMBER, |_, _| Err(holdfast::permanent("no")));
        let scheduler = scheduler.build().unwrap();
        let job = |number| scheduler.durable(&NUMBER, &number);
        job(9).schedule().unwrap().wait().unwrap();
        let later = clock.now() + HOUR;
        let jobs = [job(1).at(later).serial("a").unique("one"), job(2).serial("a"), job(4).every(DAY)];
        scheduler.schedule_batch(jobs).unwrap()[2].pause().unwrap();
        drop(scheduler);

        store::copy(&old, &store).unwrap();
        store::copy(&old, &store).unwrap();
        let back: AnyStore = std::sync::Arc::new(MemoryStore::new());
        store::copy(&store, &back).unwrap();
        assert_eq!(listed(&old).len(), 4);
        assert_eq!([listed(&store), listed(&back)], [listed(&old), listed(&old)]);

        let scheduler = durable(&store, &clock).handle(&NUMBER, log.handler()).build().unwrap();
        assert!(scheduler.durable(&NUMBER, &8).unique("one").schedule().unwrap().is_duplicate());
        scheduler.durable(&NUMBER, &3).serial("a").schedule().unwrap();
        clock.advance(DAY);
        scheduler.wait_all();
        assert_eq!(log.read(), [1, 2, 3]);
    }
}
