//! The examples, run as programs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::common::example;

#[test]
fn crash_and_recover_prints_each_call() {
    let output = Command::new(example("crash_and_recover"))
        .arg("undo")
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let calls: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .collect();
    assert_eq!(
        calls,
        [
            "book flight (so far: [])",
            r#"book hotel (so far: ["flight"])"#,
            "cancel hotel",
            "cancel flight"
        ]
    );
    assert!(
        output.status.success() && text.ends_with("was cancelled and undone\n"),
        "{text}"
    );
}

#[test]
fn the_installer_resumes_its_download_and_keeps_its_question_across_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let (package, app) = (folder.path().join("package"), folder.path().join("app"));
    let content = b"holdfast!".repeat(1 << 20);
    std::fs::write(&package, &content).unwrap();
    std::fs::write(&app, "old").unwrap();
    let start = || {
        let mut command = Command::new(example("installer"));
        command
            .arg(&package)
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let answer = |text: &str| {
        let mut child = start();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        (
            output.status.success(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };

    assert!(!answer("n\n").0);
    assert!(!folder.path().join("app.partial").exists());

    assert!(!answer("").0);
    std::fs::remove_file(folder.path().join("app.partial")).unwrap();
    assert!(
        !answer("y\n").0,
        "a download that has vanished is not installed"
    );

    let mut killed = start();
    let mut lines = BufReader::new(killed.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("2097152 of")));
    killed.kill().and_then(|()| killed.wait()).unwrap();

    let (done, said) = answer("");
    assert!(
        !done && said.contains("[y/n]") && !said.contains("2097152 of"),
        "{said}"
    );
    assert_eq!(std::fs::read(&app).unwrap(), b"old");
    assert_eq!(
        answer("y\n"),
        (
            true,
            "Replace the installed version? This cannot be undone. [y/n]\ninstalled\n".into()
        )
    );
    assert!(std::fs::read(&app).unwrap() == content);
}
