//! Jobs that run a transaction.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use holdfast::scheduler::*;
use holdfast::store::MemoryStore;
use holdfast::testing::ManualClock;
use holdfast::transaction::{Context, Inspector};
use holdfast::{BoxError, Recovery, Retry, Step, Transaction};

use crate::durable::await_backoff;
use crate::stores::AnyStore;
use crate::support::*;
use crate::trouble::Unreliable;

const ACTION: u32 = 10;
const UNDO: u32 = 20;

/// Steps 1 and 2 log `ACTION` or `UNDO` plus their number. Step 2 then does `second`.
fn two_steps(
    store: &AnyStore,
    log: &Log,
    second: impl Fn(&mut Context<u32, &'static str>) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Transaction<u32> {
    let logging = |entry| {
        let log = log.clone();
        move |_: &mut u32, _: &mut Context<u32, &'static str>| {
            log.push(entry);
            Ok(())
        }
    };
    let action = logging(ACTION + 2);
    let step = Step::new("two", move |data, cx| {
        action(data, cx).and_then(|()| second(cx))
    });
    let builder = Transaction::builder("two steps").store(store.clone());
    let builder = builder.step(Step::new("one", logging(ACTION + 1)).undo(logging(UNDO + 1)));
    builder.step(step.undo(logging(UNDO + 2))).build().unwrap()
}

/// Its second step suspends the run.
fn suspending(store: &AnyStore, log: &Log) -> Transaction<u32> {
    two_steps(store, log, |cx| {
        cx.suspend();
        Ok(())
    })
}

fn start(store: &AnyStore, clock: &ManualClock, transaction: &Transaction<u32>) -> Scheduler {
    let builder = durable(store, clock).retry(&NUMBER, Retry::times(1).fixed(SECOND));
    builder
        .transaction(&NUMBER, transaction.clone())
        .build()
        .unwrap()
}

fn runs(store: &AnyStore) -> usize {
    Inspector::new(store).runs().unwrap().len()
}

