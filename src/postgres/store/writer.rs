//! A thread that lets the requests of many threads share one commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::line::Line;
use super::link::{Failure, Fate};
use super::session::Sessions;
use super::unavailable;
use crate::clock::{self, Clock, SystemClock};
use crate::error::catch;
use crate::store::{StoreError, check_limit};
use crate::sync::{Condvar, Mutex, thread};

/// The most bytes in one request. PostgreSQL takes no message past 1 GiB.
const MOST_BYTES: usize = 256 << 20;
/// A commit takes no further request past this size, so that it stays well within the timeout.
pub(super) const SHARED_BYTES: usize = 4 << 20;
/// How long a request that nobody waits for waits for a commit to ride on.
const LINGER: Duration = Duration::from_millis(5);
/// The longest wait for the callers of the last commit to come back.
const LONGEST_GATHERING: Duration = Duration::from_millis(1);

pub(super) trait Request: Send + Sized + 'static {
    type Answer: Send;

    /// About how many bytes it sends.
    fn size(&self) -> usize;

    /// Commits the requests together, and answers for each.
    fn commit(line: &Line, requests: &[Self]) -> Result<Vec<Self::Answer>, Failure>;
}

type End<R> = Result<<R as Request>::Answer, StoreError>;
type Done<R> = Box<dyn FnOnce(End<R>) + Send>;

/// Commits requests in the order of their arrival. Dropping it finishes those that are left.
pub(super) struct Writer<R: Request>(Arc<Shared<R>>);

struct Shared<R: Request> {
    line: Line,
    inbox: Mutex<Inbox<R>>,
    arrived: Condvar,
}

struct Inbox<R: Request> {
    entries: VecDeque<Entry<R>>,
    /// How many of the entries someone waits for, and how many the writer is gathering.
    callers: usize,
    expected: usize,
    closed: bool,
    thread: Option<thread::JoinHandle<()>>,
}

struct Entry<R: Request> {
    request: R,
    done: Done<R>,
    size: usize,
    awaited: bool,
}

impl<R: Request> Writer<R> {
    pub fn new(sessions: &Arc<Sessions>) -> Self {
        Self(Arc::new(Shared {
            line: Line::new(sessions),
            inbox: Mutex::new(Inbox {
                entries: VecDeque::new(),
                callers: 0,
                expected: 0,
                closed: false,
                thread: None,
            }),
            arrived: Condvar::new(),
        }))
    }

    pub fn call(&self, request: R) -> End<R> {
        self.check_caller()?;
        self.start(request)()
    }

    /// Refuses to let a completion wait for the thread that it runs on.
    pub fn check_caller(&self) -> Result<(), StoreError> {
        match self.0.inbox.lock().thread.as_ref().is_some_and(is_current) {
            true => Err(unavailable(
                "a completion cannot wait for the PostgreSQL store; use `submit`, or another thread",
            )),
            false => Ok(()),
        }
    }

    /// Gives a closure that waits for the request's end.
    pub fn start(&self, request: R) -> impl FnOnce() -> End<R> {
        let (done, answer) = std::sync::mpsc::sync_channel(1);
        self.submit(request, Box::new(move |ended| drop(done.send(ended))));
        move || answer.recv().map_err(StoreError::other)?
    }

    pub fn submit(&self, request: R, done: Done<R>) {
        self.push(request, done, true);
    }

    /// Like `submit`, for a request that nobody waits for.
    pub fn defer(&self, request: R, done: Done<R>) {
        self.push(request, done, false);
    }

    /// Someone has begun to wait for the deferred requests.
    pub fn hurry(&self) {
        let mut inbox = self.0.inbox.lock();
        if let (0, Some(last)) = (inbox.callers, inbox.entries.back_mut()) {
            last.awaited = true;
            inbox.callers = 1;
            self.0.arrived.notify_one();
        }
    }

