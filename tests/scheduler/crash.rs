//! Real processes that are killed.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use holdfast::scheduler::*;
use holdfast::testing::ManualClock;
use holdfast::{Journal, Recovery, Step, Transaction};

use crate::common::{Child, child_argument, say};
use crate::support::*;

fn on_journal(folder: impl AsRef<Path>) -> SchedulerBuilder {
    let journal = Journal::open(folder.as_ref().join("journal")).unwrap();
    Scheduler::builder()
        .store(journal)
        .clock(ManualClock::new())
}

fn run_all(scheduler: SchedulerBuilder) {
    let clock = ManualClock::new();
    finish(&scheduler.clock(clock.clone()).build().unwrap(), &clock);
}

fn stored(folder: &Path) -> Vec<StoredJob> {
    let journal = Journal::open(folder.join("journal")).unwrap();
    StoredJobs::open(journal, "default")
        .unwrap()
        .list()
        .unwrap()
}

/// Asks the parent for the kill, and waits for it.
fn die() -> ! {
    say("kill me");
    loop {
        std::thread::park();
    }
}

/// What a child says before it ends or asks to be killed, and whether it asked.
fn life(folder: &Path) -> (Vec<String>, bool) {
    let (mut child, mut said) = (Child::spawn(folder.to_str().unwrap()), Vec::new());
    while let Some(line) = child.hear() {
        if line == "kill me" {
            return (said, true);
        }
        said.push(line);
    }
    assert!(child.process.wait().unwrap().success());
    (said, false)
}

#[test]
fn a_hundred_kills_in_ten_thousand_jobs_lose_none_and_repeat_only_those_in_flight() {
    kill_a_hundred_times(300);
}

#[test]
#[ignore = "slow without --release"]
fn the_same_holds_with_all_ten_thousand_stored_from_the_start() {
    kill_a_hundred_times(10_000);
}

