//! Durable jobs within the life of one scheduler.

use std::sync::mpsc;
use std::time::Duration;

use holdfast::clock::Clock;
use holdfast::executor::{Executor, PinnedThread};
use holdfast::scheduler::*;
use holdfast::testing::ManualClock;
use holdfast::{Retry, permanent};

use crate::common::{PATIENCE, next};
use crate::support::*;

/// Waits until the job has made this many attempts and waits for its time.
pub fn await_backoff(scheduler: &Scheduler, job: &DurableHandle, attempts: u32) -> JobInfo {
    let info = || {
        scheduler
            .stored()
            .unwrap()
            .get(job.id())
            .unwrap()
            .unwrap()
            .info
    };
    let waits = |info: JobInfo| (info.state, info.attempts) == (JobState::Scheduled, attempts);
    eventually(|| waits(info()));
    info()
}

on_every_store! {
    fn a_durable_job_is_recorded_as_running_before_it_starts_and_is_gone_once_done(store) {
        let (clock, (told, heard)) = (ManualClock::new(), mpsc::channel());
        let inspector = StoredJobs::open(store.clone(), "default").unwrap();
        let scheduler = durable(&store, &clock).handle(&NUMBER, move |number, cx| {
            cx.progress(1, 2);
            let info = inspector.get(cx.id())?.ok_or("not stored")?.info;
            let progress = cx.scheduler().snapshot()?[0].progress.map(|at| at.done);
            Ok(told.send((number, info.state, info.attempts, cx.attempt(), progress))?)
        });
        let scheduler = scheduler.build().unwrap();
        let job = scheduler.durable(&NUMBER, &7).delay(HOUR).schedule().unwrap();
        assert_eq!(job.state().unwrap(), JobState::Scheduled);
        assert_eq!(job.wait_timeout(Duration::from_millis(5)).unwrap(), None);
        assert!(!scheduler.wait_all_timeout(Duration::ZERO));
        clock.advance(HOUR);
        assert_eq!(next(&heard), (7, JobState::Running, 1, 1, Some(1)));
        assert_eq!(job.wait().unwrap(), JobState::Succeeded);
        assert_eq!(job.cancel().unwrap(), Cancel::TooLate);
        assert!(scheduler.stored().unwrap().list().unwrap().is_empty());
    }

    fn durable_jobs_run_by_priority_chosen_when_a_worker_is_free(store) {
        use Priority::{High, Low, Medium};
        let (clock, log) = (ManualClock::new(), Log::default());
        let scheduler = durable(&store, &clock).handle(&NUMBER, log.handler()).build().unwrap();
        let (release, _) = occupy(&scheduler);
        for (number, priority) in (0..).zip([Low, Medium, High, Low, High, Medium]) {
            submit(scheduler.durable(&NUMBER, &number).priority(priority));
        }
        drop(release);
        scheduler.wait_all();
        assert_eq!(log.read(), [2, 4, 1, 5, 0, 3]);
    }

    fn a_durable_job_is_not_starved_by_a_backlog_in_memory(store) {
        fn forever(cx: &JobContext) -> Result<(), holdfast::BoxError> {
            Ok(cx.scheduler().job(forever).priority(Priority::Low).schedule().map(drop)?)
        }
        let scheduler = durable(&store, &ManualClock::new()).handle(&NUMBER, |_, _| Ok(()));
        let scheduler = scheduler.build().unwrap();
        for _ in 0..2 {
            scheduler.job(forever).schedule().unwrap();
        }
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        assert_eq!(job.wait().unwrap(), JobState::Succeeded);
    }

    fn a_batch_runs_each_job_once_and_the_history_stays_bounded(store) {
        let log = Log::default();
        let scheduler = durable(&store, &ManualClock::new()).workers(4).history(50);
        let scheduler = scheduler.handle(&NUMBER, log.handler()).build().unwrap();
        let jobs = (0..3000).map(|number| scheduler.durable(&NUMBER, &number));
        let jobs = scheduler.schedule_batch(jobs).unwrap();
        scheduler.wait_all();
        let mut ran = log.read();
        ran.sort_unstable();
        assert_eq!(ran, (0..3000).collect::<Vec<_>>());
        let kept = || scheduler.stored().unwrap().history(usize::MAX).unwrap().len();
        // A queue may prune whole batches of up to 1,024.
        eventually(|| (50..1200).contains(&kept()));
        assert_eq!(jobs[0].wait().unwrap(), JobState::Gone);
    }

    fn a_job_out_of_attempts_stays_listed_to_retry_or_discard(store) {
        let clock = ManualClock::new();
        let handler = |_, cx: &JobContext| Err(format!("attempt {}", cx.attempt()).into());
        let scheduler = durable(&store, &clock).handle(&NUMBER, handler).build().unwrap();
        let (jobs, job) = (scheduler.stored().unwrap(), scheduler.durable(&NUMBER, &1).schedule());
        let job = job.unwrap();
        for attempts in 1..=5 {
            let wait = await_backoff(&scheduler, &job, attempts).due.unwrap();
            let wait = wait.duration_since(clock.now()).unwrap();
            let longest = SECOND * 2u32.pow(attempts - 1);
            assert!((longest / 2..=longest).contains(&wait), "{wait:?}");
            clock.advance(wait);
        }
        assert_eq!(job.wait().unwrap(), JobState::Failed);
        assert_eq!(job.error().unwrap().unwrap(), "attempt 6");
        assert!(scheduler.wait_all_timeout(Duration::ZERO) && scheduler.snapshot().unwrap().is_empty());
        let history = jobs.history_of(job.id(), 2).unwrap();
        let history: Vec<_> = history.iter().map(|it| (it.attempt, it.state, it.error.as_deref())).collect();
        assert_eq!(history, [(6, JobState::Failed, Some("attempt 6")), (5, JobState::Failed, Some("attempt 5"))]);

        assert!(jobs.retry(job.id()).unwrap());
        await_backoff(&scheduler, &job, 1);
        assert!(!jobs.retry(job.id()).unwrap());
        assert!(jobs.discard(job.id()).unwrap() && !jobs.discard(job.id()).unwrap());
        assert_eq!(job.state().unwrap(), JobState::Cancelled);
    }

    fn a_durable_snooze_spends_no_attempt_and_a_panic_spends_one(store) {
        let clock = ManualClock::new();
        let scheduler = durable(&store, &clock).retry(&NUMBER, Retry::never());
        let scheduler = scheduler.handle(&NUMBER, |_, cx| match cx.attempt() {
            1 => Err(cx.snooze(HOUR)),
            _ => panic!("boom"),
        });
        let scheduler = scheduler.build().unwrap();
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        assert_eq!(await_backoff(&scheduler, &job, 1).due, Some(clock.now() + HOUR));
        clock.advance(HOUR);
        assert_eq!(job.wait().unwrap(), JobState::Failed);
        assert_eq!(job.error().unwrap().unwrap(), "panicked: boom");
    }

    fn a_unique_key_prevents_duplicates_until_its_job_ends(store) {
        const OTHER: Kind<u32> = Kind::new("other");
        let log = Log::default();
        let handler = log.handler_with(|number, _| (number != 4).then_some(()).ok_or(permanent("no")));
        let scheduler = durable(&store, &ManualClock::new()).paused().handle(&NUMBER, handler);
        let scheduler = scheduler.build().unwrap();
        let job = |number| scheduler.durable(&NUMBER, &number).unique("it's \"one\"\n\0");
        let mut jobs = scheduler.schedule_batch([job(1), job(2)]).unwrap();
        jobs.push(job(3).schedule().unwrap());
        let seen: Vec<_> = jobs.iter().map(|job| (job.id(), job.is_duplicate())).collect();
        assert_eq!(seen, [false, true, true].map(|duplicate| (jobs[0].id(), duplicate)));
        let other = scheduler.durable(&OTHER, &0).unique("it's \"one\"\n\0").schedule();
        assert!(!other.unwrap().is_duplicate());
        scheduler.resume();
        jobs[0].wait().unwrap();
        assert_eq!(job(4).schedule().unwrap().wait().unwrap(), JobState::Failed);
        job(5).schedule().unwrap().wait().unwrap();
        assert_eq!(log.read(), [1, 4, 5]);
    }

    fn a_recurring_job_takes_its_key_from_a_job_that_does_not_recur_and_both_run(store) {
        let (clock, log, gate) = (ManualClock::new(), Log::default(), holdfast::StopToken::new());
        let opened = gate.clone();
        let handler = log.handler_with(move |_, _| {
            opened.wait_timeout(crate::common::PATIENCE);
            Ok(())
        });
        let scheduler = durable(&store, &clock).handle(&NUMBER, handler).build().unwrap();
        let job = |number, key| scheduler.durable(&NUMBER, &number).unique(key);
        job(1, "running").schedule().unwrap();
        eventually(|| log.len() == 1);
        job(2, "waiting").schedule().unwrap();
        for duplicate in [false, true] {
            let recurring = [job(3, "running").every(HOUR), job(4, "waiting").every(HOUR)];
            let handles = scheduler.schedule_batch(recurring).unwrap();
            assert!(handles.iter().all(|job| job.is_duplicate() == duplicate));
        }
        gate.stop();
        scheduler.wait_all();
        clock.advance(HOUR);
        scheduler.wait_all();
        assert_eq!(log.read(), [1, 2, 3, 4]);
    }

    fn the_store_is_not_polled_while_more_jobs_than_workers_wait_for_others(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let handler = log.handler_with(|number, cx| {
            if number > 0 {
                cx.scheduler().durable(&NUMBER, &0).delay(SECOND).schedule()?.wait()?;
            }
            Ok(())
        });
        let scheduler = durable(&store, &clock).handle(&NUMBER, handler).build().unwrap();
        scheduler.schedule_batch((1..4).map(|number| scheduler.durable(&NUMBER, &number))).unwrap();
        eventually(|| scheduler.snapshot().unwrap().len() == 6);
        // A feeder that polls does so in real time, and would never wait on this clock.
        assert_eq!(clock.wait_for_sleeper(), SECOND);
        clock.advance(SECOND);
        scheduler.wait_all();
        assert_eq!(log.read(), [1, 2, 3, 0, 0, 0]);
    }

    fn threads_that_race_for_a_unique_key_make_one_job(store) {
        let scheduler = durable(&store, &ManualClock::new()).build().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20).for_each(|key| {
                    scheduler.durable(&NUMBER, &key).unique(key.to_string()).schedule().unwrap();
                }));
            }
        });
        assert_eq!(scheduler.snapshot().unwrap().len(), 20);
    }

    fn durable_jobs_with_one_serial_key_run_in_order_retries_included(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let handler = log.handler_with(|number, _| (number != 1).then_some(()).ok_or("no".into()));
        let scheduler = durable(&store, &clock).workers(4).retry(&NUMBER, Retry::times(1).fixed(HOUR));
        let scheduler = scheduler.handle(&NUMBER, handler).build().unwrap();
        let job = |number, key| scheduler.durable(&NUMBER, &number).serial(key);
        let jobs = [job(1, "a"), job(9, "a"), job(2, "a"), job(3, "a").priority(Priority::High)];
        let jobs = scheduler.schedule_batch(jobs).unwrap();
        await_backoff(&scheduler, &jobs[0], 1);
        job(7, "b").schedule().unwrap().wait().unwrap();
        assert_eq!(jobs[1].cancel().unwrap(), Cancel::Cancelled);
        clock.advance(HOUR);
        scheduler.wait_all();
        assert_eq!(log.read(), [1, 7, 1, 2, 3]);
    }

    fn a_durable_kind_keeps_to_its_limit_and_a_running_job_is_asked_to_stop(store) {
        const OTHER: Kind<()> = Kind::new("other");
        let log = Log::default();
        let scheduler = durable(&store, &ManualClock::new()).workers(3).limit(&NUMBER, 2);
        let scheduler = scheduler.handle(&NUMBER, log.handler_with(|_, cx| until_stopped(cx)));
        let scheduler = scheduler.handle(&OTHER, |(), _| Ok(())).build().unwrap();
        let jobs = (0..9).map(|number| scheduler.durable(&NUMBER, &number));
        let jobs = scheduler.schedule_batch(jobs).unwrap();
        eventually(|| log.len() == 2);
        scheduler.durable(&OTHER, &()).schedule().unwrap().wait().unwrap();
        assert_eq!(log.len(), 2);
        assert!(!scheduler.stored().unwrap().discard(jobs[0].id()).unwrap());
        assert_eq!(jobs[0].cancel().unwrap(), Cancel::Stopping);
        assert_eq!(jobs[0].wait().unwrap(), JobState::Cancelled);
        eventually(|| log.len() == 3);
        assert_eq!(log.read()[2], 2);
    }

    fn jobs_that_were_leased_ahead_are_handed_back_when_the_workers_stall(store) {
        let log = Log::default();
        let handler = log.handler_with(|number, cx| if number == 200 { until_stopped(cx) } else { Ok(()) });
        let scheduler = durable(&store, &ManualClock::new()).handle(&NUMBER, handler).build().unwrap();
        let jobs = (0..400).map(|number| scheduler.durable(&NUMBER, &number));
        let jobs = scheduler.schedule_batch(jobs).unwrap();
        let stored = scheduler.stored().unwrap();
        let begun = || stored.list().unwrap().iter().filter(|job| job.info.attempts > 0).count();
        eventually(|| log.len() == 201 && begun() == 1);
        scheduler.durable(&NUMBER, &999).priority(Priority::High).schedule().unwrap();
        jobs[200].cancel().unwrap();
        scheduler.wait_all();
        assert_eq!((log.len(), &log.read()[200..203]), (401, &[200, 999, 201][..]));
    }

    fn a_job_that_is_leased_and_has_not_started_obeys_a_pause(store) {
        let log = Log::default();
        let scheduler = durable(&store, &ManualClock::new()).handle(&NUMBER, log.handler());
        let scheduler = scheduler.build().unwrap();
        let stored = scheduler.stored().unwrap();
        for whole_queue in [false, true] {
            // With a job queued in memory, a stored one is leased to compete for the worker.
            let (release, _) = occupy(&scheduler);
            scheduler.job(|_| Ok(())).schedule().unwrap();
            let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
            eventually(|| job.state().unwrap() == JobState::Running);
            match whole_queue {
                true => stored.pause_all().unwrap(),
                false => assert!(job.pause().unwrap()),
            }
            drop(release);
            eventually(|| job.state().unwrap() != JobState::Running);
            assert_eq!((job.state().unwrap(), log.len()), (JobState::Queued, whole_queue.into()));
            stored.resume_all().unwrap();
            job.resume().unwrap();
            assert_eq!(job.wait().unwrap(), JobState::Succeeded);
        }
    }

    fn the_key_of_a_cancelled_job_is_free_while_that_job_is_still_stopping(store) {
        let (log, (release, released)) = (Log::default(), mpsc::channel::<()>());
        let released = std::sync::Mutex::new(released);
        let handler = log.handler_with(move |number, _| {
            let _ = released.lock().unwrap().recv();
            (number == 2).then_some(()).ok_or("stopped".into())
        });
        let scheduler = durable(&store, &ManualClock::new()).handle(&NUMBER, handler).build().unwrap();
        let schedule = |number| scheduler.durable(&NUMBER, &number).unique("key").schedule().unwrap();
        let old = schedule(1);
        eventually(|| log.len() == 1);
        assert_eq!(old.cancel().unwrap(), Cancel::Stopping);
        let (new, again) = (schedule(2), schedule(3));
        drop(release);
        assert!(!new.is_duplicate() && again.id() == new.id());
        assert_eq!([old, new].map(|job| job.wait().unwrap()), [JobState::Cancelled, JobState::Succeeded]);
    }

    fn a_job_is_known_to_have_succeeded_until_the_history_drops_it(store) {
        let scheduler = durable(&store, &ManualClock::new()).history(3).handle(&NUMBER, |_, _| Ok(()));
        let scheduler = scheduler.build().unwrap();
        let run = |number| {
            let job = scheduler.durable(&NUMBER, &number).schedule().unwrap();
            scheduler.wait_all();
            job
        };
        for unasked in [0, 1, 20, 0] {
            let first = run(0);
            assert_eq!(first.state().unwrap(), JobState::Succeeded);
            (0..unasked).for_each(|number| drop(run(number)));
            assert_eq!(run(0).state().unwrap(), JobState::Succeeded);
            assert_eq!(first.state().unwrap() == JobState::Gone, unasked == 20);
        }
    }

    fn a_recurring_job_whose_payload_has_no_fixed_order_needs_a_key(store) {
        const TAGS: Kind<std::collections::HashSet<u32>> = Kind::new("tags");
        let scheduler = durable(&store, &ManualClock::new()).build().unwrap();
        let job = || scheduler.durable(&TAGS, &[1, 2, 3].into()).every(DAY);
        assert!(job().schedule().unwrap_err().to_string().contains("needs a `unique` key"));
        job().unique("tags").schedule().unwrap();
    }

    fn submitted_jobs_are_stored_in_order_off_the_calling_thread_even_at_a_drop(store) {
        let (clock, (told, heard)) = (ManualClock::new(), mpsc::channel());
        let (scheduler, thread) = (durable(&store, &clock).build().unwrap(), PinnedThread::new("ui"));
        for number in 0..50 {
            let (told, ui) = (told.clone(), thread.clone());
            let tell = move |stored: Result<_, _>| told.send(stored.is_ok() && ui.is_current()).unwrap();
            scheduler.durable(&NUMBER, &number).submit_on(thread.clone(), tell);
        }
        assert!(scheduler.shutdown(Duration::MAX));
        assert!((0..50).all(|_| next(&heard)));
        let late = move |stored| told.send(matches!(stored, Err(SchedulerError::ShutDown))).unwrap();
        scheduler.durable(&NUMBER, &99).submit(late);
        assert!(next(&heard));
        assert!(matches!(scheduler.durable(&NUMBER, &99).schedule(), Err(SchedulerError::ShutDown)));
        let stored = StoredJobs::open(store, "default").unwrap().list().unwrap();
        let payloads = stored.iter().map(|job| job.payload.parse::<u32>().unwrap());
        assert!(payloads.eq(0..50));
    }

    fn a_durable_job_can_wait_for_another_and_for_all(store) {
        let log = Log::default();
        let after = log.clone();
        let scheduler = durable(&store, &ManualClock::new()).handle(&NUMBER, move |number, cx| {
            let scheduler = cx.scheduler();
            if number > 0 {
                scheduler.durable(&NUMBER, &(number - 1)).schedule()?.wait()?;
                scheduler.wait_all();
            }
            Ok(scheduler.job(after.job(number)).schedule().map(drop)?)
        });
        let scheduler = scheduler.build().unwrap();
        scheduler.durable(&NUMBER, &2).schedule().unwrap();
        scheduler.wait_all();
        assert_eq!(log.read(), [0, 1, 2]);
    }

    fn a_bad_job_refuses_its_whole_batch(store) {
        const TEXT: Kind<String> = Kind::new("text");
        let scheduler = durable(&store, &ManualClock::new()).build().unwrap();
        let job = |text: &str| scheduler.durable(&TEXT, &text.to_owned());
        for (bad, cause) in [
            (job(&"x".repeat(16 << 20)), "payload of 16777218 bytes is past the limit of 16777216"),
            (job("").unique(""), "unique key must not be empty"),
            (job("").every(Duration::ZERO), "more than zero"),
            (job("").at(std::time::UNIX_EPOCH), "in the past"),
            (scheduler.durable(&Kind::new(""), &()), "name must not be empty"),
        ] {
            let message = scheduler.schedule_batch([job("good"), bad]).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        assert_eq!(scheduler.snapshot().unwrap(), []);
        let never = job("").delay(Duration::MAX).schedule().unwrap();
        assert_eq!(never.state().unwrap(), JobState::Scheduled);
    }
}

