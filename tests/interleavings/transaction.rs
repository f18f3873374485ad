//! A cancel, a resume or a shutdown from another thread, against a run's own progress.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use holdfast::store::{MemoryStore, Store};
use holdfast::transaction::{Cancellation, Context, Error};
use holdfast::{BoxError, Outcome, Recovery, Retry, Step, Transaction};
use shuttle::sync::mpsc::channel;
use shuttle::thread;

use crate::explore;

type Trace = Arc<Mutex<Vec<String>>>;

fn step(id: u32, trace: &Trace) -> Step<(), u32> {
    let body = |letter: char| {
        let trace = trace.clone();
        move |_: &mut (), _: &mut Context<(), u32>| -> Result<(), BoxError> {
            trace.lock().unwrap().push(format!("{letter}{id}"));
            Ok(())
        }
    };
    Step::new(id, body('S')).undo(body('U'))
}

fn build(steps: impl IntoIterator<Item = Step<(), u32>>) -> (Transaction<(), u32>, MemoryStore) {
    let store = MemoryStore::new();
    (
        Transaction::builder("race")
            .steps(steps)
            .store(store.clone())
            .build()
            .unwrap(),
        store,
    )
}

#[test]
fn a_cancels_answer_is_what_happens() {
    for no_return in [false, true] {
        explore(move || {
            let trace = Trace::default();
            let last = if no_return {
                step(1, &trace).point_of_no_return()
            } else {
                step(1, &trace)
            };
            let (tx, store) = build([step(0, &trace), last]);
            let launch = tx.prepare(());
            let handle = launch.handle();
            let canceller = thread::spawn(move || handle.cancel().unwrap());
            let (outcome, answer) = (launch.run().outcome(), canceller.join().unwrap());
            let trace = trace.lock().unwrap().join(" ");
            match (answer, outcome, trace.as_str()) {
                (Cancellation::TooLate, Outcome::Success, "S0 S1") => {}
                (Cancellation::Accepted, Outcome::Cancelled, "" | "S0 U0") => {}
                (Cancellation::Accepted, Outcome::Cancelled, "S0 S1 U1 U0") if !no_return => {}
                wrong => panic!("{wrong:?}"),
            }
            assert!(
                store.spaces().unwrap().is_empty(),
                "no signal outlives its run"
            );
        });
    }
}

#[test]
fn a_cancel_always_ends_a_retrys_wait() {
    for blocking in [false, true] {
        explore(move || {
            let failing = Step::new(0, |_: &mut (), _| Err("no".into()));
            let (tx, _) = build(failing.retry(Retry::forever().fixed(Duration::MAX)));
            let launch = tx.prepare(());
            let handle = launch.handle();
            let caller = thread::spawn(move || {
                if blocking {
                    launch.run().outcome()
                } else {
                    launch.start(drop).wait()
                }
            });
            assert_eq!(handle.cancel().unwrap(), Cancellation::Accepted);
            assert_eq!(caller.join().unwrap(), Outcome::Cancelled);
        });
    }
}

/// A transaction whose one step suspends until it has an input, and the channel of its late reports.
fn asking() -> (
    Transaction<(), u32>,
    MemoryStore,
    shuttle::sync::mpsc::Receiver<Outcome>,
) {
    let (tx, store) = build(Step::new(0, |_: &mut (), cx| {
        if cx.input::<u8>()?.is_none() {
            cx.suspend();
        }
        Ok(())
    }));
    let (tell, late) = channel();
    let tx = tx
        .to_builder()
        .on_late_report(move |report| tell.send(report.outcome()).unwrap());
    (tx.build().unwrap(), store, late)
}

#[test]
fn a_resume_that_races_the_suspension_is_never_lost() {
    explore(|| {
        let (tx, store, late) = asking();
        let handle = tx.prepare(()).key("k").start(drop);
        // A transaction that was built again stands for another process.
        let resumers = [tx.to_builder().build().unwrap(), tx.clone()];
        let first = usize::from(shuttle::rand::Rng::r#gen::<bool>(
            &mut shuttle::rand::thread_rng(),
        ));
        let resumed = resumers[first]
            .resume("k", 1u8)
            .or_else(|_not_stored_yet| tx.resume("k", 1u8));
        let resumed = resumed.unwrap().map(|report| report.outcome());
        let outcome = resumed.or(Some(handle.wait()).filter(|outcome| *outcome != Outcome::Stuck));
        assert_eq!(
            outcome.unwrap_or_else(|| late.recv().unwrap()),
            Outcome::Success
        );
        assert_eq!(store.spaces().unwrap(), ["ended:race"]);
    });
}

#[test]
fn a_cancel_that_races_the_suspension_is_never_lost() {
    explore(|| {
        let (tx, _, late) = asking();
        let handle = tx.start((), drop);
        assert_eq!(handle.cancel().unwrap(), Cancellation::Accepted);
        let outcome = Some(handle.wait()).filter(|outcome| *outcome != Outcome::Stuck);
        assert_eq!(
            outcome.unwrap_or_else(|| late.recv().unwrap()),
            Outcome::Cancelled
        );
    });
}

#[test]
fn racing_starts_of_one_key_and_a_recovery_run_it_once() {
    explore(|| {
        let trace = Trace::default();
        let (tx, _) = build(step(0, &trace));
        let starts = [(); 2]
            .map(|()| tx.prepare(()).key("k"))
            .map(|launch| thread::spawn(move || launch.run().outcome()));
        assert!(tx.recover(Recovery::Undo).unwrap().is_empty());
        assert_eq!(
            starts.map(|start| start.join().unwrap()),
            [Outcome::Success; 2]
        );
        assert_eq!(*trace.lock().unwrap(), ["S0"]);
    });
}

#[test]
fn after_a_shutdown_a_run_is_ended_stored_or_refused() {
    explore(|| {
        let trace = Trace::default();
        let (tx, _) = build([step(0, &trace), step(1, &trace)]);
        let launch = tx.prepare(());
        let caller = thread::spawn(move || launch.run());
        assert!(tx.shutdown(Duration::MAX));
        let calls = trace.lock().unwrap().len();
        let report = caller.join().unwrap();
        assert_eq!(trace.lock().unwrap().len(), calls);
        if report.outcome() == Outcome::Failed {
            return assert!(
                calls == 0 && matches!(report.errors()[0].downcast_ref(), Some(Error::ShutDown))
            );
        }
        let recovered = tx
            .to_builder()
            .build()
            .unwrap()
            .recover(Recovery::Continue)
            .unwrap();
        assert_eq!(
            recovered.len(),
            usize::from(report.outcome() == Outcome::Stuck)
        );
        assert_eq!(*trace.lock().unwrap(), ["S0", "S1"]);
    });
}
