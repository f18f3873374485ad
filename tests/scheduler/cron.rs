//! Cron expressions, in zones with daylight saving. The zones come from the system's database.

use std::time::SystemTime;

use holdfast::clock::Clock;
use holdfast::scheduler::*;
use holdfast::testing::ManualClock;

use crate::recurring::{jump, pass};
use crate::support::*;

fn utc(text: &str) -> SystemTime {
    let seconds = text.parse::<jiff::Timestamp>().unwrap().as_second();
    SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds.cast_unsigned())
}

/// When a job runs in the three days from `start`.
fn runs(expression: &str, start: &str) -> Vec<SystemTime> {
    let (rig, log) = (on_manual_clock(1), Log::default());
    rig.1.set_wall(utc(start));
    let job = rig.0.job(log.job(0)).cron(expression, "America/New_York");
    job.schedule().unwrap();
    let steps = (0..3 * 48).filter(|_| log.len() < pass(30 * MINUTE, &rig, &log));
    steps
        .map(|step| utc(start) + (step + 1) * 30 * MINUTE)
        .collect()
}

#[test]
fn a_daily_job_runs_once_on_the_day_that_skips_its_hour() {
    let expected = [
        "2030-03-09T07:30Z",
        "2030-03-10T07:00Z",
        "2030-03-11T06:30Z",
    ];
    assert_eq!(runs("30 2 * * *", "2030-03-09T00:00Z"), expected.map(utc));
}

#[test]
fn a_daily_job_runs_once_on_the_day_that_repeats_its_hour() {
    let expected = [
        "2030-11-02T05:30Z",
        "2030-11-03T05:30Z",
        "2030-11-04T06:30Z",
    ];
    assert_eq!(runs("30 1 * * *", "2030-11-02T00:00Z"), expected.map(utc));
    assert_eq!(runs("30 1,13 * * *", "2030-11-02T00:00Z").len(), 6);
}

#[test]
fn an_expression_with_a_wildcard_or_a_step_in_its_time_follows_real_time() {
    for start in ["2030-03-09T00:00Z", "2030-11-02T00:00Z"] {
        let hourly = (0..72).map(|hour| utc(start) + 30 * MINUTE + hour * HOUR);
        assert_eq!(runs("30 * * * *", start), Vec::from_iter(hourly));
    }
    let twice = ["2030-11-03T05:30Z", "2030-11-03T06:30Z"].map(utc);
    assert_eq!(runs("30 1-23/2 * * *", "2030-11-03T04:00Z")[..2], twice);
}

#[test]
fn a_daily_job_runs_once_on_a_day_when_the_clock_jumps_over_its_time() {
    let (rig, log) = (on_manual_clock(1), Log::default());
    let midnight = rig.1.now();
    rig.0
        .job(log.job(0))
        .cron("0 12 * * *", "UTC")
        .schedule()
        .unwrap();
    let runs = [13, 11, 12, 23, 36].map(|hour| jump(midnight + hour * HOUR, &rig, &log));
    assert_eq!(runs, [1, 1, 1, 1, 2]);
}

#[test]
fn an_expression_that_is_wrong_or_never_fires_and_an_unknown_zone_are_refused() {
    let (scheduler, _) = on_manual_clock(1);
    let long = "1,".repeat(1000);
    for (expression, zone, cause) in [
        ("0 0 30 2 *", "UTC", "no date to come matches it"),
        ("0 0 0 1 1 * 2999", "UTC", "5 or 6 fields"),
        ("61 * * * *", "UTC", "\"61 * * * *\" cannot be used"),
        ("*/0 * * * *", "UTC", "cannot be used"),
        ("", "UTC", "cannot be used"),
        ("é ü * * *", "UTC", "cannot be used"),
        (&long, "UTC", "over 1024 bytes"),
        ("* * * * *", "Mars/Olympus", "\"Mars/Olympus\" is unknown"),
        ("* * * * *", "", "is unknown"),
    ] {
        let refused = scheduler.job(|_| Ok(())).cron(expression, zone).schedule();
        let message = refused.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

on_every_store! {
    fn a_stored_cron_job_makes_up_once_for_the_days_that_the_app_was_closed(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let midnight = clock.now();
        for (day, runs) in [(0, 0), (9, 1), (9, 1)] {
            clock.set_wall(midnight + day * DAY);
            let scheduler = durable(&store, &clock).handle(&NUMBER, log.handler()).build().unwrap();
            scheduler.durable(&NUMBER, &0).cron("0 12 * * *", "Asia/Tokyo").schedule().unwrap();
            scheduler.wait_all();
            let due: Vec<_> = scheduler.snapshot().unwrap().iter().map(|job| job.due).collect();
            assert_eq!((log.len(), due), (runs, vec![Some(clock.now() + 3 * HOUR)]));
            assert!(scheduler.stored().unwrap().list().unwrap()[0].recurring);
            assert_eq!(scheduler.snapshot().unwrap()[0].state, JobState::Scheduled);
        }
    }
}

#[test]
fn a_stored_job_whose_zone_goes_missing_waits_and_goes_on_when_that_is_back() {
    use holdfast::store::{Change, MemoryStore, Reason, Store, Write};
    let (store, clock, log) = (MemoryStore::new(), ManualClock::new(), Log::default());
    let builder = || Scheduler::builder().store(store.clone());
    let producer = builder().clock(clock.clone()).build().unwrap();
    let job = producer
        .durable(&NUMBER, &1)
        .cron("0 * * * *", "Asia/Tokyo");
    job.schedule().unwrap();
    drop(producer);
    let runs_with = |old: &str, new: &str| {
        let (key, record) = store.list("job:default").unwrap().remove(0);
        let (state, data) = (record.state.replace(old, new).into(), None);
        let write = Write::new(key, Change::Update { state, data }, Reason::Step);
        store.write(vec![write]).unwrap();
        let worker = builder().clock(clock.clone());
        let worker = worker.handle(&NUMBER, log.handler()).build().unwrap();
        let rig = (worker, clock.clone());
        [0; 4].map(|_| pass(20 * MINUTE, &rig, &log))
    };
    assert_eq!(runs_with("Asia/Tokyo", "Asia/Gone"), [0, 0, 1, 1]);
    // The hours that pass before a worker finds the zone are not made up.
    clock.advance(5 * HOUR);
    assert_eq!(runs_with("Asia/Gone", "Asia/Tokyo"), [1, 2, 2, 2]);
}
