//! What every test binary shares.

#![allow(dead_code, reason = "each test binary uses a part of this module")]

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::Receiver;
use std::time::Duration;

const ROLE: &str = "HOLDFAST_TEST_CHILD";
const SAID: &str = "child says: ";

/// How long a test waits for something that must happen, before it calls that a hang.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The reading methods of a `Store` that wraps the one in this field.
#[allow(unused_macros, reason = "as above")]
macro_rules! reads_from {
    ($field:tt) => {
        fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
            self.$field.read(key)
        }

        fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
            self.$field.list(space)
        }

        fn spaces(&self) -> Result<Vec<String>, StoreError> {
            self.$field.spaces()
        }
    };
}
#[allow(unused_imports, reason = "as above")]
pub(crate) use reads_from;

/// The next message, or a panic instead of a hang.
#[track_caller]
pub fn next<T>(channel: &Receiver<T>) -> T {
    channel.recv_timeout(PATIENCE).expect("a message")
}

/// In a process started by [`Child::spawn`], the argument that it was given.
pub fn child_argument() -> Option<String> {
    std::env::var(ROLE).ok()
}

/// Sends a line from a child to the test that started it.
pub fn say(line: &str) {
    let mut out = std::io::stdout().lock();
    writeln!(out, "\n{SAID}{line}")
        .and_then(|()| out.flush())
        .expect("the parent listens");
}

/// The calling test, run again in a process of its own. It is killed when dropped.
///
/// The test starts with `if let Some(argument) = child_argument() { return ...; }`.
pub struct Child {
    pub process: std::process::Child,
    lines: std::io::Lines<BufReader<std::process::ChildStdout>>,
}

impl Child {
    /// Call it on the test's own thread, whose name is the test's.
    pub fn spawn(argument: &str) -> Self {
        Self::start(Command::new(std::env::current_exe().unwrap()), argument)
    }

    /// Whether the test passes in a child whose shell has first run `limits`.
    pub fn passes_under(limits: &str, argument: &str) -> bool {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{limits}; exec \"$0\" \"$@\"")]);
        shell.arg(std::env::current_exe().unwrap());
        Self::start(shell, argument).hear().as_deref() == Some("passed")
    }

    fn start(mut command: Command, argument: &str) -> Self {
        let test = std::thread::current()
            .name()
            .expect("a test's thread")
            .to_owned();
        let mut process = command
            .args([
                &test,
                "--exact",
                "--nocapture",
                "--include-ignored",
                "--test-threads=2",
            ])
            .env(ROLE, argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// The next line that the child [`say`]s, or `None` once it has ended.
    pub fn hear(&mut self) -> Option<String> {
        let mut lines = self.lines.by_ref().map_while(Result::ok);
        lines.find_map(|line| line.strip_prefix(SAID).map(str::to_owned))
    }

    /// `kill -9`, and waits until the process is gone.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The program of an example, which `cargo test` builds beside the tests.
pub fn example(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let path = test.parent().unwrap().with_file_name("examples").join(file);
    assert!(
        path.exists(),
        "build the example first: cargo build --example {name}"
    );
    path
}
