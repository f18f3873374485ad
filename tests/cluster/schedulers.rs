//! Schedulers and transactions that share a store, each with a session of its own.

use std::sync::mpsc::channel;
use std::time::Duration;

use holdfast::postgres::Postgres;
use holdfast::scheduler::{JobState, Kind, Scheduler, SchedulerBuilder};
use holdfast::testing::ManualClock;
use holdfast::unit_of_work::UnitFactory;

use crate::common::next;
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
