//! The scheduler: cancel's races, and wake-ups that must not be lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use holdfast::scheduler::*;
use holdfast::store::MemoryStore;
use holdfast::testing::ManualClock;
use holdfast::{BoxError, Retry};
use shuttle::sync::mpsc;
use shuttle::thread;

use crate::explore;

const SECOND: Duration = Duration::from_secs(1);
const KIND: Kind<()> = Kind::new("kind");

fn builder(workers: usize, clock: &ManualClock) -> SchedulerBuilder {
    Scheduler::builder().workers(workers).clock(clock.clone())
}

/// Counts its starts, and fails the first `failures` of them.
fn counting(
    starts: &Arc<AtomicU32>,
    failures: u32,
) -> impl Fn(&JobContext) -> Result<(), BoxError> + use<> {
    let starts = starts.clone();
    move |_| {
        let before = starts.fetch_add(1, SeqCst);
        thread::yield_now();
        (before >= failures).then_some(()).ok_or("no".into())
    }
}

/// `before` is how many attempts had started when the cancel returned, and `after` in the end.
fn check(answer: Cancel, before: u32, after: u32, state: JobState) {
    match answer {
        Cancel::Cancelled => assert_eq!((after, state), (before, JobState::Cancelled)),
        Cancel::Stopping => assert!(after <= before + 1 && state != JobState::Failed),
        Cancel::TooLate => assert_eq!((after, state), (before, JobState::Succeeded)),
    }
}

#[test]
fn a_cancel_that_races_with_a_start_or_a_retry_has_one_clear_answer() {
    for failures in [0, 3] {
        explore(move || {
            let scheduler = builder(2, &ManualClock::new()).build().unwrap();
            let starts = Arc::new(AtomicU32::new(0));
            let job = scheduler.job(counting(&starts, failures));
            let job = match failures {
                0 => job.schedule().unwrap(),
                _ => job
                    .retry(Retry::forever().fixed(Duration::ZERO))
                    .schedule()
                    .unwrap(),
            };
            let (answer, before) = (job.cancel(), starts.load(SeqCst));
            if answer == Cancel::Cancelled {
                assert_eq!(
                    Arc::strong_count(&starts),
                    1,
                    "the closure is freed at once"
                );
            }
            let state = job.wait();
            drop(scheduler);
            check(answer, before, starts.load(SeqCst), state);
        });
    }
}

#[test]
fn a_cancel_that_races_with_the_next_occurrence_ends_the_job() {
    explore(|| {
        let (clock, starts) = (ManualClock::new(), Arc::new(AtomicU32::new(0)));
        let scheduler = builder(2, &clock).build().unwrap();
        let job = scheduler
            .job(counting(&starts, 0))
            .every(SECOND)
            .schedule()
            .unwrap();
        let time = thread::spawn(move || (0..3).for_each(|_| clock.advance(SECOND)));
        let (answer, before) = (job.cancel(), starts.load(SeqCst));
        assert_eq!(job.wait(), JobState::Cancelled);
        time.join().unwrap();
        scheduler.wait_all();
        check(answer, before, starts.load(SeqCst), JobState::Cancelled);
    });
}

#[test]
fn of_two_cancels_and_a_drop_one_ends_the_job_and_its_callback_runs_once() {
    explore(|| {
        let (scheduler, (told, heard)) = (builder(1, &ManualClock::new()).build(), mpsc::channel());
        let scheduler = scheduler.unwrap();
        let job = scheduler.job(|_| Ok(())).delay(SECOND);
        let job = job
            .schedule_then(move |result| told.send(result.is_ok()).unwrap())
            .unwrap();
        let cancels = [job.clone(), job].map(|job| thread::spawn(move || job.cancel()));
        drop(scheduler);
        let answers = cancels.map(|cancel| cancel.join().unwrap());
        assert!(answers.contains(&Cancel::TooLate) && !answers.contains(&Cancel::Stopping));
        assert_eq!(heard.iter().collect::<Vec<_>>(), [false]);
    });
}

#[test]
fn two_jobs_that_need_each_other_both_get_a_worker_though_one_keeps_the_time() {
    explore(|| {
        let scheduler = builder(2, &ManualClock::new()).build().unwrap();
        scheduler.job(|_| Ok(())).every(SECOND).schedule().unwrap();
        let ((give, given), other) = (mpsc::channel(), scheduler.clone());
        let giver = thread::spawn(move || other.job(move |_| Ok(give.send(())?)).schedule());
        scheduler
            .job(move |_| Ok(given.recv()?))
            .schedule()
            .unwrap()
            .join()
            .unwrap();
        giver.join().unwrap().unwrap();
        scheduler.wait_all();
    });
}

#[test]
fn a_job_that_races_with_a_shutdown_is_refused_or_runs() {
    explore(|| {
        let scheduler = builder(1, &ManualClock::new()).build().unwrap();
        let other = scheduler.clone();
        let racer = thread::spawn(move || other.job(|_| Ok(())).schedule());
        assert!(scheduler.shutdown(Duration::MAX));
        if let Ok(job) = racer.join().unwrap() {
            assert_eq!(job.state(), JobState::Succeeded);
        }
    });
}

#[test]
fn a_durable_cancel_that_races_with_a_lease_or_a_retry_has_one_clear_answer() {
    explore(|| {
        let starts = Arc::new(AtomicU32::new(0));
        let handler = counting(&starts, 2);
        let scheduler = builder(1, &ManualClock::new()).store(MemoryStore::new());
        let scheduler = scheduler.retry(&KIND, Retry::forever().fixed(Duration::ZERO));
        let scheduler = scheduler
            .handle(&KIND, move |(), cx| handler(cx))
            .build()
            .unwrap();
        let job = scheduler.durable(&KIND, &()).schedule().unwrap();
        let (answer, before) = (job.cancel().unwrap(), starts.load(SeqCst));
        let state = job.wait().unwrap();
        drop(scheduler);
        check(answer, before, starts.load(SeqCst), state);
    });
}

#[test]
fn a_durable_job_that_meets_the_shutdown_in_any_way_spends_no_attempt() {
    explore(|| {
        let store = MemoryStore::new();
        let scheduler = builder(1, &ManualClock::new()).store(store.clone());
        let (started, has_started) = mpsc::channel();
        let scheduler = scheduler
            .retry(&KIND, Retry::never())
            .handle(&KIND, move |(), cx| {
                started.send(())?;
                cx.scheduler().job(|_| Ok(())).schedule()?;
                (!cx.is_cancelled()).then_some(()).ok_or("stopped".into())
            });
        let scheduler = scheduler.build().unwrap();
        let id = scheduler.durable(&KIND, &()).schedule().unwrap().id();
        has_started.recv().unwrap();
        drop(scheduler);
        let jobs = StoredJobs::open(store, "default").unwrap();
        assert_ne!(jobs.state(id).unwrap(), JobState::Failed);
    });
}

#[test]
fn a_durable_job_gets_the_worker_that_a_job_in_memory_frees() {
    explore(|| {
        let starts = Arc::new(AtomicU32::new(0));
        let handler = counting(&starts, 0);
        let scheduler = builder(1, &ManualClock::new()).store(MemoryStore::new());
        let scheduler = scheduler
            .handle(&KIND, move |(), cx| handler(cx))
            .build()
            .unwrap();
        scheduler.job(counting(&starts, 0)).schedule().unwrap();
        let job = scheduler.durable(&KIND, &()).schedule().unwrap();
        assert_eq!(job.wait().unwrap(), JobState::Succeeded);
        scheduler.wait_all();
        assert_eq!(starts.load(SeqCst), 2);
    });
}
