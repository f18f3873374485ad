//! How a database fails.

use std::fmt;

use crate::BoxError;
use crate::error::describe;

/// Why a database could not be reached, or a unit could not begin or end.
///
/// The message names the cause and never holds a password. [`source`](std::error::Error::source) gives the
/// driver's own error, if there is one.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DatabaseError {
    kind: DatabaseErrorKind,
    message: String,
    source: Option<BoxError>,
}

/// The sort of a [`DatabaseError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DatabaseErrorKind {
    /// The settings, the connection string or the credentials are missing or wrong.
    Configuration,
    /// The database cannot be reached, or no connection or lock became free in time.
    Unavailable,
    /// A serialization failure or a deadlock. Nothing was committed, and a new unit may succeed.
    Conflict,
    /// The database had already given up the unit's work, after a statement failed.
    RolledBack,
    /// The commit was sent and no answer came. It may have happened, so do not simply try again.
    OutcomeUnknown,
    /// Anything else. A commit that fails this way did not happen.
    Other,
}

impl DatabaseError {
    /// An error of this kind.
    pub fn new(kind: DatabaseErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    /// An error of this kind whose message is `doing`, followed by those of `cause` and its sources.
    pub fn caused(
        kind: DatabaseErrorKind,
        doing: impl fmt::Display,
        cause: impl Into<BoxError>,
    ) -> Self {
        let cause = cause.into();
        let message = format!("{doing}: {}", describe(&*cause));
        Self {
            kind,
            message,
            source: Some(cause),
        }
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> DatabaseErrorKind {
        self.kind
    }

    pub(crate) fn configuration(message: impl Into<String>) -> Self {
        Self::new(DatabaseErrorKind::Configuration, message)
    }
}
