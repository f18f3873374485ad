//! Creating the tables, and opening them as they are.

use std::sync::Barrier;
use std::time::Duration;

use holdfast::store::{Store, StoreErrorKind};

use crate::common::{Child, child_argument, say};
use crate::support::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn ten_processes_create_the_tables_at_once_and_all_start() {
    if let Some(url) = child_argument() {
        let builder = builder(&url);
        say("ready");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        let id = std::process::id().to_string();
        builder
            .open()
            .unwrap()
            .write(vec![unclaimed_put(&id, "here")])
            .unwrap();
        return say("started");
    }
    let url = database();
    let mut children: Vec<_> = (0..10).map(|_| Child::spawn(&url)).collect();
    children
        .iter_mut()
        .for_each(|child| assert_eq!(child.hear().unwrap(), "ready"));
    children
        .iter_mut()
        .for_each(|child| drop(child.process.stdin.take()));
    children
        .iter_mut()
        .for_each(|child| assert_eq!(child.hear().unwrap(), "started"));
    assert_eq!(open(&url).list("notes").unwrap().len(), 10);
    assert_eq!(count(&url, "holdfast.layout"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_defaults_to_serializable_works_alike() {
    let url = database() + "?options=-c%20default_transaction_isolation%3Dserializable";
    let start = Barrier::new(4);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                start.wait();
                let store = open(&url);
                store.write(vec![unclaimed_put("1", "x")]).unwrap();
                queue(&store).add(vec![job("a")]).unwrap();
            });
        }
    });
    assert_eq!(lease(&queue(&open(&url)), &["a"], 10).len(), 4);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_inspector_reads_everything_without_the_right_to_write() {
    let url = database();
    let error = builder(&url).create(false).open().unwrap_err();
    assert!(
        error.to_string().contains("holds no holdfast store"),
        "{error}"
    );
    assert_eq!(count(&url, "pg_namespace WHERE nspname = 'holdfast'"), 0);

    let store = open(&url);
    store.write(vec![unclaimed_put("1", "x")]).unwrap();
    let id = queue(&store).add(vec![job("a")]).unwrap()[0].id;
    drop(store);

    let read_only = format!("{url}?options=-c%20default_transaction_read_only%3Don");
    let store = builder(&read_only).create(false).open().unwrap();
    assert_eq!(store.spaces().unwrap(), ["notes"]);
    assert_eq!(store.list("notes").unwrap().len(), 1);
    assert_eq!(store.unclaimed("notes").unwrap(), [key("1")]);
    assert_eq!(state(&store, "1").unwrap(), "x");
    let jobs = queue(&store);
    assert_eq!(jobs.list(0, 10).unwrap(), [jobs.get(id).unwrap().unwrap()]);
    assert_eq!(jobs.history(None, 10).unwrap(), []);
    assert!(jobs.is_busy(&["a".into()], 0).unwrap());
    assert_eq!(count(&url, "holdfast.sessions"), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stores_in_two_schemas_are_apart() {
    let url = database();
    let [one, other] = ["select", "2nd"].map(|name| builder(&url).schema(name).open().unwrap());
    one.write(vec![unclaimed_put("1", "x")]).unwrap();
    queue(&one).add(vec![job("a")]).unwrap();
    assert_eq!(state(&other, "1"), None);
    assert!(lease(&queue(&other), &["a"], 1).is_empty());
    assert_eq!(count(&url, "pg_tables WHERE schemaname = 'public'"), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_layout_and_someone_elses_tables_are_refused_and_left_alone() {
    let url = database();
    drop(open(&url));
    execute(&url, "UPDATE holdfast.layout SET version = 2");
    let error = builder(&url).open().unwrap_err().to_string();
    assert!(
        error.contains("has layout 2") && error.contains("upgrade"),
        "{error}"
    );

    execute(
        &url,
        "CREATE SCHEMA app; CREATE TABLE app.jobs (title text)",
    );
    let error = builder(&url).schema("app").open().unwrap_err().to_string();
    assert!(
        error.contains("schema app") && error.contains("already exists"),
        "{error}"
    );
    assert_eq!(count(&url, "pg_tables WHERE schemaname = 'app'"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn settings_that_cannot_work_are_refused_by_name() {
    let good = builder(&database());
    for (bad, name) in [
        (good.clone().schema(""), "schema"),
        (good.clone().schema("a\"; DROP TABLE users; --"), "schema"),
        (good.clone().schema("x".repeat(64)), "schema"),
        (good.clone().lease(Duration::ZERO), "lease"),
        (good.clone().lease(Duration::MAX), "lease"),
        (good.clone().poll_interval(Duration::ZERO), "poll interval"),
        (good.clone().max_connections(0), "max_connections"),
    ] {
        let error = bad.open().unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        assert!(error.to_string().contains(name), "{error}");
    }
}
