//! The clock, run ids, logs and progress.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use holdfast::transaction::{Phase, Stage};
use holdfast::{Outcome, Recovery, Retry, Step};

use crate::rig::{Rig, inbox};

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl log::Log for Lines {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Info
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn the_clock_and_the_run_id_creator_are_replaceable_and_recovery_keeps_both_values() {
    let (rig, then) = (Rig::memory(), UNIX_EPOCH + Duration::from_secs(77));
    rig.crash("S1").run_and_die(
        &rig.tx()
            .to_builder()
            .clock(move || then)
            .run_ids(|| "run 1")
            .build()
            .unwrap(),
    );
    rig.ask("S1", move |cx| {
        assert_eq!(
            (cx.started_at(), cx.run_id().as_str(), *cx.step_id()),
            (then, "run 1", 1)
        )
    });
    let report = rig.recover(&rig.tx(), Recovery::Continue);
    assert_eq!(
        (report.outcome(), report.run_id().as_str()),
        (Outcome::Success, "run 1")
    );
}

#[test]
fn every_log_line_names_the_transaction_and_run_and_none_holds_users_data() {
    let (rig, (tell, lines)) = (Rig::memory(), inbox());
    let tx = rig
        .tx()
        .to_builder()
        .run_ids(|| "a\nb")
        .log_with(move |record| tell(record.args().to_string()));
    rig.once("S1", |_, _| Err("secret".into()))
        .once("U1", |_, _| panic!("secret"));
    let _ = tx.build().unwrap().run(vec![31337]);
    let lines: Vec<_> = lines.try_iter().collect();
    assert!(
        lines
            .iter()
            .any(|line| line.ends_with(r#"step "1" undo did not succeed"#)),
        "{lines:?}"
    );
    for line in lines {
        assert!(
            line.starts_with(r#"transaction "six", run "a\nb": "#),
            "{line}"
        );
        assert!(
            !line.contains("secret") && !line.contains("31337"),
            "{line}"
        );
    }
}

#[test]
fn the_log_facade_is_the_default() {
    let lines = Lines::default();
    log::set_logger(Box::leak(Box::new(lines.clone()))).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let report = Rig::memory().fail("S0").tx().run(Vec::new());
    let expected = format!(
        r#"transaction "six", run "{}": the run failed and was undone"#,
        report.run_id()
    );
    assert!(lines.0.lock().unwrap().contains(&expected));
}

#[test]
fn execution_time_is_logged_for_one_step_or_for_all() {
    let rig = Rig::memory();
    let clock = rig.clock.clone();
    rig.always("S1", move |_, cx| {
        clock.advance(Duration::from_millis(250));
        cx.go_forward(5);
        Ok(())
    });
    let times = |builder: holdfast::transaction::Builder<_, _>| {
        let lines = Lines::default();
        let _ = builder
            .logger(lines.clone())
            .build()
            .unwrap()
            .run(Vec::new());
        lines
            .0
            .lock()
            .unwrap()
            .iter()
            .map(|line| line.split_once(": ").unwrap().1.to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        times(rig.tx_with(&[1], Step::log_time).to_builder()),
        [r#"step "1" action took 250ms"#, r#"step "1" post took 0ns"#]
    );
    assert_eq!(times(rig.tx().to_builder().log_times()).len(), 6);
    assert!(times(rig.tx().to_builder()).is_empty());
}

#[test]
fn progress_tells_of_every_attempt_and_falls_while_undoing() {
    use Stage::*;
    let (rig, (tell, events)) = (Rig::memory(), inbox());
    rig.ask("S0", |cx| {
        let reporter = cx.reporter();
        std::thread::spawn(move || reporter.progress(1, 4))
            .join()
            .unwrap();
    });
    rig.always("S1", |_, _| Err(holdfast::nothing_happened("no")));
    let second = rig.step(1).retry(Retry::times(1).fixed(Duration::ZERO));
    let tx = rig
        .builder()
        .steps([rig.step(0), second])
        .on_progress(|_| panic!("on purpose"))
        .build()
        .unwrap();
    let report = tx.prepare(Vec::new()).on_progress(tell).run();
    rig.expect(&report, "S0 S1 S1 U0", Outcome::Failed);

    let events: Vec<_> = events
        .try_iter()
        .map(|event| (event.index, event.phase, event.stage, event.fraction()))
        .collect();
    let action = Phase::Action;
    assert_eq!(
        events,
        [
            (0, action, Started, 0.0),
            (0, action, Advanced { done: 1, total: 4 }, 0.125),
            (0, action, Finished, 0.5),
            (1, action, Started, 0.5),
            (1, action, Failed, 0.5),
            (1, action, Retrying(Duration::ZERO), 0.5),
            (1, action, Started, 0.5),
            (1, action, Failed, 0.5),
            (0, Phase::Undo, Started, 0.5),
            (0, Phase::Undo, Finished, 0.0),
        ]
    );
}
