//! The sole right to write under a key.

use std::any::Any;
use std::sync::Arc;

use foldhash::HashSet;

use super::Key;
use crate::StopToken;
use crate::sync::Mutex;

/// The sole right to write under a key. It lasts until its last clone is dropped.
#[derive(Clone)]
pub struct Claim(Arc<Held<dyn Any + Send + Sync>>);

struct Held<T: ?Sized> {
    key: Key,
    lease: Option<Lease>,
    token: T,
}

struct Lease {
    lost: StopToken,
    in_time: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Claim {
    /// A claim that can be lost, such as a lease. The store stops `lost` when that happens.
    ///
    /// `in_time` tells, without I/O, whether the lease still runs: a process that was frozen may ask
    /// before the store's own threads have run. `token` is the store's own, a fencing number say. Its
    /// `Drop` gives the key up.
    pub fn leased(
        key: Key,
        lost: StopToken,
        in_time: impl Fn() -> bool + Send + Sync + 'static,
        token: impl Any + Send + Sync,
    ) -> Self {
        let in_time = Box::new(in_time);
        Self(Arc::new(Held {
            key,
            lease: Some(Lease { lost, in_time }),
            token,
        }))
    }

    /// The key that is held.
    pub fn key(&self) -> &Key {
        &self.0.key
    }

    /// The token given to [`leased`](Self::leased), if it is a `T`.
    pub fn token<T: Any>(&self) -> Option<&T> {
        self.0.token.downcast_ref()
    }

    /// Whether someone else may hold the key by now.
    pub fn is_lost(&self) -> bool {
        let over = |lease: &Lease| lease.lost.is_stopped() || !(lease.in_time)();
        self.0.lease.as_ref().is_some_and(over)
    }

    pub(crate) fn lost(&self) -> Option<&StopToken> {
        self.0.lease.as_ref().map(|lease| &lease.lost)
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claim").field(self.key()).finish()
    }
}

/// The keys that are held in this process. Clones share one set.
///
/// ```
/// use holdfast::store::{Claims, Key};
///
/// let (claims, key) = (Claims::default(), Key::new("run:checkout", "7"));
/// let claim = claims.take(&key);
/// assert!(claims.take(&key).is_none());
/// drop(claim);
/// assert!(claims.take(&key).is_some());
/// ```
#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<HashSet<Key>>>);

struct Release(Claims, Key);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Claims {
    /// Claims the key, unless it is held.
    pub fn take(&self, key: &Key) -> Option<Claim> {
        let free = self.0.lock().insert(key.clone());
        free.then(|| {
            let token = Release(self.clone(), key.clone());
            Claim(Arc::new(Held {
                key: key.clone(),
                lease: None,
                token,
            }))
        })
    }

    /// Whether the key is held just now.
    pub fn is_held(&self, key: &Key) -> bool {
        self.0.lock().contains(key)
    }
}

impl std::fmt::Debug for Claims {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Claims")
            .field("held", &self.0.lock().len())
            .finish()
    }
}
