//! What a store keeps from one scheduler to the next.

use std::sync::Arc;
use std::time::Duration;

use holdfast::clock::Clock;
use holdfast::scheduler::*;
use holdfast::store::{Change, Key, MemoryStore, Reason, Record, Store, Write};
use holdfast::testing::ManualClock;
use holdfast::{Journal, Retry};

use crate::stores::AnyStore;
use crate::support::*;

fn start(store: &AnyStore, clock: &ManualClock, log: &Log) -> Scheduler {
    let builder = durable(store, clock).handle(&NUMBER, log.handler());
    builder.build().unwrap()
}

on_every_store! {
    fn a_job_due_tomorrow_does_not_hold_up_a_shutdown_and_is_there_at_the_next_start(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let scheduler = start(&store, &clock, &log);
        let job = scheduler.durable(&NUMBER, &1).delay(DAY).schedule().unwrap();
        assert!(scheduler.shutdown(Duration::MAX));
        assert!(matches!(job.wait(), Err(SchedulerError::ShutDown)));
        drop(scheduler);
        let scheduler = start(&store, &clock, &log);
        assert_eq!(scheduler.snapshot().unwrap()[0].id, job.id());
        clock.advance(DAY);
        scheduler.wait_all();
        assert_eq!(log.read(), [1]);
    }

    fn a_job_that_a_drop_stops_stays_stored_and_spends_no_attempt(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let scheduler = durable(&store, &clock).retry(&NUMBER, Retry::never());
        let scheduler = scheduler.handle(&NUMBER, log.handler_with(|_, cx| until_stopped(cx)));
        let scheduler = scheduler.build().unwrap();
        scheduler.schedule_batch([1, 2].map(|number| scheduler.durable(&NUMBER, &number))).unwrap();
        eventually(|| log.len() == 1);
        drop(scheduler);
        start(&store, &clock, &log).wait_all();
        assert_eq!(log.read(), [1, 1, 2]);
    }

    fn registering_a_recurring_job_again_keeps_its_next_time_and_its_pause(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let restart = |after: Duration| {
            clock.advance(after);
            let scheduler = start(&store, &clock, &log);
            let job = scheduler.durable(&NUMBER, &0).every(HOUR).schedule().unwrap();
            scheduler.wait_all();
            assert_eq!(scheduler.snapshot().unwrap().len(), 1);
            (scheduler, job, log.len())
        };
        assert_eq!([0, 25, 25, 25, 25, 20].map(|minutes| restart(minutes * MINUTE).2), [0, 0, 0, 1, 1, 2]);
        assert!(restart(Duration::ZERO).1.pause().unwrap());
        let (scheduler, job, runs) = restart(50 * HOUR);
        assert_eq!((runs, job.is_duplicate()), (2, true));
        assert!(job.resume().unwrap());
        scheduler.wait_all();
        assert_eq!(log.len(), 3);
        assert_eq!(job.cancel().unwrap(), Cancel::Cancelled);
    }

    fn registering_again_takes_a_new_payload_priority_and_period(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let scheduler = start(&store, &clock, &log);
        let job = |number, period| scheduler.durable(&NUMBER, &number).unique("report").every(period);
        job(1, DAY).schedule().unwrap();
        job(2, HOUR).priority(Priority::High).schedule().unwrap();
        clock.advance(HOUR);
        scheduler.wait_all();
        let info = &scheduler.snapshot().unwrap()[0];
        assert_eq!((log.read(), info.priority, info.due), (vec![2], Priority::High, Some(clock.now() + HOUR)));

        clock.set_wall(clock.now() - 365 * DAY);
        job(2, HOUR).schedule().unwrap();
        assert_eq!(scheduler.snapshot().unwrap()[0].due, Some(clock.now() + HOUR));
    }

    fn a_stored_recurring_job_survives_failure_and_skips_what_it_missed(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let scheduler = durable(&store, &clock).retry(&NUMBER, Retry::times(1).fixed(Duration::ZERO));
        let scheduler = scheduler.handle(&NUMBER, log.handler_with(|_, _| Err("no".into())));
        let rig = (scheduler.build().unwrap(), clock);
        rig.0.durable(&NUMBER, &0).every(HOUR).missed(Missed::Skip).schedule().unwrap();
        let runs = [60, 60, 3030, 30].map(|minutes| crate::recurring::pass(minutes * MINUTE, &rig, &log));
        assert_eq!(runs, [2, 4, 4, 6]);
    }

    fn an_unknown_kind_and_an_unreadable_payload_are_kept_and_listed_and_other_jobs_run(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        let old = durable(&store, &clock).build().unwrap();
        old.durable(&Kind::new("retired"), &1).schedule().unwrap();
        old.durable(&Kind::new("number"), &"seven".to_owned()).schedule().unwrap();
        old.durable(&NUMBER, &3).schedule().unwrap();
        drop(old);
        start(&store, &clock, &log).wait_all();
        assert_eq!(log.read(), [3]);

        let inspector = StoredJobs::open(store, "default").unwrap();
        let jobs = inspector.list().unwrap();
        let seen: Vec<_> = jobs.iter().map(|job| (job.info.state.is_final(), &*job.payload)).collect();
        assert_eq!(seen, [(false, "1"), (true, "\"seven\"")]);
        assert!(jobs[1].error.as_ref().unwrap().contains("does not fit its type"));
        assert_eq!(inspector.page(Some(jobs[0].info.id), 5).unwrap()[0].info.id, jobs[1].info.id);
        assert!(inspector.retry(jobs[1].info.id).unwrap() && inspector.discard(jobs[0].info.id).unwrap());
        assert!(!inspector.list().unwrap()[0].info.state.is_final());
        assert!(inspector.get(JobId::Memory(1)).unwrap().is_none());
    }

    fn a_paused_queue_stays_paused_across_a_restart_and_other_queues_run(store) {
        let (clock, log) = (ManualClock::new(), Log::default());
        start(&store, &clock, &log).stored().unwrap().pause_all().unwrap();
        let scheduler = start(&store, &clock, &log);
        scheduler.durable(&NUMBER, &1).schedule().unwrap();
        let other = durable(&store, &clock).name("other").handle(&NUMBER, log.handler());
        other.build().unwrap().durable(&NUMBER, &2).schedule().unwrap().wait().unwrap();
        assert!(!scheduler.wait_all_timeout(Duration::from_millis(20)));
        scheduler.stored().unwrap().resume_all().unwrap();
        scheduler.wait_all();
        assert_eq!(log.read(), [2, 1]);
    }
}

