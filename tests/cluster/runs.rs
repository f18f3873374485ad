//! Runs that several processes start, signal and take over.

use std::sync::mpsc::channel;
use std::time::Duration;

use holdfast::store::{Key, Store};
use holdfast::transaction::{Builder, Cancellation, Context};
use holdfast::{BoxError, Outcome, Recovery, Step, StopToken, Transaction};

use crate::common::{PATIENCE, next};
use crate::support::*;

fn in_two_processes(url: &str, order: impl Fn() -> Builder<u32>) -> [Transaction<u32>; 2] {
    [(); 2].map(|()| order().store(open(url)).build().unwrap())
}

fn ask(answer: &mut u32, cx: &mut Context<u32>) -> Result<(), BoxError> {
    match cx.input()? {
        Some(input) => *answer = input,
        None => cx.suspend(),
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_has_reported_is_free_for_other_processes_at_once() {
    let url = database();
    let asking = || Transaction::builder("asking").step(Step::new("ask", ask));
    let stuck = || {
        let step = Step::new("fail", |_, _| Err("no".into()));
        Transaction::builder("stuck").step(step.undo(|_, _| Err("no".into())))
    };
    let ([here, there], [fails, discards]) = (
        in_two_processes(&url, asking),
        in_two_processes(&url, stuck),
    );
    for answer in 0..20 {
        let resumed = there.resume(here.run(0).run_id(), answer).unwrap();
        assert_eq!(resumed.unwrap().into_result().unwrap(), answer);
        let cancelled = there.cancel(here.run(0).run_id());
        assert_eq!(cancelled.unwrap(), Cancellation::Accepted);
        discards.discard(fails.run(0).run_id()).unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_is_cancelled_from_another_process_unless_it_is_too_late() {
    let (url, (called, calls), gate) = (database(), channel(), StopToken::new());
    let [here, there] = in_two_processes(&url, || {
        let (waiting, undone, last, gate) =
            (called.clone(), called.clone(), called.clone(), gate.clone());
        let wait = Step::new("wait", move |waits: &mut u32, cx| {
            if *waits == 1 {
                waiting.send("waiting")?;
                assert!(cx.stop_token().wait_timeout(PATIENCE));
            }
            Ok(())
        });
        let last = Step::new("last", move |_, _| {
            last.send("last")?;
            gate.wait();
            Ok(())
        });
        Transaction::builder("order")
            .step(wait.undo(move |_, _| Ok(undone.send("undone")?)))
            .step(last.point_of_no_return())
    });
    let run = here.start(1, drop);
    assert_eq!(next(&calls), "waiting");
    assert_eq!(there.cancel(run.run_id()).unwrap(), Cancellation::Requested);
    assert_eq!((run.wait(), next(&calls)), (Outcome::Cancelled, "undone"));

    let run = here.start(0, drop);
    assert_eq!(next(&calls), "last");
    assert_eq!(there.cancel(run.run_id()).unwrap(), Cancellation::TooLate);
    gate.stop();
    assert_eq!(run.wait(), Outcome::Success);
    until("nothing is left", || count(&url, "holdfast.records") == 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dead_processs_runs_are_taken_over_together_and_a_request_to_cancel_one_is_kept() {
    const RUNS: u32 = 8;
    let (url, (called, calls), gate) = (database(), channel(), StopToken::new());
    let (reported, reports) = channel();
    let report = move |report: holdfast::Report<u32>| _ = reported.send(report.outcome());
    let [dead, heir] = in_two_processes(&url, || {
        let (called, gate) = (called.clone(), gate.clone());
        // The cancel looks whether its run is free, and by then it may be.
        let order = Transaction::builder("order").on_late_report(report.clone());
        order.step(Step::new("long", move |_, cx| {
            called.send(cx.is_recovered())?;
            gate.wait();
            Ok(())
        }))
    });
    let runs = Vec::from_iter((0..RUNS).map(|number| dead.start(number, drop)));
    (0..RUNS).for_each(|_| assert!(!next(&calls)));
    assert_eq!(
        heir.cancel(runs[0].run_id()).unwrap(),
        Cancellation::Requested
    );
    lapse_all(&url);

    let _recovering = heir.keep_recovering(Recovery::Continue, report).unwrap();
    (1..RUNS).for_each(|_| assert!(next(&calls)));
    assert_eq!(next(&reports), Outcome::Cancelled);
    gate.stop();
    (1..RUNS).for_each(|_| assert_eq!(next(&reports), Outcome::Success));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_request_that_comes_too_late_changes_nothing() {
    let (url, (called, calls), gate) = (database(), channel(), StopToken::new());
    let ((posted, posts), hang) = (channel(), StopToken::new());
    let [here, there] = in_two_processes(&url, || {
        let (called, gate, posted, hang) =
            (called.clone(), gate.clone(), posted.clone(), hang.clone());
        let step = Step::new("only", move |_, _| {
            called.send(())?;
            gate.wait();
            Ok(())
        });
        Transaction::builder("order").step(step.post(move |_, cx| {
            posted.send(cx.is_cancelled())?;
            if !cx.is_recovered() {
                hang.wait();
            }
            Ok(())
        }))
    });
    // The request is stored as if it had been decided on just before the step returned.
    let run = here.start(0, drop);
    next(&calls);
    execute(&url, "CREATE TABLE early AS TABLE holdfast.records");
    gate.stop();
    assert!(!next(&posts));
    execute(&url, "CREATE TABLE late AS TABLE holdfast.records");
    let show = |table| {
        format!("UPDATE holdfast.records r SET state = t.state FROM {table} t WHERE r.id = t.id")
    };
    execute(&url, &show("early"));
    assert_eq!(there.cancel(run.run_id()).unwrap(), Cancellation::Requested);
    execute(&url, &show("late"));

    lapse_all(&url);
    let _recovering = there.keep_recovering(Recovery::Continue, drop).unwrap();
    assert!(!next(&posts), "the post was told of a cancel");
    hang.stop();
    until("nothing is left", || count(&url, "holdfast.records") == 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_request_that_its_run_ends_without_seeing_is_removed() {
    let (url, (called, calls), gate) = (database(), channel(), StopToken::new());
    let [here, there] = in_two_processes(&url, || {
        let (called, gate) = (called.clone(), gate.clone());
        Transaction::builder("order").step(Step::new("only", move |_, _| {
            called.send(())?;
            gate.wait();
            Ok(())
        }))
    });
    let run = here.start(0, drop);
    next(&calls);
    assert_eq!(there.cancel(run.run_id()).unwrap(), Cancellation::Requested);
    gate.stop();
    until("nothing is left", || count(&url, "holdfast.records") == 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_one_more_death_would_end_is_not_recovered_beside_others() {
    let (url, (called, calls)) = (database(), channel());
    let gates = [(); 3].map(|()| StopToken::new());
    let process = |number: usize| {
        let (called, gate) = (called.clone(), gates[number].clone());
        let step = Step::new("long", move |run: &mut u32, _| {
            called.send((*run, gate.is_stopped()))?;
            gate.wait();
            Ok(())
        });
        let order = Transaction::builder("order").step(step);
        order.store(open(&url)).build().unwrap()
    };
    let [first, second, heir] = [0, 1, 2].map(process);
    let runs = [0, 1].map(|run| (first.start(run, drop), next(&calls)).0);
    lapse_all(&url);
    second
        .recovery(Recovery::Continue)
        .only(runs[1].run_id())
        .start(drop);
    assert_eq!(next(&calls), (1, false));
    lapse_all(&url);

    let _recovering = heir.keep_recovering(Recovery::Continue, drop).unwrap();
    assert_eq!(next(&calls), (0, false));
    let fence = "holdfast.records WHERE fence > 2";
    until("it has looked at the other run again", || {
        count(&url, fence) > 0
    });
    gates.iter().for_each(StopToken::stop);
    assert_eq!(next(&calls), (1, true));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn processes_that_claim_the_same_keys_in_opposite_orders_do_not_deadlock() {
    const KEYS: usize = 8;
    let url = database();
    let (stores, ready) = ([open(&url), open(&url)], std::sync::Barrier::new(2 * KEYS));
    std::thread::scope(|scope| {
        for thread in 0..2 * KEYS {
            let (store, ready) = (&stores[thread / KEYS], &ready);
            let number = thread.min(2 * KEYS - 1 - thread);
            scope.spawn(move || {
                for round in 0..100 {
                    ready.wait();
                    let _ = store.claim(&Key::new("notes", format!("{round} {number}")));
                }
            });
        }
    });
    // A connection reports its counts when it ends.
    drop(stores);
    let others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    until("the stores have gone", || count(&url, others) == 0);
    let deadlocks = "pg_stat_database WHERE datname = current_database() AND deadlocks > 0";
    assert_eq!(count(&url, deadlocks), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_loses_its_lease_is_told_to_stop_starts_nothing_more_and_is_finished_elsewhere() {
    let (url, (called, calls)) = (database(), channel());
    let order = |name: &'static str, process: &'static str| -> Builder<()> {
        let note = |call: &'static str| {
            let called = called.clone();
            move || called.send(format!("{process} {call}"))
        };
        let (long, undo, last) = (note("long"), note("undo"), note("last"));
        let long = Step::new("long", move |_, cx| {
            long()?;
            assert!(cx.is_recovered() || cx.stop_token().wait_timeout(PATIENCE));
            Ok(())
        });
        Transaction::builder(name)
            .step(long.undo(move |_, _| Ok(undo()?)))
            .step(Step::new("last", move |_, _| Ok(last()?)))
    };
    let store = builder(&url).lease(Duration::from_secs(3)).open().unwrap();
    let old = order("order", "old").store(store).build().unwrap();
    let [heir, stranger] =
        ["order", "other"].map(|name| order(name, "heir").store(open(&url)).build().unwrap());

    let run = old.start((), drop);
    assert_eq!(next(&calls), "old long");
    assert!(
        heir.recover(Recovery::Continue).unwrap().is_empty(),
        "a live run was taken"
    );
    lapse_all(&url);
    assert_eq!(run.wait(), Outcome::Stuck);
    assert!(stranger.recover(Recovery::Continue).unwrap().is_empty());
    let reports = heir.recover(Recovery::Continue).unwrap();
    assert_eq!(reports[0].outcome(), Outcome::Success);
    assert_eq!(Vec::from_iter(calls.try_iter()), ["heir long", "heir last"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_keyed_run_that_four_processes_start_at_once_runs_once() {
    let (url, (ran, runs)) = (database(), channel());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let ran = ran.clone();
            let step = Step::new("only", move |key: &mut u32, _| Ok(ran.send(*key)?));
            let order = Transaction::builder("order")
                .step(step)
                .store(open(&url))
                .build()
                .unwrap();
            scope.spawn(move || {
                (0..100).for_each(|key| drop(order.prepare(key).key(key.to_string()).run()))
            });
        }
    });
    let mut keys = Vec::from_iter(runs.try_iter());
    keys.sort_unstable();
    assert_eq!(keys, Vec::from_iter(0..100));
}
