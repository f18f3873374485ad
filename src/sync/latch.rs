//! A value that many threads wait for.

/// Opening it wakes every waiter in one call to the system, and none of them then needs a lock.
#[derive(Default)]
pub(crate) struct Latch<T>(std::sync::OnceLock<T>);

impl<T> Latch<T> {
    /// Only the first value counts.
    pub fn open(&self, value: T) {
        let _ = self.0.set(value);
    }

    pub fn wait(&self) -> &T {
        self.0.wait()
    }
}
