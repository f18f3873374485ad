//! Worker processes that start on a signal. Each says `ready`, waits for a line, and ends by
//! saying how much it did.

use std::io::{BufRead, BufReader, Lines, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};

const ROLE: &str = "HOLDFAST_BENCH_ROLE";

pub struct Crew(Vec<(Child, Lines<BufReader<ChildStdout>>)>);

/// In a worker: its role, its database, and a number that the role gives a meaning.
pub fn role() -> Option<(String, String, usize)> {
    let role = std::env::var(ROLE).ok()?;
    let mut arguments = std::env::args().skip(1);
    Some((role, arguments.next()?, arguments.next()?.parse().ok()?))
}

pub fn wait_for_start() {
    println!("ready");
    wait_for_line();
}

pub fn wait_for_line() {
    stdin().read_line(&mut String::new()).unwrap();
}

impl Crew {
    pub fn of_this_program(processes: usize, role: &str, url: &str, number: usize) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        Self::new(
            processes,
            command.env(ROLE, role).args([url, &number.to_string()]),
        )
    }

    pub fn new(processes: usize, command: &mut Command) -> Self {
        let spawn = |_| {
            let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
            let mut child = child.unwrap();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            (child, lines)
        };
        let mut crew = Self((0..processes).map(spawn).collect());
        assert!(crew.hear().all(|line| line == "ready"));
        crew
    }

    pub fn signal(&mut self) {
        for (child, _) in &mut self.0 {
            writeln!(child.stdin.as_mut().unwrap()).unwrap();
        }
    }

    /// Waits for each worker to say how much it did, and adds that up.
    pub fn total(&mut self) -> usize {
        self.hear().map(|line| line.parse::<usize>().unwrap()).sum()
    }

    fn hear(&mut self) -> impl Iterator<Item = String> {
        let lines = self.0.iter_mut().map(|(_, lines)| lines.next());
        lines.map(|line| line.expect("a worker failed; its error is above").unwrap())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for (child, _) in &mut self.0 {
            child.wait().unwrap();
        }
    }
}
