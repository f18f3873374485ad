//! The one place for threads and locks, so that a model checker can stand in for them.

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
pub(crate) use std::sync::atomic;
pub(crate) use std::thread_local;

pub(crate) mod thread {
    pub(crate) use std::thread::{JoinHandle, Thread, current, park, park_timeout};

    /// Starts a named thread.
    pub(crate) fn spawn<T: Send + 'static>(
        name: &str,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> std::io::Result<JoinHandle<T>> {
        // `Builder::name` panics on a NUL, and names may come from users.
        let name = name.replace('\0', " ");
        std::thread::Builder::new().name(name).spawn(body)
    }
}
