//! A pool's queue, and when its threads start, sleep and end.
//!
//! A thread is *busy* (running tasks), *searching* (about to look at the queue) or *asleep*. The
//! invariant: while a task is queued, some thread is searching or every allowed thread is busy. So
//! whoever queues a task, and whoever stops searching, calls another searcher if that would not
//! hold. Threads are thus called one at a time, and a burst is often gone before a second arrives.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::queue::SegQueue;

use crate::error::catch;
use crate::executor::{Lobby, Task};
use crate::sync::atomic::{AtomicBool, Ordering, fence};
use crate::sync::{CORES, Condvar, Mutex, MutexGuard, SPIN, spin_until, thread};

/// A thread that runs this many tasks within a [`NAP`] is not being blocked by them.
const STREAK: u32 = 8;

/// How long a searcher holds back before it looks for another streak.
const NAP: Duration = Duration::from_micros(250);

/// What becomes of tasks when the pool has no thread and cannot start one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WithoutThreads {
    Refuse,
    RunOnCaller,
}

pub(super) struct Crew {
    pub name: String,
    pub lobby: Lobby,
    most: usize,
    idle_timeout: Duration,
    without_threads: WithoutThreads,
    tasks: SegQueue<Task>,
    /// A queued task would need a searcher called. It mirrors the roster, to be read without a lock.
    must_call: AtomicBool,
    /// Some thread has had a streak since a searcher last looked.
    streak: AtomicBool,
    roster: Mutex<Roster>,
    nap: Condvar,
}

type Locked<'a> = MutexGuard<'a, Roster>;

#[derive(Default)]
struct Roster {
    busy: usize,
    /// Includes a thread that has been called and is not yet running.
    searching: usize,
    /// The latest is called first, so that the threads that are not needed time out.
    asleep: Vec<Sleeper>,
    /// The last wait for work was so short that spinning would have been cheaper than sleeping.
    worth_spinning: bool,
    spinning: bool,
    closed: bool,
    /// The last thread failed to start, and that has been logged.
    starved: bool,
}

struct Sleeper {
    bell: Arc<Condvar>,
    idle_since: Instant,
}

impl Crew {
    pub fn new(
        name: &str,
        most: usize,
        idle_timeout: Duration,
        without_threads: WithoutThreads,
    ) -> Self {
        Self {
            name: name.to_owned(),
            lobby: Lobby::new(most),
            most,
            idle_timeout,
            without_threads,
            tasks: SegQueue::new(),
            must_call: AtomicBool::new(true),
            streak: AtomicBool::new(false),
            roster: Mutex::default(),
            nap: Condvar::new(),
        }
    }

    pub fn threads(&self) -> usize {
        self.roster.lock().threads()
    }

    #[inline]
    pub fn give(self: &Arc<Self>, task: Task) {
        self.tasks.push(task);
        // With the fence in `publish`: either this sees the flag, or its writer sees the task.
        fence(Ordering::SeqCst);
        if self.must_call.load(Ordering::Relaxed) {
            self.call_if_needed(self.roster.lock());
        }
    }

    pub fn close(&self) {
        let mut roster = self.roster.lock();
        roster.closed = true;
        for sleeper in &roster.asleep {
            sleeper.bell.notify_one();
        }
    }

    /// Mirrors the roster, and returns whether a searcher must be called now.
    fn publish(&self, roster: &Roster) -> bool {
        let must_call = roster.searching == 0 && roster.busy < self.most;
        self.must_call.store(must_call, Ordering::Relaxed);
        must_call && {
            fence(Ordering::SeqCst);
            !self.tasks.is_empty()
        }
    }

    fn call_if_needed(self: &Arc<Self>, mut roster: Locked<'_>) {
        if !self.publish(&roster) {
            return;
        }
        roster.searching += 1;
        self.publish(&roster);
        let Some(sleeper) = roster.asleep.pop() else {
            drop(roster);
            return self.start_thread();
        };
        roster.worth_spinning = sleeper.idle_since.elapsed() < SPIN;
        drop(roster);
        sleeper.bell.notify_one();
    }

