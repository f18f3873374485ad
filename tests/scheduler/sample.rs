//! A stored journal with jobs in every state, which every later version must open whole.

use std::path::{Path, PathBuf};

use holdfast::clock::Clock;
use holdfast::scheduler::*;
use holdfast::testing::ManualClock;
use holdfast::{Journal, Step, Transaction};

use crate::support::*;

const ORDER: Kind<u32> = Kind::new("order");

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scheduler/sample-1")
}

fn copy(from: &Path, to: &Path) {
    for file in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// Its first step logs the order, and its second hangs if `hang` is set.
fn order(journal: &Journal, log: &Log, hang: bool) -> Transaction<u32> {
    let (first, second) = (log.clone(), log.clone());
    let reserve = Step::new("reserve", move |order: &mut u32, _| {
        first.push(*order);
        Ok(())
    });
    let charge = Step::new("charge", move |order: &mut u32, cx| {
        second.push(*order + 1);
        if hang {
            cx.stop_token().wait();
        }
        Ok(())
    });
    let builder = Transaction::builder("order").step(reserve).step(charge);
    builder.store(journal.clone()).build().unwrap()
}

#[test]
fn the_stored_sample_is_listed_whole_and_its_jobs_run() {
    use JobState::{Cancelled, Failed, Queued, Scheduled, Succeeded};
    let (folder, clock, log) = (
        tempfile::tempdir().unwrap(),
        ManualClock::new(),
        Log::default(),
    );
    copy(&sample(), folder.path());
    let journal = Journal::open(folder.path()).unwrap();
    let builder = Scheduler::builder()
        .workers(1)
        .clock(clock.clone())
        .store(journal.clone());
    let builder = builder.paused().handle(&NUMBER, log.handler());
    let scheduler = builder
        .transaction(&ORDER, order(&journal, &log, false))
        .build()
        .unwrap();

    let stored = scheduler.stored().unwrap();
    let jobs = stored.list().unwrap();
    let seen = jobs
        .iter()
        .map(|job| (&*job.payload, job.info.state, job.info.attempts));
    let expected = [
        ("3", Failed, 1),
        ("4", Scheduled, 1),
        ("5", Queued, 1),
        ("6", Queued, 1),
        ("100", Queued, 1),
        ("7", Queued, 0),
        ("8", Queued, 0),
        ("9", Scheduled, 0),
        ("10", Scheduled, 0),
        ("11", Scheduled, 0),
        ("12", Queued, 0),
        ("13", Scheduled, 0),
    ];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
    assert_eq!(jobs[0].error.as_deref(), Some("refused"));
    assert_eq!(
        (jobs[5].unique.as_deref(), jobs[5].serial.as_deref()),
        (Some("u"), Some("s"))
    );
    assert_eq!(
        (jobs[7].info.priority, jobs[7].info.due),
        (Priority::Low, Some(clock.now() + DAY))
    );
    assert!(jobs[8].recurring && jobs[10].info.paused && jobs[11].recurring);
    let history = stored
        .history(9)
        .unwrap()
        .into_iter()
        .map(|execution| execution.state);
    assert_eq!(
        history.collect::<Vec<_>>(),
        [Failed, Failed, Cancelled, Succeeded]
    );

    clock.advance(DAY);
    scheduler.resume();
    scheduler.wait_all();
    let mut ran = log.read();
    ran.sort_unstable();
    let cron = cfg!(feature = "cron").then_some(13);
    assert!(
        ran.iter()
            .copied()
            .eq([4, 5, 7, 8, 9, 10, 11].into_iter().chain(cron).chain([101])),
        "{ran:?}"
    );
}

/// Writes the sample, where there is none. A new format gets a new folder beside the old ones.
#[test]
#[cfg(feature = "cron")]
#[ignore = "writes the stored sample"]
fn write_the_sample() {
    use crate::durable::await_backoff;
    use holdfast::{Retry, permanent};

    if std::fs::create_dir(sample()).is_err() {
        return;
    }
    let (folder, clock, log) = (
        tempfile::tempdir().unwrap(),
        ManualClock::new(),
        Log::default(),
    );
    let journal = Journal::open(folder.path()).unwrap();
    let handler = log.handler_with(|number, cx| match number {
        3 => Err(permanent("refused")),
        4 => Err("later".into()),
        5 | 6 => loop {
            cx.stop_token().wait();
            std::thread::park();
        },
        _ => Ok(()),
    });
    let builder = Scheduler::builder()
        .workers(3)
        .clock(clock.clone())
        .store(journal.clone());
    let builder = builder
        .retry(&NUMBER, Retry::times(1).fixed(HOUR))
        .handle(&NUMBER, handler);
    let scheduler = builder
        .transaction(&ORDER, order(&journal, &log, true))
        .build()
        .unwrap();
    let job = |number| scheduler.durable(&NUMBER, &number);
    job(1).schedule().unwrap().wait().unwrap();
    job(2).delay(DAY).schedule().unwrap().cancel().unwrap();
    job(3).schedule().unwrap().wait().unwrap();
    await_backoff(&scheduler, &job(4).schedule().unwrap(), 1);
    let running = scheduler.schedule_batch([job(5), job(6), scheduler.durable(&ORDER, &100)]);
    eventually(|| log.len() == 7);
    running.unwrap()[1].cancel().unwrap();
    let waiting = scheduler.schedule_batch([
        job(7).unique("u").serial("s"),
        job(8).serial("s").priority(Priority::High),
        job(9).delay(DAY).priority(Priority::Low),
        job(10).every(DAY).missed(Missed::Skip),
        job(11).dates([clock.now() + HOUR, clock.now() + DAY]),
        job(12),
        job(13).cron("0 12 * * *", "UTC"),
    ]);
    waiting.unwrap()[5].pause().unwrap();
    copy(folder.path(), &sample());
    scheduler.shutdown(std::time::Duration::ZERO);
}
