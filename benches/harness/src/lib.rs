//! Times holdfast beside its peers, in turns, and prints medians, spread and ratios.
//!
//! Arguments select rows by a part of their title. `ROUNDS` sets the number of turns.

pub mod syncs;

use std::fmt::Display;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// One contender: does the work once, checks that it was done, and returns its figure.
type Measure<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// One row of the speed table. The first contender is holdfast.
pub struct Row<'a> {
    title: String,
    unit: &'static str,
    higher_is_better: bool,
    rounds: usize,
    contenders: Vec<(String, Option<f64>, Measure<'a>)>,
}

impl<'a> Row<'a> {
    /// A row whose figure is a rate, so that more is better.
    pub fn rate(title: &str, unit: &'static str) -> Self {
        Self {
            title: title.to_owned(),
            unit,
            higher_is_better: true,
            rounds: 7,
            contenders: Vec::new(),
        }
    }

    /// A row whose figure is a time or a size, so that less is better.
    pub fn cost(title: &str, unit: &'static str) -> Self {
        Self {
            higher_is_better: false,
            ..Self::rate(title, unit)
        }
    }

    /// For a row that needs more turns than seven to settle, or is too slow for that many.
    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// Adds a contender that has no target.
    pub fn with(mut self, name: &str, measure: impl FnMut() -> f64 + 'a) -> Self {
        self.contenders
            .push((name.to_owned(), None, Box::new(measure)));
        self
    }

    /// Adds a peer that the first contender should beat by the factor `target`.
    pub fn against(mut self, name: &str, target: f64, measure: impl FnMut() -> f64 + 'a) -> Self {
        self.contenders
            .push((name.to_owned(), Some(target), Box::new(measure)));
        self
    }

    /// Measures and prints the row. A ratio is the median of the ratios within each round.
    pub fn run(mut self) {
        if !selected(&self.title) {
            return;
        }
        let rounds =
            std::env::var("ROUNDS").map_or(self.rounds, |text| text.parse().expect("ROUNDS"));
        let count = self.contenders.len();
        let mut figures = vec![Vec::new(); count];
        let mut synced = vec![(0, 0); count];
        syncs::take();
        for round in 0..rounds {
            for turn in (0..count).map(|turn| (turn + round) % count) {
                figures[turn].push(self.contenders[turn].2());
                let (flushes, units) = syncs::take();
                synced[turn] = (synced[turn].0 + flushes, synced[turn].1 + units);
            }
        }
        println!("\n{} ({})", self.title, self.unit);
        for (index, (name, target, _)) in self.contenders.iter().enumerate() {
            let [least, median, most] = spread(figures[index].clone()).map(short);
            print!(
                "  {name:<34} {median:>10}  {:<24}",
                format!("({least} to {most})")
            );
            let (flushes, units) = synced[index];
            // A disk that does not count them, or has no cache to flush, gives none for anybody.
            if units > 0 && synced.iter().any(|(flushes, _)| *flushes > 0) {
                print!("{:>8} syncs each", short(flushes as f64 / units as f64));
            } else {
                print!("{:19}", "");
            }
            if index > 0 {
                let pairs = figures[0].iter().zip(&figures[index]);
                let better = |(ours, peer)| {
                    if self.higher_is_better {
                        ours / peer
                    } else {
                        peer / ours
                    }
                };
                let ratio = spread(pairs.map(better).collect())[1];
                print!(" {ratio:>7.2}x");
                if let Some(target) = target {
                    print!(
                        "  target {target:.2}x: {}",
                        if ratio >= *target { "met" } else { "SHORT" }
                    );
                }
            }
            println!();
        }
    }
}

/// Whether the command line asks for the row with this title.
pub fn selected(title: &str) -> bool {
    let filters: Vec<_> = std::env::args().skip(1).collect();
    filters.is_empty() || filters.iter().any(|filter| title.contains(filter))
}

/// The seconds that `work` takes.
pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Like [`seconds`], and counts the syncs for each of so many runs, jobs or files.
pub fn seconds_for(units: usize, work: impl FnOnce()) -> f64 {
    let _syncs = syncs::counting(units);
    seconds(work)
}

/// The figure that a peer in a package of its own prints last.
pub fn figure_of(package: impl AsRef<Path>, arguments: &[&dyn Display]) -> f64 {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--release", "--manifest-path"]);
    cargo.arg(package.as_ref().join("Cargo.toml")).arg("--");
    cargo.args(arguments.iter().map(ToString::to_string));
    let output = cargo.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaint}");
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.lines().last().unwrap().parse().unwrap()
}

fn spread(mut figures: Vec<f64>) -> [f64; 3] {
    figures.sort_by(f64::total_cmp);
    [
        figures[0],
        figures[figures.len() / 2],
        figures[figures.len() - 1],
    ]
}

fn short(figure: f64) -> String {
    let decimals = if figure >= 100.0 {
        0
    } else if figure >= 1.0 {
        2
    } else {
        4
    };
    format!("{figure:.decimals$}")
}
