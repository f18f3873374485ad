//! Empty tasks through a pool, from one thread outside it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use harness::{Row, seconds};
use holdfast::executor::{Executor, Pool};

const TASKS: usize = 500_000;

static LEFT: AtomicUsize = AtomicUsize::new(0);
static ALL_DONE: Barrier = Barrier::new(2);

fn count() {
    if LEFT.fetch_sub(1, Ordering::Relaxed) == 1 {
        ALL_DONE.wait();
    }
}

/// Millions of tasks a second, until the last has run.
fn rate(give: impl Fn()) -> f64 {
    LEFT.store(TASKS, Ordering::Relaxed);
    let took = seconds(|| {
        (0..TASKS).for_each(|_| give());
        ALL_DONE.wait();
    });
    TASKS as f64 / took / 1e6
}

fn row<F: FnOnce() + Send + 'static>(title: &str, workers: usize, task: impl Fn() -> F) {
    let ours = Pool::new("bench", workers);
    let threadpool = threadpool::ThreadPool::new(workers);
    let rayon = rayon::ThreadPoolBuilder::new()
        .num_threads(workers)
        .build()
        .unwrap();
    Row::rate(
        &format!("pool, {title}, {workers} workers"),
        "million tasks/s",
    )
    .with("holdfast", || rate(|| ours.execute(Box::new(task()))))
    .against("threadpool", 1.0, || rate(|| threadpool.execute(task())))
    .against("rayon", 1.0, || rate(|| rayon.spawn(task())))
    .run();
}

pub fn rows() {
    let shared = Arc::new(());
    let capturing = || {
        let shared = shared.clone();
        move || {
            drop(shared);
            count();
        }
    };
    for workers in [1, 2, 4, 64] {
        row("empty tasks", workers, || count);
        row("tasks that hold an Arc", workers, capturing);
    }
}
