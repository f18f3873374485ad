//! The pool loses no task and no wake-up.

use std::sync::Arc;
use std::time::Duration;

use holdfast::executor::{Executor, PinnedThread, Pool};
use shuttle::sync::Barrier;
use shuttle::sync::mpsc::channel;
use shuttle::thread;

use crate::explore;

/// Explores with workers that end the moment that they are idle, and with ones that sleep.
fn explore_pool(workers: usize, scenario: fn(Pool)) {
    for idle in [Duration::ZERO, Duration::MAX] {
        explore(move || scenario(Pool::with_idle_timeout("pool", workers, idle)));
    }
}

#[test]
fn every_task_runs_once_though_the_pool_is_dropped() {
    explore_pool(2, |pool| {
        let (done, results) = channel();
        for id in 0..3 {
            let (pool, done) = (pool.clone(), done.clone());
            thread::spawn(move || pool.execute(Box::new(move || done.send(id).unwrap())));
        }
        drop((pool, done));
        let mut ids: Vec<_> = results.iter().collect();
        ids.sort();
        assert_eq!(ids, [0, 1, 2]);
    });
}

#[test]
fn a_task_that_comes_as_the_worker_goes_idle_is_not_missed() {
    explore_pool(1, |pool| {
        for id in 0..3 {
            let (done, result) = channel();
            pool.execute(Box::new(move || done.send(id).unwrap()));
            assert_eq!(result.recv(), Ok(id));
            assert!(pool.threads() <= 1);
        }
    });
}

#[test]
fn no_task_waits_behind_a_blocked_one_while_there_is_room() {
    explore_pool(3, |pool| {
        let all = Arc::new(Barrier::new(4));
        for _round in 0..2 {
            for all in vec![all.clone(); 3] {
                pool.execute(Box::new(|| ()));
                pool.execute(Box::new(move || _ = all.wait()));
            }
            all.wait();
            assert!(pool.threads() <= 3);
        }
    });
}

#[test]
fn a_pinned_thread_keeps_its_order_and_its_thread() {
    explore(|| {
        let (pinned, (done, results)) = (PinnedThread::new("pinned"), channel());
        for id in 0..3 {
            let done = done.clone();
            pinned.execute(Box::new(move || {
                done.send((id, thread::current().id())).unwrap()
            }));
        }
        drop((pinned, done));
        let seen: Vec<_> = results.iter().collect();
        assert_eq!(seen, [0, 1, 2].map(|id| (id, seen[0].1)));
    });
}
