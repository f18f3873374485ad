//! A throw-away PostgreSQL server on loopback, and a proxy that breaks connections to it.

#![allow(dead_code, reason = "each test binary uses a part of this module")]

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, LazyLock, Mutex};

use postgres::{Client, NoTls};

/// The password of the server's only user, `postgres`.
pub const PASSWORD: &str = "Tr0ub4dor";

/// Waits until its standard input closes, which it does however the test process ends.
const JANITOR: &str = r#"read _; "$0" -s -D "$1/data" -m immediate stop; rm -rf "$1""#;

/// A server with its own folder and port. Both are gone when it is dropped or the process ends.
pub struct Server {
    folder: PathBuf,
    port: u16,
    janitor: Child,
}

impl Server {
    /// One server for all the tests that do not stop it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::new);
        &SHARED
    }

    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("holdfast-pg").tempdir();
        let folder = folder.unwrap().keep();
        std::fs::write(folder.join("password"), PASSWORD).unwrap();
        #[cfg(unix)]
        for path in [&folder.join("password"), &folder] {
            std::os::unix::fs::chown(path, server_user(), server_user()).unwrap();
        }
        let janitor = command(Path::new("sh"), &folder)
            .args(["-c", JANITOR])
            .args([&program("pg_ctl"), &folder])
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self {
            folder,
            port: 0,
            janitor,
        };
        let init = "-D data -U postgres -A password --pwfile password -E UTF8 --locale C --no-sync";
        server.call("initdb", init.split(' ')).unwrap();
        // Below the ephemeral range, so that no client takes the port while the server is down.
        let started = (0..5).any(|_| {
            server.port = fastrand::u16(10_000..30_000);
            server.try_start().is_ok()
        });
        assert!(started, "PostgreSQL did not start:\n{}", server.log());
        server
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Creates an empty database, and gives its connection string.
    pub fn database(&self) -> String {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::SeqCst));
        let create = format!("CREATE DATABASE {name}");
        client(&self.url("postgres"))
            .batch_execute(&create)
            .unwrap();
        self.url(&name)
    }

    pub fn url(&self, database: &str) -> String {
        format!(
            "postgres://postgres:{PASSWORD}@127.0.0.1:{}/{database}",
            self.port
        )
    }

    /// Shuts down cleanly, ending every session.
    pub fn stop(&self) {
        self.call("pg_ctl", ["-D", "data", "-m", "fast", "stop"])
            .unwrap();
    }

    /// Stops without a checkpoint, so that the next start goes through crash recovery.
    pub fn crash(&self) {
        self.call("pg_ctl", ["-D", "data", "-m", "immediate", "stop"])
            .unwrap();
    }

    /// Starts again on the same port, and returns once connections are accepted.
    pub fn start(&self) {
        self.try_start()
            .unwrap_or_else(|error| panic!("{error}\n{}", self.log()));
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    fn try_start(&self) -> Result<(), String> {
        let options = format!(
            "-p {} -h 127.0.0.1 -c unix_socket_directories= -c max_connections=300",
            self.port
        );
        self.call(
            "pg_ctl",
            [
                "-D", "data", "-l", "log", "-t", "120", "-o", &options, "start",
            ],
        )
    }

    fn call<'a>(&self, name: &str, args: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
        let output = command(&program(name), &self.folder).args(args).output();
        let output = output.map_err(|error| format!("is PostgreSQL installed? {name}: {error}"))?;
        match output.status.success() {
            true => Ok(()),
            false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the janitor's standard input first.
        let _ = self.janitor.wait();
    }
}

/// A connection of the bare driver.
pub fn client(url: &str) -> Client {
    Client::connect(url, NoTls).unwrap()
}

/// One of PostgreSQL's programs: from Debian's newest version, or else from `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let programs = versions.map(|version| version.path().join("bin").join(name));
    programs
        .filter(|path| path.exists())
        .max()
        .unwrap_or_else(|| name.into())
}

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
#[cfg(unix)]
fn server_user() -> Option<u32> {
    use std::os::unix::fs::MetadataExt;
    let me = tempfile::tempfile().unwrap().metadata().unwrap().uid();
    (me == 0).then_some(65534)
}

