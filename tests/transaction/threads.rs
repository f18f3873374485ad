//! Which thread runs what.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::executor::{Executor, PinnedThread, Pool, Task, UiQueue};
use holdfast::transaction::Error;
use holdfast::{Report, Retry, Step, Transaction};

use crate::common::next;
use crate::rig::{Data, Rig, engine_error, inbox};

/// The calling thread's name. A test's own thread is "caller".
pub fn here() -> String {
    let name = std::thread::current().name().unwrap().to_owned();
    if name.contains("::") {
        "caller".to_owned()
    } else {
        name
    }
}

/// A closure executor that starts a thread for each task.
fn spawning(name: &'static str) -> impl Executor {
    move |task: Task| drop(std::thread::Builder::new().name(name.into()).spawn(task))
}

/// Makes every call say where it runs.
fn watch(rig: &Rig) -> Receiver<String> {
    let (tell, told) = inbox();
    for call in ["S", "U", "P"]
        .iter()
        .flat_map(|letter| (0..6).map(move |id| format!("{letter}{id}")))
    {
        let tell = tell.clone();
        rig.always(&call.clone(), move |_, _| {
            tell(format!("{call}@{}", here()));
            Ok(())
        });
    }
    told
}

fn places(told: &Receiver<String>) -> String {
    told.try_iter().collect::<Vec<_>>().join(" ")
}