#[test]
fn a_second_scheduler_on_one_queue_is_refused() {
    let (store, clock): (AnyStore, _) = (Arc::new(MemoryStore::new()), ManualClock::new());
    let _first = durable(&store, &clock).build().unwrap();
    let message = durable(&store, &clock).build().unwrap_err().to_string();
    assert!(message.contains("\"default\" is in use"), "{message}");
}

#[test]
fn two_handlers_for_one_kind_are_refused() {
    let builder = Scheduler::builder().store(MemoryStore::new());
    let builder = builder
        .handle(&NUMBER, |_, _| Ok(()))
        .handle(&NUMBER, |_, _| Ok(()));
    assert!(matches!(
        builder.build(),
        Err(SchedulerError::DuplicateKind(_))
    ));
}

#[test]
fn a_dropped_scheduler_has_let_go_of_its_journal_whatever_handles_are_left() {
    let (folder, mut left) = (tempfile::tempdir().unwrap(), Vec::new());
    for number in 0..30 {
        let builder = Scheduler::builder().store(Journal::open(folder.path()).unwrap());
        let scheduler = builder.handle(&NUMBER, |_, _| Ok(())).build().unwrap();
        let job = scheduler.durable(&NUMBER, &number).schedule().unwrap();
        left.push((
            job,
            scheduler.stored(),
            scheduler.job(|_| Ok(())).schedule(),
        ));
    }
    assert!(matches!(left[0].0.state(), Err(SchedulerError::ShutDown)));
}

#[test]
fn a_record_that_cannot_be_read_is_kept_and_listed() {
    let (store, clock): (AnyStore, _) = (Arc::new(MemoryStore::new()), ManualClock::new());
    let (key, record) = (Key::new("job:default", "5"), Record::new("(", "?", "1"));
    let write = Write::new(key.clone(), Change::Put(record.clone()), Reason::Start);
    store.write(vec![write]).unwrap();
    let scheduler = start(&store, &clock, &Log::default());
    scheduler
        .durable(&NUMBER, &1)
        .schedule()
        .unwrap()
        .wait()
        .unwrap();
    let jobs = scheduler.stored().unwrap();
    let job = jobs.list().unwrap().remove(0);
    assert_eq!((job.info.state, job.info.kind), (JobState::Failed, None));
    assert!(!jobs.retry(job.info.id).unwrap());
    assert_eq!(store.read(&key).unwrap(), Some(record));
    assert!(jobs.discard(job.info.id).unwrap());
}
