//! A stored journal with runs in every state, which every later version must open whole.
//!
//! Never rewrite a sample. For a new format, add one: `NEW_SAMPLE=<folder> cargo test sample`.

use std::path::Path;
use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::transaction::{Inspector, Phase, Status};
use holdfast::{Journal, Retry, Step};

use crate::rig::{Rig, Tx, inbox};

const HOUR: Duration = Duration::from_secs(3600);

/// Steps 1 and 2 are a group, and 4 is a point of no return.
fn transaction(rig: &Rig) -> Tx {
    let third = rig.step(3).retry(Retry::times(1).fixed(HOUR));
    let builder = rig
        .builder()
        .step(rig.step(0))
        .steps(Step::group([rig.step(1), rig.step(2)]));
    let builder = builder.steps([third, rig.step(4).point_of_no_return(), rig.step(5)]);
    builder
        .version(7)
        .max_deaths(2)
        .keep_outcomes(Duration::MAX)
        .build()
        .unwrap()
}

/// Leaves one run in each state, under a key that names it.
fn fill(rig: &Rig) {
    let run = |key: &str| {
        let _ = transaction(rig).prepare(vec![100]).key(key).run();
        rig.restart();
    };
    let refuse = |call| rig.once(call, |_, _| Err(holdfast::permanent("refusé\n\"twice\"")));
    let recover = |key| {
        drop((
            transaction(rig).recovery(Continue).only(key).run(),
            rig.restart(),
        ))
    };
    let while_in = |call: &str, key: &str, outside: &dyn Fn(&Tx)| {
        let die = rig.death();
        let (tx, gate) = (transaction(rig), rig.gate_then(call, move |_, _| die()));
        let handle = tx.prepare(vec![100]).key(key).start(drop);
        gate.reached();
        outside(&tx);
        gate.open();
        handle.wait();
        rig.restart();
    };

    run("succeeded");
    refuse("S3");
    run("failed");
    rig.ask("S0", |cx| cx.cancel());
    run("cancelled");
    rig.ask("S3", |cx| cx.go_back(3)).crash("S3");
    run("in a step");
    rig.crash("S2");
    run("in a group");
    rig.ask("S0", |cx| cx.go_forward(3)).crash("S5");
    run("past no return");
    rig.crash("P1");
    run("in posts");
    refuse("S3").crash("U2");
    run("failing");
    rig.ask("S3", |cx| cx.cancel()).crash("U2");
    run("cancelling");
    rig.ask("S3", |cx| cx.go_back(1)).crash("U2");
    run("going back");
    refuse("S0").fail("U0");
    run("stuck");
    refuse("S0").crash("U0").crash("U0");
    run("set aside");
    recover("set aside");
    recover("set aside");
    rig.ask("S3", |cx| cx.suspend_for(HOUR));
    run("suspended");
    rig.ask("S3", |cx| cx.suspend()).crash("S3");
    run("resumed");
    let _ = transaction(rig).resume("resumed", 41);
    rig.restart();
    while_in("S0", "early input", &|tx| {
        drop(tx.resume("early input", 42))
    });
    while_in("S0", "cancel recorded", &|tx| {
        drop(tx.cancel("cancel recorded"))
    });
    while_in("S0", "spared", &|tx| assert!(!tx.shutdown(Duration::ZERO)));

    rig.fail("S3");
    let (tx, (tell, told)) = (transaction(rig), inbox());
    let retrying = move |event: holdfast::transaction::Progress| tell(event.stage);
    tx.prepare(vec![100])
        .key("shut down")
        .on_progress(retrying)
        .start(drop);
    told.iter()
        .find(|stage| matches!(stage, holdfast::transaction::Stage::Retrying(_)));
    assert!(tx.shutdown(Duration::MAX));

    rig.crash("S5");
    let _ = transaction(rig)
        .prepare(vec![100])
        .key("owned")
        .owned()
        .run();
    rig.restart();
}