fn five_executors<E: Executor>(rig: &Rig, new: impl Fn(&'static str) -> E) -> crate::rig::Tx {
    rig.tx_with(&[1, 2, 3, 4], |step| match step.id() {
        1 => step.on(new("a")),
        2 => step.post_on(new("d")),
        3 => step.on(new("b")).post_on(new("e")),
        _ => step.on(new("c")),
    })
}

on_every_store! {
    fn a_run_stays_on_a_thread_until_another_executor_moves_it(rig) {
        let told = watch(rig);
        let rest = "S1@a S2@a S3@b S4@c S5@c P0@c P1@c P2@d P3@e P4@e P5@e";
        for tx in [five_executors(rig, PinnedThread::new), five_executors(rig, spawning), five_executors(rig, |name| Pool::new(name, 3))] {
            assert_eq!(tx.run(Vec::new()).outcome(), Success);
            assert_eq!(places(&told), format!("S0@caller {rest}"));

            let (tell, called) = inbox();
            let tell_too = tell.clone();
            tx.start(Vec::new(), move |_| tell(here())).wait();
            assert_eq!((places(&told), next(&called).as_str()), (format!("S0@holdfast {rest}"), "e"));
            tx.prepare(Vec::new()).callback_on(spawning("f")).start(move |_| tell_too(here()));
            assert_eq!(next(&called), "f");
            assert!(called.recv().is_err(), "each callback is called once, and dropped");
            places(&told);
        }
    }

    fn a_pinned_only_executor_gets_neither_the_next_step_nor_a_record(rig) {
        let (told, (tell, writers)) = (watch(rig), inbox());
        rig.break_store(move |_| { tell(here()); None });
        let tx = rig.tx_with(&[1, 3, 4], |step| match step.id() {
            3 => step.on(PinnedThread::new("plain")),
            _ => step.on(spawning("only").pinned_only()).retry(Retry::times(1).fixed(Duration::ZERO)),
        });
        let rest = "S3@plain S4@only S5@plain P0@plain P1@plain P2@plain P3@plain P4@plain P5@plain";
        assert_eq!(rig.fail("S1").builder().merge(&tx, |id| *id, |data| data).build().unwrap().run(Vec::new()).outcome(), Success);
        assert_eq!(places(&told), format!("S0@caller S1@only S2@caller {rest}"));
        assert!(!places(&writers).contains("only"));

        assert_eq!(tx.start(Vec::new(), drop).wait(), Success);
        assert_eq!(places(&told), format!("S0@holdfast S1@only S2@holdfast {rest}"));
        let writers = places(&writers);
        assert!(!writers.contains("only") && !writers.contains("caller"), "{writers}");
    }
}

#[test]
fn the_actions_executor_is_lent_only_on_request_and_a_skipped_steps_is_never_used() {
    let rig = Rig::memory();
    let told = watch(&rig);
    let tx = rig.tx_with(&[0, 1, 2, 3], |step| match step.id() {
        0 => step
            .on(spawning("a"))
            .same_executor_for_all()
            .post_on(spawning("own")),
        1 => step.on(spawning("b")),
        3 => step.on(|_: Task| panic!("skipped")).same_executor_for_all(),
        _ => step.on(spawning("c")),
    });
    rig.ask("S2", |cx| cx.go_forward(5)).fail("S5");
    assert_eq!(tx.run(Vec::new()).errors().len(), 1);
    assert_eq!(places(&told), "S0@a S1@b U5@c U2@c U1@c U0@a");
    rig.ask("S2", |cx| cx.go_forward(5));
    assert!(tx.run(Vec::new()).errors().is_empty());
    assert_eq!(places(&told), "S0@a S1@b S5@c P0@own P1@own P2@own P5@own");
}

#[test]
fn a_ui_queue_takes_its_steps_undo_and_post_and_lends_the_app_to_callbacks() {
    #[derive(Default)]
    struct App {
        outcomes: Vec<holdfast::Outcome>,
        events: usize,
    }
    let (rig, (wake, woken), mut app) = (Rig::journal(), inbox(), App::default());
    let (told, queue) = (watch(&rig), UiQueue::new(move || wake(())));
    let ui = queue.handle();
    let tx = rig
        .builder()
        .steps([rig.step(0), rig.step(1).on(ui.clone()), rig.step(2)])
        .build()
        .unwrap();
    for (runs, trace) in [
        (
            1,
            "S0@holdfast S1@caller S2@holdfast P0@holdfast P1@caller P2@holdfast",
        ),
        (2, "S0@holdfast S1@caller U2@holdfast U1@caller U0@holdfast"),
    ] {
        let launch = tx
            .prepare(Vec::new())
            .on_progress(ui.listener(|app: &mut App, _| app.events += 1));
        launch.start(
            ui.callback(|app: &mut App, report: Report<Data>| app.outcomes.push(report.outcome())),
        );
        while app.outcomes.len() < runs {
            next(&woken);
            queue.drain(&mut app);
        }
        assert_eq!(places(&told), trace);
        rig.fail("S2");
    }
    assert_eq!((app.outcomes, app.events), (vec![Success, Failed], 24));
}

/// Steps 0, 2 and 4 on `own`, and the others elsewhere.
fn back_and_forth(
    rig: &Rig,
    own: impl Executor + Clone,
    other: impl Executor + Clone,
) -> crate::rig::Tx {
    rig.tx_with(&[0, 1, 2, 3, 4, 5], |step| {
        if step.id() % 2 == 0 {
            step.on(own.clone())
        } else {
            step.on(other.clone())
        }
    })
}

#[test]
fn a_blocking_run_on_its_steps_own_thread_does_not_deadlock() {
    fn check(own: impl Executor + Clone) {
        let (rig, (tell, told)) = (Rig::memory(), inbox());
        let (tx, seen) = (
            back_and_forth(&rig, own.clone(), PinnedThread::new("other")),
            watch(&rig),
        );
        own.execute(Box::new(move || {
            tell([
                tx.run(Vec::new()).outcome(),
                tx.start(Vec::new(), drop).wait(),
            ])
        }));
        assert_eq!(next(&told), [Success; 2]);
        assert_eq!(
            places(&seen)
                .matches("S0@own S1@other S2@own S3@other S4@own")
                .count(),
            2
        );
    }
    check(PinnedThread::new("own"));
    check(PinnedThread::new("own").pinned_only());
    check(Pool::new("own", 1));

    let (rig, queue) = (Rig::memory(), UiQueue::<Vec<&str>>::new(|| {}));
    queue.handle().post(|app| app.push("not re-entrantly"));
    assert_eq!(
        back_and_forth(&rig, queue.handle(), PinnedThread::new("other"))
            .run(Vec::new())
            .outcome(),
        Success
    );
    let mut app = Vec::new();
    queue.drain(&mut app);
    assert_eq!(app, ["not re-entrantly"]);
}

#[test]
fn blocking_runs_that_need_each_others_threads_do_not_deadlock() {
    let (rig, (tell, told)) = (Rig::memory(), inbox());
    let (left, right) = (PinnedThread::new("left"), Pool::new("right", 2));
    let meet = std::sync::Barrier::new(3);
    rig.always("S0", move |_, _| {
        meet.wait();
        Ok(())
    });
    let (from_left, from_right) = (
        back_and_forth(&rig, left.clone(), right.clone()),
        back_and_forth(&rig, right.clone(), left.clone()),
    );
    for (executor, tx) in [
        (&left as &dyn Executor, from_left),
        (&right, from_right.clone()),
        (&right, from_right),
    ] {
        let tell = tell.clone();
        executor.execute(Box::new(move || tell(tx.run(Vec::new()).outcome())));
    }
    assert_eq!([next(&told), next(&told), next(&told)], [Success; 3]);
}

#[test]
fn a_task_that_is_dropped_or_refused_fails_its_step() {
    let rig = Rig::memory();
    let closed = UiQueue::<()>::new(|| {}).handle();
    for tx in [
        rig.tx_with(&[1], |step| step.on(drop::<Task>)),
        rig.tx_with(&[1], |step| step.on(|_: Task| panic!("on purpose"))),
        rig.tx_with(&[1], |step| step.on(closed.clone())),
    ] {
        let report = tx.run(Vec::new());
        rig.expect(&report, "S0 U0", Failed);
        assert!(matches!(engine_error(&report), Error::Refused));
    }
    let ((wake, woken), (tell, told)) = (inbox(), inbox());
    let queue = UiQueue::<()>::new(move || wake(()));
    rig.tx_with(&[1], |step| step.on(queue.handle()))
        .prepare(Vec::new())
        .callback_on(queue.handle())
        .start(tell);
    next(&woken);
    drop(queue);
    rig.expect(&next(&told), "S0 U0", Failed);
}

#[test]
fn an_executor_that_runs_tasks_inline_does_not_grow_the_stack() {
    let step = Step::new(0, |count: &mut u32, cx| {
        *count += 1;
        if *count < 10_000 {
            cx.go_back(0);
        }
        Ok(())
    });
    let tx = Transaction::builder("inline")
        .step(step.on(|task: Task| task()))
        .build()
        .unwrap();
    assert_eq!(tx.run(0).into_result().unwrap(), 10_000);
}

#[test]
fn a_thousand_callback_runs_wait_to_retry_without_holding_threads() {
    let (rig, (tell, told), (wait, waiting)) = (Rig::journal(), inbox(), inbox());
    rig.always("S0", |_, cx| {
        if cx.attempt() == 1 {
            Err("once".into())
        } else {
            Ok(())
        }
    });
    let tx = rig
        .builder()
        .step(rig.step(0).on(Pool::new("one", 1)).retry(Retry::times(1)))
        .on_progress(move |event| {
            if let holdfast::transaction::Stage::Retrying(_) = event.stage {
                wait(());
            }
        });
    let tx = tx.build().unwrap();
    (0..1000).for_each(|_| drop(tx.start(Vec::new(), tell.clone())));
    (0..1000).for_each(|_| next(&waiting));
    assert!(tx.shutdown(Duration::MAX));
    assert!((0..1000).all(|_| next(&told).outcome() == Stuck));
}

#[test]
fn a_callback_that_panics_harms_nothing() {
    let tx = Rig::memory().tx();
    assert_eq!(
        tx.start(Vec::new(), |_| panic!("on purpose")).wait(),
        Success
    );
}

#[test]
fn blocking_runs_that_share_a_thread_leave_it_to_each_other_while_they_are_recorded() {
    use holdfast::store::{Claims, Completion, Key, MemoryStore, Record, Store, StoreError, Write};

    /// Tells when a run has left a write to it.
    struct Telling(MemoryStore, holdfast::StopToken);
    impl Store for Telling {
        crate::common::reads_from!(0);

        fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
            self.0.write(batch)
        }

        fn submit(&self, batch: Vec<Write>, done: Completion) {
            self.1.stop();
            done(self.write(batch));
        }

        fn claims(&self) -> &Claims {
            self.0.claims()
        }
    }

    let (pinned, left) = (PinnedThread::new("shared"), holdfast::StopToken::new());
    let step = |id| {
        let pinned = pinned.clone();
        Step::new(id, move |steps: &mut u32, _| {
            *steps += u32::from(pinned.is_current());
            Ok(())
        })
    };
    let steps = [step(0).on(pinned.clone()), step(1), step(2)];
    let store = Telling(MemoryStore::new(), left.clone());
    let tx = Transaction::builder("shared").steps(steps).store(store);
    let (tx, start) = (tx.build().unwrap(), std::time::Instant::now());
    assert_eq!(tx.run(0).into_result().unwrap(), 3);
    assert!(!left.is_stopped(), "a run that is alone keeps the thread");
    let keep_running = || {
        while !left.is_stopped() {
            assert!(start.elapsed() < crate::common::PATIENCE);
            assert_eq!(tx.run(0).into_result().unwrap(), 3);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(keep_running))));
}
