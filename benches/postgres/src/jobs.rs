//! Draining a queue of empty jobs, until the database has recorded the end of every one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use holdfast::scheduler::{Kind, Scheduler};

use crate::crew::{self, Crew};
use crate::server::client;
use crate::{Database, open};

pub const JOBS: usize = 100_000;
pub const EMPTY: Kind<usize> = Kind::new("empty");
pub static DONE: AtomicUsize = AtomicUsize::new(0);

pub fn drain(processes: usize) -> f64 {
    let database = Database::new();
    schedule(&database.0, JOBS);
    time_draining(&database, "jobs", processes, "holdfast.jobs")
}

pub fn schedule(url: &str, jobs: usize) {
    let producer = Scheduler::builder().store(open(url)).build().unwrap();
    for batch in Vec::from_iter(0..jobs).chunks(10_000) {
        let batch = batch.iter().map(|number| producer.durable(&EMPTY, number));
        producer.schedule_batch(batch).unwrap();
    }
}

pub fn time_draining(database: &Database, role: &str, processes: usize, table: &str) -> f64 {
    assert_eq!(database.count(table), JOBS);
    database.settle();
    let mut crew = Crew::of_this_program(processes, role, &database.0, 0);
    let mut watcher = client(&database.0);
    let is_empty = watcher.prepare(&format!("SELECT max(id) IS NULL FROM {table}"));
    let is_empty = is_empty.unwrap();
    let seconds = harness::seconds_for(JOBS, || {
        crew.signal();
        while !watcher.query_one(&is_empty, &[]).unwrap().get::<_, bool>(0) {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    crew.signal();
    assert_eq!(crew.total(), JOBS);
    JOBS as f64 / seconds
}

pub fn worker(store: holdfast::postgres::PostgresStore) -> Scheduler {
    let builder = Scheduler::builder().store(store).handle(&EMPTY, |_, _| {
        DONE.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    builder.build().unwrap()
}

pub fn work(url: &str) {
    let store = open(url);
    crew::wait_for_start();
    let _scheduler = worker(store);
    crew::wait_for_line();
    println!("{}", DONE.load(Ordering::Relaxed));
}
