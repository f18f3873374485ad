//! A million pending jobs: their memory, and what they do to scheduling and cancelling.

use std::process::Command;
use std::time::Duration;

use harness::{Row, seconds};
use holdfast::scheduler::{Cancel, JobHandle, Kind};
use holdfast::{Journal, Scheduler};

const MILLION: usize = 1_000_000;
const SORT: &str = "PENDING_SORT";
const EMPTY: Kind<()> = Kind::new("empty");

fn any_delay() -> Duration {
    Duration::from_millis(fastrand::u64(3_600_000..7_200_000))
}

fn pending(scheduler: &Scheduler) -> JobHandle<()> {
    let job = scheduler.job(|_| Ok(())).delay(any_delay());
    job.schedule().unwrap()
}

/// Resident bytes, as Linux reports them.
fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kilobytes = line.unwrap().trim().trim_end_matches(" kB");
    kilobytes.parse::<f64>().unwrap() * 1024.0
}

/// Memory is measured in a fresh process, whose allocator has nothing to reuse.
pub fn measure_as_child() -> bool {
    let Ok(sort) = std::env::var(SORT) else {
        return false;
    };
    let folder = tempfile::tempdir().unwrap();
    let scheduler = Scheduler::builder().store(Journal::open(folder.path()).unwrap());
    let (scheduler, before) = (scheduler.build().unwrap(), resident());
    for _ in 0..MILLION / 500 {
        if sort == "durable" {
            let jobs = (0..500).map(|_| scheduler.durable(&EMPTY, &()).delay(any_delay()));
            scheduler.schedule_batch(jobs).unwrap();
        } else {
            (0..500).for_each(|_| drop(pending(&scheduler)));
        }
    }
    println!("{}", (resident() - before) / MILLION as f64);
    assert_eq!(scheduler.snapshot().unwrap().len(), MILLION);
    true
}

fn bytes_each(sort: &str) -> f64 {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.env(SORT, sort).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout)
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

#[derive(Clone, Copy)]
enum Victim {
    Recent,
    Oldest,
    Any,
}

/// Nanoseconds to schedule one job and cancel one, in a steady state of `count` pending jobs. It
/// replaces a million jobs eight times over, so that the sweeps of cancelled jobs count in full.
fn churn(count: usize, victim: Victim) -> f64 {
    const ROUNDS: usize = 16_400;
    const EACH: usize = 500;
    let scheduler = Scheduler::builder().build().unwrap();
    let mut jobs: Vec<_> = (0..count).map(|_| pending(&scheduler)).collect();
    let mut time = 0.0;
    for round in 0..ROUNDS {
        time += seconds(|| jobs.extend((0..EACH).map(|_| pending(&scheduler))));
        for at in count..count + EACH {
            match victim {
                Victim::Recent => {}
                Victim::Oldest => jobs.swap(at, (round * EACH + at) % count),
                Victim::Any => jobs.swap(at, fastrand::usize(..at)),
            }
        }
        let cancel = |job: JobHandle<()>| assert_eq!(job.cancel(), Cancel::Cancelled);
        time += seconds(|| jobs.drain(count..).for_each(cancel));
    }
    time * 1e9 / (ROUNDS * EACH) as f64
}

/// Nanoseconds to read one word at random, from as much memory as a million jobs take. A cancel
/// waits at least that long for the closure that it drops.
fn cold_read() -> f64 {
    let mut next = Vec::from_iter(0..MILLION * 184 / size_of::<usize>());
    (1..next.len())
        .rev()
        .for_each(|at| next.swap(at, fastrand::usize(..at)));
    let chase = || _ = std::hint::black_box((0..4 * MILLION).fold(0, |at, _| next[at]));
    seconds(chase) * 1e9 / (4 * MILLION) as f64
}

pub fn rows() {
    for sort in ["in memory", "durable"] {
        Row::cost(
            &format!("a million pending jobs, {sort}: size"),
            "bytes each",
        )
        .with("holdfast", || bytes_each(sort))
        .against("the budget", 1.0, || 200.0)
        .run();
    }
    let row = |which, victim| {
        Row::cost(&format!("scheduling a job and cancelling {which}"), "ns")
            .with("among a million", move || churn(MILLION, victim))
            .against("among a thousand", 0.5, move || churn(1000, victim))
    };
    row("a recent one", Victim::Recent).run();
    row("the oldest", Victim::Oldest).run();
    row("any at random", Victim::Any)
        .with("a thousand, and one cold read", || {
            churn(1000, Victim::Any) + cold_read()
        })
        .run();
}
