//! The app's state. Callbacks get it as `&mut App`, so it needs no lock.

use std::path::PathBuf;
use std::time::Duration;

use eframe::egui::{self, ViewportCommand};
use holdfast::executor::UiQueue;
use holdfast::files::Changes;
use holdfast::scheduler::JobControl;
use holdfast::transaction::{Phase, Progress, RunHandle};
use holdfast::{BoxError, Outcome, Recovery, Report};

use crate::services::{LOOK_AT_SOURCE, LOOK_AT_TARGET, SHOWS_TARGET, Services, count};

pub struct App {
    pub queue: UiQueue<App>,
    window: egui::Context,
    pub services: Option<Services>,
    pub mode: Mode,
    pub source: Folder,
    pub target: Folder,
    watchers: Vec<JobControl>,
    pub status: String,
    pub detail: String,
    pub fraction: f32,
}

pub struct Folder {
    pub path: String,
    pub seen: String,
}

pub enum Mode {
    /// Opening, recovering or cancelling: there is nothing to press.
    Busy,
    Ready,
    Updating(RunHandle),
    /// An update is unfinished, and the user says how to go on.
    Asking,
}

impl App {
    pub fn new(window: egui::Context, source: String, target: String, state: PathBuf) -> Self {
        let waker = window.clone();
        let queue = UiQueue::new(move || waker.request_repaint());
        let ui = queue.handle();
        std::thread::spawn(move || ui.callback(Self::on_open)(Services::open(&state, &ui)));
        let [source, target] = [source, target].map(|path| Folder {
            path,
            seen: String::new(),
        });
        let (status, detail, watchers) = Default::default();
        Self {
            queue,
            window,
            services: None,
            mode: Mode::Busy,
            source,
            target,
            watchers,
            status,
            detail,
            fraction: 0.0,
        }
    }

    fn say(&mut self, status: &str) {
        if self.status != status {
            self.status = status.to_owned();
            self.window
                .send_viewport_cmd(ViewportCommand::Title(format!("Folder updater: {status}")));
        }
    }

    fn enter(&mut self, mode: Mode, status: &str, detail: String) {
        // An unfinished update may have left the target half switched.
        match mode {
            Mode::Asking => SHOWS_TARGET.set(false),
            Mode::Ready => SHOWS_TARGET.set(true),
            Mode::Busy | Mode::Updating(_) => {}
        }
        (self.mode, self.detail) = (mode, detail);
        self.say(status);
    }

    fn on_open(&mut self, services: Result<Services, BoxError>) {
        match &services {
            Ok(services) if services.unfinished => {
                self.enter(Mode::Asking, "An update was cut short", String::new())
            }
            Ok(_) => self.enter(Mode::Ready, "Ready", String::new()),
            Err(error) => self.enter(Mode::Busy, "Cannot start", error.to_string()),
        }
        self.services = services.ok();
        self.watch_folders();
    }

    /// Starts the recurring jobs that look at both folders, in place of any earlier ones.
    pub fn watch_folders(&mut self) {
        let Some(services) = &self.services else {
            return;
        };
        for watcher in self.watchers.drain(..) {
            watcher.cancel();
        }
        let (ui, path, breaker) = (
            self.queue.handle(),
            self.source.path.clone(),
            services.source_breaker.clone(),
        );
        let source = services.scheduler.job(move |_| {
            let path = path.clone();
            let seen = breaker
                .call(move || count(&path))
                .unwrap_or_else(|_| "cannot be read".to_owned());
            ui.post(|app| app.source.seen = seen);
            Ok(())
        });
        let (ui, path) = (self.queue.handle(), self.target.path.clone());
        let target = services.scheduler.job(move |_| {
            let seen = count(&path).unwrap_or_else(|_| "not there yet".to_owned());
            ui.post(|app| app.target.seen = seen);
            Ok(())
        });
        let source = source
            .kind(LOOK_AT_SOURCE)
            .every(Duration::from_secs(1))
            .schedule();
        let target = target
            .kind(LOOK_AT_TARGET)
            .every(Duration::from_secs(2))
            .schedule();
        for job in [source, target] {
            match job {
                Ok(job) => self.watchers.push(job.control()),
                Err(error) => self.detail = error.to_string(),
            }
        }
    }

    pub fn update(&mut self) {
        let Some(services) = &self.services else {
            return;
        };
        let mut changes = Changes::new();
        changes.mirror(&self.source.path, &self.target.path);
        let handle = services
            .update
            .start(changes, self.queue.handle().callback(Self::on_report));
        self.enter(Mode::Updating(handle), "Updating", String::new());
    }

    pub fn cancel(&mut self) {
        if let Mode::Updating(handle) = std::mem::replace(&mut self.mode, Mode::Busy) {
            // The run's own report tells how it ended.
            handle.start_cancel(drop);
        }
    }

    pub fn recover(&mut self, how: Recovery) {
        let Some(services) = &self.services else {
            return;
        };
        services
            .update
            .recovery(how)
            .start(self.queue.handle().callback(|app, reports| match reports {
                Ok(reports) => Vec::into_iter(reports).for_each(|report| app.on_report(report)),
                Err(error) => app.enter(Mode::Asking, "Cannot recover", format!("{error}")),
            }));
        self.enter(Mode::Busy, "Recovering", String::new());
    }

    pub fn on_progress(&mut self, progress: Progress) {
        self.fraction = progress.fraction() as f32;
        self.say(match (progress.phase, &*progress.step) {
            (Phase::Undo, _) => "Undoing",
            (Phase::Post, _) => "Tidying up",
            (_, "countdown") => "Keeping the update in a moment",
            _ => "Updating",
        });
    }

    fn on_report(&mut self, report: Report<Changes>) {
        let causes: Vec<_> = report
            .errors()
            .iter()
            .map(|error| error.cause().to_string())
            .collect();
        let (mode, status) = match report.outcome() {
            Outcome::Success => (Mode::Ready, "Updated"),
            Outcome::Cancelled => (Mode::Ready, "Undone"),
            Outcome::Failed => (Mode::Ready, "Failed and undone"),
            Outcome::Stuck => (Mode::Asking, "The update is unfinished"),
        };
        self.fraction = f32::from(report.outcome() == Outcome::Success);
        self.enter(mode, status, causes.join("\n"));
    }

    /// Holds the window open until the run has stopped and the journal is closed.
    pub fn close(&mut self) {
        let Some(services) = self.services.take() else {
            return;
        };
        self.window.send_viewport_cmd(ViewportCommand::CancelClose);
        let window = self.window.clone();
        std::thread::spawn(move || {
            services.update.shutdown(Duration::from_secs(5));
            drop(services);
            window.send_viewport_cmd(ViewportCommand::Close);
        });
    }
}