fn check(rig: &Rig) {
    use {Phase::*, Status::Interrupted};
    let (tx, all) = (transaction(rig), "S4 S5 P0 P1 P2 P3 P4 P5");
    let until = Some(holdfast::clock::Clock::now(&rig.clock) + HOUR);
    let runs = [
        (
            "in a step",
            Interrupted,
            ("3", Action),
            format!("S3 {all}"),
            Success,
        ),
        (
            "in a group",
            Interrupted,
            ("1", Action),
            format!("U2 U1 S1 S2 S3 {all}"),
            Success,
        ),
        (
            "past no return",
            Interrupted,
            ("5", Action),
            "S5 P0 P3 P4 P5".into(),
            Success,
        ),
        (
            "in posts",
            Interrupted,
            ("0", Post),
            "P0 P1 P2 P3 P4 P5".into(),
            Success,
        ),
        (
            "failing",
            Interrupted,
            ("2", Undo),
            "U2 U1 U0".into(),
            Failed,
        ),
        (
            "cancelling",
            Interrupted,
            ("2", Undo),
            "U2 U1 U0".into(),
            Cancelled,
        ),
        (
            "going back",
            Interrupted,
            ("2", Undo),
            format!("U2 U1 S1 S2 S3 {all}"),
            Success,
        ),
        ("stuck", Status::Stuck, ("0", Undo), "U0".into(), Failed),
        (
            "set aside",
            Status::SetAside,
            ("0", Undo),
            "U0".into(),
            Failed,
        ),
        (
            "suspended",
            Status::Suspended { until },
            ("3", Action),
            String::new(),
            Stuck,
        ),
        (
            "resumed",
            Interrupted,
            ("3", Action),
            format!("S3 {all}"),
            Success,
        ),
        (
            "early input",
            Interrupted,
            ("0", Action),
            format!("S0 S1 S2 S3 S3 {all}"),
            Success,
        ),
        (
            "cancel recorded",
            Interrupted,
            ("0", Action),
            "U0".into(),
            Cancelled,
        ),
        (
            "spared",
            Interrupted,
            ("0", Action),
            format!("S0 S1 S2 S3 {all}"),
            Success,
        ),
        (
            "shut down",
            Interrupted,
            ("3", Action),
            format!("S3 {all}"),
            Success,
        ),
        (
            "owned",
            Interrupted,
            ("5", Action),
            "S5 P0 P1 P2 P3 P4 P5".into(),
            Success,
        ),
    ];
    assert_eq!(
        Inspector::new(&rig.store).runs().unwrap().len(),
        runs.len() + 3
    );
    for (key, outcome) in [
        ("succeeded", Success),
        ("failed", Failed),
        ("cancelled", Cancelled),
    ] {
        rig.expect(&tx.prepare(Vec::new()).key(key).run(), "", outcome);
    }
    assert_eq!(
        tx.status("failed").unwrap().unwrap().errors[0].to_string(),
        "step \"3\" failed: refusé\n\"twice\""
    );

    for (key, status, (step, phase), trace, outcome) in runs {
        let run = tx.status(key).unwrap().unwrap();
        assert_eq!(
            (run.status, run.place.clone(), run.version),
            (status, Some((step.into(), phase)), 7),
            "{key}"
        );
        assert_eq!(
            (run.owned, run.attempts > 0),
            (key == "owned", ["shut down", "stuck"].contains(&key)),
            "{key}"
        );
        match key {
            "resumed" => rig.ask("S3", |cx| assert_eq!(cx.input().unwrap(), Some(41))),
            "early input" => rig
                .ask("S3", |cx| cx.suspend())
                .ask("S3", |cx| assert_eq!(cx.input().unwrap(), Some(42))),
            _ => rig,
        };
        let report = tx.retry(key).unwrap();
        rig.expect(&report, &trace, outcome);
        assert_eq!(report.data().unwrap()[0], 100);
    }
    assert!(rig.store.list("signal:six").unwrap().is_empty());
}

fn open_copy(sample: &str) -> Rig {
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/transaction/samples")
            .join(sample),
    )
    .unwrap()
    {
        let file = file.unwrap();
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    Rig::on(Journal::open(folder.path()).unwrap(), Some(folder))
}

#[test]
fn the_sample_of_format_1_opens_whole() {
    check(&open_copy("format-1"));
}

#[test]
fn a_stored_run_keeps_its_idempotency_key() {
    let (rig, (tell, told)) = (open_copy("format-1"), inbox());
    rig.ask("S3", move |cx| tell(cx.idempotency_key().to_string()));
    let _ = transaction(&rig).retry("in a step");
    assert_eq!(told.recv().unwrap(), "d70e788f-8c15-539f-9a09-3e86ba6fd05c");
}

#[test]
fn a_fresh_journal_holds_the_same_states_as_the_sample() {
    if let Some(folder) = std::env::var_os("NEW_SAMPLE") {
        fill(&Rig::on(Journal::open(folder).unwrap(), None));
    }
    let rig = Rig::journal();
    fill(&rig);
    check(&rig);
}
