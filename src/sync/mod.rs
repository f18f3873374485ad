//! The one place for threads and locks, so that a model checker can stand in for them.
//!
//! Under `--cfg holdfast_shuttle` everything here is shuttle's, and `tests/interleavings` explores
//! the real code. A timed wait then ends only when it is woken, unless its time is zero.

#[cfg(not(holdfast_shuttle))]
mod latch;
#[cfg(holdfast_shuttle)]
mod model;
mod spin;

#[cfg(not(holdfast_shuttle))]
pub(crate) use latch::Latch;
#[cfg(not(holdfast_shuttle))]
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
#[cfg(not(holdfast_shuttle))]
use std as platform;

#[cfg(holdfast_shuttle)]
pub(crate) use model::{Condvar, Latch, Mutex, MutexGuard};
#[cfg(holdfast_shuttle)]
use shuttle as platform;

pub(crate) use platform::sync::atomic;
pub(crate) use platform::thread_local;
pub(crate) use spin::{SPIN, spin_until};

/// How many threads can run at once.
pub(crate) static CORES: std::sync::LazyLock<usize> =
    std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// A `&'static` to a value that is made at first use. Each model execution gets a fresh one.
macro_rules! process_wide {
    ($type:ty = $value:expr) => {{
        #[cfg(not(holdfast_shuttle))]
        static VALUE: std::sync::LazyLock<$type> = std::sync::LazyLock::new(|| $value);
        #[cfg(holdfast_shuttle)]
        shuttle::lazy_static! { static ref VALUE: $type = $value; }
        &*VALUE
    }};
}
pub(crate) use process_wide;

pub(crate) mod thread {
    use super::platform::thread::Builder;
    pub(crate) use super::platform::thread::{
        JoinHandle, Thread, ThreadId, current, park, park_timeout, yield_now,
    };

    /// Starts a named thread.
    pub(crate) fn spawn<T: Send + 'static>(
        name: &str,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> std::io::Result<JoinHandle<T>> {
        // `Builder::name` panics on a NUL, and names may come from users.
        let name = name.replace('\0', " ");
        Builder::new().name(name).spawn(body)
    }
}
