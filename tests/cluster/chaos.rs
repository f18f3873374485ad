//! Four worker processes, 20,000 jobs and 1,000 runs, through every kind of outage.
//!
//! Workers note each call in a file, outside the database. Triggers note each accepted write.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::scheduler::{Kind, Scheduler};
use holdfast::store::Store;
use holdfast::transaction::{Context, Inspector, Status};
use holdfast::{Outcome, Recovery, Retry, Step, Transaction};

use crate::common::{Child, child_argument, say};
use crate::server::{Proxy, Server};
use crate::support::*;
use Outage::*;

const JOBS: u32 = 20_000;
const RUNS: u32 = 1_000;
const LEASE: Duration = Duration::from_secs(3);
const TICK: Kind<u32> = Kind::new("tick");
const START: Kind<u32> = Kind::new("start");

#[derive(Debug, Clone, Copy, PartialEq)]
enum Outage {
    Kill,
    Freeze,
    Cut,
    Restart,
    Crash,
    /// Every lease ends on the server, as if its clock had jumped, and no worker knows.
    Lapse,
}

/// Each strikes while its own share of the work is under way.
const OUTAGES: [Outage; 10] = [
    Kill, Freeze, Cut, Restart, Lapse, Kill, Crash, Freeze, Cut, Lapse,
];

/// Notes who owned a row, and whose call changed it.
const AUDIT: &str = "
    CREATE TABLE audit (subject text, owner bigint, writer bigint, inherited boolean);
    CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM set_config('audit.writer', NEW.session::text, true);
        RETURN NEW;
    END $$;
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO audit VALUES (TG_TABLE_NAME || OLD.id::text, OLD.owner,
            current_setting('audit.writer')::bigint, to_jsonb(OLD)->>'interruptions' <> '0');
        RETURN NULL;
    END $$;
    CREATE TRIGGER sign BEFORE INSERT ON holdfast.receipts FOR EACH ROW EXECUTE FUNCTION sign();
    CREATE TRIGGER audit AFTER UPDATE OF state ON holdfast.records
        FOR EACH ROW EXECUTE FUNCTION audit();
    CREATE TRIGGER audit AFTER UPDATE OF notes OR DELETE ON holdfast.jobs
        FOR EACH ROW EXECUTE FUNCTION audit()";

/// One order in seven fails at its last step.
fn fails(order: u32) -> bool {
    order.is_multiple_of(7)
}

/// One appending write, which a kill does not tear.
fn note(mut calls: &File, subject: &str, call: &str) {
    let line = format!("{subject} {call}\n");
    calls.write_all(line.as_bytes()).unwrap();
    // Work takes time, so that every outage finds some under way.
    std::thread::sleep(Duration::from_millis(4));
}

fn read_line() -> Option<String> {
    std::io::stdin().lines().next().map(Result::unwrap)
}

/// The data is the order's number, and whether its first process waits for the test in step 2.
fn orders(store: &PostgresStore, calls: &Arc<File>) -> Transaction<(u32, bool), u32> {
    let step = |id: u32| {
        let (acting, undoing) = (calls.clone(), calls.clone());
        let action = move |&mut (order, waits): &mut _, cx: &mut Context<_, _>| {
            note(&acting, &format!("run{order}"), &format!("S{id}"));
            if id == 2 && waits && !cx.is_recovered() {
                say("in step 2");
                read_line();
            }
            match id == 3 && fails(order) {
                true => Err("declined".into()),
                false => Ok(()),
            }
        };
        Step::new(id, action).undo(move |(order, _), _| {
            note(&undoing, &format!("run{order}"), &format!("U{id}"));
            Ok(())
        })
    };
    let builder = Transaction::builder("order").steps((1..=3).map(step));
    builder
        .max_deaths(100)
        .store(store.clone())
        .build()
        .unwrap()
}

/// A job starts each run under a key, and ends once the run is known to exist. Finishing an
/// interrupted run is left to background recovery. The test also orders runs of its own.
fn work(url: &str, calls: &Path) {
    let database = Postgres::connect(url).unwrap();
    let store = PostgresStore::builder(&database)
        .lease(LEASE)
        .open()
        .unwrap();
    let calls = Arc::new(
        File::options()
            .create(true)
            .append(true)
            .open(calls)
            .unwrap(),
    );
    let orders = orders(&store, &calls);
    let _recovering = orders.keep_recovering(Recovery::Continue, drop).unwrap();
    let starter = orders.clone();
    let _scheduler = Scheduler::builder()
        .store(store)
        .workers(4)
        .deaths(100)
        .retry("start", Retry::forever().fixed(Duration::from_millis(200)))
        .handle(&TICK, move |number, _| {
            note(&calls, &format!("job{number}"), "ran");
            Ok(())
        })
        .handle(&START, move |order, _| {
            let key = order.to_string();
            if starter.status(&key)?.is_none() {
                let _ = starter.prepare((order, false)).key(&*key).run();
            }
            starter.status(&key)?.map(drop).ok_or("not started".into())
        })
        .build()
        .unwrap();
    say("ready");
    while let Some(key) = read_line() {
        let report = orders
            .prepare((key.parse().unwrap(), true))
            .key(&*key)
            .run();
        say(&format!("{:?}", report.outcome()));
    }
}

