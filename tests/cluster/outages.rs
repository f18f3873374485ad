//! Dropped connections, a silent server and restarts.

use std::time::Duration;

use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::store::queue::{Edit, Ending, Execution, Settle};
use holdfast::store::{Reason, Store, StoreErrorKind, Write};

use crate::common::next;
use crate::server::{Proxy, Server};
use crate::support::*;

/// Runs `call` so that its first request takes effect, and the answer to that is lost.
fn with_lost_answer<T: Send>(
    url: &str,
    proxy: &Proxy,
    procedure: &'static str,
    call: impl FnOnce() -> T + Send,
) -> T {
    let turns = "holdfast.receipts, generate_series(1, turn)";
    let before = count(url, turns);
    let requests = proxy.intercept(procedure);
    proxy.refuse(true);
    std::thread::scope(|scope| {
        let caller = scope.spawn(call);
        next(&requests).deliver();
        until("the request has taken effect", || {
            count(url, turns) > before
        });
        proxy.refuse(false);
        caller.join().unwrap()
    })
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_whose_answer_is_lost_acts_once_and_gets_that_answer() {
    let (url, proxy) = (database(), Proxy::new(Server::shared()));
    let builder = builder(&proxy.url(&url)).max_connections(1);
    let store = builder.notifications(false).open().unwrap();
    let jobs = queue(&store);

    let add = || jobs.add(vec![job("a"), job("a")]).unwrap();
    let added = with_lost_answer(&url, &proxy, "add_jobs", add);
    assert_eq!(
        (added[0].id, added[1].id, count(&url, "holdfast.jobs")),
        (1, 2, 2)
    );

    let leased = with_lost_answer(&url, &proxy, ".exchange", || lease(&jobs, &["a"], 1));
    assert_eq!(ids(&leased), [1]);
    let remove = || settle(&jobs, &leased[0], Settle::Remove);
    assert!(with_lost_answer(&url, &proxy, ".exchange", remove));

    let execution = Execution {
        job: 2,
        kind: "a".into(),
        attempt: 0,
        started: 0,
        ended: 0,
        ending: Ending::Cancelled,
        error: None,
    };
    let cancel = || {
        jobs.edit(2, &mut |_| Edit::Remove(execution.clone()))
            .unwrap()
    };
    assert!(with_lost_answer(&url, &proxy, "edit_job", cancel));
    assert_eq!(jobs.history(None, 10).unwrap(), [execution]);

    let claim = || store.claim(&key("1")).unwrap();
    let (claim, _) = with_lost_answer(&url, &proxy, "write_records", claim).unwrap();
    assert!(!claim.is_lost());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_request_that_arrives_late_does_not_overtake_later_writes() {
    let (url, proxy) = (database(), Proxy::new(Server::shared()));
    let store = builder(&proxy.url(&url)).max_connections(1).open().unwrap();
    let requests = proxy.intercept("write_records");
    store.write(vec![unclaimed_put("1", "first")]).unwrap();
    store.write(vec![unclaimed_put("1", "second")]).unwrap();
    let sessions =
        "pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
    next(&requests).deliver();
    until("the late session has ended", || count(&url, sessions) <= 3);
    assert_eq!(state(&store, "1").unwrap(), "second");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn claims_and_leases_outlast_dropped_connections_and_restarts_of_the_server() {
    let server = Server::new();
    let (url, proxy) = (server.database(), Proxy::new(&server));
    let store = open(&proxy.url(&url));
    let jobs = queue(&store);
    let (claim, _) = store.claim(&key("1")).unwrap().unwrap();
    let crash = || {
        server.crash();
        server.start();
    };
    let outages: [(&str, &dyn Fn()); 3] = [
        ("cut", &|| proxy.cut()),
        ("restart", &|| server.restart()),
        ("crash", &crash),
    ];
    for (name, outage) in outages {
        jobs.add(vec![job("a")]).unwrap();
        let leased = lease(&jobs, &["a"], 1).remove(0);
        outage();
        store
            .write(vec![Write::claimed(&claim, put(name), Reason::Step)])
            .unwrap();
        assert_eq!(state(&store, "1").unwrap(), name);
        assert!(settle(&jobs, &leased, Settle::Remove), "{name}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_call_hangs_on_a_silent_server_and_all_work_again_once_it_answers() {
    let (url, proxy) = (database(), Proxy::new(Server::shared()));
    drop(open(&url));
    let patience = Duration::from_secs(3);
    let database = Postgres::builder(proxy.url(&url))
        .timeout(patience)
        .connect()
        .unwrap();
    let store = PostgresStore::builder(&database)
        .lease(patience)
        .max_connections(1)
        .open()
        .unwrap();
    let jobs = queue(&store);
    let (claim, _) = store.claim(&key("1")).unwrap().unwrap();

    proxy.stall(true);
    let in_doubt = store.write(vec![Write::claimed(&claim, put("x"), Reason::Step)]);
    assert_eq!(in_doubt.unwrap_err().kind(), StoreErrorKind::Other);
    assert!(claim.is_lost());
    let calls: [&(dyn Fn() -> _ + Sync); 4] = [
        &|| store.read(&key("2")).err(),
        &|| store.write(vec![unclaimed_put("2", "never")]).err(),
        &|| jobs.add(vec![job("a")]).err(),
        &|| jobs.exchange(&[], &want(&["a"], 1)).err(),
    ];
    std::thread::scope(|scope| {
        for call in calls.map(|call| scope.spawn(call)) {
            assert_eq!(
                call.join().unwrap().unwrap().kind(),
                StoreErrorKind::Unavailable
            );
        }
    });

    proxy.stall(false);
    drop(claim);
    eventually("the key is free", || store.claim(&key("1")).ok()?);
    assert_eq!(
        (state(&store, "2"), count(&url, "holdfast.jobs")),
        (None, 0)
    );
}
