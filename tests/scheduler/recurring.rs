//! Periods and dates in memory, on clocks that sleep and jump.

use std::time::Duration;

use holdfast::Retry;
use holdfast::clock::Clock;
use holdfast::scheduler::*;
use holdfast::testing::ManualClock;

use crate::support::*;

/// Lets time pass, and returns how many runs there have been.
pub fn pass(time: Duration, (scheduler, clock): &(Scheduler, ManualClock), log: &Log) -> usize {
    clock.advance(time);
    scheduler.wait_all();
    log.len()
}

/// Like `pass`, when the wall clock jumps to `to`.
pub fn jump(to: std::time::SystemTime, rig: &(Scheduler, ManualClock), log: &Log) -> usize {
    rig.1.set_wall(to);
    pass(Duration::ZERO, rig, log)
}

#[test]
fn the_first_run_is_after_one_period_which_has_no_minimum() {
    for period in [Duration::from_micros(2), DAY] {
        let (rig, log) = (on_manual_clock(2), Log::default());
        rig.0.job(log.job(0)).every(period).schedule().unwrap();
        let runs = [0; 4].map(|_| pass(period / 2, &rig, &log));
        assert_eq!(runs, [0, 1, 1, 2]);
    }
}

#[test]
fn a_recurring_job_survives_failures_and_panics_and_keeps_its_retries_and_priority() {
    let (rig, log) = (on_manual_clock(1), Log::default());
    let handler = log.handler_with(|attempt, _| match attempt {
        1 => Err("no".into()),
        _ => panic!("no"),
    });
    let job = rig.0.job(move |cx| handler(cx.attempt(), cx)).every(HOUR);
    let job = job.retry(Retry::times(1).fixed(Duration::ZERO));
    job.priority(Priority::High).schedule().unwrap();
    assert_eq!([0; 2].map(|_| pass(HOUR, &rig, &log)), [2, 4]);
    assert_eq!(log.read(), [1, 2, 1, 2]);
    assert_eq!(rig.0.snapshot().unwrap()[0].priority, Priority::High);
}

#[test]
fn a_job_that_outlasts_its_period_has_no_overlap_no_backlog_and_no_drift() {
    let (rig, log) = (on_manual_clock(4), Log::default());
    let (start, clock) = (rig.1.now(), rig.1.clone());
    let scheduler = rig.0.clone();
    let handler = log.handler_with(move |_, cx| {
        clock.advance(3 * HOUR + 20 * MINUTE);
        assert_eq!(cx.scheduler().snapshot()?.len(), 1);
        Ok(())
    });
    scheduler
        .job(move |cx| handler(0, cx))
        .every(HOUR)
        .schedule()
        .unwrap();
    assert_eq!(pass(HOUR, &rig, &log), 1);
    assert_eq!(scheduler.snapshot().unwrap()[0].due, Some(start + 5 * HOUR));
}

#[test]
fn sleeping_through_fifty_periods_gives_one_run_or_with_skip_none() {
    for (missed, runs) in [(Missed::Once, [1, 2]), (Missed::Skip, [0, 1])] {
        let (rig, log) = (on_manual_clock(2), Log::default());
        rig.0
            .job(log.job(0))
            .every(HOUR)
            .missed(missed)
            .schedule()
            .unwrap();
        let waking = jump(rig.1.now() + 50 * HOUR + 30 * MINUTE, &rig, &log);
        assert_eq!([waking, pass(30 * MINUTE, &rig, &log)], runs);
    }
}

#[test]
fn skipping_missed_occurrences_keeps_the_last_if_it_is_still_in_time() {
    for (late, runs) in [(MINUTE, 1), (MINUTE + SECOND, 0)] {
        let (rig, log) = (on_manual_clock(1), Log::default());
        let job = rig.0.job(log.job(0)).every(HOUR).missed(Missed::Skip);
        job.schedule().unwrap();
        assert_eq!(jump(rig.1.now() + 3 * HOUR + late, &rig, &log), runs);
    }
}

