//! Jobs in memory that run once.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use holdfast::clock::Clock;
use holdfast::executor::{Executor, PinnedThread, UiQueue};
use holdfast::scheduler::*;
use holdfast::testing::ManualClock;
use holdfast::{BoxError, Panic, Retry, permanent};

use crate::common::next;
use crate::support::*;

fn failure<T: std::fmt::Debug + 'static>(job: JobHandle<T>) -> BoxError {
    match job.join() {
        Err(JobError::Failed(error)) => error,
        other => panic!("expected a failure, got {other:?}"),
    }
}

#[test]
fn a_job_is_scheduled_then_queued_then_running_then_succeeded() {
    let (scheduler, clock) = on_manual_clock(1);
    let (release, _) = occupy(&scheduler);
    let meeting = Arc::new(Barrier::new(2));
    let inside = meeting.clone();
    let job = scheduler.job(move |_| Ok((inside.wait(), inside.wait(), 7).2));
    let job = job.delay(SECOND).schedule().unwrap();
    assert_eq!(job.state(), JobState::Scheduled);
    clock.advance(SECOND);
    assert_eq!(job.state(), JobState::Queued);
    drop(release);
    meeting.wait();
    assert_eq!(job.state(), JobState::Running);
    meeting.wait();
    assert_eq!(job.wait(), JobState::Succeeded);
    assert_eq!(job.cancel(), Cancel::TooLate);
    assert_eq!(job.join().unwrap(), 7);
}

#[test]
fn five_jobs_run_at_once_by_default() {
    let scheduler = Scheduler::builder().build().unwrap();
    let mut five: Vec<_> = (0..5).map(|_| occupy(&scheduler)).collect();
    let sixth = scheduler.job(|_| Ok(())).schedule().unwrap();
    assert_eq!(sixth.wait_timeout(Duration::from_millis(30)), None);
    assert_eq!(sixth.state(), JobState::Queued);
    five.pop();
    assert_eq!(sixth.wait(), JobState::Succeeded);
}

#[test]
fn a_burst_of_jobs_that_need_each_other_gets_every_worker() {
    let scheduler = Scheduler::builder().workers(8).build().unwrap();
    for _ in 0..50 {
        let meeting = Arc::new(Barrier::new(8));
        for meeting in std::iter::repeat_n(meeting, 8) {
            let job = scheduler.job(move |_| Ok(meeting.wait()));
            job.schedule().unwrap();
        }
        assert!(scheduler.wait_all_timeout(crate::common::PATIENCE));
    }
}

#[test]
fn priority_is_chosen_when_a_worker_is_free_and_is_first_in_first_out_within_one() {
    use Priority::{High, Low, Medium};
    let ((scheduler, _), log) = (on_manual_clock(1), Log::default());
    let (release, _) = occupy(&scheduler);
    for (number, priority) in (0..).zip([Low, Medium, High, Low, High]) {
        let job = scheduler.job(log.job(number)).priority(priority);
        job.schedule().unwrap();
    }
    let later = log.clone();
    let job = scheduler.job(move |cx| {
        later.push(5);
        let scheduler = cx.scheduler();
        Ok(scheduler.job(later.job(6)).priority(High).schedule()?.id())
    });
    job.schedule().unwrap();
    drop(release);
    scheduler.wait_all();
    assert_eq!(log.read(), [2, 4, 1, 5, 6, 0, 3]);
}

