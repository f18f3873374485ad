//! Asking running code to stop.

use std::sync::{Arc, Weak};

use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, thread};

/// A flag that asks long work to stop. Clones share it, so it can be passed to other threads.
///
/// A thread cannot be killed, so work that may be cancelled, timed out or shut down polls this.
///
/// ```
/// let token = holdfast::StopToken::new();
/// let seen_elsewhere = token.clone();
/// token.stop();
/// assert!(seen_elsewhere.is_stopped());
/// ```
#[derive(Clone, Default)]
pub struct StopToken(Arc<Flag>);

#[derive(Default)]
struct Flag {
    stopped: AtomicBool,
    watchers: Mutex<Watchers>,
}

#[derive(Default)]
struct Watchers {
    threads: Vec<thread::Thread>,
    followers: Vec<Weak<Flag>>,
}

impl StopToken {
    /// A token that has not been stopped.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the work has been asked to stop.
    pub fn is_stopped(&self) -> bool {
        self.0.stopped.load(Ordering::SeqCst)
    }

    /// Asks the work to stop. This cannot be taken back.
    pub fn stop(&self) {
        self.0.stopped.store(true, Ordering::SeqCst);
        let Watchers { threads, followers } = std::mem::take(&mut *self.0.watchers.lock());
        threads.iter().for_each(thread::Thread::unpark);
        followers
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|flag| Self(flag).stop());
    }

    /// Blocks until the token is stopped.
    pub fn wait(&self) {
        self.park_while(|| {
            thread::park();
            true
        });
    }

    /// Sleeps for `timeout` of real time, or until the token is stopped. Returns whether it is.
    pub fn wait_timeout(&self, timeout: std::time::Duration) -> bool {
        !crate::clock::sleep(&crate::clock::SystemClock, timeout, self)
    }

    /// Stops this token whenever `leader` is stopped.
    pub(crate) fn follow(&self, leader: &Self) {
        {
            let followers = &mut leader.0.watchers.lock().followers;
            if followers.len() == followers.capacity() {
                followers.retain(|follower| follower.strong_count() > 0);
                followers.reserve(followers.len());
            }
            followers.push(Arc::downgrade(&self.0));
        }
        if leader.is_stopped() {
            self.stop();
        }
    }

    /// Calls `park` until it returns `false` or the token is stopped, which unparks the thread.
    pub(crate) fn park_while(&self, mut park: impl FnMut() -> bool) {
        let me = thread::current();
        self.0.watchers.lock().threads.push(me.clone());
        while !self.is_stopped() && park() {}
        self.0
            .watchers
            .lock()
            .threads
            .retain(|thread| thread.id() != me.id());
    }
}

impl std::fmt::Debug for StopToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StopToken")
            .field("stopped", &self.is_stopped())
            .finish()
    }
}
