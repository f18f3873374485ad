//! Makes one folder equal to another, all or nothing, even if it is killed or the power fails.
//!
//! ```text
//! cargo run --release --example update_folder -- SOURCE TARGET [--state DIR]
//! cargo run --release --example update_folder -- --recover continue|undo [--state DIR]
//! ```

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use holdfast::files::{self, Changes, FileStep, Summary};
use holdfast::transaction::{Phase, Progress, Report, Stage, Status};
use holdfast::{BoxError, Journal, Outcome, Recovery, Transaction};
use indicatif::{ProgressBar, ProgressStyle};

/// Makes TARGET equal to SOURCE, touching only what differs. TARGET ends up wholly updated or as
/// it was. An update that was cut short is finished first, and Ctrl-C undoes the one under way.
#[derive(Parser)]
#[command(name = "update_folder")]
struct Arguments {
    /// The folder to copy from
    #[arg(required_unless_present = "recover")]
    source: Option<PathBuf>,
    /// The folder to update, which is created if need be. What SOURCE lacks is removed from it
    #[arg(required_unless_present = "recover")]
    target: Option<PathBuf>,
    /// Where to keep the journal [default: holdfast/update_folder in the user's state folder]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Only deal with an update that was cut short
    #[arg(long, value_name = "HOW", conflicts_with_all = ["source", "target"])]
    recover: Option<Mode>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// Finish it
    Continue,
    /// Put TARGET back as it was
    Undo,
}

struct Updater {
    transaction: Transaction<Changes, FileStep>,
    bar: ProgressBar,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("update_folder: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<(), BoxError> {
    let state = arguments.state.or_else(default_state);
    let state = state.ok_or("this user has no state folder: give one with --state")?;
    let folders = arguments.source.zip(arguments.target);
    if let Some((source, target)) = &folders {
        keep_apart(&state, source)?;
        keep_apart(&state, target)?;
    }
    let updater = Updater::open(&state)?;
    let mode = match arguments.recover {
        Some(Mode::Undo) => Recovery::Undo,
        Some(Mode::Continue) | None => Recovery::Continue,
    };
    let reports = updater.recover(mode)?;
    if reports.is_empty() && folders.is_none() {
        say("Nothing to recover.");
    }
    for report in reports {
        match report.outcome() {
            Outcome::Success => {
                warn_if_untidy(&report);
                say("Finished an earlier update.");
            }
            Outcome::Cancelled => say("Undid an earlier update."),
            Outcome::Failed if folders.is_some() || mode == Recovery::Undo => {
                say("Undid an earlier update, which had failed.");
            }
            _ => return Err(explain(&report)),
        }
    }
    folders.map_or(Ok(()), |(source, target)| updater.update(&source, &target))
}

impl Updater {
    fn open(state: &Path) -> Result<Self, BoxError> {
        let style = ProgressStyle::with_template("{msg:12} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::new(0).with_style(style);
        let shown = bar.clone();
        let transaction = files::transaction("update_folder")
            .store(Journal::open(state)?)
            .on_progress(move |progress| show(&shown, &progress))
            .build()?;
        Ok(Self { transaction, bar })
    }

    fn recover(&self, mode: Recovery) -> Result<Vec<Report<Changes>>, BoxError> {
        let mut reports = self.transaction.recover(mode)?;
        // A run that died three times in one place waits to be asked, and the user is asking.
        for report in reports
            .iter_mut()
            .filter(|report| report.status() == Status::SetAside)
        {
            if let Some(retried) = self
                .transaction
                .recovery(mode)
                .retry(report.run_id())
                .run()?
                .pop()
            {
                *report = retried;
            }
        }
        self.bar.finish_and_clear();
        Ok(reports)
    }

    fn update(&self, source: &Path, target: &Path) -> Result<(), BoxError> {
        let mut changes = Changes::new();
        changes.mirror(source, target);
        let launch = self.transaction.prepare(changes);
        let handle = launch.handle();
        ctrlc::set_handler(move || drop(handle.cancel()))?;
        self.bar.reset();
        let report = launch.run();
        self.bar.finish_and_clear();
        if report.outcome() != Outcome::Success {
            return Err(explain(&report));
        }
        warn_if_untidy(&report);
        let summary = report.into_result()?.summary();
        if summary != Summary::default()
            && let Ok(left @ 1..) = files::sweep(target)
        {
            eprintln!(
                "update_folder: updated, but old entries that could not be deleted are left \
                 in {target:?} as .holdfast-*.trash: {left}"
            );
        }
        say(&describe(summary));
        Ok(())
    }
}

fn show(bar: &ProgressBar, progress: &Progress) {
    const DOING: [&str; 5] = ["Looking", "Comparing", "Copying", "Switching", "Switching"];
    match (progress.stage, progress.phase) {
        (Stage::Advanced { done, total }, _) => {
            bar.set_length(total);
            bar.set_position(done);
        }
        (_, Phase::Undo) => bar.set_message("Undoing"),
        (_, Phase::Post) => bar.set_message("Tidying up"),
        _ => bar.set_message(DOING[progress.index]),
    }
}

/// A closed pipe is no reason to stop halfway, or to report a failure.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn warn_if_untidy(report: &Report<Changes>) {
    for error in report.errors() {
        let cause = error.cause();
        eprintln!("update_folder: updated, but not tidied up: {cause}");
    }
}

fn describe(summary: Summary) -> String {
    let counts = [
        ("files written", summary.written),
        ("folders created", summary.created),
        ("entries removed", summary.removed),
        ("permissions set", summary.permissions),
    ];
    let counts = counts.iter().filter(|(_, count)| *count > 0);
    let counts: Vec<_> = counts
        .map(|(what, count)| format!("{what}: {count}"))
        .collect();
    if counts.is_empty() {
        return "Already up to date.".into();
    }
    format!("Updated ({}).", counts.join(", "))
}

fn explain(report: &Report<Changes>) -> BoxError {
    let causes: Vec<_> = report
        .errors()
        .iter()
        .map(|error| error.cause().to_string())
        .collect();
    let causes = causes.join("; ");
    match report.outcome() {
        Outcome::Cancelled => "cancelled; the target is as it was".into(),
        Outcome::Failed => format!("{causes}; the target is as it was").into(),
        _ => format!("{causes}; once that is put right, run --recover").into(),
    }
}

fn default_state() -> Option<PathBuf> {
    Some(
        dirs::state_dir()
            .or_else(dirs::data_local_dir)?
            .join("holdfast/update_folder"),
    )
}

/// The update would copy or remove its own journal, or put other files in the journal's folder.
fn keep_apart(state: &Path, folder: &Path) -> Result<(), BoxError> {
    let (real_state, real_folder) = (real(state)?, real(folder)?);
    if real_state.starts_with(&real_folder) || real_folder.starts_with(&real_state) {
        let problem = format!("the state folder {state:?} and {folder:?} are nested in each other");
        return Err(format!("{problem}: choose another with --state").into());
    }
    Ok(())
}

/// Where a path leads, or will once it is created.
fn real(path: &Path) -> std::io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == std::path::Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
        }
        real = real.canonicalize().unwrap_or(real);
    }
    Ok(real)
}
