//! The contract, and commits that threads share.

use std::sync::mpsc::channel;
use std::time::Duration;

use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::store::{Change, Reason, Store, StoreErrorKind, Write};
use holdfast::testing::check_durable_store;

use crate::common::next;
use crate::server::client;
use crate::support::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn the_store_keeps_the_contract_and_leaves_nothing_held() {
    let url = database();
    check_durable_store(|| open(&url));
    assert_eq!(
        count(&url, "holdfast.records WHERE head IS NULL OR owner <> 0"),
        0
    );
    assert_eq!(
        count(&url, "holdfast.sessions") + count(&url, "holdfast.receipts"),
        0
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn batches_share_a_commit_and_a_refused_one_fails_alone() {
    let url = database();
    let (store, other) = (open(&url), open(&url));
    other.write(vec![unclaimed_put("taken", "theirs")]).unwrap();
    execute(
        &url,
        "ALTER TABLE holdfast.records ADD CHECK (state <> 'poison')",
    );
    let taken = store.claim_new(&key("taken")).unwrap().unwrap();
    let stale = vec![
        unclaimed_put("beside the stale write", "x"),
        Write::claimed(&taken, put("mine"), Reason::Start),
    ];
    let mut batches: Vec<_> = (0..40)
        .map(|n| vec![unclaimed_put(&n.to_string(), "x")])
        .collect();
    batches[7] = stale;
    batches[9].push(unclaimed_put("bad", "poison"));

    // The writer is held up in a completion until every batch has arrived.
    let ((open_gate, gate), (done, ends)) = (channel::<()>(), channel());
    store.submit(Vec::new(), Box::new(move |_| _ = gate.recv()));
    for (number, batch) in batches.into_iter().enumerate() {
        let done = done.clone();
        store.submit(
            batch,
            Box::new(move |end| done.send((number, end)).unwrap()),
        );
    }
    drop(open_gate);
    let ends = (0..40).map(|_| next(&ends));
    let failed: Vec<_> = ends
        .filter_map(|(n, end)| Some((n, end.err()?.kind())))
        .collect();
    assert_eq!(
        failed,
        [(7, StoreErrorKind::Lost), (9, StoreErrorKind::Unavailable)]
    );
    assert_eq!(store.list("notes").unwrap().len(), 1 + 38);
    assert_eq!(state(&store, "taken").unwrap(), "theirs");
    let commits = count(
        &url,
        "(SELECT DISTINCT xmin::text FROM holdfast.records) commits",
    );
    assert!(commits < 10, "{commits} commits");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_two_processes_that_start_one_key_only_the_first_to_write_has_it() {
    let url = database();
    let (first, second) = (open(&url), open(&url));
    let [winner, loser] =
        [&first, &second].map(|store| store.claim_new(&key("1")).unwrap().unwrap());
    first
        .write(vec![Write::claimed(&winner, put("first"), Reason::Start)])
        .unwrap();
    let refused = second.write(vec![Write::claimed(&loser, put("second"), Reason::Start)]);
    assert_eq!(refused.unwrap_err().kind(), StoreErrorKind::Lost);
    assert_eq!((winner.is_lost(), loser.is_lost()), (false, true));
    drop(loser);
    assert!(second.claim(&key("1")).unwrap().is_none());
    assert_eq!(second.unclaimed("notes").unwrap(), []);
    assert!(second.is_claimed(&key("1")).unwrap() && !second.is_claimed(&key("2")).unwrap());

    let end = Write::claimed(&winner, Change::Remove, Reason::End);
    first
        .write(vec![end, unclaimed_put("ended", "success")])
        .unwrap();
    assert!(
        second.claim(&key("1")).unwrap().is_none(),
        "a removal ended the claim"
    );
    drop(winner);
    let (_claim, found) = eventually("the key is free", || second.claim(&key("1")).unwrap());
    assert_eq!(
        (found, state(&second, "ended").as_deref()),
        (None, Some("success"))
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_an_operator_keeps_locked_fails_its_write_instead_of_hanging() {
    let url = database();
    let store = open(&url);
    store.write(vec![unclaimed_put("1", "old")]).unwrap();
    let mut operator = client(&url);
    operator
        .batch_execute("BEGIN; SELECT FROM holdfast.records FOR UPDATE")
        .unwrap();
    let error = store.write(vec![unclaimed_put("1", "new")]).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Unavailable);
    assert!(error.to_string().contains("lock timeout"), "{error}");
    drop(operator);
    assert_eq!(state(&store, "1").unwrap(), "old");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn many_writes_to_a_locked_row_do_not_wait_for_it_one_after_another() {
    let (url, patience) = (database(), Duration::from_secs(5));
    open(&url).write(vec![unclaimed_put("1", "old")]).unwrap();
    let database = Postgres::builder(&*url).timeout(patience).connect();
    let builder = PostgresStore::builder(&database.unwrap());
    let store = builder.lease(patience).open().unwrap();
    let mut operator = client(&url);
    operator
        .batch_execute("BEGIN; SELECT FROM holdfast.records FOR UPDATE")
        .unwrap();
    let (done, ends) = channel();
    for _ in 0..100 {
        let done = done.clone();
        let done = Box::new(move |end| _ = done.send(end));
        store.submit(vec![unclaimed_put("1", "new")], done);
    }
    assert!((0..100).all(|_| next(&ends).is_err()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_completion_that_would_wait_for_its_own_thread_gets_an_error() {
    let store = open(&database());
    let (claim, _) = store.claim(&key("1")).unwrap().unwrap();
    let last = vec![Write::claimed(&claim, put("x"), Reason::Step)];
    drop(claim);
    let (inner, (done, ends)) = (store.clone(), channel());
    let completion = move |_| {
        let read = inner.read(&key("1")).err();
        let written = inner.write(vec![unclaimed_put("2", "x")]).err();
        done.send([read, written]).unwrap();
    };
    store.submit(last, Box::new(completion));
    for error in next(&ends) {
        assert!(error.unwrap().to_string().contains("a completion"));
    }
    assert_eq!(state(&store, "1").unwrap(), "x");
    assert_eq!(state(&store, "2"), None);
}
