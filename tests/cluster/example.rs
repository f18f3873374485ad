//! The program in `examples/workers.rs`.

use std::process::Command;

use crate::common::example;
use crate::support::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn the_example_kills_a_worker_and_another_finishes_its_run() {
    let url = database();
    let output = Command::new(example("workers"))
        .env("DATABASE_URL", &url)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    let who = |what| {
        let lines = text.lines().filter(|line| line.contains(what));
        lines
            .map(|line| &line[.."worker 1".len()])
            .collect::<Vec<_>>()
    };
    let (killed, heir) = (who("is killed")[0], who("shipping")[0]);
    assert_ne!(killed, heir, "{text}");
    assert_eq!(
        (who("charging"), who("packing")),
        (vec![killed], vec![killed, heir])
    );
    assert!(text.ends_with("the order's job: Succeeded\n"), "{text}");
    assert_eq!(
        count(&url, "workers_example.records WHERE space = 'run:fulfil'"),
        0
    );
}

#[test]
fn the_example_says_what_is_missing() {
    let output = Command::new(example("workers"))
        .env_remove("DATABASE_URL")
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("DATABASE_URL")
    );
}
