//! The `holdfast` command, run as a program on real stores.

#![cfg(feature = "cli")]

#[path = "../common/postgres.rs"]
mod postgres;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use holdfast::postgres::{Postgres, PostgresStore};
use holdfast::scheduler::Kind;
use holdfast::sqlite::SqliteStore;
use holdfast::store::Store;
use holdfast::{Journal, Scheduler, Step, Transaction};
use serde_json::{Value, json};

const HOSTILE: &str = "no \u{1b}[2J\u{9b}\u{202e}\nrefund";
const MAIL: Kind<String> = Kind::new("mail");

/// What the command prints, or its complaint.
fn holdfast(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_holdfast"))
        .args(arguments)
        .output()
        .unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        !(out.clone() + &error).contains(['\u{1b}', '\u{9b}', '\u{202e}']),
        "{out:?} {error:?}"
    );
    assert_eq!(error.is_empty(), output.status.success(), "{error}");
    if output.status.success() {
        Ok(out)
    } else {
        Err(error)
    }
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&holdfast(&[arguments, &["--json"]].concat()).unwrap()).unwrap()
}

/// An app that has a stuck run, an ended one, a failed job and a waiting one.
fn app(store: Arc<dyn Store>) -> (Transaction<u32>, Scheduler) {
    let charge = Step::new("charge", |amount: &mut u32, _| {
        if *amount > 10 {
            Err("declined".into())
        } else {
            Ok(())
        }
    });
    let checkout = Transaction::builder("checkout").step(charge.undo(|_, _| Err(HOSTILE.into())));
    let checkout = checkout.store(store.clone()).build().unwrap();
    let _ = (
        checkout.prepare(99).key("order 1").run(),
        checkout.prepare(5).key("order 2").run(),
    );

    let scheduler = Scheduler::builder()
        .store(store)
        .handle(&MAIL, |_, _| Err(holdfast::permanent(HOSTILE)));
    let scheduler = scheduler.build().unwrap();
    scheduler
        .durable(&MAIL, &"now".to_owned())
        .schedule()
        .unwrap();
    scheduler.wait_all();
    scheduler
        .durable(&MAIL, &"later".to_owned())
        .delay(Duration::from_secs(3600))
        .schedule()
        .unwrap();
    (checkout, scheduler)
}

