//! The breaker, jobs in memory, units of work and `files`, by threads and by size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use holdfast::executor::Pool;
use holdfast::files::{self, Changes};
use holdfast::postgres::Postgres;
use holdfast::sqlite::Sqlite;
use holdfast::{Breaker, Scheduler, UnitFactory};

use crate::stores::{Place, STORES};
use crate::table::table;
use crate::{BYTES, THREADS, shared};

fn breaker(way: &str, threads: usize) -> f64 {
    let builder = Breaker::builder("wide");
    let builder = match way {
        "inline, by failure rate" => builder.failure_rate(0.5, 100),
        "timed, on the user's pool" => builder.executor(Pool::new("wide", 8)),
        _ => builder,
    };
    let (breaker, work) = (builder.build().unwrap(), || Ok::<_, ()>(1));
    let (time, _) = match way {
        "permit" => shared(threads, 500_000, || breaker.permit().unwrap().success()),
        "inline" | "inline, by failure rate" => shared(threads, 2_000_000, || {
            assert!(matches!(breaker.call_inline(work), Ok(1)));
        }),
        _ => shared(threads, 5000, || {
            assert!(matches!(breaker.call(work), Ok(1)));
        }),
    };
    time * 1e9
}

fn jobs_in_memory(way: &str, threads: usize) -> f64 {
    let (scheduler, ran) = (Scheduler::builder(), Arc::new(AtomicUsize::new(0)));
    let scheduler = scheduler.build().unwrap();
    let calls = if way == "joined" { 5000 } else { 100_000 };
    let (scheduling, jobs) = shared(threads, calls, || {
        let ran = ran.clone();
        let job = scheduler.job(move |_| Ok(ran.fetch_add(1, Relaxed)));
        match way {
            "joined" => drop(job.schedule().unwrap().join().unwrap()),
            "with a callback" => drop(job.schedule_then(drop).unwrap()),
            "serial" => drop(job.serial("key").schedule().unwrap()),
            _ => drop(job.schedule().unwrap()),
        }
    });
    let rest = harness::seconds(|| scheduler.wait_all());
    assert_eq!(ran.load(Relaxed), jobs);
    (scheduling + rest / jobs as f64) * 1e6
}

/// The seconds for each unit, which inserts one row of so many bytes.
fn units(database: &str, threads: usize, bytes: usize) -> f64 {
    const CREATE: &str = "CREATE TABLE notes (note TEXT)";
    const INSERT: &str = "INSERT INTO notes VALUES ($1)";
    const COUNT: &str = "SELECT count(*) FROM notes";
    let (place, note) = (Place::new(database), "x".repeat(bytes));
    let calls = (1_000_000 / bytes).min(500);
    let ((time, made), rows): (_, i64) = if database == "SQLite" {
        let units = UnitFactory::new(Sqlite::open(format!("{}.db", place.address)).unwrap());
        units.run(|unit| Ok(unit.execute(CREATE, [])?)).unwrap();
        let insert = || units.run(|unit| Ok(unit.execute(INSERT, [&note])?));
        let figures = shared(threads, calls, || assert_eq!(insert().unwrap(), 1));
        let rows = units.run(|unit| Ok(unit.query_row(COUNT, [], |row| row.get(0))?));
        (figures, rows.unwrap())
    } else {
        let units = UnitFactory::new(Postgres::connect(&*place.address).unwrap());
        units.run(|unit| Ok(unit.execute(CREATE, &[])?)).unwrap();
        let insert = || units.run(|unit| Ok(unit.execute(INSERT, &[&note])?));
        let figures = shared(threads, calls, || assert_eq!(insert().unwrap(), 1));
        let rows = units.run(|unit| Ok(unit.query_one(COUNT, &[])?.get(0)));
        (figures, rows.unwrap())
    };
    assert_eq!(rows as usize, made);
    time
}

/// The seconds for each change, which writes one file in a folder of its own.
fn changes(store: &str, threads: usize, bytes: usize) -> f64 {
    let (place, home) = (Place::new(store), tempfile::tempdir().unwrap());
    let save = place.give_store(files::transaction("save"));
    let (save, next) = (save.build().unwrap(), AtomicUsize::new(0));
    let path = |number: usize| home.path().join(format!("{number}/file"));
    let calls = (1_000_000 / bytes).min(64);
    for number in 0..calls.max(4 * threads) {
        std::fs::create_dir(path(number).parent().unwrap()).unwrap();
    }
    let (time, made) = shared(threads, calls, || {
        let mut changes = Changes::new();
        changes.write(path(next.fetch_add(1, Relaxed)), vec![b'x'; bytes]);
        save.run(changes).into_result().unwrap();
    });
    assert!((0..made).all(|number| path(number).metadata().unwrap().len() == bytes as u64));
    time
}

fn lines(title: &str, sizes: &[usize], names: &[&str], measure: impl Fn(&str, usize) -> f64) {
    let owned = Vec::from_iter(names.iter().map(ToString::to_string));
    table(title, sizes, &owned, |line, size| {
        measure(names[line], size)
    });
}

pub fn tables() {
    let calls = [
        "inline",
        "inline, by failure rate",
        "permit",
        "timed",
        "timed, on the user's pool",
    ];
    lines("ns a breaker call, by threads", &THREADS, &calls, breaker);
    let jobs = ["plain", "with a callback", "serial", "joined"];
    let title = "µs a job in memory, by scheduling threads";
    lines(title, &THREADS, &jobs, jobs_in_memory);

    type Measure = fn(&str, usize, usize) -> f64;
    for (what, stores, measure) in [
        ("unit of work", &STORES[3..], units as Measure),
        ("change of one file", &STORES[2..], changes),
    ] {
        let title = format!("µs a {what}, by threads");
        lines(&title, &THREADS, stores, |store, threads| {
            measure(store, threads, 100) * 1e6
        });
        let title = format!("µs a {what} and each KB, by bytes");
        lines(&title, &BYTES, stores, |store, bytes| {
            measure(store, 1, bytes) * 1e9 / bytes as f64
        });
    }
}
