//! The connections to one SQLite file.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::session::{Session, failure};
use super::writer::{Turn, Writer};
use crate::clock::SystemClock;
use crate::retry::Verdict;
use crate::sync::atomic::AtomicBool;
use crate::unit_of_work::pool::{Limits, Pool, Pooled};
use crate::unit_of_work::{ConnectionSource, DatabaseError, DatabaseErrorKind};
use crate::{Retry, fs};

type SetUp = Arc<dyn Fn(&mut Connection) -> rusqlite::Result<()> + Send + Sync>;

/// The connections to one SQLite file: one that writes, and a pool that reads. Clones share them.
///
/// The file is put in WAL mode, commits are synced to disk, and foreign keys are enforced. A unit
/// that may write takes the write lock as it begins, and such units take turns.
///
/// ```
/// use holdfast::{UnitFactory, sqlite::Sqlite};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// let units = UnitFactory::new(Sqlite::open(path)?);
/// let unit = units.begin()?;
/// unit.execute("CREATE TABLE orders (item TEXT)", [])?;
/// unit.commit()?;
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Sqlite(pub(super) Arc<Shared>);

pub(super) struct Shared {
    /// Absolute, with links resolved, so that it tells one database from another.
    pub path: String,
    pub has_markers: AtomicBool,
    settings: SqliteBuilder,
    readers: Pool<Session>,
    writer: Writer,
}

impl Sqlite {
    /// Opens or creates the file, with the defaults of [`builder`](Self::builder).
    pub fn open(source: impl Into<ConnectionSource>) -> Result<Self, DatabaseError> {
        Self::builder(source).open()
    }

    /// Starts from a connection string, which for SQLite is the path of a file.
    pub fn builder(source: impl Into<ConnectionSource>) -> SqliteBuilder {
        SqliteBuilder {
            source: source.into(),
            limits: Limits::DEFAULT,
            set_up: None,
            read_only: false,
        }
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        Path::new(&self.0.path)
    }

    pub(super) fn reader(&self) -> Result<SqliteConnection, DatabaseError> {
        let open = || {
            self.0
                .settings
                .connect(&self.0.path, true)
                .map(Session::new)
        };
        Ok(SqliteConnection(Lent::Reader(self.0.readers.get(open)?)))
    }

    pub(super) fn writer(&self) -> Result<SqliteConnection, DatabaseError> {
        let Shared {
            path,
            settings,
            writer,
            ..
        } = &*self.0;
        let timeout = settings.limits.timeout;
        let mut turn = writer.turn(timeout).ok_or_else(|| {
            let message = format!(
                "the write lock of {path:?} stayed taken for {timeout:?}; SQLite has one writer, \
                 so a unit must end before another begins or a store in the same file writes"
            );
            DatabaseError::new(DatabaseErrorKind::Unavailable, message)
        })?;
        if turn.session.is_none() {
            turn.session = Some(Session::new(settings.connect(path, false)?));
        }
        Ok(SqliteConnection(Lent::Writer(turn)))
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sqlite").field(&self.0.path).finish()
    }
}

/// The settings of a [`Sqlite`].
#[derive(Clone)]
#[must_use]
pub struct SqliteBuilder {
    source: ConnectionSource,
    limits: Limits,
    set_up: Option<SetUp>,
    pub(super) read_only: bool,
}

