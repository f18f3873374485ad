//! A store that cannot record.

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::store::StoreErrorKind::{self, Full, Lost, Other, Unavailable};
use holdfast::store::{
    Claim, Claims, Completion, Key, MemoryStore, Record, Store, StoreError, Write,
};
use holdfast::transaction::Status;

use crate::common::next;
use crate::rig::{Rig, errors, inbox};

/// Fails the writes whose numbers, from 0, are in the range.
fn fail_writes(rig: &Rig, numbers: std::ops::Range<usize>, kind: StoreErrorKind) {
    let mut count = 0..;
    rig.break_store(move |_| numbers.contains(&count.next().unwrap()).then_some(kind));
}

on_every_store! {
    fn a_step_that_cannot_be_recorded_does_not_run_and_the_run_is_undone(rig) {
        for kind in [Full, Other] {
            fail_writes(rig, 2..3, kind);
            let report = rig.tx().run(Vec::new());
            rig.expect(&report, "S0 S1 U1 U0", Failed);
            assert_eq!(errors(&report), [r#"cannot record step "2": the store broke"#]);
        }
    }

    fn if_the_undo_cannot_be_recorded_either_the_run_is_stuck_for_the_next_recovery(rig) {
        let (tx, (tell, told)) = (rig.tx(), inbox());
        fail_writes(rig, 2..usize::MAX, Unavailable);
        tx.start(Vec::new(), tell);
        let report = next(&told);
        rig.expect(&report, "S0 S1", Stuck);
        assert_eq!(report.status(), Status::Stuck);
        rig.expect(&rig.recover(&tx, Continue), "S1 S2 S3 S4 S5 P0 P1 P2 P3 P4 P5", Success);
    }

    fn a_run_that_is_refused_at_its_start_has_failed_and_leaves_nothing(rig) {
        for (failing, kind) in [(0..usize::MAX, Full), (0..1, Other)] {
            fail_writes(rig, failing, kind);
            rig.expect(&rig.tx().run(Vec::new()), "", Failed);
            rig.expect_empty_store();
        }
    }

    fn a_start_that_may_have_been_stored_is_never_called_failed(rig) {
        let mut kinds = [Other].into_iter();
        rig.break_store(move |_| kinds.next().or(Some(Unavailable)));
        rig.expect(&rig.tx().run(Vec::new()), "", Stuck);
    }

    fn success_is_not_reported_unless_it_is_recorded(rig) {
        for kind in [Full, Other] {
            fail_writes(rig, 6..7, kind);
            rig.expect(&rig.tx().run(Vec::new()), "S0 S1 S2 S3 S4 S5 U5 U4 U3 U2 U1 U0", Failed);
        }
    }

    fn a_success_stands_when_only_its_removal_fails(rig) {
        fail_writes(rig, 7..usize::MAX, Unavailable);
        assert_eq!(rig.tx().run(Vec::new()).outcome(), Success);
        rig.expect(&rig.recover(&rig.tx(), holdfast::Recovery::Undo), "P0 P1 P2 P3 P4 P5", Success);
    }

    fn an_undo_falls_back_on_old_data_when_there_is_no_room_for_new(rig) {
        rig.once("S1", |data, _| { data.extend([7; 1000]); Ok(()) });
        rig.break_store(|batch| (batch[0].change.size() > 1000).then_some(Full));
        rig.expect(&rig.tx().run(Vec::new()), "S0 S1 U1 U0", Failed);
    }

    fn a_run_that_has_lost_its_claim_does_nothing_more(rig) {
        fail_writes(rig, 2..3, Lost);
        rig.expect(&rig.tx().run(Vec::new()), "S0 S1", Stuck);
    }
}

/// Panics on a blocking write, and forgets a submitted one.
struct Careless(MemoryStore);

impl Store for Careless {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        self.0.read(key)
    }

    fn list(&self, _: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        panic!("on purpose")
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        self.0.spaces()
    }

    fn write(&self, _: Vec<Write>) -> Result<(), StoreError> {
        panic!("on purpose")
    }

    fn claims(&self) -> &Claims {
        self.0.claims()
    }

    fn submit(&self, _: Vec<Write>, _: Completion) {}
}

#[test]
fn a_store_that_panics_or_drops_a_write_leaves_nobody_waiting() {
    let rig = Rig::on(Careless(MemoryStore::new()), None);
    assert_eq!(rig.tx().run(Vec::new()).outcome(), Stuck);
    assert_eq!(rig.tx().start(Vec::new(), drop).wait(), Stuck);
    assert_eq!(
        rig.tx().recover(Continue).unwrap_err().to_string(),
        "panicked: on purpose"
    );
    assert_eq!(rig.trace(), "");
}

/// Gives out claims that are lost when the token is stopped, and goes on taking their writes.
struct Leasing(MemoryStore, holdfast::StopToken);

impl Store for Leasing {
    crate::common::reads_from!(0);

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        self.0.write(batch)
    }

    fn claims(&self) -> &Claims {
        self.0.claims()
    }

    fn claim_new(&self, key: &Key) -> Result<Option<Claim>, StoreError> {
        Ok(Some(Claim::leased(
            key.clone(),
            self.1.clone(),
            || true,
            (),
        )))
    }
}

#[test]
fn a_step_that_was_stopped_by_a_lost_claim_does_not_count_as_done() {
    let lost = holdfast::StopToken::new();
    let rig = Rig::on(Leasing(MemoryStore::new(), lost.clone()), None);
    rig.ask("S1", move |cx| {
        lost.stop();
        assert!(cx.stop_token().is_stopped());
    });
    rig.expect(&rig.tx().run(Vec::new()), "S0 S1", Stuck);
    assert_eq!(rig.tx().runs().unwrap()[0].data_text(), "[0]");
}
