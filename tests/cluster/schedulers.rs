//! Schedulers and transactions that share a store, each with a session of its own.

use std::sync::mpsc::channel;
use std::time::Duration;

use holdfast::postgres::Postgres;
use holdfast::scheduler::{JobState, Kind, Scheduler, SchedulerBuilder};
use holdfast::testing::ManualClock;
use holdfast::transaction::Builder;
use holdfast::unit_of_work::UnitFactory;
use holdfast::{Outcome, Recovery, Step, Transaction};

use crate::common::{PATIENCE, next};
use crate::support::*;

const MAIL: Kind<u32> = Kind::new("mail");
const REPORT: Kind<u32> = Kind::new("report");

fn scheduler(url: &str) -> SchedulerBuilder {
    let store = builder(url).poll_interval(Duration::from_millis(50));
    Scheduler::builder().store(store.open().unwrap())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_recurring_job_that_every_process_registers_fires_once_for_each_occurrence() {
    let (url, clock, (fired, firings)) = (database(), ManualClock::new(), channel());
    let start = |_| {
        let fired = fired.clone();
        let builder = scheduler(&url).clock(clock.clone());
        let scheduler = builder
            .handle(&REPORT, move |_, _| Ok(fired.send(())?))
            .build()
            .unwrap();
        scheduler
            .durable(&REPORT, &0)
            .every(HOUR)
            .schedule()
            .unwrap();
        scheduler
    };
    let mut schedulers: Vec<_> = (0..4).map(start).collect();
    while !schedulers.is_empty() {
        for _ in 0..3 {
            clock.advance(HOUR);
            schedulers.iter().for_each(Scheduler::wait_all);
            assert_eq!(firings.try_iter().count(), 1);
        }
        schedulers.remove(0);
    }
    assert_eq!(count(&url, "holdfast.jobs"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_older_process_leaves_a_new_kind_to_the_process_that_knows_it() {
    let url = database();
    let old = scheduler(&url)
        .handle(&MAIL, |_, _| Ok(()))
        .build()
        .unwrap();
    let report = old.durable(&REPORT, &1).schedule().unwrap();
    let mail = old.durable(&MAIL, &2).schedule().unwrap();
    assert_eq!(mail.wait().unwrap(), JobState::Succeeded);
    assert_eq!(
        count(&url, "holdfast.jobs WHERE fence = 0"),
        1,
        "it was leased"
    );
    let _new = scheduler(&url)
        .handle(&REPORT, |_, _| Ok(()))
        .build()
        .unwrap();
    assert_eq!(report.wait().unwrap(), JobState::Succeeded);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_that_one_process_paused_waits_until_another_resumes_it() {
    let url = database();
    let producer = scheduler(&url).build().unwrap();
    let paused = producer.durable(&MAIL, &1).schedule().unwrap();
    assert!(paused.pause().unwrap());
    let (ran, runs) = channel();
    let worker = scheduler(&url)
        .workers(1)
        .handle(&MAIL, move |number, _| Ok(ran.send(number)?));
    let worker = worker.build().unwrap();
    producer.durable(&MAIL, &2).schedule().unwrap();
    producer.wait_all();
    assert_eq!(Vec::from_iter(runs.try_iter()), [2]);
    assert!(worker.stored().unwrap().resume(paused.id()).unwrap());
    assert_eq!(
        (paused.wait().unwrap(), next(&runs)),
        (JobState::Succeeded, 1)
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_scheduled_in_a_unit_commits_with_its_rows_and_wakes_another_process() {
    let url = database();
    execute(&url, "CREATE TABLE orders (id bigint)");
    let unpolled = || Scheduler::builder().store(builder(&url).poll_interval(HOUR).open().unwrap());
    let (mailed, mails) = channel();
    let seen = url.clone();
    let worker = unpolled().handle(&MAIL, move |id, _| {
        Ok(mailed.send((id, count(&seen, "orders")))?)
    });
    let (_worker, producer) = (worker.build().unwrap(), unpolled().build().unwrap());
    let units = UnitFactory::new(Postgres::connect(&*url).unwrap());
    for (id, commit) in [(1, false), (2, true)] {
        let mut unit = units.begin().unwrap();
        producer.durable(&MAIL, &id).schedule_in(&mut unit).unwrap();
        unit.execute("INSERT INTO orders VALUES ($1)", &[&i64::from(id)])
            .unwrap();
        if commit {
            unit.commit().unwrap();
        }
    }
    assert_eq!(next(&mails), (2, 1));
    producer.wait_all();
    assert_eq!(mails.try_iter().count(), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_loses_its_lease_is_told_to_stop_starts_nothing_more_and_is_finished_elsewhere() {
    let (url, (called, calls)) = (database(), channel());
    let order = |name: &'static str, process: &'static str| -> Builder<()> {
        let note = |call: &'static str| {
            let called = called.clone();
            move || called.send(format!("{process} {call}"))
        };
        let (long, undo, last) = (note("long"), note("undo"), note("last"));
        let long = Step::new("long", move |_, cx| {
            long()?;
            assert!(cx.is_recovered() || cx.stop_token().wait_timeout(PATIENCE));
            Ok(())
        });
        Transaction::builder(name)
            .step(long.undo(move |_, _| Ok(undo()?)))
            .step(Step::new("last", move |_, _| Ok(last()?)))
    };
    let store = builder(&url).lease(Duration::from_secs(3)).open().unwrap();
    let old = order("order", "old").store(store).build().unwrap();
    let [heir, stranger] =
        ["order", "other"].map(|name| order(name, "heir").store(open(&url)).build().unwrap());

    let run = old.start((), drop);
    assert_eq!(next(&calls), "old long");
    assert!(
        heir.recover(Recovery::Continue).unwrap().is_empty(),
        "a live run was taken"
    );
    lapse_all(&url);
    assert_eq!(run.wait(), Outcome::Stuck);
    assert!(stranger.recover(Recovery::Continue).unwrap().is_empty());
    let reports = heir.recover(Recovery::Continue).unwrap();
    assert_eq!(reports[0].outcome(), Outcome::Success);
    assert_eq!(Vec::from_iter(calls.try_iter()), ["heir long", "heir last"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_keyed_run_that_four_processes_start_at_once_runs_once() {
    let (url, (ran, runs)) = (database(), channel());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let ran = ran.clone();
            let step = Step::new("only", move |key: &mut u32, _| Ok(ran.send(*key)?));
            let order = Transaction::builder("order")
                .step(step)
                .store(open(&url))
                .build()
                .unwrap();
            scope.spawn(move || {
                (0..100).for_each(|key| drop(order.prepare(key).key(key.to_string()).run()))
            });
        }
    });
    let mut keys = Vec::from_iter(runs.try_iter());
    keys.sort_unstable();
    assert_eq!(keys, Vec::from_iter(0..100));
}
