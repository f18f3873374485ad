//! How transactions' costs grow, through each interface and on each store. Every figure is a cost
//! for one unit of work, so a row that rises to the right grows faster than its work.

mod interfaces;
#[path = "../../../tests/common/postgres.rs"]
mod server;
mod stores;

use std::process::{Command, Stdio};

use harness::{seconds, selected};
use holdfast::{Recovery, Step};

use interfaces::{Data, INTERFACES, blocking, count, steps};
use stores::{Place, STORES};

/// Prints a table with a line for each name. Each figure is the best of three.
fn table(title: &str, sizes: &[usize], names: &[String], measure: impl Fn(usize, usize) -> f64) {
    if !selected(title) {
        return;
    }
    println!(
        "\n{title}\n  {:<24}{}",
        "",
        sizes
            .iter()
            .map(|size| format!("{size:>11}"))
            .collect::<String>()
    );
    for (line, name) in names.iter().enumerate() {
        let best = |size: &usize| {
            (0..3)
                .map(|_| measure(line, *size))
                .fold(f64::MAX, f64::min)
        };
        println!(
            "  {name:<24}{}",
            sizes
                .iter()
                .map(|size| format!("{:>11.2}", best(size)))
                .collect::<String>()
        );
    }
}

/// Leaves this many runs in the store, stuck in an undo that works when it is recovered.
fn stuck_runs(place: &Place, runs: usize) -> holdfast::Transaction<Data, usize> {
    let failing = Step::new(0, |_: &mut Data, _| Err("no".into()));
    let failing = failing.undo(|_, cx| {
        if cx.is_recovered() {
            Ok(())
        } else {
            Err("not yet".into())
        }
    });
    let transaction = place.builder().step(failing).build().unwrap();
    let handles: Vec<_> = (0..runs)
        .map(|_| transaction.start(Data::new(100), drop))
        .collect();
    assert!(
        handles
            .iter()
            .all(|run| run.wait() == holdfast::Outcome::Stuck)
    );
    transaction
}

fn main() {
    let stores = STORES.map(str::to_owned);
    let pairs: Vec<_> = STORES
        .iter()
        .flat_map(|store| INTERFACES.map(|interface| (*store, interface)))
        .collect();
    let names: Vec<_> = pairs
        .iter()
        .map(|(store, (interface, _))| format!("{store}, {interface}"))
        .collect();
    table(
        "µs a step, by steps in a run",
        &[1, 10, 100, 1000],
        &names,
        |line, steps| {
            let (store, (_, prepare)) = pairs[line];
            let place = Place::new(store);
            let (run, runs) = (prepare(&place, steps), (place.effort() / steps).max(1));
            seconds(|| (0..runs).for_each(|_| run(100))) * 1e6 / (runs * steps) as f64
        },
    );

    table(
        "µs a run of 2 steps and each KB, by bytes of data",
        &[100, 10_000, 1_000_000, 10_000_000],
        &stores[1..],
        |line, bytes| {
            let place = Place::new(STORES[line + 1]);
            let (run, runs) = (blocking(&place, 2), (1_000_000 / bytes).clamp(1, 100));
            seconds(|| (0..runs).for_each(|_| run(bytes))) * 1e9 / (runs * bytes) as f64
        },
    );

    table(
        "µs a run of 5 steps, by threads",
        &[1, 4, 16, 64, 256],
        &stores,
        |line, threads| {
            let place = Place::new(STORES[line]);
            let transaction = place.builder().steps(steps(5)).build().unwrap();
            let each = (place.effort() / 5 / threads).max(8);
            let caller = || (0..each).for_each(|_| count(transaction.run(Data::new(100)), 5));
            let time = seconds(|| {
                std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(caller))))
            });
            time * 1e6 / (each * threads) as f64
        },
    );

    table(
        "µs a recovered run, by runs",
        &[20, 200, 2000],
        &stores[1..],
        |line, runs| {
            let place = Place::new(STORES[line + 1]);
            let transaction = stuck_runs(&place, runs);
            seconds(|| assert_eq!(transaction.recover(Recovery::Continue).unwrap().len(), runs))
                * 1e6
                / runs as f64
        },
    );

    table(
        "µs a run that the command lists, by runs",
        &[300, 3000, 30_000],
        &stores[2..],
        |line, runs| {
            let place = Place::new(STORES[line + 2]);
            let _app = stuck_runs(&place, runs);
            let mut list =
                Command::new(std::env::var_os("HOLDFAST").expect("HOLDFAST names the command"));
            list.args(["list", "runs", &place.address])
                .stderr(Stdio::inherit());
            let lines = |output: std::process::Output| {
                output.stdout.iter().filter(|byte| **byte == b'\n').count()
            };
            seconds(|| assert_eq!(lines(list.output().unwrap()), runs + 1)) * 1e6 / runs as f64
        },
    );
}
