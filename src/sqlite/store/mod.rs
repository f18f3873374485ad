//! Runs and jobs in a SQLite file.

mod group;
mod tables;

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;

use rusqlite::{Connection, ErrorCode};

use super::Sqlite;
use super::session::failure;
use crate::fs::Lock;
use crate::store::{Claims, Completion, Key, Record, Store, StoreError, StoreErrorKind, Write};
use crate::unit_of_work::{Access, ConnectionSource, Database, DatabaseError, DatabaseErrorKind};
use group::{Batch, Committer};
pub(super) use tables::apply;

/// A [`Store`] in a SQLite file, in tables whose names start with `holdfast_`. Clones share it.
///
/// One process owns a store at a time. Writes from many threads share commits.
///
/// ```
/// use holdfast::sqlite::SqliteStore;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("state.db");
/// let store = SqliteStore::open(&path)?;
/// assert!(SqliteStore::open(&path).is_err());
/// assert!(SqliteStore::open_read_only(&path).is_ok());
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct SqliteStore(Arc<Shared>);

struct Shared {
    /// `None` if the store is read-only. It is dropped first, as its last commits need the database.
    owner: Option<Owner>,
    database: Sqlite,
    claims: Claims,
}

struct Owner {
    committer: Arc<Committer>,
    _lock: Lock,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.committer.close();
    }
}

impl SqliteStore {
    /// Opens or creates a file, and the store in it.
    pub fn open(source: impl Into<ConnectionSource>) -> Result<Self, StoreError> {
        Self::new(&Sqlite::open(source).map_err(store_error)?)
    }

    /// Opens or creates the store in a database that the app uses too. The store and the
    /// database's units take turns at writing.
    pub fn new(database: &Sqlite) -> Result<Self, StoreError> {
        let path = database.path();
        let lock_path = format!("{}-holdfast.lock", database.0.path);
        let lock = Lock::try_acquire(lock_path.as_ref())
            .map_err(|error| unavailable(format!("cannot lock {lock_path:?}: {error}")))?
            .ok_or_else(|| {
                unavailable(format!(
                    "the store in {path:?} is locked: it is open in another process, or \
                     elsewhere in this one; open it once and clone it"
                ))
            })?;
        let owner = Owner {
            committer: Committer::new(database),
            _lock: lock,
        };
        let store = Self::with(database.clone(), Some(owner));
        if !store.exists()? {
            create(database).map_err(store_error)?;
        }
        Ok(store)
    }

    /// Opens a store to look at it, even while its owner runs. It shows each commit as it happens,
    /// knows nothing of the owner's claims, and refuses every write.
    pub fn open_read_only(source: impl Into<ConnectionSource>) -> Result<Self, StoreError> {
        let mut settings = Sqlite::builder(source);
        settings.read_only = true;
        let store = Self::with(settings.open().map_err(store_error)?, None);
        match store.exists()? {
            true => Ok(store),
            false => Err(unavailable(format!(
                "{:?} holds no holdfast store",
                store.0.database.path()
            ))),
        }
    }

    fn with(database: Sqlite, owner: Option<Owner>) -> Self {
        Self(Arc::new(Shared {
            database,
            claims: Claims::default(),
            owner,
        }))
    }

    /// Whether the tables are there. Those of another version are an error.
    fn exists(&self) -> Result<bool, StoreError> {
        match self.query(tables::version)? {
            None => Ok(false),
            Some(tables::VERSION) => Ok(true),
            Some(version) => Err(unavailable(format!(
                "the store in {:?} has version {version}, and this holdfast reads version {}; upgrade the program",
                self.0.database.path(),
                tables::VERSION
            ))),
        }
    }

    fn query<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let database = &self.0.database;
        let found = query(&*database.reader().map_err(store_error)?);
        let doing = format_args!("cannot read the store in {:?}", database.path());
        found.map_err(|error| store_error(failure(doing, error)))
    }

    /// The committer, if these writes may go to it.
    fn admit(&self, writes: &[Write]) -> Result<&Arc<Committer>, StoreError> {
        writes.iter().try_for_each(Write::check_size)?;
        match &self.0.owner {
            Some(owner) => Ok(&owner.committer),
            None => Err(unavailable(format!(
                "the store in {:?} was opened read-only",
                self.0.database.path()
            ))),
        }
    }
}

impl Store for SqliteStore {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        self.query(|connection| tables::read(connection, key))
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        self.query(|connection| tables::list(connection, space))
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        self.query(tables::spaces)
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.admit(&writes)?.write(Batch {
            writes,
            lazy: false,
        })
    }

    fn claims(&self) -> &Claims {
        &self.0.claims
    }

    fn submit(&self, writes: Vec<Write>, done: Completion) {
        match self.admit(&writes) {
            Ok(committer) => committer.submit(
                Batch {
                    writes,
                    lazy: false,
                },
                done,
            ),
            Err(error) => {
                drop(writes);
                done(Err(error));
            }
        }
    }

    fn write_lazily(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.admit(&writes)?.write(Batch { writes, lazy: true })
    }

    fn unclaimed(&self, space: &str) -> Result<Vec<Key>, StoreError> {
        let mut keys = self.query(|connection| tables::keys(connection, space))?;
        keys.retain(|key| !self.0.claims.is_held(key));
        Ok(keys)
    }

    fn location(&self) -> Option<&str> {
        self.0.database.location()
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore")
            .field(&self.0.database.path())
            .finish()
    }
}

fn create(database: &Sqlite) -> Result<(), DatabaseError> {
    let connection = database.begin(Access::default())?;
    let doing = format_args!("cannot create a store in {:?}", database.path());
    tables::create(&connection).map_err(|error| failure(doing, error))?;
    database.commit(connection)
}

fn unavailable(message: String) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, message)
}

pub(super) fn store_error(error: DatabaseError) -> StoreError {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    let kind = match cause.and_then(rusqlite::Error::sqlite_error_code) {
        _ if error.kind() == DatabaseErrorKind::OutcomeUnknown => StoreErrorKind::Other,
        Some(ErrorCode::DiskFull) => StoreErrorKind::Full,
        Some(ErrorCode::TooBig) => StoreErrorKind::TooLarge,
        _ => StoreErrorKind::Unavailable,
    };
    StoreError::new(kind, error)
}
