//! The pool and the pinned thread.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use holdfast::executor::{Executor, PinnedThread, Pool};
use holdfast::{Breaker, CallError, StopToken};

use crate::common::next;
use crate::{announce_exit, eventually};

fn give(executor: &impl Executor, task: impl FnOnce() + Send + 'static) {
    executor.execute(Box::new(task));
}

/// Runs `task` there, and waits for its value.
fn ask<T: Send + 'static>(
    executor: &impl Executor,
    task: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (done, value) = channel();
    give(executor, move || done.send(task()).unwrap());
    next(&value)
}

#[test]
fn every_task_from_many_threads_runs_once() {
    let (pool, (done, ids)) = (Pool::new("pool", 4), channel());
    for thread in 0..8 {
        let (pool, done) = (pool.clone(), done.clone());
        std::thread::spawn(move || {
            for id in thread * 5000..(thread + 1) * 5000 {
                let done = done.clone();
                give(&pool, move || done.send(id).unwrap());
            }
        });
    }
    drop(done);
    let mut ids: Vec<u32> = ids.iter().collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..40_000));
}

#[test]
fn no_task_waits_behind_blocked_ones_while_there_is_room_even_amid_tiny_tasks() {
    for tiny in [0, 500] {
        let (pool, all) = (Pool::new("pool", 32), Arc::new(Barrier::new(32)));
        let (done, passed) = channel();
        for _ in 0..32 {
            (0..tiny).for_each(|_| give(&pool, || ()));
            let (all, done) = (all.clone(), done.clone());
            give(&pool, move || done.send(all.wait().is_leader()).unwrap());
        }
        assert_eq!((0..32).filter(|_| next(&passed)).count(), 1);
    }
}

#[test]
fn a_full_pool_queues_its_tasks() {
    let (pool, release) = (Pool::new("pool", 3), StopToken::new());
    let started = Arc::new(AtomicUsize::new(0));
    for _ in 0..10 {
        let (started, release) = (started.clone(), release.clone());
        give(&pool, move || {
            started.fetch_add(1, SeqCst);
            release.wait();
        });
    }
    eventually(|| started.load(SeqCst) >= 3);
    assert_eq!((pool.threads(), started.load(SeqCst)), (3, 3));
    release.stop();
    eventually(|| started.load(SeqCst) == 10);
}

#[test]
fn a_burst_of_tiny_tasks_starts_few_threads() {
    let threads_for_a_burst = |_| {
        let (pool, (done, ends)) = (Pool::new("pool", 256), channel::<()>());
        for done in vec![done; 1000] {
            give(&pool, move || drop(done));
        }
        ends.recv().unwrap_err();
        pool.threads()
    };
    // A worker that the system suspends looks blocked, so any one burst may start more.
    let fewest = (0..10).map(threads_for_a_burst).min().unwrap();
    assert!(fewest <= 16, "{fewest} threads");
}

#[test]
fn threads_start_on_demand_and_end_when_idle() {
    let pool = Pool::with_idle_timeout("pool", 4, Duration::from_millis(1));
    for _ in 0..20 {
        assert_eq!(pool.threads(), 0);
        let (exit, exited) = channel();
        give(&pool, move || announce_exit(exit));
        next(&exited);
        eventually(|| pool.threads() == 0);
    }
}

#[test]
fn a_trickle_of_tasks_does_not_keep_every_thread_alive() {
    let pool = Pool::with_idle_timeout("pool", 16, Duration::from_millis(200));
    let all = Arc::new(Barrier::new(17));
    for all in vec![all.clone(); 16] {
        give(&pool, move || _ = all.wait());
    }
    all.wait();
    eventually(|| {
        ask(&pool, || ());
        pool.threads() <= 3
    });
}

#[test]
fn dropping_does_not_block_and_what_was_queued_still_runs_before_the_thread_ends() {
    let (pinned, release) = (PinnedThread::new("pinned"), StopToken::new());
    let ((exit, exited), gate) = (channel(), release.clone());
    give(&pinned, move || gate.wait());
    give(&pinned, move || announce_exit(exit));
    drop(pinned);
    release.stop();
    next(&exited);
}

#[test]
fn a_pinned_thread_runs_tasks_in_order_on_one_thread_through_panics() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("the payload panics too");
        }
    }
    let (pinned, (done, seen)) = (PinnedThread::new("pin\0ned"), channel());
    for id in 0..1000 {
        let done = done.clone();
        give(&pinned, move || {
            done.send((id, std::thread::current().id())).unwrap()
        });
        if id == 500 {
            give(&pinned, || std::panic::panic_any(Bomb));
        }
    }
    let (ids, threads): (Vec<_>, HashSet<_>) = (0..1000).map(|_| next(&seen)).unzip();
    assert!(ids.into_iter().eq(0..1000));
    assert_eq!(threads.len(), 1);
}

#[test]
fn an_executor_knows_its_own_threads() {
    let (pool, other) = (Pool::new("pool", 0), PinnedThread::new("other"));
    assert!(!pool.is_current());
    let same = pool.clone();
    assert_eq!(
        ask(&pool, move || (same.is_current(), other.is_current())),
        (true, false)
    );
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn when_no_thread_can_start_nobody_waits() {
    // No machine has room for a default stack of this size, so every spawn fails.
    const STACK: (&str, &str) = ("RUST_MIN_STACK", "1000000000000000000");
    if std::env::var(STACK.0).as_deref() != Ok(STACK.1) {
        let child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["when_no_thread_can_start", "--test-threads=1"])
            .env(STACK.0, STACK.1)
            .output();
        let said = String::from_utf8(child.unwrap().stdout).unwrap();
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }
    let (pool, (done, ran)) = (Pool::new("pool", 2), channel());
    give(&pool, move || done.send(()).unwrap());
    assert_eq!((ran.recv().ok(), pool.threads()), (None, 0));

    let breaker = Breaker::builder("api").invocation_timeout(Duration::MAX);
    let answer = breaker.build().unwrap().call(|| Ok::<_, ()>(1));
    assert!(matches!(answer, Err(CallError::NoWorker { .. })));

    let step = holdfast::Step::new("step", |(): &mut (), _| Ok(())).on(pool);
    let tx = holdfast::Transaction::builder("tx")
        .step(step)
        .build()
        .unwrap();
    assert_eq!(tx.run(()).outcome(), holdfast::Outcome::Failed);
    let (done, outcome) = channel();
    tx.start((), move |report| done.send(report.outcome()).unwrap());
    assert_eq!(next(&outcome), holdfast::Outcome::Failed);
}
