//! Clicks through the app in a real window, on a display of its own. It needs `Xvfb` and `xdotool`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Where the two buttons are.
const LEFT: &str = "58";
const RIGHT: &str = "168";
const BUTTON_ROW: &str = "134";
const COUNTDOWN: &str = "Keeping the update in a moment";

/// Dropping it is `kill -9`.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

struct Display {
    name: String,
    _server: Process,
}

impl Display {
    fn start() -> Self {
        // By default the server resets when its last client leaves, and hangs up on a client that
        // connects just then. Each `xdotool` is a last client while the app is starting.
        let server = Command::new("Xvfb")
            .args(["-displayfd", "1", "-noreset", "-nolisten", "tcp"])
            .args(["-screen", "0", "1280x1024x24"])
            .stdout(Stdio::piped())
            .spawn();
        let mut server = Process(server.expect("Xvfb is installed"));
        let mut said = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let number = said.next().expect("Xvfb has started").unwrap();
        Self {
            name: format!(":{number}"),
            _server: server,
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("DISPLAY", &self.name)
            .env_remove("WAYLAND_DISPLAY");
        command
    }

    fn xdotool(&self, arguments: &[&str]) -> String {
        let output = self.command("xdotool").args(arguments).output();
        let said = output.expect("xdotool is installed").stdout;
        String::from_utf8(said).unwrap().trim().to_owned()
    }
}

struct App<'a> {
    process: Process,
    display: &'a Display,
}

impl<'a> App<'a> {
    fn start(home: &Path, display: &'a Display) -> Self {
        let folders = ["source", "target", "state"].map(|name| home.join(name));
        let mut app = display.command(env!("CARGO_BIN_EXE_holdfast-desktop"));
        let process = Process(app.args(folders).spawn().unwrap());
        Self { process, display }
    }

    /// Waits until the title shows this status, and gives the window.
    fn showing(&mut self, status: &str) -> String {
        let (pid, title, start) = (
            self.process.0.id().to_string(),
            format!("^Folder updater: {status}$"),
            Instant::now(),
        );
        loop {
            let window = self.display.xdotool(&[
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
            if let Some(exit) = self.process.0.try_wait().unwrap() {
                panic!("the app ended ({exit}) before it showed {status:?}");
            }
            assert!(
                start.elapsed() < Duration::from_secs(60),
                "the window never showed {status:?}"
            );
        }
    }

    fn click(&mut self, status: &str, button: &str) {
        let window = self.showing(status);
        // The title is set a frame before the buttons are drawn, and X has no event for a frame.
        self.display.xdotool(&[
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

    let display = Display::start();
    let mut app = App::start(home.path(), &display);
    app.click("Ready", LEFT);
    app.click(COUNTDOWN, RIGHT);
    for (button, ending, text) in [(RIGHT, "Undone", "old"), (LEFT, "Updated", "new")] {
        app.showing("Undone");
        assert_eq!(settled(), ("old".to_owned(), 1));
        app.click("Undone", LEFT);
        app.showing(COUNTDOWN);
        drop(app);
        assert_eq!(content(), "new");

        app = App::start(home.path(), &display);
        app.click("An update was cut short", button);
        app.showing(ending);
        assert_eq!(settled(), (text.to_owned(), 1));
    }
}
