//! All parts together for a long time, with errors and kills: `cargo run --release -- [MINUTES]`.
//!
//! Two processes do the same work on their own files. One lives throughout, and shows whether
//! memory, threads, descriptors and the journal stay flat. The other is killed every few seconds.
//! At the end both are drained and audited. It reads `/proc`, so it needs Linux.

mod bank;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bank::Bank;

struct Worker {
    process: Child,
    /// Counts the transfers that the process has acknowledged.
    listener: JoinHandle<u64>,
}

impl Worker {
    fn start(home: &Path) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut process = command
            .arg("--work")
            .arg(home)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self {
            process,
            listener: thread::spawn(|| lines.count() as u64),
        }
    }

    fn kill(mut self) -> u64 {
        assert!(
            self.process.try_wait().unwrap().is_none(),
            "the worker ended by itself"
        );
        self.process
            .kill()
            .and_then(|()| self.process.wait())
            .unwrap();
        self.listener.join().unwrap()
    }

    /// Memory in KB, threads, descriptors, and the journal in KB.
    fn usage(&self, home: &Path) -> [u64; 4] {
        let proc = PathBuf::from(format!("/proc/{}", self.process.id()));
        let status = std::fs::read_to_string(proc.join("status")).unwrap();
        let field = |name| {
            status
                .lines()
                .find_map(|line| {
                    line.strip_prefix(name)?
                        .split_whitespace()
                        .next()?
                        .parse()
                        .ok()
                })
                .unwrap()
        };
        let files = std::fs::read_dir(home.join("journal")).unwrap().flatten();
        let journal: u64 = files
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum();
        [
            field("VmRSS:"),
            field("Threads:"),
            proc.join("fd").read_dir().unwrap().count() as u64,
            journal / 1024,
        ]
    }
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, home] = &arguments[..] {
        assert_eq!(flag, "--work");
        return Bank::open(home.as_ref()).work();
    }
    let minutes: u64 = arguments
        .first()
        .map_or(20, |text| text.parse().expect("MINUTES"));
    let [steady_home, killed_home] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (steady, start) = (Worker::start(steady_home.path()), Instant::now());
    let (mut kills, mut acknowledged, mut peaks) = (0, 0, Vec::new());

    println!(
        "minute  memory KB  threads  descriptors  journal KB   (the peaks of the process that lives)"
    );
    for minute in 1..=minutes {
        let mut peak = [0; 4];
        while start.elapsed().as_secs() < minute * 60 {
            let victim = Worker::start(killed_home.path());
            thread::sleep(Duration::from_millis(fastrand::u64(500..4000)));
            (kills, acknowledged) = (kills + 1, acknowledged + victim.kill());
            let usage = steady.usage(steady_home.path());
            peak = std::array::from_fn(|index| peak[index].max(usage[index]));
        }
        println!(
            "{minute:>6} {:>10} {:>8} {:>12} {:>11}",
            peak[0], peak[1], peak[2], peak[3]
        );
        peaks.push(peak);
    }
    for (home, acknowledged, kills) in [
        (&steady_home, steady.kill(), 1),
        (&killed_home, acknowledged, kills),
    ] {
        Bank::open(home.path()).audit(acknowledged, kills);
        println!(
            "{acknowledged} acknowledged transfers and {kills} kills: nothing is lost, and nothing is left"
        );
    }
    let (early, late) = peaks.split_at(peaks.len().div_ceil(2));
    for (index, what) in ["memory", "threads", "descriptors", "the journal"]
        .iter()
        .enumerate()
    {
        let [early, late] =
            [early, late].map(|half| half.iter().map(|peak| peak[index]).max().unwrap_or(0));
        assert!(
            late <= early + early / 4,
            "{what} grew from {early} to {late}"
        );
    }
}
