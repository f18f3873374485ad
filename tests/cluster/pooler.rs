//! Behind PgBouncer in transaction mode, where no session state and no notification survives.

use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use holdfast::postgres::driver::{Client, NoTls};
use holdfast::scheduler::{JobState, Kind, Scheduler};
use holdfast::testing::check_durable_store;

use crate::common::{PATIENCE, next};
use crate::server::{PASSWORD, Server, client};
use crate::support::*;

/// Runs its arguments until its standard input closes, which it does however the test ends.
const SUPERVISOR: &str = r#"PATH=$PATH:/usr/sbin; pgbouncer "$@" & read _; kill $!; wait"#;

/// Gives each transaction the next of three connections to an empty database.
struct Pooler {
    url: String,
    supervisor: std::process::Child,
    _folder: tempfile::TempDir,
}

impl Pooler {
    fn start() -> Self {
        let server = Server::shared().port();
        // Below the ephemeral range, so that no client takes it before the pooler does.
        let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
        let mut ports = std::iter::repeat_with(|| fastrand::u16(30_000..32_000));
        let port = ports.find(is_free).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let settings = folder.path().join("pgbouncer.ini");
        let as_root = std::os::unix::fs::MetadataExt::uid(&folder.path().metadata().unwrap()) == 0;
        let text = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={server} user=postgres password={PASSWORD}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = any\n\
             pool_mode = transaction\n\
             default_pool_size = 3\n\
             min_pool_size = 3\n\
             server_round_robin = 1\n"
        );
        std::fs::write(&settings, text).unwrap();
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh", "--quiet"])
            .args(as_root.then_some("--user=nobody"))
            .arg(settings)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let url = database().replace(&format!(":{server}/"), &format!(":{port}/"));
        until("PgBouncer, which must be installed, answers", || {
            Client::connect(&url, NoTls).is_ok()
        });
        Self {
            url,
            supervisor,
            _folder: folder,
        }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.supervisor.wait();
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_store_keeps_the_contract_behind_a_transaction_pooler() {
    let pooler = Pooler::start();
    check_durable_store(|| open(&pooler.url));
    // PgBouncer sets the encoding itself, and each transaction starts at the default isolation.
    let changed = "SELECT name || ' = ' || setting FROM pg_settings
        WHERE source = 'session' AND name NOT IN ('client_encoding', 'transaction_isolation')";
    for _each_server_connection in 0..3 {
        let changed = client(&pooler.url).query_typed(changed, &[]).unwrap();
        let changed: Vec<&str> = changed.iter().map(|row| row.get(0)).collect();
        assert_eq!(changed, [""; 0], "settings outlasted their transaction");
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn polling_alone_carries_jobs_cancels_and_waiting_whether_or_not_notifications_are_tried() {
    const WAIT: Kind<bool> = Kind::new("wait");
    for notifications in [false, true] {
        let pooler = Pooler::start();
        let store = builder(&pooler.url).notifications(notifications);
        let store = store.poll_interval(Duration::from_millis(50));
        let scheduler = || Scheduler::builder().store(store.clone().open().unwrap());
        let (started, starts) = channel();
        let worker = scheduler().handle(&WAIT, move |until_cancelled, cx| {
            started.send(()).unwrap();
            match until_cancelled && cx.stop_token().wait_timeout(PATIENCE) {
                true => Err("stopped".into()),
                false => Ok(()),
            }
        });
        let (_worker, producer) = (worker.build().unwrap(), scheduler().build().unwrap());
        for (cancel, ending) in
            [(false, JobState::Succeeded), (true, JobState::Cancelled)].repeat(3)
        {
            let job = producer.durable(&WAIT, &cancel).schedule().unwrap();
            next(&starts);
            if cancel {
                job.cancel().unwrap();
            }
            assert_eq!(job.wait_timeout(PATIENCE).unwrap(), Some(ending));
        }
    }
}
