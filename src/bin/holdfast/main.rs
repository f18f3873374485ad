//! The `holdfast` command: looks into a store, and mends what is stuck.

mod jobs;
mod journal;
mod open;
mod output;
mod runs;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use holdfast::BoxError;
use holdfast::scheduler::JobId;

use open::Place;
use output::Answer;

/// Looks into a holdfast store, and mends what is stuck.
///
/// `list`, `show` and `verify` change nothing, and work while the app runs.
#[derive(Parser)]
#[command(name = "holdfast", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List runs or jobs, with where each stopped and why
    #[command(subcommand)]
    List(Many),
    /// Show one run or job in full, with its data
    #[command(subcommand)]
    Show(One),
    /// Let the app try a stuck run or a failed job again
    #[command(subcommand)]
    Retry(One),
    /// Remove a run or a job for good. Nothing is undone
    #[command(subcommand)]
    Discard(One),
    /// Check every line of a journal
    Verify {
        /// The journal's folder
        journal: PathBuf,
    },
    /// Copy what can be read of a damaged journal into a new folder
    Salvage {
        /// The damaged journal's folder, whose files are not changed
        journal: PathBuf,
        /// A folder that is empty or does not exist
        new_folder: PathBuf,
    },
}

#[derive(Subcommand)]
enum Many {
    /// Unfinished runs, oldest first
    Runs {
        #[command(flatten)]
        place: Place,
        /// Only this transaction's
        #[arg(long, value_name = "NAME")]
        transaction: Option<String>,
        /// Also the kept outcomes of keyed runs
        #[arg(long)]
        all: bool,
    },
    /// Waiting, running and failed jobs
    Jobs(Queue),
}

#[derive(Subcommand)]
enum One {
    /// A run of a transaction
    Run {
        #[command(flatten)]
        place: Place,
        /// The run's id or key
        id: String,
        /// Its transaction, if several have a run with that id
        #[arg(long, value_name = "NAME")]
        transaction: Option<String>,
    },
    /// A durable job
    Job {
        #[command(flatten)]
        queue: Queue,
        /// The job's number
        id: JobId,
    },
}

#[derive(Args)]
struct Queue {
    #[command(flatten)]
    place: Place,
    /// The scheduler's name
    #[arg(long = "queue", value_name = "NAME", default_value = "default")]
    name: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Show,
    Retry,
    Discard,
}

fn answer(command: Command) -> Result<Answer, BoxError> {
    let (verb, one) = match command {
        Command::List(Many::Runs {
            place,
            transaction,
            all,
        }) => return runs::list(&place, transaction.as_deref(), all),
        Command::List(Many::Jobs(queue)) => return jobs::list(&queue),
        Command::Verify { journal } => return journal::verify(&journal),
        Command::Salvage {
            journal,
            new_folder,
        } => return journal::salvage(&journal, &new_folder),
        Command::Show(one) => (Verb::Show, one),
        Command::Retry(one) => (Verb::Retry, one),
        Command::Discard(one) => (Verb::Discard, one),
    };
    match one {
        One::Run {
            place,
            id,
            transaction,
        } => runs::one(verb, &place, transaction.as_deref(), &id),
        One::Job { queue, id } => jobs::one(verb, &queue, id),
    }
}

fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    let printed = answer(command).and_then(|answer| {
        let text = if json {
            answer.json()
        } else {
            answer.for_people()
        };
        match std::io::stdout().write_all(text.as_bytes()) {
            // The reader has seen enough, as `head` does.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    });
    let Err(error) = printed else {
        return ExitCode::SUCCESS;
    };
    eprintln!("holdfast: {}", output::escape(&error.to_string()));
    ExitCode::FAILURE
}
