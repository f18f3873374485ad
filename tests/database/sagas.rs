//! Sagas without a unit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use holdfast::store::MemoryStore;
use holdfast::transaction::{Actions, Context};
use holdfast::{BoxError, Outcome, Recovery, Report, Retry, Saga};

pub type Calls = Vec<String>;

pub fn calls(report: &Report<Calls>) -> String {
    report.data().unwrap().join(" ")
}

pub fn note(calls: &mut Calls, call: impl ToString) -> Result<(), BoxError> {
    calls.push(call.to_string());
    Ok(())
}

struct Numbered(u8);

impl Actions<Calls, String> for Numbered {
    fn action(&self, calls: &mut Calls, _: &mut Context<Calls, String>) -> Result<(), BoxError> {
        note(calls, format!("S{}", self.0))
    }

    fn undo(&self, calls: &mut Calls, _: &mut Context<Calls, String>) -> Result<(), BoxError> {
        note(calls, format!("U{}", self.0))
    }
}

#[test]
fn steps_run_in_order_and_a_saga_without_steps_succeeds() {
    let saga = Saga::new("two")
        .step_of(Numbered(0))
        .step(|calls, _| note(calls, "S1"));
    let report = saga.build().unwrap().run(vec![]);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Success, "S0 S1".into())
    );
    assert_eq!(
        Saga::new("none").build().unwrap().run(()).outcome(),
        Outcome::Success
    );
}

#[test]
fn a_failing_step_is_undone_and_so_are_those_before_it() {
    let saga = Saga::new("failing")
        .step_of(Numbered(0))
        .step_of(Numbered(1))
        .step(|calls, _| note(calls, "S2").and(Err("no".into())))
        .undo(|calls, _| note(calls, "U2"))
        .named("charge")
        .step_of(Numbered(3));
    let report = saga.build().unwrap().run(vec![]);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Failed, "S0 S1 S2 U2 U1 U0".into())
    );
    assert_eq!(report.errors()[0].step(), Some("charge"));
}

#[test]
fn a_failed_undo_stops_the_saga_with_both_errors_and_recovery_resumes_it() {
    let broken = Arc::new(AtomicBool::new(true));
    let saga = Saga::new("stuck")
        .step_of(Numbered(0))
        .step(|calls, _| note(calls, "S1"))
        .undo(move |calls, _| match broken.swap(false, Ordering::SeqCst) {
            true => Err("no refund".into()),
            false => note(calls, "U1"),
        })
        .step(|_, _| Err("no stock".into()))
        .store(MemoryStore::new());
    let saga = saga.build().unwrap();
    let report = saga.run(vec![]);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Stuck, "S0 S1".into())
    );
    let errors = report
        .errors()
        .iter()
        .map(|error| error.cause().to_string());
    assert_eq!(Vec::from_iter(errors), ["no stock", "no refund"]);
    let report = saga.recover(Recovery::Continue).unwrap().remove(0);
    assert_eq!(
        (report.outcome(), calls(&report)),
        (Outcome::Failed, "S0 S1 U1 U0".into())
    );
}

#[test]
fn a_stored_run_of_unnamed_steps_is_not_matched_to_a_longer_saga() {
    let store = MemoryStore::new();
    let old = Saga::new("grown")
        .step(|_: &mut Calls, _| Err("no".into()))
        .undo(|_, _| Err("no".into()));
    assert_eq!(
        old.store(store.clone())
            .build()
            .unwrap()
            .run(vec![])
            .outcome(),
        Outcome::Stuck
    );
    let new = Saga::new("grown")
        .step_of(Numbered(0))
        .step_of(Numbered(1))
        .store(store);
    let report = new
        .build()
        .unwrap()
        .recover(Recovery::Undo)
        .unwrap()
        .remove(0);
    assert_eq!(report.outcome(), Outcome::Stuck);
    assert!(report.to_string().contains("step 1 of 1"), "{report}");
}

#[test]
fn steps_and_sagas_take_the_engines_options() {
    let saga = Saga::new("options")
        .step(|calls, cx| note(calls, cx.run_id()).and(Err("again".into())))
        .with(|step| step.retry(Retry::times(1).fixed(Default::default())))
        .configure(|builder| builder.run_ids(|| "mine"));
    let (tell, reports) = std::sync::mpsc::channel();
    saga.build()
        .unwrap()
        .start(vec![], move |report| tell.send(report).unwrap());
    assert_eq!(calls(&crate::common::next(&reports)), "mine mine");
}

#[test]
fn an_undo_before_any_step_is_a_mistake() {
    let error = Saga::<()>::new("early")
        .undo(|_, _| Ok(()))
        .build()
        .unwrap_err();
    assert!(error.to_string().contains("must follow a step"), "{error}");
}