fn read_then_mend(place: &str, store: Arc<dyn Store>, one_owner: bool) {
    let running = app(store);
    let table = holdfast(&["list", "runs", place]).unwrap();
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| {
            line.split("  ")
                .map(str::trim)
                .filter(|cell| !cell.is_empty())
                .collect()
        })
        .collect();
    assert_eq!(
        rows[0],
        [
            "TRANSACTION",
            "ID",
            "STARTED",
            "STATUS",
            "STEP",
            "PHASE",
            "WHY"
        ]
    );
    let why = r#"the undo of step "charge" failed: no \u{1b}[2J\u{9b}\u{202e}\nrefund"#;
    assert_eq!(
        rows[1..],
        [[
            "checkout", "order 1", rows[1][2], "stuck", "charge", "undo", why
        ]]
    );
    assert_eq!(
        json(&["list", "runs", place, "--all"])[1]["status"],
        "success"
    );
    assert_eq!(
        holdfast(&["list", "runs", place, "--transaction", "other"]).unwrap(),
        "No unfinished runs.\n"
    );

    let run = json(&["show", "run", place, "order 1"]);
    let errors = json!([
        r#"step "charge" failed: declined"#,
        format!(r#"the undo of step "charge" failed: {HOSTILE}"#)
    ]);
    assert_eq!((&run["errors"], &run["data"]), (&errors, &json!("99")));
    assert!(
        holdfast(&["show", "run", place, "order 3"])
            .unwrap_err()
            .contains(r#"there is no run "order 3""#)
    );

    let jobs = json(&["list", "jobs", place]);
    assert_eq!(
        [&jobs[0]["state"], &jobs[0]["why"], &jobs[1]["state"]],
        ["failed", HOSTILE, "scheduled"]
    );
    let [failed, waiting] = [0, 1].map(|row| jobs[row]["id"].as_str().unwrap());
    let job = holdfast(&["show", "job", place, failed]).unwrap();
    assert!(
        job.contains("payload     \"now\"\nhistory     attempt: 1, began: "),
        "{job}"
    );

    if one_owner {
        assert!(
            holdfast(&["discard", "run", place, "order 1"])
                .unwrap_err()
                .contains("locked")
        );
    }
    drop(running);
    holdfast(&["retry", "run", place, "order 1"]).unwrap();
    holdfast(&["discard", "run", place, "order 1"]).unwrap();
    assert_eq!(json(&["list", "runs", place]), json!([]));
    assert!(
        holdfast(&["retry", "job", place, waiting])
            .unwrap_err()
            .contains("only a failed job")
    );
    holdfast(&["retry", "job", place, failed]).unwrap();
    holdfast(&["discard", "job", place, waiting]).unwrap();
    let jobs = json(&["list", "jobs", place]);
    assert_eq!(
        (jobs.as_array().unwrap().len(), &jobs[0]["state"]),
        (1, &json!("queued"))
    );
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn a_journal_is_read_while_its_app_runs_and_mended_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    read_then_mend(
        text(folder.path()),
        Arc::new(Journal::open(&folder).unwrap()),
        true,
    );
}

#[test]
fn a_sqlite_file_is_read_while_its_app_runs_and_mended_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.db");
    read_then_mend(
        text(&file),
        Arc::new(SqliteStore::open(&file).unwrap()),
        true,
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_postgres_database_is_read_and_mended() {
    let url = postgres::Server::shared().database();
    assert!(
        holdfast(&["list", "runs", &url]).is_err(),
        "looking creates no tables"
    );
    read_then_mend(
        &url,
        Arc::new(PostgresStore::open(&Postgres::connect(url.as_str()).unwrap()).unwrap()),
        false,
    );
}

fn files(folder: &Path) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
        .into_iter()
        .map(|path| (path.clone(), std::fs::read(path).unwrap()))
        .collect()
}

#[test]
fn a_damaged_journal_fails_to_verify_and_is_salvaged_and_neither_changes_it() {
    let folder = tempfile::tempdir().unwrap();
    let (state, rescued) = (folder.path().join("state"), folder.path().join("rescued"));
    drop(app(Arc::new(Journal::open(&state).unwrap())));
    let sound = files(&state);
    let verdict = json(&["verify", text(&state)]);
    assert_eq!(
        [&verdict["journal"], &verdict["closed_cleanly"]],
        [&json!("sound"), &json!(true)]
    );
    for what in ["runs", "jobs"] {
        holdfast(&["list", what, text(&state)]).unwrap();
    }
    assert!(files(&state) == sound);

    let segment = verdict["file"].as_str().unwrap();
    std::fs::write(
        segment,
        std::fs::read_to_string(segment)
            .unwrap()
            .replace("later", "l8ter"),
    )
    .unwrap();
    let damaged = files(&state);
    assert!(
        holdfast(&["verify", text(&state)])
            .unwrap_err()
            .contains("damaged at line")
    );
    assert_eq!(
        json(&["salvage", text(&state), text(&rescued)])["lost_lines"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(files(&state) == damaged);
    assert_eq!(json(&["list", "runs", text(&rescued)])[0]["id"], "order 1");
    assert_eq!(
        json(&["list", "jobs", text(&rescued)])
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn what_is_not_a_store_is_refused_and_never_becomes_one() {
    let folder = tempfile::tempdir().unwrap();
    let (missing, file) = (
        folder.path().join("missing"),
        folder.path().join("notes.txt"),
    );
    assert!(
        holdfast(&["discard", "run", text(folder.path()), "1"])
            .unwrap_err()
            .contains("there is no journal")
    );
    std::fs::write(&file, "not a database, however long it goes on").unwrap();
    let before = files(folder.path());
    for place in [
        text(&missing),
        text(&file),
        "postgress://user:hunter2@localhost/db",
        "env:NO_SUCH_VARIABLE",
    ] {
        assert!(
            !holdfast(&["discard", "run", place, "1"])
                .unwrap_err()
                .contains("hunter2")
        );
    }
    assert!(
        !holdfast(&["verify", "postgres://user:hunter2@localhost/db"])
            .unwrap_err()
            .contains("hunter2")
    );
    assert_eq!(files(folder.path()), before);
}

#[test]
fn an_id_that_two_transactions_share_needs_the_transactions_name() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    for name in ["a", "b"] {
        let step = Step::new(0, |_: &mut (), _| Ok(()));
        let _ = Transaction::builder(name)
            .step(step)
            .store(journal.clone())
            .build()
            .unwrap()
            .prepare(())
            .key("k")
            .run();
    }
    assert!(
        holdfast(&["show", "run", text(folder.path()), "k"])
            .unwrap_err()
            .contains("--transaction")
    );
    assert_eq!(
        json(&[
            "show",
            "run",
            text(folder.path()),
            "k",
            "--transaction",
            "b"
        ])["transaction"],
        "b"
    );
}
