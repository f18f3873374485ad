//! Clicks through the app in a real window: `xvfb-run -a cargo test`. It needs `xdotool`.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// Where the two buttons are.
const LEFT: &str = "58";
const RIGHT: &str = "168";
const BUTTON_ROW: &str = "134";
const COUNTDOWN: &str = "Keeping the update in a moment";

/// The running app. Dropping it is `kill -9`.
struct App(Child);

fn xdotool(arguments: &[&str]) -> String {
    let output = Command::new("xdotool")
        .args(arguments)
        .output()
        .expect("xdotool is installed");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl App {
    fn start(home: &Path) -> Self {
        let folders = ["source", "target", "state"].map(|name| home.join(name));
        Self(
            Command::new(env!("CARGO_BIN_EXE_holdfast-desktop"))
                .args(folders)
                .spawn()
                .unwrap(),
        )
    }

    /// Waits until the title shows this status, and gives the window.
    fn showing(&self, status: &str) -> String {
        let (pid, title, start) = (
            self.0.id().to_string(),
            format!("^Folder updater: {status}$"),
            Instant::now(),
        );
        loop {
            let window = xdotool(&[
                "search",
                "--all",
                "--onlyvisible",
                "--pid",
                &pid,
                "--name",
                &title,
            ]);
            if !window.is_empty() {
                return window;
            }
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "the window never showed {status:?}"
            );
        }
    }

    fn click(&self, status: &str, button: &str) {
        let window = self.showing(status);
        // The title is set a frame before the buttons are drawn, and X has no event for a frame.
        xdotool(&[
            "mousemove",
            "--window",
            &window,
            button,
            BUTTON_ROW,
            "sleep",
            "0.5",
            "click",
            "1",
        ]);
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn an_update_is_cancelled_killed_undone_and_continued() {
    let home = tempfile::tempdir().unwrap();
    for (folder, text) in [("source", "new"), ("target", "old")] {
        std::fs::create_dir(home.path().join(folder)).unwrap();
        std::fs::write(home.path().join(folder).join("file"), text).unwrap();
    }
    let content = || std::fs::read_to_string(home.path().join("target/file")).unwrap();
    let settled = || {
        (
            content(),
            std::fs::read_dir(home.path().join("target"))
                .unwrap()
                .count(),
        )
    };

    let mut app = App::start(home.path());
    app.click("Ready", LEFT);
    app.click(COUNTDOWN, RIGHT);
    for (button, ending, text) in [(RIGHT, "Undone", "old"), (LEFT, "Updated", "new")] {
        app.showing("Undone");
        assert_eq!(settled(), ("old".to_owned(), 1));
        app.click("Undone", LEFT);
        app.showing(COUNTDOWN);
        drop(app);
        assert_eq!(content(), "new");

        app = App::start(home.path());
        app.click("An update was cut short", button);
        app.showing(ending);
        assert_eq!(settled(), (text.to_owned(), 1));
    }
}