#[test]
fn jobs_that_fall_due_while_the_workers_are_busy_run_in_the_order_of_that() {
    let ((scheduler, clock), log) = (on_manual_clock(1), Log::default());
    let (release, _) = occupy(&scheduler);
    let job = |number| scheduler.job(log.job(number));
    job(2).delay(2 * SECOND).schedule().unwrap();
    job(1).at(clock.now() + SECOND).schedule().unwrap();
    job(4).delay(4 * SECOND).schedule().unwrap();
    job(0).schedule().unwrap();
    clock.advance(3 * SECOND);
    job(3).schedule().unwrap();
    clock.advance(2 * SECOND);
    job(5).serial("a").schedule().unwrap();
    drop(release);
    scheduler.wait_all();
    assert_eq!(log.read(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn the_destructor_of_a_value_that_nobody_takes_can_wait_for_the_next_job() {
    struct Joins(JobControl, mpsc::Sender<Option<JobState>>);
    impl Drop for Joins {
        fn drop(&mut self) {
            let _ = self.1.send(self.0.wait_timeout(crate::common::PATIENCE));
        }
    }
    let ((scheduler, _), (told, heard)) = (on_manual_clock(1), mpsc::channel());
    let (release, _) = occupy(&scheduler);
    let parent = scheduler.job(move |cx| {
        let child = cx.scheduler().job(|_| Ok(())).schedule()?;
        Ok(Joins(child.control(), told.clone()))
    });
    parent.schedule().unwrap();
    drop(release);
    assert_eq!(next(&heard), Some(JobState::Succeeded));
}

#[test]
fn a_destructor_that_blocks_leaves_the_next_job_of_its_key_to_a_spare_worker() {
    struct Awaits(holdfast::StopToken, mpsc::Sender<bool>);
    impl Drop for Awaits {
        fn drop(&mut self) {
            let _ = self.1.send(self.0.wait_timeout(crate::common::PATIENCE));
        }
    }
    let ((scheduler, _), (told, heard)) = (on_manual_clock(2), mpsc::channel());
    let done = holdfast::StopToken::new();
    let awaited = done.clone();
    scheduler.pause();
    let first = scheduler.job(move |_| Ok(Awaits(awaited.clone(), told.clone())));
    first.serial("a").schedule().unwrap();
    let second = scheduler.job(move |_| {
        done.stop();
        Ok(())
    });
    second.serial("a").schedule().unwrap();
    scheduler.resume();
    assert!(next(&heard));
}

#[test]
fn a_delay_is_never_early_and_is_one_wait_with_no_polling() {
    let (scheduler, clock) = on_manual_clock(2);
    let job = scheduler.job(|_| Ok(())).delay(DAY).schedule().unwrap();
    assert_eq!(clock.wait_for_sleeper(), DAY);
    clock.set_wall(clock.now() + 2 * DAY);
    clock.advance(DAY - Duration::from_micros(1));
    assert_eq!(job.state(), JobState::Scheduled);
    clock.advance(Duration::from_micros(1));
    assert_eq!(job.wait(), JobState::Succeeded);
}

#[test]
fn a_delay_on_the_real_clock_is_never_early() {
    let scheduler = Scheduler::builder().build().unwrap();
    let jobs = (0..200).map(|step| {
        let (start, delay) = (
            std::time::Instant::now(),
            Duration::from_nanos(step * 12_345),
        );
        let job = scheduler.job(move |_| Ok(start.elapsed() >= delay));
        job.delay(delay).schedule().unwrap()
    });
    let jobs: Vec<_> = jobs.collect();
    assert!(jobs.into_iter().all(|job| job.join().unwrap()));
}

#[test]
fn a_sooner_job_wakes_the_worker_that_waits_for_a_later_one() {
    let (scheduler, clock) = on_manual_clock(1);
    let never = scheduler.job(|_| Ok(())).delay(Duration::MAX).schedule();
    scheduler.job(|_| Ok(())).delay(DAY).schedule().unwrap();
    eventually(|| clock.wait_for_sleeper() == DAY);
    scheduler.job(|_| Ok(())).schedule().unwrap().wait();
    scheduler.job(|_| Ok(())).delay(SECOND).schedule().unwrap();
    eventually(|| clock.wait_for_sleeper() == SECOND);
    assert_eq!(never.unwrap().state(), JobState::Scheduled);
}

#[test]
fn jobs_left_after_many_cancels_run_in_order_and_on_time() {
    let ((scheduler, clock), log) = (on_manual_clock(1), Log::default());
    let (mut rng, mut order) = (fastrand::Rng::with_seed(5), Vec::new());
    let jobs = Vec::from_iter((0..50_000).map(|number| {
        let second = rng.u32(1..1000);
        order.push((second, number));
        let job = scheduler.job(log.job(number)).delay(second * SECOND);
        job.schedule().unwrap()
    }));
    assert!(
        jobs[20_000..]
            .iter()
            .all(|job| job.cancel() == Cancel::Cancelled)
    );
    order.truncate(20_000);
    for (second, number) in [(1, 50_000), (999, 50_001)] {
        let job = scheduler.job(log.job(number)).delay(second * SECOND);
        job.schedule().unwrap();
        order.push((second, number));
    }
    order.sort();
    for now in (1..=10).map(|step| step * 100) {
        clock.advance(100 * SECOND);
        let due = order.iter().take_while(|(second, _)| *second <= now);
        let due: Vec<_> = due.map(|(_, number)| *number).collect();
        eventually(|| log.len() >= due.len());
        assert!(log.read() == due, "at {now} s");
    }
}

#[test]
fn a_limit_of_three_retries_is_four_attempts_with_backoff() {
    let (scheduler, clock) = on_manual_clock(1);
    let retry = Retry::times(3).backoff(SECOND, HOUR).no_jitter();
    let job = scheduler.job(|cx| Err::<(), _>(format!("attempt {}", cx.attempt()).into()));
    let job = job.retry(retry).schedule().unwrap();
    for seconds in [1, 2, 4] {
        assert_eq!(clock.wait_for_sleeper(), seconds * SECOND);
        clock.advance(seconds * SECOND);
    }
    assert_eq!(job.wait(), JobState::Failed);
    assert_eq!(failure(job).to_string(), "attempt 4");
}

#[test]
fn retries_are_off_by_default_may_be_unlimited_and_stop_at_a_permanent_error() {
    let scheduler = Scheduler::builder().build().unwrap();
    let count = |cx: &JobContext| match cx.attempt() {
        100 => Err::<(), _>(permanent(std::io::Error::other("100"))),
        attempt => Err(attempt.to_string().into()),
    };
    let once = scheduler.job(count).schedule().unwrap();
    assert_eq!(failure(once).to_string(), "1");
    let job = scheduler
        .job(count)
        .retry(Retry::forever().fixed(Duration::ZERO));
    let error = failure(job.schedule().unwrap());
    assert_eq!(
        error.downcast_ref::<std::io::Error>().unwrap().to_string(),
        "100"
    );
}

#[test]
fn a_job_that_retries_without_a_pause_goes_behind_the_jobs_that_came_meanwhile() {
    let ((scheduler, _), log) = (on_manual_clock(1), Log::default());
    let seen = log.clone();
    let job = scheduler.job(move |cx| match cx.attempt() {
        1 => Err(cx
            .scheduler()
            .job(seen.job(1))
            .schedule()?
            .id()
            .to_string()
            .into()),
        _ => Ok(seen.read()),
    });
    let job = job.retry(Retry::times(1).fixed(Duration::ZERO)).schedule();
    assert_eq!(job.unwrap().join().unwrap(), [1]);
}

#[test]
fn jobs_that_block_in_a_flood_of_tiny_ones_still_get_every_worker() {
    let scheduler = Scheduler::builder().workers(4).build().unwrap();
    let meeting = Arc::new(Barrier::new(4));
    for number in 0..40_000 {
        let meeting = (number % 1000 == 0).then(|| meeting.clone());
        let job = scheduler.job(move |_| Ok(meeting.as_ref().map(|meeting| meeting.wait())));
        job.schedule().unwrap();
    }
    assert!(scheduler.wait_all_timeout(crate::common::PATIENCE));
}

#[test]
fn a_snooze_spends_no_attempt() {
    let (scheduler, clock) = on_manual_clock(1);
    let job = scheduler.job(|cx| match cx.attempt() {
        1..=3 => Err(cx.snooze(HOUR)),
        attempt => Ok(attempt),
    });
    let job = job.schedule().unwrap();
    for _ in 0..3 {
        assert_eq!(clock.wait_for_sleeper(), HOUR);
        clock.advance(HOUR);
    }
    assert_eq!(job.join().unwrap(), 4);
}

#[test]
fn a_panic_is_a_failed_attempt_and_the_worker_lives() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    let (scheduler, _) = on_manual_clock(1);
    let job = scheduler.job(|cx| -> Result<(), _> { panic!("in attempt {}", cx.attempt()) });
    let error = failure(
        job.retry(Retry::times(1).fixed(Duration::ZERO))
            .schedule()
            .unwrap(),
    );
    assert_eq!(
        error.downcast_ref::<Panic>().unwrap().message(),
        "in attempt 2"
    );

    let (release, _) = occupy(&scheduler);
    scheduler.job(|_| Ok(Bomb)).schedule().unwrap();
    let job = scheduler.job(|_| Ok(()));
    job.schedule_then(|_| panic!("in a callback")).unwrap();
    let bomb = Bomb;
    let job = scheduler.job(move |_| Ok(size_of_val(&bomb))).schedule();
    drop(release);
    assert_eq!(job.unwrap().join().unwrap(), 0);
}

#[test]
fn a_job_type_is_a_ready_value_or_is_built_just_before_each_attempt() {
    #[derive(Default)]
    struct Counter(u32);
    impl Job for Counter {
        type Output = u32;
        fn run(&mut self, cx: &JobContext) -> Result<u32, BoxError> {
            self.0 += 1;
            (cx.attempt() == 3).then_some(self.0).ok_or("again".into())
        }
    }
    let (scheduler, clock) = on_manual_clock(1);
    let retry = Retry::times(2).fixed(Duration::ZERO);
    let value = scheduler.job_value(Counter(10)).retry(retry).schedule();
    assert_eq!(value.unwrap().join().unwrap(), 13);
    let default = scheduler.job_default::<Counter>().retry(retry).schedule();
    assert_eq!(default.unwrap().join().unwrap(), 1);

    let built = Arc::new(AtomicU32::new(0));
    let dependency = built.clone();
    let job = scheduler.job_from(move || Counter(dependency.fetch_add(100, SeqCst)));
    let job = job.retry(retry).delay(SECOND).schedule().unwrap();
    assert_eq!(built.load(SeqCst), 0);
    clock.advance(SECOND);
    assert_eq!(job.join().unwrap(), 201);
}

#[test]
fn cancelling_a_waiting_job_frees_its_closure_at_once_and_it_never_runs() {
    let ((scheduler, clock), log) = (on_manual_clock(1), Log::default());
    let (release, _) = occupy(&scheduler);
    let held = Arc::new(());
    let job = || {
        let (held, mut job) = (held.clone(), log.job(0));
        scheduler.job(move |cx| job(cx).map(|()| held.clone()))
    };
    let dates = [clock.now() + HOUR, clock.now() + DAY];
    for job in [
        job(),
        job().delay(HOUR),
        job().every(HOUR),
        job().dates(dates),
    ] {
        let (job, before) = (job.schedule().unwrap(), Arc::strong_count(&held));
        assert_eq!(job.cancel(), Cancel::Cancelled);
        assert_eq!(Arc::strong_count(&held), before - 1);
        assert_eq!(
            (job.cancel(), job.state()),
            (Cancel::TooLate, JobState::Cancelled)
        );
        assert!(matches!(job.join(), Err(JobError::Cancelled)));
    }
    drop(release);
    clock.advance(2 * DAY);
    scheduler.wait_all();
    assert_eq!((log.len(), scheduler.snapshot().unwrap()), (0, vec![]));
}

#[test]
fn a_running_job_is_asked_to_stop_and_is_not_retried_or_repeated() {
    let ((scheduler, _), log) = (on_manual_clock(1), Log::default());
    let handler = log.handler_with(|_, cx| until_stopped(cx));
    let job = scheduler
        .job(move |cx| handler(0, cx))
        .every(SECOND)
        .delay(Duration::ZERO);
    let job = job
        .retry(Retry::forever().fixed(Duration::ZERO))
        .schedule()
        .unwrap();
    eventually(|| log.len() == 1);
    assert_eq!(job.control().cancel(), Cancel::Stopping);
    assert_eq!((job.wait(), log.len()), (JobState::Cancelled, 1));
}

#[test]
fn a_running_job_that_finishes_despite_a_cancel_has_succeeded() {
    let (scheduler, _) = on_manual_clock(1);
    let (release, job) = occupy(&scheduler);
    assert_eq!(job.cancel(), Cancel::Stopping);
    drop(release);
    assert_eq!(job.wait(), JobState::Succeeded);
}

#[test]
fn an_old_handle_cannot_cancel_the_job_that_took_its_place() {
    let (scheduler, _) = on_manual_clock(1);
    let old = scheduler.job(|_| Ok(())).delay(DAY).schedule().unwrap();
    old.cancel();
    let new = scheduler.job(|_| Ok(())).delay(DAY).schedule().unwrap();
    assert_eq!((old.cancel(), old.pause()), (Cancel::TooLate, false));
    assert_eq!(new.state(), JobState::Scheduled);
}

#[test]
fn waiting_for_all_takes_in_delayed_jobs_and_retries_but_no_future_occurrence() {
    let ((scheduler, clock), log) = (on_manual_clock(2), Log::default());
    scheduler.job(log.job(9)).every(DAY).schedule().unwrap();
    assert!(scheduler.wait_all_timeout(Duration::ZERO));
    let handler = log.handler_with(|_, _| Err("no".into()));
    let job = scheduler
        .job(move |cx| handler(cx.attempt(), cx))
        .delay(SECOND);
    let job = job.retry(Retry::times(1).fixed(SECOND)).schedule().unwrap();
    assert!(!scheduler.wait_all_timeout(Duration::from_millis(5)));
    clock.advance(SECOND);
    eventually(|| log.len() == 1 && job.state() == JobState::Scheduled);
    assert!(!scheduler.wait_all_timeout(Duration::ZERO));
    clock.advance(SECOND);
    scheduler.wait_all();
    assert_eq!(log.read(), [1, 2]);
}

#[test]
fn a_snapshot_shows_scheduled_queued_and_running_jobs() {
    let (scheduler, clock) = on_manual_clock(1);
    scheduler.job(|_| Ok(())).schedule().unwrap().wait();
    let (_release, running) = occupy(&scheduler);
    let queued = scheduler
        .job(|_| Ok(()))
        .priority(Priority::Low)
        .schedule()
        .unwrap();
    let later = scheduler.job(|_| Ok(())).delay(HOUR).schedule().unwrap();
    let jobs = scheduler.snapshot().unwrap().into_iter();
    let jobs = jobs.map(|job| (job.id, job.state, job.priority, job.attempts, job.due));
    let expected = [
        (running.id(), JobState::Running, Priority::Medium, 1, None),
        (queued.id(), JobState::Queued, Priority::Low, 0, None),
        (
            later.id(),
            JobState::Scheduled,
            Priority::Medium,
            0,
            Some(clock.now() + HOUR),
        ),
    ];
    assert_eq!(jobs.collect::<Vec<_>>(), expected);
    assert_eq!(later.id().to_string().parse(), Ok(later.id()));
}

#[test]
fn progress_and_the_result_reach_the_ui_thread() {
    let (scheduler, _) = on_manual_clock(1);
    let (queue, mut app) = (UiQueue::<Vec<String>>::new(|| {}), Vec::new());
    let (ui, (release, released)) = (queue.handle(), mpsc::channel::<()>());
    let job = scheduler.job(move |cx| {
        cx.progress(1, 2);
        Ok(released.recv().is_err())
    });
    let job = job.on_progress(ui.listener(|app, at: JobProgress| app.push(at.done.to_string())));
    let job = job.schedule_then(ui.callback(|app, result| app.push(format!("{result:?}"))));
    let job = job.unwrap();
    eventually(|| job.progress() == Some(JobProgress { done: 1, total: 2 }));
    drop(release);
    scheduler.wait_all();
    queue.drain(&mut app);
    assert_eq!(app, ["1", "Ok(true)"]);
}

#[test]
fn a_callback_runs_once_on_its_executor_even_for_a_cancelled_job() {
    let ((scheduler, _), (told, heard)) = (on_manual_clock(1), mpsc::channel());
    let thread = PinnedThread::new("callbacks");
    let job = scheduler.job(|_| Ok(())).delay(DAY);
    let job = job.schedule_then_on(thread.clone(), move |result| {
        let cancelled = matches!(result, Err(JobError::Cancelled));
        told.send((cancelled, thread.is_current())).unwrap();
    });
    job.unwrap().cancel();
    assert_eq!(next(&heard), (true, true));
}

#[test]
fn a_paused_scheduler_accepts_jobs_and_starts_none() {
    let ((scheduler, _), log) = (on_manual_clock(1), Log::default());
    scheduler.pause();
    scheduler.job(log.job(1)).schedule().unwrap();
    assert!(!scheduler.wait_all_timeout(Duration::from_millis(30)));
    scheduler.resume();
    scheduler.wait_all();
    assert_eq!(log.read(), [1]);
}

#[test]
fn a_kind_at_its_limit_holds_no_worker_and_no_other_kind() {
    let scheduler = Scheduler::builder()
        .workers(3)
        .limit("upload", 2)
        .build()
        .unwrap();
    let log = Log::default();
    let upload = |number| {
        let handler = log.handler_with(|_, cx| until_stopped(cx));
        let job = scheduler.job(move |cx| handler(number, cx));
        job.kind("upload").schedule().unwrap()
    };
    let uploads = [0, 1, 2].map(upload);
    eventually(|| log.len() == 2);
    scheduler
        .job(|_| Ok(()))
        .priority(Priority::Low)
        .schedule()
        .unwrap()
        .wait();
    assert_eq!(uploads[2].state(), JobState::Queued);
    uploads[0].cancel();
    eventually(|| log.len() == 3);
    assert_eq!(uploads.map(|job| job.cancel())[2], Cancel::Stopping);
}

#[test]
fn jobs_with_one_serial_key_run_in_order_retries_included() {
    let ((scheduler, clock), log) = (on_manual_clock(4), Log::default());
    let handler = log.handler_with(|_, cx| (cx.attempt() > 1).then_some(()).ok_or("no".into()));
    let first = scheduler.job(move |cx| handler(1, cx)).serial("a");
    let first = first
        .retry(Retry::times(1).fixed(SECOND))
        .schedule()
        .unwrap();
    let cancelled = scheduler.job(log.job(9)).serial("a").schedule().unwrap();
    scheduler
        .job(log.job(2))
        .serial("a")
        .priority(Priority::Low)
        .schedule()
        .unwrap();
    scheduler
        .job(log.job(3))
        .serial("a")
        .priority(Priority::High)
        .schedule()
        .unwrap();
    eventually(|| first.state() == JobState::Scheduled);
    scheduler
        .job(log.job(7))
        .serial("b")
        .schedule()
        .unwrap()
        .wait();
    assert_eq!(cancelled.cancel(), Cancel::Cancelled);
    clock.advance(SECOND);
    scheduler.wait_all();
    assert_eq!(log.read(), [1, 7, 1, 2, 3]);
}

#[test]
fn a_full_queue_refuses_try_schedule_and_blocks_schedule() {
    let scheduler = Scheduler::builder().workers(1).bound(2).build().unwrap();
    let (log, (release, _)) = (Log::default(), occupy(&scheduler));
    scheduler.job(log.job(1)).try_schedule().unwrap();
    scheduler.job(log.job(2)).try_schedule().unwrap();
    let refused = scheduler.job(log.job(9)).try_schedule();
    assert!(matches!(refused, Err(SchedulerError::Full(2))));
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| scheduler.job(log.job(3)).schedule().unwrap().wait());
        assert!(!scheduler.wait_all_timeout(Duration::from_millis(30)));
        assert_eq!(scheduler.snapshot().unwrap().len(), 3);
        drop(release);
        blocked.join().unwrap();
    });
    assert_eq!(log.read(), [1, 2, 3]);
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let message = |builder: SchedulerBuilder| builder.build().unwrap_err().to_string();
    let builder = Scheduler::builder;
    assert_eq!(
        message(builder().workers(0)),
        "the number of workers must be more than zero"
    );
    assert_eq!(
        message(builder().bound(0)),
        "the bound must be more than zero"
    );
    assert_eq!(
        message(builder().limit("a", 0)),
        "a kind's limit must be more than zero"
    );
    assert_eq!(
        message(builder().limit("", 1)),
        "a kind's name must not be empty"
    );
    assert!(message(builder().handle(&NUMBER, |_, _| Ok(()))).contains("need a store"));

    let clock = ManualClock::new();
    let scheduler = builder()
        .workers(usize::MAX)
        .clock(clock.clone())
        .build()
        .unwrap();
    let job = || scheduler.job(|_| Ok(()));
    let (past, future) = (clock.now() - SECOND, clock.now() + SECOND);
    for (job, cause) in [
        (job().every(Duration::ZERO), "period must be more than zero"),
        (job().at(past), "in the past"),
        (job().dates([future, past]), "in the past"),
        (job().dates([future; 0]), "dates must not be empty"),
        (job().dates([future]).delay(DAY), "cannot also have a delay"),
        (job().every(DAY).serial("a"), "cannot have a serial key"),
        (job().serial(""), "must not be empty"),
        (job().serial("k".repeat(513)), "past the limit of 512"),
        (job().kind("uplaod"), "\"uplaod\" is unknown"),
    ] {
        let message = job.schedule().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(matches!(
        scheduler.durable(&NUMBER, &1).schedule(),
        Err(SchedulerError::NoStore)
    ));
    assert_eq!(scheduler.snapshot().unwrap(), []);
}
