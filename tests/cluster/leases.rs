//! Heartbeats, takeover and fencing.

use std::time::Duration;

use holdfast::store::queue::{Settle, Standing};
use holdfast::store::{Change, Reason, Store, StoreErrorKind, Write};

use crate::common::{Child, PATIENCE, child_argument, say};
use crate::server::client;
use crate::support::*;

const SHORT: Duration = Duration::from_secs(3);

#[test]
#[ignore = "needs PostgreSQL"]
fn a_live_process_keeps_its_work_for_longer_than_a_lease() {
    // Long enough to outlast a stall of a busy machine.
    const LEASE: Duration = Duration::from_secs(10);
    let url = database();
    let (holder, rival) = (builder(&url).lease(LEASE).open().unwrap(), open(&url));
    let (jobs, rivals) = (queue(&holder), queue(&rival));
    jobs.add(vec![job("a")]).unwrap();
    let leased = lease(&jobs, &["a"], 1).remove(0);
    let (claim, _) = holder.claim(&key("1")).unwrap().unwrap();
    let start = std::time::Instant::now();
    until("two leases have passed", || {
        assert!(rival.claim(&key("1")).unwrap().is_none());
        assert!(lease(&rivals, &["a"], 1).is_empty());
        start.elapsed() > 2 * LEASE
    });
    holder
        .write(vec![Write::claimed(&claim, put("x"), Reason::Step)])
        .unwrap();
    assert!(!leased.stop.is_stopped() && settle(&jobs, &leased, Settle::Remove));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_server_refuses_every_stale_write_of_a_holder_that_knows_nothing() {
    let url = database();
    let update = Change::Update {
        state: "stale".into(),
        data: None,
    };
    for taken_over in [true, false] {
        for change in [put("stale"), update.clone(), Change::Remove] {
            let (old, new) = (open(&url), open(&url));
            old.write(vec![unclaimed_put("1", "good")]).unwrap();
            let (claim, _) = old.claim(&key("1")).unwrap().unwrap();
            lapse_all(&url);
            assert_eq!(new.unclaimed("notes").unwrap(), [key("1")]);
            let heir = taken_over.then(|| new.claim(&key("1")).unwrap().unwrap());
            assert!(
                !claim.is_lost(),
                "the holder found out too early for this test"
            );

            let stale = old.write(vec![Write::claimed(&claim, change, Reason::Step)]);
            assert_eq!(stale.unwrap_err().kind(), StoreErrorKind::Lost);
            assert!(claim.is_lost());
            drop(claim);
            assert_eq!(state(&new, "1").unwrap(), "good");
            assert_eq!(old.claim(&key("1")).unwrap().is_none(), heir.is_some());
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_that_passed_the_lease_check_is_still_fenced_at_its_row() {
    let url = database();
    let store = open(&url);
    let update = Change::Update {
        state: "stale".into(),
        data: None,
    };
    for (id, changes) in [
        ("1", vec![put("stale")]),
        ("2", vec![update.clone()]),
        ("3", vec![Change::Remove]),
        ("4", vec![update, put("stale")]),
    ] {
        store.write(vec![unclaimed_put(id, "good")]).unwrap();
        let (claim, _) = store.claim(&key(id)).unwrap().unwrap();
        execute(&url, "UPDATE holdfast.records SET fence = fence + 1000");
        let write = |change| Write::claimed(&claim, change, Reason::Step);
        let stale = store.write(changes.into_iter().map(write).collect());
        assert_eq!(stale.unwrap_err().kind(), StoreErrorKind::Lost);
        assert_eq!(state(&store, id).unwrap(), "good");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lapsed_job_goes_to_another_process_and_its_old_holder_cannot_settle_it() {
    let url = database();
    let (old, new) = (queue(&open(&url)), queue(&open(&url)));
    let id = old.add(vec![job("a")]).unwrap()[0].id;
    let stale = lease(&old, &["a"], 1).remove(0);
    assert_eq!(new.get(id).unwrap().unwrap().standing, Standing::Running);
    lapse_all(&url);
    let shown = new.get(id).unwrap().unwrap();
    assert_eq!(
        (shown.standing, shown.interruptions),
        (Standing::Waiting, 1)
    );

    let heir = lease(&new, &["a"], 1).remove(0);
    assert!(heir.fence > stale.fence && heir.job.interruptions == 1);
    assert!(!settle(&old, &stale, Settle::Remove));
    assert!(stale.stop.is_stopped() && !old.holds(id, stale.fence));
    assert!(!settle(&new, &stale, Settle::Remove), "an old fence passed");
    assert!(new.holds(id, heir.fence) && settle(&new, &heir, Settle::Remove));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn work_is_told_to_stop_while_the_heartbeat_is_stuck() {
    let url = database();
    let jobs = queue(&builder(&url).lease(SHORT).open().unwrap());
    jobs.add(vec![job("a")]).unwrap();
    let leased = lease(&jobs, &["a"], 1).remove(0);
    let mut operator = client(&url);
    operator
        .batch_execute("BEGIN; SELECT FROM holdfast.sessions FOR UPDATE")
        .unwrap();
    assert!(leased.stop.wait_timeout(PATIENCE));
    drop(operator);
    let again = eventually("it is leased again", || lease(&jobs, &["a"], 1).pop());
    assert!(!again.stop.is_stopped());
}

#[cfg(unix)]
#[test]
#[ignore = "needs PostgreSQL"]
fn a_process_that_was_frozen_past_its_lease_knows_so_as_it_wakes() {
    if let Some(url) = child_argument() {
        let store = builder(&url).lease(SHORT).open().unwrap();
        let jobs = queue(&store);
        let leased = lease(&jobs, &["a"], 1).remove(0);
        let (claim, _) = store.claim(&key("1")).unwrap().unwrap();
        say("holding");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        let known = (claim.is_lost(), jobs.holds(leased.job.id, leased.fence));
        let written = store.write(vec![Write::claimed(&claim, put("stale"), Reason::Step)]);
        let settled = settle(&jobs, &leased, Settle::Remove);
        let (written, stopped) = (
            written.map_err(|error| error.kind()),
            leased.stop.is_stopped(),
        );
        return say(&format!("{known:?} {written:?} {settled} {stopped}"));
    }
    let url = database();
    let store = open(&url);
    let jobs = queue(&store);
    jobs.add(vec![job("a")]).unwrap();
    let mut child = Child::spawn(&url);
    assert_eq!(child.hear().unwrap(), "holding");
    signal(&child, "STOP");
    let (claim, _) = eventually("the key is free", || store.claim(&key("1")).unwrap());
    store
        .write(vec![Write::claimed(&claim, put("heir"), Reason::Step)])
        .unwrap();
    let heir = lease(&jobs, &["a"], 1).remove(0);
    drop(child.process.stdin.take());
    signal(&child, "CONT");
    assert_eq!(child.hear().unwrap(), "(true, false) Err(Lost) false true");
    assert_eq!(state(&store, "1").unwrap(), "heir");
    assert!(settle(&jobs, &heir, Settle::Remove));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_killed_process_left_behind_is_swept_away() {
    if let Some(url) = child_argument() {
        let _claim = open(&url).claim(&key("never written")).unwrap();
        say("holding");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let url = database();
    let mut child = Child::spawn(&url);
    assert_eq!(child.hear().unwrap(), "holding");
    child.kill();
    lapse_all(&url);
    execute(
        &url,
        "UPDATE holdfast.receipts SET written = now() - interval '2 days'",
    );
    let tables = ["records", "receipts", "sessions"];
    let left = || tables.map(|table| count(&url, &format!("holdfast.{table}")));
    assert_eq!(left(), [1, 1, 1]);
    let store = builder(&url).lease(SHORT).open().unwrap();
    let _starts_a_heartbeat = store.claim_new(&key("1")).unwrap();
    until("only the live session is left", || left() == [0, 0, 1]);
}
