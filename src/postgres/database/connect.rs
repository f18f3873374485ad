//! From a connection string to a session, within a timeout and with no password in an error.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use postgres::config::Host;
use postgres::{Client, Config};

use crate::sync::thread;
use crate::unit_of_work::{ConnectionSource, DatabaseError, DatabaseErrorKind};

/// Connects through the user's TLS connector, whose type it hides.
pub(super) type Dial = Arc<dyn Fn(&Config) -> Result<Client, postgres::Error> + Send + Sync>;

/// The most connection attempts that may be under way, counting those that nobody waits for.
const MOST_ATTEMPTS: usize = 256;

pub(super) struct Connector {
    source: ConnectionSource,
    dial: Dial,
    timeout: Duration,
    /// Each attempt holds a clone.
    attempts: Arc<()>,
}

impl Connector {
    pub fn new(source: ConnectionSource, dial: Dial, timeout: Duration) -> Self {
        Self {
            source,
            dial,
            timeout,
            attempts: Arc::default(),
        }
    }

    pub fn connect(&self) -> Result<Client, DatabaseError> {
        let mut config = parse(self.source.resolve()?.trim())?;
        self.fill_defaults(&mut config);
        let doing = format!("cannot connect to PostgreSQL at {}", address(&config));
        let unavailable =
            |cause| DatabaseError::caused(DatabaseErrorKind::Unavailable, &doing, cause);
        if Arc::strong_count(&self.attempts) > MOST_ATTEMPTS {
            return Err(unavailable(format!(
                "{MOST_ATTEMPTS} earlier attempts still have no answer"
            )));
        }
        // The driver's own timeout covers neither the name lookup nor the handshake.
        let (dial, attempt) = (self.dial.clone(), self.attempts.clone());
        let (answer, answered) = crossbeam::channel::bounded(1);
        thread::spawn("holdfast-connect", move || {
            let _ = answer.send(dial(&config));
            drop(attempt);
        })
        .map_err(|error| unavailable(error.to_string()))?;
        match answered.recv_timeout(self.timeout) {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(error)) => Err(DatabaseError::caused(
                kind_of_refusal(&error),
                &doing,
                error,
            )),
            Err(error) if error.is_timeout() => {
                Err(unavailable(format!("no answer within {:?}", self.timeout)))
            }
            Err(_) => Err(unavailable(
                "the driver or the TLS connector panicked".to_owned(),
            )),
        }
    }

    /// Without these, a server that vanishes is noticed after hours.
    fn fill_defaults(&self, config: &mut Config) {
        if config.get_connect_timeout().is_none() {
            // Each host gets a share, so that a dead one leaves time for the next.
            let hosts = config.get_hosts().len().max(config.get_hostaddrs().len());
            config.connect_timeout(self.timeout / u32::try_from(hosts.max(1)).unwrap_or(u32::MAX));
        }
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(Duration::from_secs(20));
        }
        if config.get_keepalives_interval().is_none() {
            config.keepalives_interval(Duration::from_secs(5));
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(60));
        }
        // The driver would log notices, which can hold users' data.
        config.notice_callback(drop);
    }
}

fn kind_of_refusal(error: &postgres::Error) -> DatabaseErrorKind {
    let lasting = match error.code() {
        // Invalid authorization, no such database, or no right to connect.
        Some(state) => ["28", "3D", "42"]
            .iter()
            .any(|class| state.code().starts_with(class)),
        None => {
            !error.is_closed()
                && !error
                    .source()
                    .is_some_and(|cause| cause.is::<std::io::Error>())
        }
    };
    if lasting {
        DatabaseErrorKind::Configuration
    } else {
        DatabaseErrorKind::Unavailable
    }
}

/// Also refuses the mistakes that would move a password into a part that errors show.
fn parse(text: &str) -> Result<Config, DatabaseError> {
    let refuse = |why: &str| {
        DatabaseError::configuration(format!(
            "the PostgreSQL connection string is not valid: {why}; it should look like \
             \"host=localhost user=app dbname=shop\" or \"postgres://app@localhost/shop\""
        ))
    };
    // The driver takes all that follows a URL's first @ for the host and the rest.
    let misplaced =
        |(before, after): (&str, &str)| before.contains("password=") || after.contains('@');
    if text.starts_with("postgres") && text.split_once('@').is_some_and(misplaced) {
        return Err(refuse(
            "it has an @ in a name or a password, so write that as %40",
        ));
    }
    let config: Config = text
        .parse()
        .map_err(|error| refuse(&explain(&error, text)))?;
    let names = [config.get_user(), config.get_dbname(), config.get_options()];
    let shown = format!("{} {names:?}", address(&config));
    if shown.to_lowercase().contains("password=") {
        return Err(refuse(
            "another value runs into the password; separate values with spaces, and leave none empty",
        ));
    }
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(refuse("it names no host"));
    }
    Ok(config)
}

/// The driver's reason, without the piece of the string that it quotes if that may be secret.
fn explain(error: &postgres::Error, text: &str) -> String {
    let reason = error.source().unwrap_or(error).to_string();
    let text = text.to_lowercase();
    let secret = ["pass", "pwd", "@"].iter().any(|sign| text.contains(sign));
    let harmless = ["invalid value for option", "unknown option `ssl"];
    if !secret || harmless.iter().any(|start| reason.starts_with(start)) {
        return reason;
    }
    let words = reason
        .split(['`', ':'])
        .next()
        .unwrap_or_default()
        .trim_end();
    format!("{words} (not shown, as it may be part of a password)")
}

fn address(config: &Config) -> String {
    let names = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.escape_debug().to_string(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    });
    let hosts = names.chain(config.get_hostaddrs().iter().map(ToString::to_string));
    let ports = config.get_ports();
    let port = |index| ports.get(index).or(ports.first()).unwrap_or(&5432);
    let hosts = hosts
        .enumerate()
        .map(|(index, host)| format!("{host}:{}", port(index)));
    hosts.collect::<Vec<_>>().join(", ")
}