on_every_store! {
    fn a_run_that_was_undone_is_retried_as_a_new_run_and_leaves_nothing_behind(store) {
        let (clock, log, keys) = (ManualClock::new(), Log::default(), Arc::new(Mutex::new(vec![])));
        let seen = keys.clone();
        let transaction = two_steps(&store, &log, move |cx| {
            let mut seen = seen.lock().unwrap();
            seen.push(cx.idempotency_key().to_string());
            (seen.len() > 1).then_some(()).ok_or("busy".into())
        });
        let scheduler = start(&store, &clock, &transaction);
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        await_backoff(&scheduler, &job, 1);
        assert_eq!(job.error().unwrap().unwrap(), "busy");
        clock.advance(SECOND);
        assert_eq!(job.wait().unwrap(), JobState::Succeeded);
        assert_eq!((log.read(), runs(&store)), (vec![11, 12, 22, 21, 11, 12], 0));
        let keys = keys.lock().unwrap();
        assert_ne!(keys[0], keys[1]);
    }

    fn a_run_that_fails_for_good_is_not_run_again(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let transaction = two_steps(&store, &log, |_| Err(holdfast::permanent("declined")));
        let scheduler = start(&store, &clock, &transaction);
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        assert_eq!(job.wait().unwrap(), JobState::Failed);
        assert_eq!((log.read(), runs(&store)), (vec![11, 12, 22, 21], 0));
    }

    fn cancelling_a_running_job_undoes_its_run(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let transaction = two_steps(&store, &log, |cx| {
            cx.stop_token().wait();
            Ok(())
        });
        let scheduler = start(&store, &clock, &transaction);
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        eventually(|| log.len() == 2);
        assert_eq!(job.cancel().unwrap(), Cancel::Stopping);
        assert_eq!(job.wait().unwrap(), JobState::Cancelled);
        assert_eq!((log.read(), runs(&store)), (vec![11, 12, 22, 21], 0));
    }

    fn a_suspended_run_holds_no_worker_and_is_undone_if_its_job_is_cancelled(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let transaction = suspending(&store, &log);
        let scheduler = start(&store, &clock, &transaction);
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        await_backoff(&scheduler, &job, 1);
        clock.advance(HOUR);
        await_backoff(&scheduler, &job, 2);
        assert!(transaction.recover(Recovery::Undo).unwrap().is_empty());
        assert_eq!(job.cancel().unwrap(), Cancel::Stopping);
        assert_eq!(job.wait().unwrap(), JobState::Cancelled);
        assert_eq!((log.read(), runs(&store)), (vec![11, 12, 22, 21], 0));
    }

    fn a_job_spends_no_attempt_on_a_transaction_that_has_shut_down(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let transaction = two_steps(&store, &log, |_| Ok(()));
        let scheduler = start(&store, &clock, &transaction);
        assert!(transaction.shutdown(Duration::ZERO));
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        for attempts in 1..5 {
            await_backoff(&scheduler, &job, attempts);
            clock.advance(HOUR);
        }
        drop(scheduler);
        clock.advance(HOUR);
        start(&store, &clock, &two_steps(&store, &log, |_| Ok(()))).wait_all();
        assert_eq!(log.read(), [11, 12]);
    }

    fn cancelled_jobs_that_cannot_be_undone_yet_hold_no_thread_and_are_left_to_the_next_start(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let transaction = suspending(&store, &log);
        let scheduler = start(&store, &clock, &transaction);
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        await_backoff(&scheduler, &job, 1);
        assert!(transaction.shutdown(crate::common::PATIENCE));
        assert_eq!(job.cancel().unwrap(), Cancel::Stopping);
        eventually(|| clock.wait_for_sleeper() == 5 * SECOND && job.state().unwrap() == JobState::Queued);
        drop(scheduler);
        start(&store, &clock, &suspending(&store, &log)).wait_all();
        assert_eq!((log.read(), runs(&store)), (vec![11, 12, 22, 21], 0));
    }

    fn a_run_that_succeeds_while_its_transaction_shuts_down_is_no_failed_attempt(store) {
        let (clock, log, gate) = (ManualClock::new(), Log::default(), holdfast::StopToken::new());
        let opened = gate.clone();
        let transaction = two_steps(&store, &log, move |_| {
            opened.wait_timeout(crate::common::PATIENCE);
            Ok(())
        });
        let scheduler = durable(&store, &clock).retry(&NUMBER, Retry::never());
        let scheduler = scheduler.transaction(&NUMBER, transaction.clone()).build().unwrap();
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        eventually(|| log.len() == 2);
        assert!(!transaction.shutdown(Duration::ZERO));
        gate.stop();
        await_backoff(&scheduler, &job, 1);
        drop(scheduler);
        clock.advance(HOUR);
        let scheduler = start(&store, &clock, &two_steps(&store, &log, |_| Ok(())));
        scheduler.wait_all();
        assert_eq!(scheduler.stored().unwrap().state(job.id()).unwrap(), JobState::Succeeded);
        assert_eq!((log.read(), runs(&store)), (vec![11, 12], 0));
    }

    fn cancelling_a_job_whose_step_is_overdue_undoes_the_run_when_the_step_returns(store) {
        let (clock, log, gate) = (ManualClock::new(), Log::default(), holdfast::StopToken::new());
        let (acted, undone, opened) = (log.clone(), log.clone(), gate.clone());
        let step = Step::new("slow", move |_: &mut u32, cx| {
            acted.push(ACTION);
            opened.wait();
            // The cancel may still be on its way from the job to the run.
            if cx.attempt() > 1 {
                cx.stop_token().wait_timeout(crate::common::PATIENCE);
            }
            Ok(())
        });
        let step = step.undo(move |_, _| {
            undone.push(UNDO);
            Ok(())
        });
        let step = step.timeout(SECOND).grace(Duration::ZERO).retry(Retry::times(1).fixed(Duration::ZERO));
        let builder = Transaction::builder("slow").step(step).clock(clock.clone());
        let scheduler = start(&store, &clock, &builder.store(store.clone()).build().unwrap());
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        eventually(|| log.len() == 1);
        clock.advance(SECOND);
        await_backoff(&scheduler, &job, 1);
        assert_eq!(job.cancel().unwrap(), Cancel::Stopping);
        assert_eq!(job.wait_timeout(Duration::from_millis(100)).unwrap(), None);
        gate.stop();
        assert_eq!(job.wait().unwrap(), JobState::Cancelled);
        assert_eq!((log.read().last(), runs(&store)), (Some(&UNDO), 0));
    }

    fn each_occurrence_of_a_recurring_job_is_a_run_of_its_own(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let rig = (start(&store, &clock, &two_steps(&store, &log, |_| Ok(()))), clock);
        rig.0.durable(&NUMBER, &1).every(HOUR).schedule().unwrap();
        assert_eq!([0; 3].map(|_| crate::recurring::pass(HOUR, &rig, &log)), [2, 4, 6]);
    }
}

