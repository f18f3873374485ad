//! A pool of connections to one PostgreSQL database.

mod connect;
mod units;

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

/// The driver, in the version that this library uses.
pub use postgres as driver;
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Client, NoTls, Socket};

use crate::sync::atomic::AtomicBool;
use crate::unit_of_work::pool::{Limits, Pool, Pooled, Reusable};
use crate::unit_of_work::{ConnectionSource, DatabaseError};
use connect::{Connector, Dial};

/// A pool of connections to one PostgreSQL database. Clones share it.
///
/// ```no_run
/// use holdfast::postgres::Postgres;
/// use holdfast::unit_of_work::{ConnectionSource, Isolation, UnitFactory};
///
/// let database = Postgres::connect(ConnectionSource::env("DATABASE_URL"))?;
/// let units = UnitFactory::new(database).isolation(Isolation::Serializable);
/// units.run(|unit| Ok(unit.execute("DELETE FROM carts WHERE id = $1", &[&7])?))?;
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Postgres(Arc<Shared>);

struct Shared {
    connector: Connector,
    pool: Pool<Session>,
    limits: Limits,
    has_markers: AtomicBool,
}

impl Postgres {
    /// Connects without TLS, with the defaults of [`builder`](Self::builder).
    pub fn connect(source: impl Into<ConnectionSource>) -> Result<Self, DatabaseError> {
        Self::builder(source).connect()
    }

    /// Starts from a connection string, in key-value or URL form.
    pub fn builder(source: impl Into<ConnectionSource>) -> PostgresBuilder {
        PostgresBuilder {
            source: source.into(),
            dial: Arc::new(|config| config.connect(NoTls)),
            limits: Limits::DEFAULT,
        }
    }

    /// A pooled connection outside any unit, for statements such as `VACUUM`.
    ///
    /// The server may have closed it while it was idle. Leave no transaction open on it.
    pub fn connection(&self) -> Result<PostgresConnection, DatabaseError> {
        let open = || {
            Ok(Session {
                client: self.dedicated()?,
                discard: false,
            })
        };
        self.0.pool.get(open).map(PostgresConnection)
    }

    /// A new connection that the pool neither counts nor takes back.
    pub(crate) fn dedicated(&self) -> Result<Client, DatabaseError> {
        self.0.connector.connect()
    }

    /// The longest wait for a connection.
    pub(crate) fn timeout(&self) -> Duration {
        self.0.limits.timeout
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres")
            .field("limits", &self.0.limits)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Postgres`].
#[derive(Clone)]
#[must_use]
pub struct PostgresBuilder {
    source: ConnectionSource,
    dial: Dial,
    limits: Limits,
}

impl PostgresBuilder {
    /// Connects through a TLS connector, such as that of `postgres-native-tls`.
    ///
    /// Put `sslmode=require` in the connection string too: the driver's default, `prefer`, goes on
    /// in plain text if the server offers no TLS.
    pub fn tls<T>(mut self, connector: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::TlsConnect: Send,
        T::Stream: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        self.dial = Arc::new(move |config| config.connect(connector.clone()));
        self
    }

    /// Sets the size of the pool. The default is 10. Connections open as they are needed.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.limits.connections = connections;
        self
    }

    /// Sets the longest wait for a free connection, for a new one, and for a commit in flight to
    /// be settled. The default is 10 seconds. It does not limit your statements.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// Opens the first connection, so that wrong settings show now.
    pub fn connect(self) -> Result<Postgres, DatabaseError> {
        let limits = self.limits.checked()?;
        let database = Postgres(Arc::new(Shared {
            connector: Connector::new(self.source, self.dial, limits.timeout),
            pool: Pool::new(limits),
            limits,
            has_markers: AtomicBool::new(false),
        }));
        database.connection()?;
        Ok(database)
    }
}

impl fmt::Debug for PostgresBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresBuilder")
            .field("source", &self.source)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// A connection from the pool of a [`Postgres`]. It derefs to the driver's [`Client`].
pub struct PostgresConnection(Pooled<Session>);

struct Session {
    client: Client,
    discard: bool,
}

impl Reusable for Session {
    fn is_reusable(&self) -> bool {
        !self.discard && !self.client.is_closed()
    }
}

impl Deref for PostgresConnection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0.client
    }
}

impl DerefMut for PostgresConnection {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.0.client
    }
}

impl fmt::Debug for PostgresConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresConnection").finish_non_exhaustive()
    }
}