    #[cold]
    fn start_thread(self: &Arc<Self>) {
        let crew = self.clone();
        let Err(error) = thread::spawn(&self.name, move || crew.serve()) else {
            return;
        };
        let mut roster = self.roster.lock();
        roster.searching -= 1;
        if !roster.asleep.is_empty() {
            return self.call_if_needed(roster);
        }
        // The next task tries again. Until then a thread that is awake will come to the queue.
        self.publish(&roster);
        let unserved = || (roster.threads() == 0).then(|| self.tasks.pop())?;
        let unserved: Vec<_> = std::iter::from_fn(unserved).collect();
        let logged = std::mem::replace(&mut roster.starved, true);
        drop(roster);
        if !logged {
            log::error!("pool {:?} cannot start a thread: {error}", self.name);
        }
        for task in unserved {
            match self.without_threads {
                WithoutThreads::Refuse => run(move || drop(task)),
                WithoutThreads::RunOnCaller => run(task),
            }
        }
    }

    /// A thread's life. It is counted as searching at the top of the loop.
    fn serve(self: Arc<Self>) {
        self.lobby.adopt_thread();
        let bell = Arc::new(Condvar::new());
        let mut roster = self.roster.lock();
        roster.starved = false;
        let mut idle_since = Instant::now();
        loop {
            self.hold_back(&mut roster);
            roster.searching -= 1;
            if let Some(task) = self.tasks.pop() {
                roster.busy += 1;
                self.call_if_needed(roster);
                self.work(task);
                idle_since = Instant::now();
                roster = self.roster.lock();
                roster.busy -= 1;
                roster.searching += 1;
                self.publish(&roster);
                self.spin(&mut roster);
            } else if self.publish(&roster) {
                roster.searching += 1;
                self.publish(&roster);
            } else if !self.sleep(&mut roster, &bell, idle_since) {
                return;
            }
        }
    }

    /// Runs tasks until the queue is empty.
    fn work(&self, first: Task) {
        run(first);
        let (mut count, mut last_look) = (0u32, None::<Instant>);
        while let Some(task) = self.tasks.pop() {
            if count % STREAK == 0 && !self.streak.load(Ordering::Relaxed) {
                let now = Instant::now();
                if last_look.replace(now).is_some_and(|then| now - then < NAP) {
                    self.streak.store(true, Ordering::Relaxed);
                }
            }
            count = count.wrapping_add(1);
            run(task);
        }
    }

    /// Keeps a searcher out while every core has a thread and the queue is racing past: one more
    /// would only take a core from another. Once tasks block, the streaks end, and so does this.
    fn hold_back(&self, roster: &mut Locked<'_>) {
        // A model execution must not depend on real time.
        while !cfg!(holdfast_shuttle)
            && roster.busy >= *CORES
            && !self.tasks.is_empty()
            && self.streak.swap(false, Ordering::Relaxed)
        {
            self.nap.wait_for(roster, NAP);
        }
    }

    /// Waits a moment for a task, on one thread at most, and only while that has been paying.
    fn spin(&self, roster: &mut Locked<'_>) {
        if roster.worth_spinning && !roster.spinning && !cfg!(holdfast_shuttle) {
            roster.spinning = true;
            let found = MutexGuard::unlocked(roster, || spin_until(|| !self.tasks.is_empty()));
            roster.spinning = false;
            roster.worth_spinning = found;
        }
    }

    /// Returns `true` when called to search, or `false` when it is time to end.
    fn sleep(&self, roster: &mut Locked<'_>, bell: &Arc<Condvar>, idle_since: Instant) -> bool {
        // The queue has run dry, so nobody has reason to hold back from the next task.
        self.streak.store(false, Ordering::Relaxed);
        self.nap.notify_one();
        roster.asleep.push(Sleeper {
            bell: bell.clone(),
            idle_since,
        });
        let is_me = |sleeper: &Sleeper| Arc::ptr_eq(&sleeper.bell, bell);
        let mut expired = false;
        while let Some(place) = roster.asleep.iter().rposition(is_me) {
            if expired || roster.closed {
                roster.asleep.remove(place);
                return false;
            }
            expired = bell.wait_for(roster, self.idle_timeout).timed_out();
        }
        true
    }
}

impl Roster {
    fn threads(&self) -> usize {
        self.busy + self.searching + self.asleep.len()
    }
}

/// A thread that died would stay on the roster.
fn run(task: impl FnOnce()) {
    let _ = catch(task);
}
