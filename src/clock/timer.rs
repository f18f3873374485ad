//! Many waits on one thread, which exists only while something waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Clock;
use crate::sync::{Mutex, thread};

type Ring = Box<dyn FnOnce() + Send>;

/// Calls closures at monotonic deadlines. They share a thread, so each must be quick.
#[derive(Clone)]
pub(crate) struct Timer(Arc<Shared>);

struct Shared {
    clock: Arc<dyn Clock>,
    alarms: Mutex<Alarms>,
}

#[derive(Default)]
struct Alarms {
    due: BTreeMap<Alarm, Ring>,
    issued: u64,
    /// The thread, and the deadline that it sleeps until.
    thread: Option<(thread::Thread, Duration)>,
}

/// Names one wait, to take it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alarm(Duration, u64);

impl Timer {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self(Arc::new(Shared {
            clock,
            alarms: Mutex::default(),
        }))
    }

    /// Calls `ring` at `deadline`. If no thread can be started, it waits for the next `set`.
    pub fn set(&self, deadline: Duration, ring: impl FnOnce() + Send + 'static) -> Alarm {
        let mut alarms = self.0.alarms.lock();
        alarms.issued += 1;
        let alarm = Alarm(deadline, alarms.issued);
        alarms.due.insert(alarm, Box::new(ring));
        match &alarms.thread {
            Some((thread, until)) if deadline < *until => thread.unpark(),
            Some(_) => {}
            None => {
                let shared = self.0.clone();
                match thread::spawn("holdfast-timer", move || shared.serve()) {
                    Ok(handle) => alarms.thread = Some((handle.thread().clone(), deadline)),
                    Err(error) => {
                        drop(alarms);
                        log::error!("cannot start the timer thread: {error}");
                    }
                }
            }
        }
        alarm
    }

    /// Takes the closure back, unless it has been called.
    pub fn take(&self, alarm: Alarm) -> Option<Ring> {
        let mut alarms = self.0.alarms.lock();
        let ring = alarms.due.remove(&alarm);
        if let (true, Some((thread, _))) = (alarms.due.is_empty(), &alarms.thread) {
            thread.unpark();
        }
        ring
    }
}

impl Shared {
    fn serve(&self) {
        loop {
            let now = self.clock.monotonic();
            let mut alarms = self.alarms.lock();
            let Some(first) = alarms.due.first_entry() else {
                alarms.thread = None;
                return;
            };
            let Alarm(deadline, _) = *first.key();
            if deadline <= now {
                let ring = first.remove();
                drop(alarms);
                let _ = crate::error::catch(ring);
            } else {
                alarms.thread = Some((thread::current(), deadline));
                drop(alarms);
                self.clock.park_until(deadline);
            }
        }
    }
}