#[test]
fn whichever_write_is_the_last_before_a_crash_the_job_has_exactly_one_run() {
    crash_after_each_write(0, || Ok(()), &[11, 12]);
}

#[test]
fn the_same_holds_for_a_job_under_suspicion() {
    crash_after_each_write(2, || Ok(()), &[11, 12]);
}

#[test]
fn the_same_holds_for_a_run_that_fails_for_good() {
    crash_after_each_write(
        0,
        || Err(holdfast::permanent("declined")),
        &[11, 12, 22, 21],
    );
}

fn crash_after_each_write(
    earlier_crashes: usize,
    second: fn() -> Result<(), BoxError>,
    expected: &[u32],
) {
    for writes in 0.. {
        let (clock, log) = (ManualClock::new(), Log::default());
        let disk = crate::suspects::interrupted(1, earlier_crashes, &clock);
        let unreliable = Unreliable::new(&disk);
        let store: AnyStore = unreliable.clone();
        let keys = Arc::new(Mutex::new(std::collections::HashSet::new()));
        let life = |store: &AnyStore| {
            let keys = keys.clone();
            let transaction = two_steps(store, &log, move |cx| {
                keys.lock()
                    .unwrap()
                    .insert(cx.idempotency_key().to_string());
                second()
            });
            start(store, &clock, &transaction)
        };
        unreliable.fail_after(writes);
        let scheduler = life(&store);
        eventually(|| unreliable.refused() > 0 || scheduler.wait_all_timeout(Duration::ZERO));
        drop(scheduler);

        let store: AnyStore = Arc::new(disk);
        finish(&life(&store), &clock);
        // A step whose end was not recorded runs again, under the same key.
        let mut steps = log.read();
        steps.dedup();
        assert_eq!(steps, expected, "after {writes} writes");
        assert_eq!((keys.lock().unwrap().len(), runs(&store)), (1, 0));
        if unreliable.refused() == 0 {
            return assert!(writes > 6);
        }
    }
}

#[test]
fn a_cancel_undoes_the_run_whichever_write_of_that_fails_for_a_while() {
    for writes in 0.. {
        let (clock, log) = (ManualClock::new(), Log::default());
        let unreliable = Unreliable::new(&MemoryStore::new());
        let store: AnyStore = unreliable.clone();
        let transaction = suspending(&store, &log);
        let scheduler = start(
            &(Arc::new(MemoryStore::new()) as AnyStore),
            &clock,
            &transaction,
        );
        let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
        await_backoff(&scheduler, &job, 1);
        unreliable.fail_after(writes);
        job.cancel().unwrap();
        eventually(|| unreliable.refused() > 0 || scheduler.wait_all_timeout(Duration::ZERO));
        let refused = unreliable.refused();
        unreliable.fail_after(i64::MAX);
        eventually(|| {
            clock.advance(SECOND);
            scheduler.wait_all_timeout(Duration::from_millis(1))
        });
        assert_eq!(
            job.wait().unwrap(),
            JobState::Cancelled,
            "after {writes} writes"
        );
        let mut steps = log.read();
        steps.dedup();
        assert_eq!((steps, runs(&store)), (vec![11, 12, 22, 21], 0));
        if refused == 0 {
            return assert!(writes > 2);
        }
    }
}

