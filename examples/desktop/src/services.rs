//! The transaction, the scheduler and the breaker.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use holdfast::executor::UiHandle;
use holdfast::files::{self, Changes, FileStep};
use holdfast::transaction::Context;
use holdfast::{BoxError, Breaker, Journal, Scheduler, Step, Transaction};

use crate::app::App;

/// How long the user has to take an update back, in tenths of a second.
const COUNTDOWN: u64 = 50;

/// The kinds of background job.
pub const LOOK_AT_SOURCE: &str = "look at the source";
pub const LOOK_AT_TARGET: &str = "look at the target";

thread_local! {
    /// Stands for whatever only the UI thread may touch, such as an open document.
    pub static SHOWS_TARGET: Cell<bool> = const { Cell::new(true) };
}

pub struct Services {
    pub update: Transaction<Changes>,
    pub scheduler: Scheduler,
    /// Guards the source, which may be a network share that hangs or goes away.
    pub source_breaker: Breaker,
    /// Whether a crash has left an update unfinished.
    pub unfinished: bool,
}

impl Services {
    /// This reads and syncs the journal, so it is not for the UI thread.
    pub fn open(state: &Path, ui: &UiHandle<App>) -> Result<Self, BoxError> {
        let show_target = |show| {
            move |_: &mut Changes, _: &mut Context<Changes>| {
                SHOWS_TARGET.set(show);
                Ok(())
            }
        };
        let hide = Step::new("hide target", show_target(false))
            .undo(show_target(true))
            .post(show_target(true));
        let update = Transaction::builder("update")
            .merge(&files::steps(), FileStep::name, |changes| changes)
            .insert_before(FileStep::SetAside.name(), hide.on(ui.clone()))
            .step(Step::new("countdown", count_down))
            .store(Journal::open(state)?)
            .on_progress(ui.listener(App::on_progress))
            .build()?;
        Ok(Self {
            unfinished: !update.runs()?.is_empty(),
            update,
            scheduler: Scheduler::builder()
                .limit(LOOK_AT_SOURCE, 1)
                .limit(LOOK_AT_TARGET, 1)
                .build()?,
            source_breaker: Breaker::builder("source")
                .reset_timeout(Duration::from_secs(5))
                .build()?,
        })
    }
}

/// The new files are in place, and the old ones are kept until this ends.
fn count_down(_: &mut Changes, cx: &mut Context<Changes>) -> Result<(), BoxError> {
    for tick in 0..COUNTDOWN {
        cx.progress(tick, COUNTDOWN);
        cx.stop_token().wait_timeout(Duration::from_millis(100));
        cx.stop_if_asked()?;
    }
    Ok(())
}

/// How many entries a folder has, for people.
pub fn count(folder: &str) -> std::io::Result<String> {
    Ok(format!("{} entries", std::fs::read_dir(folder)?.count()))
}