impl SqliteBuilder {
    /// Sets how many connections may read at once, beside the one that writes. The default is 10.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.limits.connections = connections;
        self
    }

    /// Sets the longest wait for a connection, and for another process's lock. The default is 10
    /// seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// Calls `set_up` on each new connection, outside any transaction and after the library's own
    /// settings: for pragmas, functions and collations. The commit and rollback hooks are the library's.
    pub fn on_connect(
        mut self,
        set_up: impl Fn(&mut Connection) -> rusqlite::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.set_up = Some(Arc::new(set_up));
        self
    }

    /// Opens the file, and creates it if its folder exists.
    pub fn open(mut self) -> Result<Sqlite, DatabaseError> {
        self.limits = self.limits.checked()?;
        let given = self.source.resolve()?;
        check_path(&given)?;
        let first = self.connect(&given, self.read_only)?;
        let path = fs::canonicalize(Path::new(&given)).map_err(|error| {
            let doing = format_args!("cannot find the SQLite database {given:?}");
            DatabaseError::caused(DatabaseErrorKind::Configuration, doing, error)
        })?;
        let writer = Writer::default();
        if let Some(mut turn) = writer.turn(Duration::ZERO) {
            turn.session = Some(Session::new(first));
        }
        Ok(Sqlite(Arc::new(Shared {
            path: ConnectionSource::from(path).resolve()?,
            has_markers: AtomicBool::new(false),
            readers: Pool::new(self.limits),
            settings: self,
            writer,
        })))
    }

    fn connect(&self, path: &str, only_reads: bool) -> Result<Connection, DatabaseError> {
        let access = match (self.read_only, only_reads) {
            (true, _) => OpenFlags::SQLITE_OPEN_READ_ONLY,
            (false, true) => OpenFlags::SQLITE_OPEN_READ_WRITE,
            (false, false) => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        };
        let opened = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX);
        let ready = opened.and_then(|mut connection| {
            connection.busy_timeout(self.limits.timeout)?;
            connection.set_prepared_statement_cache_capacity(64);
            if !only_reads {
                self.use_wal(&connection)?;
            }
            connection.execute_batch(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON",
            )?;
            if let Some(set_up) = &self.set_up {
                set_up(&mut connection)?;
            }
            connection.pragma_update(None, "query_only", only_reads)?;
            Ok(connection)
        });
        ready.map_err(|error| {
            failure(
                format_args!("cannot open the SQLite database {path:?}"),
                error,
            )
        })
    }

    /// When two processes switch a new file at once, one is told "busy" without any wait.
    fn use_wal(&self, connection: &Connection) -> rusqlite::Result<()> {
        let start = std::time::Instant::now();
        Retry::forever()
            .backoff(Duration::from_millis(1), Duration::from_millis(50))
            .run_with(
                &SystemClock,
                || connection.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(())),
                |error| match error.sqlite_error_code() {
                    Some(ErrorCode::DatabaseBusy) if start.elapsed() < self.limits.timeout => {
                        Verdict::Transient
                    }
                    _ => Verdict::Permanent,
                },
            )
    }
}

/// Refuses what SQLite would take for the name of a new file, or for no file. It may hold a password.
fn check_path(path: &str) -> Result<(), DatabaseError> {
    let lower = path.to_lowercase();
    let signs = ["://", "password=", "data source=", "host=", "dbname="];
    let why = if path == ":memory:" {
        "connections cannot share \":memory:\", so use a temporary file"
    } else if lower.starts_with("file:") || signs.iter().any(|sign| lower.contains(sign)) {
        "this one is a URL or a list of settings"
    } else if path.trim() != path {
        "this one starts or ends with white space"
    } else {
        return Ok(());
    };
    let message =
        format!("a SQLite connection string is the path of a file, such as \"shop.db\"; {why}");
    Err(DatabaseError::configuration(message))
}

impl fmt::Debug for SqliteBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteBuilder")
            .field("source", &self.source)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

/// A connection that a [`Sqlite`] has lent to a unit. It derefs to the driver's [`Connection`].
pub struct SqliteConnection(Lent);

enum Lent {
    Reader(Pooled<Session>),
    Writer(Turn),
}

impl SqliteConnection {
    pub(super) fn session(&self) -> &Session {
        match &self.0 {
            Lent::Reader(session) => session,
            Lent::Writer(turn) => turn
                .session
                .as_ref()
                .expect("a turn is filled before it is lent"),
        }
    }
}

impl Deref for SqliteConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.session().connection
    }
}

impl fmt::Debug for SqliteConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteConnection").finish_non_exhaustive()
    }
}
