//! Run ids and idempotency keys.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use uuid::Uuid;

/// Names a run: a UUID, unless the run has a key or the transaction its own creator of ids.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub(super) Arc<str>);

impl RunId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<T: Into<Arc<str>>> From<T> for RunId {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl AsRef<str> for RunId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Lets another system recognise a repeated request. It displays as a UUID.
///
/// It is the same across the retries and recoveries of one step, and the step's undo, check and
/// post see it too. A step gets a new one when it runs again after its undo, or after a `go_back`
/// over it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IdempotencyKey(Uuid);

impl IdempotencyKey {
    /// Stored runs depend on this formula.
    pub(super) fn new(nonce: Uuid, step: usize, generation: u32) -> Self {
        Self(Uuid::new_v5(
            &nonce,
            format!("{step}/{generation}").as_bytes(),
        ))
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A value that no other run has, whatever its id, and the run's place in this process's order.
pub(super) fn new_nonce() -> (Uuid, u64) {
    // One random draw for the process, stepped by an odd number, saves a system call for each run.
    const STRIDE: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    static START: LazyLock<u128> = LazyLock::new(|| Uuid::new_v4().as_u128());
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let bits = START.wrapping_add(STRIDE.wrapping_mul(count.into()));
    (
        uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid(),
        count,
    )
}