on_every_store! {
    fn jobs_that_wait_for_the_limit_of_their_kind_leave_the_workers_to_other_kinds(store) {
        const OTHER: Kind<u32> = Kind::new("other");
        let (clock, log) = (ManualClock::new(), Log::default());
        let handler = log.handler_with(|number, cx| {
            if number == 20 {
                cx.stop_token().wait();
            }
            Ok(())
        });
        let scheduler = durable(&store, &clock).workers(2).limit(&NUMBER, 1).handle(&NUMBER, handler);
        let scheduler = scheduler.handle(&OTHER, |_, _| Ok(())).build().unwrap();
        scheduler.schedule_batch((0..200).map(|number| scheduler.durable(&NUMBER, &number))).unwrap();
        eventually(|| log.len() == 21);
        for number in 0..3 {
            let other = scheduler.durable(&OTHER, &number).schedule().unwrap();
            assert_eq!(other.wait_timeout(PATIENCE).unwrap(), Some(JobState::Succeeded));
        }
        let jobs = || scheduler.snapshot().unwrap().into_iter();
        eventually(|| jobs().filter(|job| job.state == JobState::Running).count() == 1);
    }

    fn registering_a_recurring_job_while_it_runs_takes_the_new_period_and_priority(store) {
        let clock = ManualClock::new();
        let scheduler = durable(&store, &clock).handle(&NUMBER, |number, cx| {
            cx.scheduler().durable(&NUMBER, &number).every(HOUR).priority(Priority::High).schedule()?;
            Ok(())
        });
        let scheduler = scheduler.build().unwrap();
        scheduler.durable(&NUMBER, &0).every(DAY).schedule().unwrap();
        clock.advance(DAY);
        scheduler.wait_all();
        let info = &scheduler.snapshot().unwrap()[0];
        assert_eq!((info.priority, info.due), (Priority::High, Some(clock.now() + HOUR)));
    }
}