fn command(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    #[cfg(unix)]
    {
        use std::os::unix::process::CommandExt;
        // Ctrl-C must not reach the janitor.
        command.process_group(0);
        if let Some(user) = server_user() {
            command.uid(user).gid(user);
        }
    }
    command
}

/// Stands between clients and a [`Server`].
pub struct Proxy {
    port: u16,
    server_port: u16,
    state: Arc<ProxyState>,
}

#[derive(Default)]
struct ProxyState {
    sockets: Mutex<Vec<TcpStream>>,
    refusing: AtomicBool,
    closed: AtomicBool,
    stalled: Mutex<bool>,
    resumed: Condvar,
    trap: Mutex<Option<(&'static str, Sender<Intercepted>)>>,
}

/// A request whose client has been cut off. The server has not seen it, and still has the session.
/// Dropping it loses the request and ends the session.
pub struct Intercepted {
    request: Vec<u8>,
    server: TcpStream,
}

impl Intercepted {
    /// Lets the request reach the server after all.
    pub fn deliver(mut self) {
        self.server.write_all(&self.request).unwrap();
    }
}

impl Drop for Intercepted {
    fn drop(&mut self) {
        let _ = self.server.shutdown(Shutdown::Write);
    }
}

impl Proxy {
    pub fn new(server: &Server) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            server_port: server.port,
            state: Arc::default(),
        };
        let (state, server_port) = (proxy.state.clone(), server.port);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if state.closed.load(Ordering::SeqCst) {
                    return;
                }
                if !state.refusing.load(Ordering::SeqCst) {
                    let _ = state.join(client, server_port);
                }
            }
        });
        proxy
    }

    /// One of the server's connection strings, rerouted through this proxy.
    pub fn url(&self, direct: &str) -> String {
        direct.replace(
            &format!(":{}/", self.server_port),
            &format!(":{}/", self.port),
        )
    }

    /// Closes every open connection, at both ends.
    pub fn cut(&self) {
        for socket in self.state.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// While set, new connections are closed at once.
    pub fn refuse(&self, refusing: bool) {
        self.state.refusing.store(refusing, Ordering::SeqCst);
    }

    /// While set, connections stay open and no byte gets through.
    pub fn stall(&self, stalled: bool) {
        *self.state.stalled.lock().unwrap() = stalled;
        self.state.resumed.notify_all();
    }

    /// Holds back the next request that contains `text`, and cuts its client off.
    pub fn intercept(&self, text: &'static str) -> Receiver<Intercepted> {
        let (caught, requests) = channel();
        *self.state.trap.lock().unwrap() = Some((text, caught));
        requests
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, Ordering::SeqCst);
        self.cut();
        self.stall(false);
        let _wakes_the_listener = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl ProxyState {
    fn join(self: &Arc<Self>, client: TcpStream, server_port: u16) -> std::io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
        for (from, to, requests) in [(&client, &server, true), (&server, &client, false)] {
            from.set_nodelay(true)?;
            self.sockets.lock().unwrap().push(from.try_clone()?);
            let (state, from, to) = (self.clone(), from.try_clone()?, to.try_clone()?);
            std::thread::spawn(move || state.forward(from, to, requests));
        }
        Ok(())
    }

    fn forward(&self, mut from: TcpStream, mut to: TcpStream, requests: bool) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            drop(
                self.resumed
                    .wait_while(self.stalled.lock().unwrap(), |stalled| *stalled),
            );
            let sprung = self.trap.lock().unwrap().take_if(|(text, _)| {
                requests
                    && bytes
                        .windows(text.len())
                        .any(|part| part == text.as_bytes())
            });
            if let Some((_, caught)) = sprung {
                let _ = from.shutdown(Shutdown::Both);
                let _ = caught.send(Intercepted {
                    request: bytes.to_vec(),
                    server: to,
                });
                return;
            }
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}
