//! The one writing connection, lent first come, first served.
//!
//! SQLite's own wait for the write lock polls, and r2d2 lets newcomers jump the queue. With either,
//! a loop of units could keep the store from ever writing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::session::Session;
use crate::sync::{Mutex, MutexGuard, thread};
use crate::unit_of_work::pool::Reusable;

#[derive(Clone, Default)]
pub(super) struct Writer(Arc<Mutex<Line>>);

#[derive(Default)]
struct Line {
    lent: bool,
    session: Option<Session>,
    waiting: VecDeque<thread::Thread>,
}

/// The right to write, with the connection unless a new one has to be opened.
pub(super) struct Turn {
    writer: Writer,
    pub session: Option<Session>,
}

impl Writer {
    /// `None` if the turn did not come in time.
    pub fn turn(&self, timeout: Duration) -> Option<Turn> {
        let mut line = self.0.lock();
        if line.lent || !line.waiting.is_empty() {
            let (me, start) = (thread::current().id(), Instant::now());
            line.waiting.push_back(thread::current());
            while line.lent || line.waiting[0].id() != me {
                let Some(left) = timeout.checked_sub(start.elapsed()) else {
                    line.waiting.retain(|thread| thread.id() != me);
                    return None;
                };
                MutexGuard::unlocked(&mut line, || thread::park_timeout(left));
            }
            line.waiting.pop_front();
        }
        line.lent = true;
        Some(Turn {
            writer: self.clone(),
            session: line.session.take(),
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let session = self.session.take().filter(Session::is_reusable);
        let mut line = self.writer.0.lock();
        (line.lent, line.session) = (false, session);
        if let Some(next) = line.waiting.front() {
            next.unpark();
        }
    }
}