/// Before each life the store is topped up to `backlog` jobs.
fn kill_a_hundred_times(backlog: usize) {
    const JOBS: u32 = 10_000;
    const EACH_LIFE: usize = 100;
    if let Some(folder) = child_argument() {
        let effects = std::fs::File::options().append(true).create(true).clone();
        let effects = effects.open(Path::new(&folder).join("effects")).unwrap();
        let (log, kill_at) = (Log::default(), fastrand::usize(1..EACH_LIFE - 5));
        let scheduler = on_journal(&folder)
            .history(0)
            .handle(&NUMBER, move |number, _| {
                (&effects).write_all(&number.to_le_bytes())?;
                match log.count(number) {
                    count if count == kill_at => say("now"),
                    // A slow parent must not find the work done.
                    count if count > EACH_LIFE - 5 => die(),
                    _ => {}
                }
                Ok(())
            });
        scheduler.build().unwrap().wait_all();
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let (mut to_come, mut waiting) = (0..JOBS, 0);
    let mut top_up = |count: usize| {
        let scheduler = on_journal(&folder).build().unwrap();
        let jobs = to_come
            .by_ref()
            .take(count)
            .map(|number| scheduler.durable(&NUMBER, &number));
        scheduler.schedule_batch(jobs).unwrap();
        to_come.start
    };
    let (mut done, mut in_flight, mut read) = (HashSet::new(), HashSet::new(), 0);
    for kill in 0..100 {
        let accepted = top_up(backlog - waiting);
        let mut child = Child::spawn(folder.path().to_str().unwrap());
        assert!(child.hear().is_some(), "the jobs ran out at kill {kill}");
        child.kill();
        let jobs = stored(folder.path());
        let number = |job: &StoredJob| job.payload.parse::<u32>().unwrap();
        let left: HashSet<_> = jobs.iter().map(number).collect();
        let effects = std::fs::read(folder.path().join("effects")).unwrap();
        let effects = effects[read..]
            .as_chunks()
            .0
            .iter()
            .map(|bytes| u32::from_le_bytes(*bytes));
        let effects: Vec<_> = effects.collect();
        read += 4 * effects.len();
        for number in &effects {
            assert!(
                done.insert(*number) || in_flight.remove(number),
                "{number} was repeated"
            );
        }
        let begun = jobs.iter().filter(|job| job.info.attempts > 0);
        in_flight = begun.map(number).collect();
        let recorded = |number| !left.contains(number) || in_flight.contains(number);
        assert!(effects.iter().all(recorded), "a job started unrecorded");
        assert!((0..accepted).all(|number| left.contains(&number) || done.contains(&number)));
        waiting = left.len();
    }
    top_up(usize::MAX);
    let log = Log::default();
    run_all(on_journal(&folder).handle(&NUMBER, log.handler()));
    for number in log.read() {
        assert!(
            done.insert(number) || in_flight.remove(&number),
            "{number} was repeated"
        );
    }
    assert_eq!(
        (done.len(), stored(folder.path()).len()),
        (JOBS as usize, 0)
    );
}

#[test]
fn a_job_that_kills_the_process_is_set_aside_and_the_jobs_beside_it_are_not_blamed() {
    const KILLER: u32 = 0;
    if let Some(folder) = child_argument() {
        let scheduler = on_journal(folder).handle(&NUMBER, |number, cx| {
            match (number, cx.attempt()) {
                (KILLER, _) => die(),
                // The others are caught in the first two deaths.
                (_, 1 | 2) => until_stopped(cx)?,
                _ => say("done"),
            }
            Ok(())
        });
        return run_all(scheduler);
    }
    let folder = tempfile::tempdir().unwrap();
    let scheduler = on_journal(&folder).build().unwrap();
    scheduler
        .schedule_batch((0..4).map(|number| scheduler.durable(&NUMBER, &number)))
        .unwrap();
    drop(scheduler);
    let lives = [0; 6].map(|_| life(folder.path()));
    assert_eq!(
        lives.each_ref().map(|life| life.1),
        [true, true, true, true, true, false]
    );
    assert_eq!(lives[3].0, ["done"; 3]);
    let [killer] = &stored(folder.path())[..] else {
        panic!("only the killer is left");
    };
    assert_eq!(
        (killer.info.state, killer.info.attempts),
        (JobState::Failed, 5)
    );
    assert!(killer.error.as_ref().unwrap().contains("died 3 times"));
}

#[test]
fn a_recurring_job_that_kills_the_process_is_paused_though_each_start_registers_it() {
    if let Some(folder) = child_argument() {
        let scheduler = on_journal(folder)
            .deaths(1)
            .paused()
            .handle(&NUMBER, |_, _| die());
        let scheduler = scheduler.build().unwrap();
        scheduler
            .durable(&NUMBER, &0)
            .every(DAY)
            .delay(Duration::ZERO)
            .schedule()
            .unwrap();
        scheduler.resume();
        return scheduler.wait_all();
    }
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        [0; 5].map(|_| life(folder.path()).1),
        [true, true, true, false, false]
    );
    let paused: Vec<_> = stored(folder.path())
        .iter()
        .map(|job| job.info.paused)
        .collect();
    assert_eq!(paused, [true]);
}

#[test]
fn after_a_kill_a_job_resumes_its_run_and_starts_no_second() {
    if let Some(folder) = child_argument() {
        let journal = Journal::open(Path::new(&folder).join("journal")).unwrap();
        let step = |id| {
            Step::new(id, move |_: &mut u32, cx| {
                say(&format!("{id} {}", cx.idempotency_key()));
                if id == "two" && !cx.is_recovered() {
                    die();
                }
                Ok(())
            })
        };
        let transaction = Transaction::builder("steps")
            .step(step("one"))
            .step(step("two"));
        let transaction = transaction.store(journal.clone()).build().unwrap();
        assert!(transaction.recover(Recovery::Undo).unwrap().is_empty());
        let scheduler = Scheduler::builder()
            .store(journal)
            .clock(ManualClock::new())
            .transaction(&NUMBER, transaction);
        return scheduler.build().unwrap().wait_all();
    }
    let folder = tempfile::tempdir().unwrap();
    on_journal(&folder)
        .build()
        .unwrap()
        .durable(&NUMBER, &1)
        .schedule()
        .unwrap();
    let (first, second) = (life(folder.path()), life(folder.path()));
    assert_eq!((first.0.len(), first.1), (2, true));
    assert_eq!(second, (vec![first.0[1].clone()], false));
    assert!(stored(folder.path()).is_empty());
}
