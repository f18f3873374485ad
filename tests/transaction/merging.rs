//! One transaction's steps inside another.

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::executor::PinnedThread;
use holdfast::{Step, Transaction};
use serde::{Deserialize, Serialize};

use crate::rig::{Data, Rig, Tx, errors};

#[derive(Default, Serialize, Deserialize)]
struct Outer {
    log: String,
    inner: Data,
}

/// `inner`'s steps between "first" and one that its ids convert to if they are 9.
fn around(rig: &Rig, inner: &Tx) -> Transaction<Outer, String> {
    let note = |id: &'static str| {
        Step::new(id.to_owned(), move |outer: &mut Outer, _| {
            outer.log += id;
            Ok(())
        })
    };
    let merged = inner.adapt(
        |id| format!("in {id}"),
        |outer: &mut Outer| &mut outer.inner,
    );
    let builder = Transaction::builder("outer")
        .steps([note("first "), note("in 9")])
        .insert_at(1, merged);
    builder.store(rig.store.clone()).build().unwrap()
}

on_every_store! {
    fn merged_steps_work_on_their_part_and_move_by_their_own_ids(rig) {
        rig.ask("S2", |cx| cx.go_back(1)).ask("S3", |cx| { assert_eq!(*cx.step_id(), 3); cx.go_forward(9) });
        let outer = around(rig, &rig.tx()).run(Outer::default()).into_result().unwrap();
        assert_eq!(rig.trace(), "S0 S1 S2 U2 U1 S1 S2 S3 P0 P1 P2 P3");
        assert_eq!((outer.log.as_str(), outer.inner), ("first in 9", vec![0, 1, 2, 3]));
    }

    fn a_merged_step_cancels_or_fails_the_whole_run(rig) {
        let tx = around(rig, &rig.tx());
        rig.ask("S1", |cx| cx.cancel()).ask("S1", |cx| cx.go_forward(7));
        assert_eq!((tx.run(Outer::default()).outcome(), rig.trace().as_str()), (Cancelled, "S0 S1 U1 U0"));
        assert_eq!(errors(&tx.run(Outer::default())), [r#"step "in 1" failed: cannot move to step "in 7": no step has that id"#]);
    }

    fn flags_and_executors_keep_working_inside(rig) {
        let inner = rig.tx_with(&[2], |step| step.undo_on_recover().on(PinnedThread::new("inner")));
        let tx = around(rig, &inner);
        rig.crash("S2").ask("S2", |cx| { assert_eq!(crate::threads::here(), "inner"); cx.go_forward(9) });
        let _ = tx.run(Outer::default());
        rig.restart();
        assert_eq!(tx.recover(Continue).unwrap()[0].outcome(), Success);
        assert_eq!(rig.trace(), "U2 S2 P0 P1 P2");
    }

    fn a_checkpoint_two_merges_deep_records_the_whole_data(rig) {
        let middle = around(rig, &rig.tx());
        let tx = Transaction::builder("top").merge(&middle, String::clone, |(_, outer): &mut (u8, Outer)| outer);
        let (tx, die) = (tx.store(rig.store.clone()).build().unwrap(), rig.death());
        rig.once("S1", move |data, cx| { data.push(42); cx.checkpoint(data)?; die() });
        let _ = tx.run((7, Outer::default()));
        rig.restart();
        assert_eq!(tx.runs().unwrap()[0].data_text(), r#"(7,(log:"first ",inner:[0,42]))"#);
    }
}

#[test]
fn a_group_merged_twice_stays_two_groups() {
    let rig = Rig::memory();
    let pair = rig
        .builder()
        .group([rig.step(0), rig.step(1)])
        .build()
        .unwrap();
    let tx =
        rig.builder()
            .merge(&pair, |id| *id, |data| data)
            .merge(&pair, |id| id + 2, |data| data);
    assert_eq!(tx.build().unwrap().run(Vec::new()).outcome(), Success);
    assert_eq!(rig.writes().len(), 4);
}
