//! Three worker processes share one PostgreSQL store. One is killed in the middle of an order, and
//! another finishes it.
//!
//! ```text
//! DATABASE_URL=postgres://app@localhost/scratch cargo run --example workers --features postgres
//! ```
//!
//! It keeps its tables in the schema `workers_example`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::scheduler::{Kind, Scheduler};
use holdfast::unit_of_work::ConnectionSource;
use holdfast::{BoxError, Recovery, Step, Transaction};

const ORDER: Kind<u32> = Kind::new("order");

fn main() -> ExitCode {
    let result = match std::env::args().nth(1) {
        Some(name) => work(name),
        None => supervise(),
    };
    if let Err(error) = &result {
        eprintln!("workers: {error}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn store() -> Result<PostgresStore, BoxError> {
    let database = Postgres::connect(ConnectionSource::env("DATABASE_URL"))?;
    let builder = PostgresStore::builder(&database).schema("workers_example");
    // Shorter than the default, so that the takeover is quick to watch.
    Ok(builder.lease(Duration::from_secs(3)).open()?)
}

/// Takes orders, and finishes those of dead workers, until its standard input closes.
fn work(name: String) -> Result<(), BoxError> {
    let step = |id: &'static str, seconds| {
        let name = name.clone();
        Step::new(id, move |order: &mut u32, cx| {
            println!("{name}: {id} order {order}");
            // Real work would pass `cx.idempotency_key()` on, since a step may run twice.
            // The first worker is slow, so that it is killed in the middle.
            let seconds = if cx.is_recovered() { 0 } else { seconds };
            cx.stop_token().wait_timeout(Duration::from_secs(seconds));
            Ok(cx.stop_if_asked()?)
        })
    };
    let store = store()?;
    let fulfil = Transaction::builder("fulfil")
        .steps([
            step("charging", 0),
            step("packing", 60),
            step("shipping", 0),
        ])
        .store(store.clone())
        .build()?;
    let _recovering = fulfil.keep_recovering(Recovery::Continue, move |report| {
        println!("{name}: recovered a run: {:?}", report.outcome());
    })?;
    let _scheduler = Scheduler::builder()
        .store(store)
        .handle(&ORDER, move |order, cx| {
            // The key makes a second attempt of this job find the run, and not start another.
            let run = fulfil.prepare(order).key(cx.id().to_string());
            run.run().into_result()?;
            Ok(())
        })
        .build()?;
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn supervise() -> Result<(), BoxError> {
    let scheduler = Scheduler::builder().store(store()?).build()?;
    let (output, writer) = std::io::pipe()?;
    let mut workers: Vec<(String, Child)> = Vec::new();
    for name in (1..=3).map(|number| format!("worker {number}")) {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(&name)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?);
        workers.push((name, command.spawn()?));
    }
    drop(writer);
    let mut lines = BufReader::new(output).lines();
    let mut show_until = |text: &str| -> Result<String, BoxError> {
        loop {
            let line = lines.next().ok_or("every worker has ended")??;
            println!("{line}");
            if line.contains(text) {
                return Ok(line);
            }
        }
    };

    let order = scheduler.durable(&ORDER, &7).schedule()?;
    let packing = show_until("packing")?;
    for (name, process) in &mut workers {
        if packing.starts_with(&**name) {
            process.kill()?;
            println!("{name} is killed");
        }
    }
    show_until("shipping")?;
    println!("the order's job: {:?}", order.wait()?);
    for (_, process) in &mut workers {
        // `wait` closes the worker's standard input first.
        process.wait()?;
    }
    Ok(())
}
