//! Blocking callers that each run five empty steps, every one of which changes 200 bytes of data.

use std::process::Command;

use holdfast::{Outcome, Step, Transaction};
use serde::{Deserialize, Serialize};

use crate::crew::{self, Crew};
use crate::{Database, open};

const CALLERS: usize = 16;
const STEPS: usize = 5;
const RUNS_EACH: usize = 400;
const DBOS_RUNS_EACH: usize = 20;

#[derive(Serialize, Deserialize)]
struct Order {
    steps: usize,
    text: String,
}

pub fn holdfast(processes: usize) -> f64 {
    let database = Database::new();
    let crew = Crew::of_this_program(processes, "runs", &database.0, CALLERS / processes);
    let rate = time(&database, crew, CALLERS * RUNS_EACH);
    assert_eq!(database.count("holdfast.records"), 0);
    rate
}

pub fn dbos() -> f64 {
    let database = Database::new();
    let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/dbos_runs.py"));
    python.arg(database.0.replacen("postgres:", "postgresql:", 1));
    python.args([CALLERS, DBOS_RUNS_EACH, STEPS].map(|number| number.to_string()));
    let rate = time(
        &database,
        Crew::new(1, &mut python),
        CALLERS * DBOS_RUNS_EACH,
    );
    let recorded = database.count("dbos.operation_outputs");
    assert_eq!(recorded, CALLERS * (DBOS_RUNS_EACH + 1) * STEPS);
    rate
}

fn time(database: &Database, mut crew: Crew, runs: usize) -> f64 {
    database.settle();
    let seconds = harness::seconds_for(runs, || {
        crew.signal();
        assert_eq!(crew.total(), runs);
    });
    runs as f64 / seconds
}

pub fn work(url: &str, callers: usize) {
    let step = |id| {
        Step::new(id, |order: &mut Order, _| {
            order.steps += 1;
            Ok(())
        })
    };
    let builder = Transaction::builder("order").steps((0..STEPS).map(step));
    let transaction = builder.store(open(url)).build().unwrap();
    let run = || {
        let report = transaction.run(Order {
            steps: 0,
            text: "x".repeat(180),
        });
        report.outcome() == Outcome::Success && report.data().unwrap().steps == STEPS
    };
    let run_each = |runs| -> usize {
        std::thread::scope(|scope| {
            let call = |_| scope.spawn(move || (0..runs).filter(|_| run()).count());
            let callers: Vec<_> = (0..callers).map(call).collect();
            callers
                .into_iter()
                .map(|caller| caller.join().unwrap())
                .sum()
        })
    };
    run_each(1);
    crew::wait_for_start();
    println!("{}", run_each(RUNS_EACH));
}
