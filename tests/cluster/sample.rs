//! A dump of a store in each layout that has been released. These files never change.

use std::sync::mpsc::channel;

use holdfast::scheduler::{JobState, Kind, Scheduler, StoredJobs};
use holdfast::transaction::Status;
use holdfast::{Outcome, Recovery, Step, Transaction};

use crate::support::*;

const MAIL: Kind<String> = Kind::new("mail");

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_in_layout_1_opens_and_its_work_is_finished() {
    let url = database();
    execute(&url, include_str!("samples/layout-1.sql"));
    let store = builder(&url).create(false).open().unwrap();
    let (called, calls) = channel();

    // Its process was killed in the second step of the run "interrupted".
    let step = |id: &'static str| {
        let called = called.clone();
        Step::new(id, move |data: &mut Vec<String>, _| {
            Ok(called.send(format!("{id} after {data:?}"))?)
        })
    };
    let order = Transaction::builder("order").steps(["reserve", "charge"].map(step));
    let order = order.store(store.clone()).build().unwrap();
    let status = |key| order.status(key).unwrap().unwrap().status;
    assert_eq!(status("done"), Status::Ended(Outcome::Success));
    assert_eq!(status("interrupted"), Status::Interrupted);
    let reports = order.recover(Recovery::Continue).unwrap();
    assert_eq!(reports[0].outcome(), Outcome::Success);
    assert_eq!(
        Vec::from_iter(calls.try_iter()),
        [r#"charge after ["reserved"]"#]
    );

    let stored = StoredJobs::open(store.clone(), "default").unwrap();
    assert_eq!(stored.history(10).unwrap().len(), 2);
    let producer = Scheduler::builder().store(store.clone()).build().unwrap();
    let again = producer.durable(&MAIL, &"again".into()).unique("welcome");
    assert!(again.schedule().unwrap().is_duplicate());
    let worker = Scheduler::builder().store(store).workers(1);
    let worker = worker.handle(&MAIL, move |text, _| Ok(called.send(text)?));
    worker.build().unwrap().wait_all();
    let mut ran = Vec::from_iter(calls.try_iter());
    // "daily" may be leased ahead while "second" still waits for its serial key.
    ran[4..].sort();
    assert_eq!(
        ran,
        [
            "urgent",
            "was running",
            "unique",
            "first",
            "daily",
            "second"
        ]
    );
    let left = stored.list().unwrap().into_iter();
    let left = left.map(|job| {
        (
            job.info.state == JobState::Failed,
            job.info.paused,
            job.recurring,
        )
    });
    assert_eq!(
        Vec::from_iter(left),
        [
            (true, false, false),
            (false, true, false),
            (false, false, true)
        ]
    );
}

/// Stores that exist keep the procedures that they were made with, so a change needs a new layout.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_store_is_made_just_as_the_sample_of_its_layout_was() {
    const PARTS: &str = "
        SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'holdfast'::regnamespace
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'holdfast'
        UNION ALL SELECT concat_ws(' ', table_name, ordinal_position, column_name, udt_name)
            FROM information_schema.columns WHERE table_schema = 'holdfast'
        ORDER BY 1";
    let (old, new) = (database(), database());
    execute(&old, include_str!("samples/layout-1.sql"));
    open(&new);
    let [old, new] = [old, new].map(|url| {
        let rows = crate::server::client(&url).query(PARTS, &[]).unwrap();
        Vec::from_iter(rows.iter().map(|row| row.get::<_, String>(0)))
    });
    for (old, new) in old.iter().zip(&new) {
        assert_eq!(old, new);
    }
    assert_eq!(old.len(), new.len());
}
