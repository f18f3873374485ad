//! Dropping, shutting down, and waiting from inside a job.

use std::sync::mpsc;
use std::time::Duration;

use holdfast::Retry;
use holdfast::scheduler::*;

use crate::common::{PATIENCE, next};
use crate::support::*;

#[test]
fn a_drop_gives_each_job_that_can_run_now_one_attempt_and_cancels_the_others() {
    let ((scheduler, _), log) = (on_manual_clock(1), Log::default());
    let (release, _) = occupy(&scheduler);
    let failing = log.handler_with(|_, _| Err("no".into()));
    let failing = scheduler.job(move |cx| failing(2, cx));
    let jobs = [
        scheduler.job(log.job(1)).serial("a").schedule(),
        failing
            .retry(Retry::forever().fixed(Duration::ZERO))
            .schedule(),
        scheduler.job(log.job(3)).serial("a").schedule(),
        scheduler.job(log.job(7)).serial("a").delay(DAY).schedule(),
        scheduler.job(log.job(8)).serial("a").schedule(),
        scheduler.job(log.job(9)).every(DAY).schedule(),
    ];
    let jobs = jobs.map(Result::unwrap);
    std::thread::scope(|scope| {
        scope.spawn(move || drop(scheduler));
        jobs[5].wait();
        drop(release);
    });
    use JobState::{Cancelled, Failed, Succeeded};
    let states = jobs.map(|job| job.state());
    assert_eq!(
        states,
        [
            Succeeded, Failed, Succeeded, Cancelled, Cancelled, Cancelled
        ]
    );
    assert_eq!(log.read(), [1, 2, 3]);
}

#[test]
fn dropping_a_paused_scheduler_cancels_its_jobs() {
    let scheduler = Scheduler::builder().paused().build().unwrap();
    let job = scheduler.job(|_| Ok(())).schedule().unwrap();
    drop(scheduler);
    assert_eq!(job.state(), JobState::Cancelled);
}

#[test]
fn a_shutdown_with_a_job_due_tomorrow_returns_at_once_and_refuses_more() {
    let (scheduler, _) = on_manual_clock(1);
    let job = scheduler.job(|_| Ok(())).delay(DAY).schedule().unwrap();
    assert!(scheduler.clone().shutdown(Duration::MAX));
    assert_eq!(job.state(), JobState::Cancelled);
    let job = || scheduler.job(|_| Ok(()));
    for job in [job(), job().delay(DAY)] {
        assert!(matches!(job.schedule(), Err(SchedulerError::ShutDown)));
    }
}

#[test]
fn at_its_deadline_a_shutdown_cancels_the_queue_and_asks_running_jobs_to_stop() {
    let (scheduler, _) = on_manual_clock(2);
    let (_release, deaf) = occupy(&scheduler);
    let running = scheduler.job(until_stopped).schedule().unwrap();
    eventually(|| running.state() == JobState::Running);
    let queued = scheduler.job(|_| Ok(())).schedule().unwrap();
    assert!(!scheduler.shutdown(Duration::from_millis(5)));
    drop(scheduler);
    assert_eq!([queued.state(), running.wait()], [JobState::Cancelled; 2]);
    assert_eq!(deaf.state(), JobState::Running);
}

#[test]
fn jobs_that_wait_for_all_jobs_do_not_deadlock() {
    let ((scheduler, _), log) = (on_manual_clock(1), Log::default());
    scheduler.pause();
    let waiter = || {
        let log = log.clone();
        let job = scheduler.job(move |cx| {
            cx.scheduler().wait_all();
            Ok(log.read())
        });
        job.serial("a")
    };
    let waiters = [waiter(), waiter(), waiter().serial("b")].map(|job| job.schedule().unwrap());
    scheduler.job(log.job(1)).schedule().unwrap();
    scheduler.resume();
    assert_eq!(waiters.map(|job| job.join().unwrap()), [[1]; 3]);
}

#[test]
fn a_job_on_the_only_worker_can_wait_for_another_job_or_for_room() {
    let scheduler = Scheduler::builder().workers(1).bound(1).build().unwrap();
    let job = scheduler.job(|cx| {
        let scheduler = cx.scheduler();
        let parts = [1, 2, 3].map(|part| scheduler.job(move |_| Ok(part)).schedule());
        parts
            .into_iter()
            .map(|part| Ok(part?.join()?))
            .sum::<Result<u32, _>>()
    });
    assert_eq!(job.schedule().unwrap().join().unwrap(), 6);
}

#[test]
fn a_job_can_drop_the_last_clone_of_its_scheduler() {
    let ((scheduler, _), (give, given)) = (on_manual_clock(1), mpsc::channel());
    let dropping = scheduler.job(move |_| {
        drop::<Scheduler>(next(&given));
        Ok(())
    });
    let jobs = [dropping.schedule(), scheduler.job(|_| Ok(())).schedule()];
    give.send(scheduler).unwrap();
    let states = jobs.map(|job| job.unwrap().wait_timeout(PATIENCE));
    assert_eq!(states, [Some(JobState::Succeeded); 2]);
}

#[test]
fn a_drop_waits_for_the_shutdown_that_a_job_began() {
    let ((scheduler, _), (began, has_begun)) = (on_manual_clock(1), mpsc::channel());
    let job = scheduler.job(move |cx| {
        began.send(cx.scheduler().shutdown(PATIENCE))?;
        Ok(cx.stop_token().wait_timeout(Duration::from_millis(100)))
    });
    let job = job.schedule().unwrap();
    assert!(!next(&has_begun));
    drop(scheduler);
    assert_eq!(job.state(), JobState::Succeeded);
}

#[test]
fn a_job_that_waits_for_all_jobs_does_not_wait_for_those_scheduled_during_a_pause() {
    let ((scheduler, _), (lent, has_lent)) = (on_manual_clock(1), mpsc::channel());
    let (release, released) = mpsc::channel::<()>();
    scheduler.pause();
    let waiter = scheduler.job(|cx| Ok(cx.scheduler().wait_all_timeout(PATIENCE)));
    let waiter = waiter.schedule().unwrap();
    let other = scheduler.job(move |_| {
        lent.send(())?;
        let _ = released.recv();
        Ok(())
    });
    other.schedule().unwrap();
    scheduler.resume();
    next(&has_lent);
    assert_eq!(waiter.wait_timeout(Duration::from_millis(20)), None);
    scheduler.pause();
    scheduler.job(|_| Ok(())).schedule().unwrap();
    drop(release);
    assert!(waiter.join().unwrap());
}
