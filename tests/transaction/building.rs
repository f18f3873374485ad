//! Putting a transaction together.

use holdfast::transaction::{Actions, BuildError, Builder};
use holdfast::{BoxError, Outcome, Step, Transaction};

use crate::rig::{Cx, Data, Rig};

#[test]
fn steps_go_in_singly_or_several_at_an_index_or_beside_an_id() {
    let rig = Rig::memory();
    let steps = |ids: &[u32]| ids.iter().map(|id| rig.step(*id)).collect::<Vec<_>>();
    let builder = rig
        .builder()
        .step(rig.step(5))
        .insert_at(0, steps(&[0, 2]))
        .insert_after(0, rig.step(1));
    let builder = builder
        .insert_before(5, steps(&[3, 4]))
        .insert_at(6, rig.step(6))
        .insert_after(6, steps(&[7, 8]));
    let tx = builder.steps(steps(&[9])).build().unwrap();
    assert_eq!(
        tx.run(Vec::new()).into_result().unwrap(),
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    );
}

#[test]
fn each_mistake_is_an_error_from_build_that_names_it() {
    let rig = Rig::memory();
    let one = || rig.builder().step(rig.step(1));
    let mistakes: [(Builder<Data, u32>, &str); 12] = [
        (
            one().insert_before(7, rig.step(2)),
            r#"cannot insert beside step "7""#,
        ),
        (
            one().insert_after(7, rig.step(2)),
            r#"cannot insert beside step "7""#,
        ),
        (
            one().insert_at(2, rig.step(2)),
            "cannot insert at index 2: there are only 1 steps",
        ),
        (one().step(rig.step(1)), r#"two steps have the id "1""#),
        (Transaction::builder(""), "needs a name"),
        (Transaction::builder("n".repeat(257)), "needs a name"),
        (one().max_deaths(0), "`max_deaths`"),
        (one().upgrade(1, |old: Data| Ok(old)), "`upgrade`"),
        (
            one().step(rig.step(2).timeout(std::time::Duration::ZERO)),
            r#"step "2" has a timeout of zero"#,
        ),
        (
            one().group([rig.step(2), rig.step(3).point_of_no_return()]),
            r#"step "3" is a point of no return"#,
        ),
        (
            one().steps((2..10_002).map(|id| rig.step(id))),
            "at most 10,000 steps",
        ),
        (
            one().group([rig.step(2), rig.step(3).not_run_on_recovered()]),
            r#"step "3" is in a group"#,
        ),
    ];
    for (builder, message) in mistakes {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn ids_that_differ_but_are_stored_alike_are_duplicates() {
    #[derive(Debug, PartialEq, serde::Serialize)]
    struct Id(u8, #[serde(skip)] u8);
    let steps = [Id(1, 1), Id(1, 2)].map(|id| Step::new(id, |_: &mut (), _| Ok(())));
    let builder = || Transaction::builder("ids").steps(steps.clone());
    assert!(builder().build().is_ok());
    assert!(matches!(
        builder().store(Rig::memory().store).build(),
        Err(BuildError::DuplicateId(_))
    ));
}

#[test]
fn a_step_can_be_a_type() {
    struct Note(u32);
    impl Actions<Data, u32> for Note {
        fn action(&self, data: &mut Data, _: &mut Cx) -> Result<(), BoxError> {
            data.push(self.0);
            if data[0] == 0 {
                Err("zero".into())
            } else {
                Ok(())
            }
        }

        fn undo(&self, data: &mut Data, _: &mut Cx) -> Result<(), BoxError> {
            data.push(self.0 + 1);
            Ok(())
        }

        fn post(&self, data: &mut Data, _: &mut Cx) -> Result<(), BoxError> {
            data.push(self.0 + 2);
            Ok(())
        }
    }
    let tx = Transaction::builder("typed")
        .step(Step::of(0, Note(10)))
        .build()
        .unwrap();
    assert_eq!(tx.run(vec![1]).into_data().unwrap(), [1, 10, 12]);
    assert_eq!(tx.run(vec![0]).into_data().unwrap(), [0, 10, 11]);
}

#[test]
fn one_transaction_runs_many_times_at_once() {
    let rig = Rig::journal();
    let tx = rig.tx();
    let meet = std::sync::Barrier::new(16);
    rig.always("S3", move |_, _| {
        meet.wait();
        Ok(())
    });
    let threads: Vec<_> = (100..116)
        .map(|mark| (mark, tx.clone()))
        .map(|(mark, tx)| std::thread::spawn(move || tx.run(vec![mark])))
        .collect();
    for (mark, thread) in (100..).zip(threads) {
        let report = thread.join().unwrap();
        assert_eq!(
            (report.outcome(), report.into_data().unwrap()),
            (Outcome::Success, vec![mark, 0, 1, 2, 3, 4, 5])
        );
    }
}
