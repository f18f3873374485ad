//! A thread that lets the requests of many threads share one commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::line::Line;
use super::link::{Failure, Fate};
use super::session::Sessions;
use crate::error::catch;
use crate::store::{StoreError, StoreErrorKind, check_limit};
use crate::sync::{Condvar, Mutex, thread};

/// The most bytes in one request. PostgreSQL takes no message past 1 GiB.
const MOST_BYTES: usize = 256 << 20;
/// A commit takes no further request past this size, so that it stays well within the timeout.
const SHARED_BYTES: usize = 4 << 20;
/// How long a request that nobody waits for waits for a commit to ride on.
const LINGER: Duration = Duration::from_millis(5);

pub(super) trait Request: Send + Sized + 'static {
    type Answer: Send;

    /// About how many bytes it sends.
    fn size(&self) -> usize;

    /// Commits the requests together, and answers for each.
    fn commit(line: &Line, requests: &[Self]) -> Result<Vec<Self::Answer>, Failure>;
}

type Done<R> = Box<dyn FnOnce(Result<<R as Request>::Answer, StoreError>) + Send>;

/// Commits requests in the order of their arrival. Dropping it finishes those that are left.
pub(super) struct Writer<R: Request>(Arc<Shared<R>>);

struct Shared<R: Request> {
    line: Line,
    inbox: Mutex<Inbox<R>>,
    arrived: Condvar,
}

struct Inbox<R: Request> {
    requests: VecDeque<(R, Done<R>)>,
    awaited: bool,
    closed: bool,
    thread: Option<thread::JoinHandle<()>>,
}

impl<R: Request> Writer<R> {
    pub fn new(sessions: &Arc<Sessions>) -> Self {
        Self(Arc::new(Shared {
            line: Line::new(sessions),
            inbox: Mutex::new(Inbox {
                requests: VecDeque::new(),
                awaited: false,
                closed: false,
                thread: None,
            }),
            arrived: Condvar::new(),
        }))
    }

    pub fn call(&self, request: R) -> Result<R::Answer, StoreError> {
        let (done, answer) = crossbeam::channel::bounded(1);
        self.submit(request, Box::new(move |ended| drop(done.send(ended))));
        answer.recv().map_err(StoreError::other)?
    }

    pub fn submit(&self, request: R, done: Done<R>) {
        self.push(request, done, true);
    }

    /// Like `submit`, for a request that nobody waits for.
    pub fn defer(&self, request: R, done: Done<R>) {
        self.push(request, done, false);
    }

    fn push(&self, request: R, done: Done<R>, awaited: bool) {
        if let Err(error) = check_limit("a batch", request.size(), MOST_BYTES) {
            return done(Err(error));
        }
        let mut inbox = self.0.inbox.lock();
        if inbox.thread.is_none() {
            let shared = self.0.clone();
            match thread::spawn("holdfast-writer", move || shared.serve()) {
                Ok(thread) => inbox.thread = Some(thread),
                Err(error) => {
                    drop(inbox);
                    return done(Err(StoreError::new(StoreErrorKind::Unavailable, error)));
                }
            }
        }
        inbox.requests.push_back((request, done));
        inbox.awaited |= awaited;
        drop(inbox);
        self.0.arrived.notify_one();
    }
}

impl<R: Request> Drop for Writer<R> {
    fn drop(&mut self) {
        let mut inbox = self.0.inbox.lock();
        inbox.closed = true;
        let thread = inbox.thread.take();
        drop(inbox);
        self.0.arrived.notify_one();
        // A completion may hold the last handle to the store.
        if let Some(thread) = thread.filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
    }
}

impl<R: Request> Shared<R> {
    fn serve(&self) {
        while let Some((requests, dones)) = self.next_group() {
            let mut dones = dones.into_iter();
            let mut finish = |ended| {
                let done = dones.next().expect("each request has one completion");
                let _ = catch(|| done(ended));
            };
            if let Err(error) = self.commit(&requests, &mut finish) {
                // The server is away. Failing those that waited meanwhile bounds every wait.
                dones.for_each(|done| drop(catch(|| done(Err(error.clone())))));
                let waiting = std::mem::take(&mut self.inbox.lock().requests);
                let error = StoreError::new(StoreErrorKind::Unavailable, UNSENT);
                for (_, done) in waiting {
                    let _ = catch(|| done(Err(error.clone())));
                }
            }
        }
    }

    /// Halves a group that the server refuses, until only the request at fault is left.
    fn commit(
        &self,
        requests: &[R],
        finish: &mut impl FnMut(Result<R::Answer, StoreError>),
    ) -> Result<(), StoreError> {
        match R::commit(&self.line, requests) {
            Ok(answers) => answers.into_iter().map(Ok).for_each(finish),
            Err(failure) if failure.fate != Fate::Refused => return Err(failure.error),
            Err(failure) if requests.len() == 1 => finish(Err(failure.error)),
            Err(_) => {
                let (front, back) = requests.split_at(requests.len() / 2);
                self.commit(front, finish)?;
                self.commit(back, finish)?;
            }
        }
        Ok(())
    }

    fn next_group(&self) -> Option<(Vec<R>, Vec<Done<R>>)> {
        let mut inbox = self.inbox.lock();
        let idle = |inbox: &mut Inbox<R>| inbox.requests.is_empty() && !inbox.closed;
        self.arrived.wait_while(&mut inbox, idle);
        let unhurried = |inbox: &mut Inbox<R>| !inbox.awaited && !inbox.closed;
        self.arrived.wait_while_for(&mut inbox, unhurried, LINGER);
        let mut room = SHARED_BYTES;
        let fitting = inbox.requests.iter().take_while(|(request, _)| {
            let fits = room > 0;
            room = room.saturating_sub(request.size());
            fits
        });
        let count = fitting.count();
        inbox.awaited &= count < inbox.requests.len();
        (count > 0).then(|| inbox.requests.drain(..count).unzip())
    }
}

const UNSENT: &str = "nothing was written, because PostgreSQL cannot be reached";