    fn push(&self, request: R, done: Done<R>, awaited: bool) {
        let size = request.size();
        if let Err(error) = check_limit("a batch", size, MOST_BYTES) {
            return done(Err(error));
        }
        let mut inbox = self.0.inbox.lock();
        if inbox.thread.is_none() {
            let shared = self.0.clone();
            match thread::spawn("holdfast-writer", move || shared.serve()) {
                Ok(thread) => inbox.thread = Some(thread),
                Err(error) => {
                    drop(inbox);
                    return done(Err(unavailable(error)));
                }
            }
        }
        inbox.entries.push_back(Entry {
            request,
            done,
            size,
            awaited,
        });
        inbox.callers += usize::from(awaited);
        let gathered = inbox.callers >= inbox.expected;
        drop(inbox);
        if gathered {
            self.0.arrived.notify_one();
        }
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
        if let Some(thread) = thread.filter(|thread| !is_current(thread)) {
            let _ = thread.join();
        }
    }
}

fn is_current(handle: &thread::JoinHandle<()>) -> bool {
    handle.thread().id() == thread::current().id()
}

impl<R: Request> Shared<R> {
    fn serve(&self) {
        let mut gather_until = Duration::ZERO;
        while let Some((requests, mut dones, callers)) = self.next_group(gather_until) {
            let (start, mut ends) = (SystemClock.monotonic(), Vec::new());
            let reached = self.commit(&requests, self.line.deadline(), &mut ends);
            let took = SystemClock.monotonic().saturating_sub(start);
            gather_until = clock::deadline(&SystemClock, (took / 2).min(LONGEST_GATHERING));

            let mut inbox = self.inbox.lock();
            inbox.expected = inbox.callers + callers;
            if let Err(error) = reached {
                // The server is away. Failing those that waited meanwhile bounds every wait.
                ends.resize_with(dones.len(), || Err(error.clone()));
                dones.extend(inbox.entries.drain(..).map(|entry| entry.done));
                inbox.callers = 0;
            }
            drop(inbox);
            ends.resize_with(dones.len(), || {
                Err(unavailable(
                    "nothing was written, because PostgreSQL cannot be reached",
                ))
            });
            for (done, end) in dones.into_iter().zip(ends) {
                let _ = catch(|| done(end));
            }
        }
    }

    /// Halves a group that the server refuses, until only the request at fault is left. Each
    /// refusal may have waited for a lock, so past the deadline a refused group fails whole.
    fn commit(
        &self,
        requests: &[R],
        deadline: Duration,
        ends: &mut Vec<End<R>>,
    ) -> Result<(), StoreError> {
        match R::commit(&self.line, requests) {
            Ok(answers) => ends.extend(answers.into_iter().map(Ok)),
            Err(failure) if failure.fate != Fate::Refused => return Err(failure.error),
            Err(failure) if requests.len() == 1 || SystemClock.monotonic() >= deadline => {
                ends.extend(requests.iter().map(|_| Err(failure.error.clone())));
            }
            Err(_) => {
                let (front, back) = requests.split_at(requests.len() / 2);
                self.commit(front, deadline, ends)?;
                self.commit(back, deadline, ends)?;
            }
        }
        Ok(())
    }

    /// The next requests, their completions, and how many of them someone waits for.
    ///
    /// The callers that a commit lets go are often straight back. Waiting a moment for them keeps
    /// them from settling into two groups that take turns. A lone caller never waits.
    fn next_group(&self, gather_until: Duration) -> Option<(Vec<R>, Vec<Done<R>>, usize)> {
        let mut inbox = self.inbox.lock();
        let gathering = gather_until.saturating_sub(SystemClock.monotonic());
        let short = |inbox: &mut Inbox<R>| inbox.callers < inbox.expected && !inbox.closed;
        self.arrived.wait_while_for(&mut inbox, short, gathering);
        inbox.expected = 0;
        let idle = |inbox: &mut Inbox<R>| inbox.entries.is_empty() && !inbox.closed;
        self.arrived.wait_while(&mut inbox, idle);
        let unhurried = |inbox: &mut Inbox<R>| inbox.callers == 0 && !inbox.closed;
        self.arrived.wait_while_for(&mut inbox, unhurried, LINGER);

        let (mut requests, mut dones, mut callers, mut size) = (Vec::new(), Vec::new(), 0, 0);
        while size < SHARED_BYTES
            && let Some(entry) = inbox.entries.pop_front()
        {
            size += entry.size;
            callers += usize::from(entry.awaited);
            requests.push(entry.request);
            dones.push(entry.done);
        }
        inbox.callers -= callers;
        (!requests.is_empty()).then_some((requests, dones, callers))
    }
}
