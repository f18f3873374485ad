//! How costs grow, through each interface and on each store. Every figure is a cost for one unit of
//! work, so a line that rises to the right grows faster than its work.

mod command;
mod interfaces;
mod jobs;
mod parts;
#[path = "../../../tests/common/postgres.rs"]
mod server;
mod stores;
mod table;

use std::sync::{Barrier, Mutex};
use std::time::Instant;

use harness::seconds;
use holdfast::{Outcome, Recovery, Step, Transaction};

use interfaces::{Data, INTERFACES, Run, steps};
use stores::{Place, STORES};
use table::{peak_bytes, table};

const STEPS: [usize; 4] = [1, 10, 100, 1000];
const BYTES: [usize; 4] = [100, 10_000, 1_000_000, 10_000_000];
const THREADS: [usize; 5] = [1, 4, 16, 64, 256];

/// The seconds from the first thread's start of `work` to the last one's end.
fn on_threads(threads: usize, work: impl Fn() + Sync) -> f64 {
    let (ready, spans) = (Barrier::new(threads), Mutex::new(Vec::new()));
    let timed = || {
        ready.wait();
        let start = Instant::now();
        work();
        spans.lock().unwrap().extend([start, Instant::now()]);
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(timed))));
    let mut times = spans.into_inner().unwrap();
    times.sort_unstable();
    (times[times.len() - 1] - times[0]).as_secs_f64()
}

/// Shares about `calls` of `call` among the threads. Gives the seconds for each, and how many it made.
fn shared(threads: usize, calls: usize, call: impl Fn() + Sync) -> (f64, usize) {
    let each = (calls / threads).max(4);
    let time = on_threads(threads, || (0..each).for_each(|_| call()));
    (time / (each * threads) as f64, each * threads)
}

/// Leaves runs of `size` steps in the store, stuck in their first undo, which works when recovered.
fn stuck_runs(place: &Place, runs: usize, size: usize, bytes: usize) -> Transaction<Data, usize> {
    let failing = Step::new(size, |_: &mut Data, _| Err("no".into()));
    let failing = failing.undo(|_, cx| cx.is_recovered().then_some(()).ok_or("not yet".into()));
    let before = steps(size - 1).map(|step| step.undo(|_, _| Ok(())));
    let transaction = place.builder().steps(before).step(failing).build().unwrap();
    let handles = Vec::from_iter((0..runs).map(|_| transaction.start(Data::new(bytes), drop)));
    assert!(handles.iter().all(|run| run.wait() == Outcome::Stuck));
    transaction
}

/// The seconds that it takes to recover such runs.
fn recovering(store: &str, runs: usize, size: usize, bytes: usize) -> f64 {
    let (place, mut reports) = (Place::new(store), Vec::new());
    let transaction = stuck_runs(&place, runs, size, bytes);
    let time = seconds(|| reports = transaction.recover(Recovery::Continue).unwrap());
    let undone = reports
        .iter()
        .filter(|report| report.outcome() == Outcome::Failed);
    assert_eq!(
        (undone.count(), transaction.runs().unwrap().len()),
        (runs, 0)
    );
    time
}

/// A table with a line for each store and interface. `measure` gets a transaction of so many steps
/// as `size_of` says, which has run once.
fn by_interface(
    title: &str,
    sizes: &[usize],
    size_of: fn(usize) -> usize,
    measure: impl Fn(&Place, Run, usize) -> f64,
) {
    let lines = Vec::from_iter(
        STORES
            .iter()
            .flat_map(|store| INTERFACES.map(|way| (*store, way))),
    );
    let names = Vec::from_iter(
        lines
            .iter()
            .map(|(store, (way, _))| format!("{store}, {way}")),
    );
    table(title, sizes, &names, |line, size| {
        let (place, (_, prepare)) = (Place::new(lines[line].0), lines[line].1);
        let run = prepare(&place, size_of(size));
        run(100);
        measure(&place, run, size)
    });
}

fn main() {
    by_interface(
        "µs a step, by steps in a run",
        &STEPS,
        |steps| steps,
        |place, run, steps| {
            let runs = (place.effort() / steps).max(1);
            seconds(|| (0..runs).for_each(|_| run(100))) * 1e6 / (runs * steps) as f64
        },
    );
    by_interface(
        "µs a run of 2 steps and each KB, by bytes of data",
        &BYTES,
        |_| 2,
        |_, run, bytes| {
            let runs = (1_000_000 / bytes).clamp(1, 50);
            seconds(|| (0..runs).for_each(|_| run(bytes))) * 1e9 / (runs * bytes) as f64
        },
    );
    by_interface(
        "µs a run of 5 steps, by threads",
        &THREADS,
        |_| 5,
        |place, run, threads| shared(threads, place.effort() / 5, || run(100)).0 * 1e6,
    );

    let stores = Vec::from_iter(STORES[1..].iter().map(ToString::to_string));
    table(
        "µs a recovered run, by runs",
        &[20, 200, 2000],
        &stores,
        |line, runs| recovering(&stores[line], runs, 1, 100) * 1e6 / runs as f64,
    );
    table(
        "µs a step of a recovered run, by steps",
        &STEPS,
        &stores,
        |line, steps| recovering(&stores[line], 1, steps, 100) * 1e6 / steps as f64,
    );
    table(
        "µs for each KB of a recovered run, by bytes",
        &BYTES,
        &stores,
        |line, bytes| recovering(&stores[line], 1, 2, bytes) * 1e9 / bytes as f64,
    );

    let peak = |line: usize, steps: usize, bytes: usize, threads: usize| {
        let place = Place::new(&stores[line]);
        peak_bytes(|| {
            let run = interfaces::blocking(&place, steps);
            on_threads(threads, || run(bytes));
        })
    };
    table(
        "peak bytes a step, by steps",
        &STEPS,
        &stores,
        |line, steps| peak(line, steps, 100, 1) / steps as f64,
    );
    table(
        "peak bytes for each byte of data, by bytes",
        &BYTES,
        &stores,
        |line, bytes| peak(line, 2, bytes, 1) / bytes as f64,
    );
    table(
        "peak bytes a thread, by threads",
        &THREADS,
        &stores,
        |line, threads| peak(line, 20, 100, threads) / threads as f64,
    );

    jobs::tables();
    parts::tables();
    command::tables();
}