fn tell(worker: &mut Child, line: &str) -> String {
    writeln!(worker.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    worker.hear().expect("the worker is alive")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn four_workers_lose_nothing_through_kills_freezes_cuts_and_restarts() {
    if let Some(argument) = child_argument() {
        let (url, calls) = argument.split_once(' ').unwrap();
        return work(url, calls.as_ref());
    }
    let (server, folder) = (Server::new(), tempfile::tempdir().unwrap());
    let (url, proxy) = (server.database(), Proxy::new(&server));
    let (store, calls) = (open(&url), folder.path().join("calls"));
    execute(&url, AUDIT);
    let ending = |order: u32| {
        let run = Inspector::new(&store).run("order", order.to_string());
        match run.unwrap()?.status {
            Status::Ended(outcome) => Some(outcome),
            _ => None,
        }
    };
    let left = || count(&url, "holdfast.jobs");
    let hire = || {
        let mut worker = Child::spawn(&format!("{} {}", proxy.url(&url), calls.display()));
        assert_eq!(worker.hear().unwrap(), "ready");
        worker
    };
    let mut workers = [(); 4].map(|()| hire());
    let producer = Scheduler::builder().store(store.clone()).build().unwrap();
    let mut frozen_runs = Vec::new();

    for (wave, outage) in (0..).zip(OUTAGES) {
        let share = |all: u32| {
            let size = all / OUTAGES.len() as u32;
            wave * size..(wave + 1) * size
        };
        let (victim, mut runs) = (&mut workers[wave as usize % 4], share(RUNS));
        let caught = runs.next().unwrap();
        assert_eq!(tell(victim, &caught.to_string()), "in step 2");
        let mut jobs = Vec::from_iter(runs.map(|order| producer.durable(&START, &order)));
        jobs.extend(share(JOBS).map(|number| producer.durable(&TICK, &number)));
        fastrand::Rng::with_seed(wave.into()).shuffle(&mut jobs);
        producer.schedule_batch(jobs).unwrap();
        until("the work is under way", || left() < 2000);
        match outage {
            Kill => victim.kill(),
            Freeze => signal(victim, "STOP"),
            Cut => proxy.cut(),
            Restart => server.restart(),
            Crash => {
                server.crash();
                server.start();
            }
            Lapse => lapse_all(&url),
        }
        if outage == Kill {
            *victim = hire();
        } else if outage == Freeze {
            eventually("another worker has ended the run", || ending(caught));
            signal(victim, "CONT");
            assert_eq!(tell(victim, "go on"), "Stuck");
            frozen_runs.push(caught);
        } else {
            tell(victim, "go on");
        }
        until("most of the share is done", || left() < 100);
    }

    until("every job has ended", || left() == 0);
    until("every run has ended", || {
        store.list("run:order").unwrap().is_empty()
    });
    let running = |worker: &mut Child| worker.process.try_wait().unwrap().is_none();
    assert!(workers.iter_mut().all(running), "a worker died by itself");

    assert_eq!(
        count(&url, "audit WHERE owner <> writer"),
        0,
        "stale writes were accepted"
    );
    assert!(count(&url, "audit WHERE subject LIKE 'records%'") >= i64::from(3 * RUNS));
    assert!(
        count(&url, "audit WHERE inherited") > 0,
        "no job was taken over"
    );

    let text = std::fs::read_to_string(calls).unwrap();
    let mut calls: HashMap<&str, Vec<&str>> = HashMap::new();
    for (subject, call) in text.lines().map(|line| line.split_once(' ').unwrap()) {
        calls.entry(subject).or_default().push(call);
    }
    let attempts = |job| {
        calls
            .get(&*format!("job{job}"))
            .expect("a job was lost")
            .len()
    };
    let repeats = (0..JOBS).map(attempts).sum::<usize>() - JOBS as usize;
    assert!(repeats < JOBS as usize / 20, "{repeats} jobs ran again");
    for order in 0..RUNS {
        let (outcome, expected) = match fails(order) {
            true => (Outcome::Failed, "S1 S2 S3 U3 U2 U1"),
            false => (Outcome::Success, "S1 S2 S3"),
        };
        assert_eq!(ending(order), Some(outcome), "run {order}");
        let (mut made, mut seen) = (calls[&*format!("run{order}")].clone(), HashSet::new());
        if frozen_runs.contains(&order) {
            let only_step_2_again = expected.replace("S2", "S2 S2");
            assert_eq!(
                made.join(" "),
                only_step_2_again,
                "run {order} went on after a freeze"
            );
        }
        made.retain(|call| seen.insert(*call));
        assert_eq!(made.join(" "), expected, "run {order}");
    }
}
