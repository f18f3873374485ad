//! How a store fails.

use std::error::Error;
use std::sync::Arc;

use crate::BoxError;

/// Why a store call failed. It is cheap to clone, so every waiter on a shared sync can have it.
#[derive(Debug, Clone)]
pub struct StoreError {
    kind: StoreErrorKind,
    cause: Arc<dyn Error + Send + Sync>,
}

/// The sort of a [`StoreError`]. A write that fails with any kind but `Other` had no effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// There is no room. The store works again once there is.
    Full,
    /// A record or key is past its size limit.
    TooLarge,
    /// The write's claim is no longer good: someone else has the key.
    Lost,
    /// The store is closed, unreachable, or takes no writes since an earlier failure.
    Unavailable,
    /// Anything else. A write that fails this way may or may not have taken effect.
    Other,
}

impl StoreError {
    /// An error of this kind. `cause` gives the message.
    pub fn new(kind: StoreErrorKind, cause: impl Into<BoxError>) -> Self {
        Self {
            kind,
            cause: cause.into().into(),
        }
    }

    /// An error of kind [`Other`](StoreErrorKind::Other), for use with `map_err`.
    pub fn other(cause: impl Into<BoxError>) -> Self {
        Self::new(StoreErrorKind::Other, cause)
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// The store's own error, for downcasting.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl std::fmt::Display for StoreError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}
