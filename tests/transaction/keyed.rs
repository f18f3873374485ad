//! Runs with a key, and with an owner.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::Transaction;
use holdfast::transaction::{Error, Status};

use crate::common::next;
use crate::rig::{Rig, engine_error, errors, inbox};

const HOUR: Duration = Duration::from_secs(3600);
const ALL: &str = "S0 S1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5";

on_every_store! {
    fn starting_twice_with_one_key_runs_once_and_gives_the_same_result(rig) {
        let first = rig.tx().prepare(vec![7]).key("order 1").run();
        rig.expect(&first, ALL, Success);
        let second = rig.tx().prepare(vec![8]).key("order 1").run();
        rig.expect(&second, "", Success);
        assert!(second.is_duplicate() && !first.is_duplicate());
        assert_eq!((second.data(), second.run_id().as_str()), (first.data(), "order 1"));

        let _ = rig.fail("S0").tx().prepare(Vec::new()).key("order 2").run();
        rig.trace();
        let again = rig.tx().prepare(Vec::new()).key("order 2").run();
        rig.expect(&again, "", Failed);
        assert_eq!(errors(&again), [r#"step "0" failed: S0 broke"#]);
    }

    fn starts_that_race_wait_for_the_one_that_runs(rig) {
        let (tx, gate, (tell, told)) = (rig.tx(), rig.gate("S3"), inbox());
        for _ in 0..4 {
            tx.prepare(Vec::new()).key("once").start(tell.clone());
            let (launch, tell) = (tx.prepare(Vec::new()).key("once"), tell.clone());
            std::thread::spawn(move || tell(launch.run()));
        }
        gate.reached();
        let elsewhere = rig.tx().prepare(Vec::new()).key("once").run();
        assert!(elsewhere.status() == Status::Running && elsewhere.is_duplicate());
        gate.open();
        let reports: Vec<_> = (0..8).map(|_| next(&told)).collect();
        assert!(reports.iter().all(|report| report.outcome() == Success));
        assert_eq!((reports.iter().filter(|report| !report.is_duplicate()).count(), rig.trace().as_str()), (1, ALL));
    }

    fn a_key_whose_run_was_interrupted_is_left_to_recovery(rig) {
        let tx = rig.tx();
        let _ = rig.crash("S5").tx().prepare(Vec::new()).key("k").run();
        rig.restart();
        let again = tx.prepare(Vec::new()).key("k").run();
        rig.expect(&again, "", Stuck);
        assert_eq!((again.status(), tx.status("k").unwrap().unwrap().status), (Status::Interrupted, Status::Interrupted));
        assert_eq!(rig.recover(&tx, Continue).outcome(), Success);
        assert!(tx.prepare(Vec::new()).key("k").run().is_recovered());
    }

    fn an_outcome_can_be_asked_for_during_its_retention_and_is_then_removed(rig) {
        let (tx, (tell, keys)) = (rig.tx().to_builder().keep_outcomes(HOUR).build().unwrap(), inbox());
        rig.always("S0", move |_, cx| { tell(cx.idempotency_key()); Ok(()) });
        assert!(tx.status("k").unwrap().is_none());
        let _ = tx.prepare(Vec::new()).key("k").run();
        rig.clock.advance(HOUR - Duration::from_micros(1));
        assert!(tx.recover(Continue).unwrap().is_empty() && tx.runs().unwrap().is_empty());
        assert_eq!(tx.status("k").unwrap().unwrap().status, Status::Ended(Success));

        rig.clock.advance(Duration::from_micros(1));
        assert!(tx.status("k").unwrap().is_none());
        let tx = tx.to_builder().build().unwrap();
        assert!(!tx.prepare(Vec::new()).key("k").run().is_duplicate());
        assert_ne!(next(&keys), next(&keys));
        rig.clock.advance(HOUR);
        tx.recover(Continue).unwrap();
        rig.expect_empty_store();
    }

    fn an_owned_run_is_continued_by_its_owner_and_its_outcome_kept_until_discarded(rig) {
        let tx = rig.tx();
        let attempt = || tx.prepare(Vec::new()).key("job 1").owned().run();
        rig.crash("S5");
        let _ = attempt();
        rig.restart();
        assert!(tx.recover(Continue).unwrap().is_empty());
        rig.expect(&attempt(), "S5 P0 P1 P2 P3 P4 P5", Success);
        rig.clock.advance(HOUR * 10_000);
        tx.recover(Continue).unwrap();
        rig.expect(&attempt(), "", Success);
        tx.discard("job 1").unwrap();
        rig.expect_empty_store();
    }

    fn a_run_id_that_an_unfinished_run_has_is_refused(rig) {
        let tx = || rig.tx().to_builder().run_ids(|| "1").build().unwrap();
        rig.crash("S2").run_and_die(&tx());
        let report = tx().run(vec![9]);
        assert!(report.outcome() == Failed && matches!(engine_error(&report), Error::IdInUse(_)));
        assert_eq!((report.into_data(), rig.trace().as_str()), (Some(vec![9]), ""));
        assert_eq!(rig.recover(&tx(), Continue).into_result().unwrap(), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_key_needs_a_store_and_has_a_size_limit() {
    let bare: Transaction<()> = Transaction::builder("bare").build().unwrap();
    let report = bare.prepare(()).key("k").run();
    assert!(report.outcome() == Failed && matches!(engine_error(&report), Error::NoStore(_)));

    let report = Rig::memory()
        .tx()
        .prepare(Vec::new())
        .key("k".repeat(1025))
        .run();
    assert_eq!(report.outcome(), Failed);
    assert_eq!(
        errors(&report),
        ["a run's id of 1025 bytes is past the limit of 1024 bytes"]
    );
}
