//! A real process, killed at every point of a run on a real journal.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use holdfast::Recovery::{self, Continue, Restart, Undo};
use holdfast::transaction::{Context, Stage};
use holdfast::{BoxError, Journal, Outcome, Step, Transaction};

use crate::common::{Child, child_argument, say};

const MODES: [Recovery; 3] = [Continue, Restart, Undo];

/// Four steps that say their calls, of which `failing` fails.
fn four_steps(folder: &str, failing: Option<u32>) -> holdfast::transaction::Builder<(), u32> {
    let body = |letter: char| {
        move |_: &mut (), cx: &mut Context<(), u32>| -> Result<(), BoxError> {
            say(&format!("{letter}{}", cx.step_id()));
            if letter == 'S' && failing == Some(*cx.step_id()) {
                Err("planned".into())
            } else {
                Ok(())
            }
        }
    };
    let steps = (0..4).map(|id| Step::new(id, body('S')).undo(body('U')).post(body('P')));
    Transaction::builder("killed")
        .steps(steps)
        .store(Journal::open(folder).unwrap())
}

/// Runs or recovers, and stops to be killed at the given point: there are two around each call.
fn child(argument: &str) {
    let [folder, failing, mode, point] = argument.split('|').collect::<Vec<_>>()[..] else {
        panic!()
    };
    let (point, passed) = (point.parse::<usize>().ok(), AtomicUsize::new(0));
    let tx = four_steps(folder, failing.parse().ok()).on_progress(move |event| {
        assert!(matches!(
            event.stage,
            Stage::Started | Stage::Finished | Stage::Failed
        ));
        if Some(passed.fetch_add(1, SeqCst)) == point {
            say("kill me");
            std::io::stdin().lines().count();
        }
    });
    let tx = tx.build().unwrap();
    let reports = match mode.parse::<usize>() {
        Ok(mode) => tx.recover(MODES[mode]).unwrap(),
        Err(_) => vec![tx.run(())],
    };
    reports
        .iter()
        .for_each(|report| say(&format!("{:?}", report.outcome())));
}

/// What the child says until it ends or is killed.
fn listen(
    folder: &std::path::Path,
    failing: Option<u32>,
    mode: Option<usize>,
    point: Option<usize>,
) -> String {
    let text = |number: Option<usize>| number.map_or("-".to_owned(), |number| number.to_string());
    let failing = failing.map(|step| step as usize);
    let mut child = Child::spawn(&format!(
        "{}|{}|{}|{}",
        folder.display(),
        text(failing),
        text(mode),
        text(point)
    ));
    let said: Vec<_> =
        std::iter::from_fn(|| child.hear().filter(|line| line != "kill me")).collect();
    child.kill();
    said.join(" ")
}

fn calls(letter: char, steps: impl Iterator<Item = u32>) -> Vec<String> {
    steps.map(|step| format!("{letter}{step}")).collect()
}

/// What recovery must do after a death in `call`.
fn expected(call: &str, mode: Recovery, failing: Option<u32>) -> String {
    let step: u32 = call[1..].parse().unwrap();
    let undo = |from: u32, outcome: Outcome| {
        [calls('U', (0..=from).rev()), vec![format!("{outcome:?}")]].concat()
    };
    let posts = [calls('P', 0..4), vec!["Success".to_owned()]].concat();
    let run = |from: u32| match failing {
        Some(failing) => [calls('S', from..=failing), undo(failing, Outcome::Failed)].concat(),
        None => [calls('S', from..4), posts.clone()].concat(),
    };
    let all = match (&call[..1], mode) {
        ("P", _) => posts.clone(),
        ("U", _) => undo(step, Outcome::Failed),
        (_, Continue) => run(step),
        (_, Restart) => [calls('U', (0..=step).rev()), run(0)].concat(),
        (_, Undo) => undo(step, Outcome::Cancelled),
    };
    all.join(" ")
}

#[test]
fn a_process_killed_before_or_after_any_call_is_recovered_in_every_mode() {
    if let Some(argument) = child_argument() {
        return child(&argument);
    }
    for (failing, whole) in [
        (None, "S0 S1 S2 S3 P0 P1 P2 P3"),
        (Some(2), "S0 S1 S2 U2 U1 U0"),
    ] {
        let whole: Vec<_> = whole.split(' ').collect();
        for (point, mode) in
            (0..whole.len() * 2).flat_map(|point| (0..3).map(move |mode| (point, mode)))
        {
            let folder = tempfile::tempdir().unwrap();
            assert_eq!(
                listen(folder.path(), failing, None, Some(point)),
                whole[..point.div_ceil(2)].join(" ")
            );
            let recovery = listen(folder.path(), failing, Some(mode), None);
            assert_eq!(
                recovery,
                expected(whole[point / 2], MODES[mode], failing),
                "point {point}, {:?}",
                MODES[mode]
            );
            let tx = four_steps(folder.path().to_str().unwrap(), None)
                .build()
                .unwrap();
            assert!(tx.runs().unwrap().is_empty());
        }
    }
}

#[test]
fn an_app_gets_past_a_step_that_kills_it_every_time() {
    if let Some(argument) = child_argument() {
        return child(&argument);
    }
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(listen(folder.path(), None, None, Some(3)), "S0 S1");
    for _ in 0..2 {
        assert_eq!(listen(folder.path(), None, Some(0), Some(1)), "S1");
    }
    assert_eq!(listen(folder.path(), None, Some(0), None), "U1 U0 Failed");
}