#[test]
fn cancelling_a_recurring_job_that_was_set_aside_undoes_its_run() {
    let (disk, clock, log) = (MemoryStore::new(), ManualClock::new(), Log::default());
    let life = |store: &AnyStore, transaction| {
        let scheduler = durable(store, &clock)
            .deaths(1)
            .transaction(&NUMBER, transaction);
        let scheduler = scheduler.build().unwrap();
        let job = scheduler
            .durable(&NUMBER, &1)
            .every(DAY)
            .delay(Duration::ZERO);
        let job = job.schedule().unwrap();
        (scheduler, job)
    };
    // Two interruptions make it a suspect, and the third is its death.
    for _ in 0..3 {
        let unreliable = Unreliable::new(&disk);
        let (store, dying): (AnyStore, _) = (unreliable.clone(), unreliable.clone());
        let transaction = two_steps(&store, &log, move |_| {
            dying.fail_after(0);
            Ok(())
        });
        let _life = life(
            &store,
            transaction.to_builder().max_deaths(9).build().unwrap(),
        );
        eventually(|| unreliable.refused() > 0);
    }
    let store: AnyStore = Arc::new(disk.clone());
    let transaction = two_steps(&store, &log, |_| Ok(()));
    let (scheduler, job) = life(
        &store,
        transaction.to_builder().max_deaths(9).build().unwrap(),
    );
    scheduler.wait_all();
    assert!(scheduler.snapshot().unwrap()[0].paused);
    job.cancel().unwrap();
    assert_eq!(job.wait().unwrap(), JobState::Cancelled);
    assert_eq!(
        (log.read(), runs(&store)),
        (vec![11, 12, 12, 12, 22, 21], 0)
    );
}

#[test]
fn a_cancel_that_was_too_late_for_an_overdue_run_is_heard_once_that_attempt_has_failed() {
    let (clock, log) = (ManualClock::new(), Log::default());
    let store: AnyStore = Arc::new(MemoryStore::new());
    let gates = [(); 2].map(|()| holdfast::StopToken::new());
    let step = |id, number: usize| {
        let (log, gate) = (log.clone(), gates[number].clone());
        Step::new(id, move |_: &mut u32, _| {
            log.push(ACTION + number as u32);
            gate.wait_timeout(crate::common::PATIENCE);
            (number == 0).then_some(()).ok_or("down".into())
        })
    };
    let slow = step("slow", 0).timeout(SECOND).grace(Duration::ZERO);
    let slow = slow.retry(Retry::times(1).fixed(Duration::ZERO));
    let last = step("last", 1)
        .point_of_no_return()
        .retry(Retry::forever().fixed(DAY));
    let builder = Transaction::builder("slow")
        .step(slow)
        .step(last)
        .clock(clock.clone());
    let scheduler = start(
        &store,
        &clock,
        &builder.store(store.clone()).build().unwrap(),
    );
    let job = scheduler.durable(&NUMBER, &1).schedule().unwrap();
    eventually(|| log.len() == 1);
    clock.advance(SECOND);
    await_backoff(&scheduler, &job, 1);
    gates[0].stop();
    eventually(|| log.read().contains(&(ACTION + 1)));
    assert_eq!(job.cancel().unwrap(), Cancel::Stopping);
    assert_eq!(job.wait_timeout(Duration::from_millis(100)).unwrap(), None);
    gates[1].stop();
    let ended = job.wait_timeout(crate::common::PATIENCE).unwrap();
    assert_eq!((ended, runs(&store)), (Some(JobState::Cancelled), 0));
}

#[test]
fn a_cancelled_job_whose_runs_outcome_cannot_be_read_fails_and_stays_listed() {
    use holdfast::store::{Change, Key, Reason, Record, Write};
    let (clock, log) = (ManualClock::new(), Log::default());
    let store: AnyStore = Arc::new(crate::suspects::interrupted(1, 1, &clock));
    let jobs = StoredJobs::open(store.clone(), "default").unwrap();
    let id = jobs.list().unwrap()[0].info.id;
    assert_eq!(jobs.cancel(id).unwrap(), Cancel::Stopping);
    drop(jobs);
    let JobId::Stored(number) = id else {
        panic!("a stored job");
    };
    let key = Key::new("ended:two steps", format!("job:default:{number}:0"));
    let unreadable = Change::Put(Record::new("(new: 1)", "()", "()"));
    store
        .write(vec![Write::new(key, unreadable, Reason::End)])
        .unwrap();
    let scheduler = start(&store, &clock, &two_steps(&store, &log, |_| Ok(())));
    assert!(scheduler.wait_all_timeout(crate::common::PATIENCE));
    assert_eq!(
        scheduler.stored().unwrap().state(id).unwrap(),
        JobState::Failed
    );
}

#[test]
fn a_transaction_with_no_store_is_refused() {
    let transaction: Transaction<u32> = Transaction::builder("none").build().unwrap();
    let builder = Scheduler::builder().store(MemoryStore::new());
    let error = builder
        .transaction(&NUMBER, transaction)
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("needs a store"), "{error}");
}