#[test]
fn of_several_missed_dates_that_are_in_time_the_last_runs() {
    let (rig, log) = (on_manual_clock(1), Log::default());
    let (scheduler, clock) = &rig;
    let (release, _) = occupy(scheduler);
    let dates = [1, 50, 99].map(|seconds| clock.now() + seconds * SECOND);
    let job = scheduler.job(log.job(0)).dates(dates).missed(Missed::Skip);
    job.schedule().unwrap();
    clock.advance(100 * SECOND);
    // This runs between the skip and the next turn.
    let due = scheduler.job(|cx| Ok(cx.scheduler().snapshot()?[0].due));
    let due = due.schedule().unwrap();
    drop(release);
    assert_eq!(due.join().unwrap(), Some(dates[2]));
    assert_eq!(pass(Duration::ZERO, &rig, &log), 1);
}

#[test]
fn a_date_between_two_microseconds_is_not_early() {
    let (scheduler, clock) = on_manual_clock(1);
    let date = clock.now() + SECOND + Duration::from_nanos(500);
    let job = || scheduler.job(|_| Ok(()));
    let jobs = [job().at(date).schedule(), job().dates([date]).schedule()].map(Result::unwrap);
    clock.advance(SECOND);
    assert!(jobs.iter().all(|job| job.state() == JobState::Scheduled));
}

#[test]
fn a_wake_up_is_noticed_within_ten_seconds_with_no_call() {
    let ((scheduler, clock), log) = (on_manual_clock(1), Log::default());
    scheduler.job(log.job(0)).every(DAY).schedule().unwrap();
    assert_eq!(clock.wait_for_sleeper(), 10 * SECOND);
    clock.set_wall(clock.now() + DAY);
    clock.advance(10 * SECOND);
    eventually(|| log.len() == 1);
}

#[test]
fn a_clock_that_is_set_back_neither_repeats_nor_silences_a_daily_job() {
    let (rig, log) = (on_manual_clock(1), Log::default());
    rig.0.job(log.job(0)).every(DAY).schedule().unwrap();
    assert_eq!(pass(DAY, &rig, &log), 1);
    assert_eq!(jump(rig.1.now() - 365 * DAY, &rig, &log), 1);
    assert_eq!([23, 1].map(|hours| pass(hours * HOUR, &rig, &log)), [1, 2]);
}

#[test]
fn a_calendar_job_runs_at_each_date_and_ends_with_the_last_result() {
    let (scheduler, clock) = on_manual_clock(1);
    let (start, log, time) = (clock.now(), Log::default(), clock.clone());
    let hours = log.clone();
    let job = scheduler.job(move |_| {
        let hour = time.now().duration_since(start)?.as_secs() as u32 / 3600;
        hours.push(hour);
        Ok(hour)
    });
    let job = job
        .dates([3, 1, 1].map(|hours| start + hours * HOUR))
        .schedule()
        .unwrap();
    let single = scheduler
        .job(log.job(9))
        .at(start + 2 * HOUR)
        .schedule()
        .unwrap();
    assert!(!scheduler.wait_all_timeout(Duration::ZERO));
    clock.advance(HOUR);
    eventually(|| log.len() == 1 && job.state() == JobState::Scheduled);
    clock.advance(HOUR);
    single.wait();
    clock.advance(HOUR);
    assert_eq!((job.join().unwrap(), log.read()), (3, vec![1, 9, 3]));
}

#[test]
fn a_missed_date_with_skip_is_cancelled() {
    let (rig, log) = (on_manual_clock(1), Log::default());
    let job = rig
        .0
        .job(log.job(0))
        .at(rig.1.now() + HOUR)
        .missed(Missed::Skip);
    let job = job.schedule().unwrap();
    assert_eq!(
        (pass(DAY, &rig, &log), job.state()),
        (0, JobState::Cancelled)
    );
}

#[test]
fn a_paused_job_does_not_run_and_makes_up_once_when_resumed() {
    let (rig, log) = (on_manual_clock(1), Log::default());
    let job = rig.0.job(log.job(0)).every(HOUR).schedule().unwrap();
    assert!(job.pause());
    assert_eq!(pass(5 * HOUR, &rig, &log), 0);
    assert!(rig.0.snapshot().unwrap()[0].paused);
    assert!(job.resume());
    assert_eq!([0, 1].map(|hours| pass(hours * HOUR, &rig, &log)), [1, 2]);
}
