//! The one lease under which a process holds all of its claims and jobs, and its heartbeat.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::call::{Call, bigint};
use super::link::{Failure, Fate, Link};
use super::server::{RECONNECT, Server};
use crate::StopToken;
use crate::clock::{self, Clock, SystemClock, Timer};
use crate::sync::{Mutex, thread};

const BEATS_IN_A_LEASE: u32 = 5;
const BEATS_BETWEEN_SWEEPS: u64 = 25;

/// Once lost, a session stays lost, and the next call opens another.
pub(super) struct Session {
    pub id: i64,
    pub lost: StopToken,
    /// A little less than the lease, so that this process gives up before another may take over.
    trusted: Duration,
    /// When the last renewal that the server accepted was sent.
    renewed: Mutex<Moment>,
}

/// Both clocks, since the monotonic one may stand still while the machine is suspended.
#[derive(Clone, Copy)]
struct Moment(Duration, SystemTime);

pub(super) struct Sessions {
    pub server: Arc<Server>,
    current: Mutex<Option<Arc<Session>>>,
}

impl Moment {
    fn now() -> Self {
        Self(SystemClock.monotonic(), SystemClock.now())
    }

    fn elapsed(self) -> Duration {
        let now = Self::now();
        let wall = now.1.duration_since(self.1).unwrap_or_default();
        now.0.saturating_sub(self.0).max(wall)
    }
}

impl Session {
    /// Judged without I/O and without the heartbeat thread, which a frozen process has not run.
    pub fn is_live(&self) -> bool {
        if self.time_left().is_zero() {
            self.lose("it was not renewed in time");
        }
        !self.lost.is_stopped()
    }

    pub fn lose(&self, why: &str) {
        if !self.lost.is_stopped() {
            self.lost.stop();
            log::warn!("this process gives up its lease on the PostgreSQL store, because {why}");
        }
    }

    fn time_left(&self) -> Duration {
        self.trusted.saturating_sub(self.renewed.lock().elapsed())
    }

    fn terms(&self, server: &Server) -> Call {
        let lease = bigint(clock::micros(server.settings.lease));
        Call::default().with(self.id).with(lease)
    }

    fn keep(self: Arc<Self>, server: &Server) {
        let period = server.settings.lease / BEATS_IN_A_LEASE;
        let watchdog = Timer::new(clock::system());
        let (mut link, mut failures, mut beats) = (None, 0, 0);
        let mut alarm = self.set_alarm(&watchdog);
        loop {
            let retry = RECONNECT.delay_after(failures).filter(|_| failures > 0);
            let due = period.saturating_sub(self.renewed.lock().elapsed());
            if self.lost.wait_timeout(retry.unwrap_or(due)) || !self.is_live() {
                break;
            }
            match self.renew(server, &mut link, 2 * period) {
                Ok(()) => {
                    watchdog.take(std::mem::replace(&mut alarm, self.set_alarm(&watchdog)));
                    (failures, beats) = (0, beats + 1);
                    if beats % BEATS_BETWEEN_SWEEPS == 1 {
                        let sweep = server.procedure("sweep", Call::default());
                        link.take_if(|link| link.call(&sweep, period).is_err());
                    }
                }
                Err(failure) if failure.fate == Fate::Lapsed => self.lose("the server ended it"),
                Err(failure) => {
                    log::debug!("cannot renew the lease: {}", failure.error);
                    failures += 1;
                }
            }
        }
        watchdog.take(alarm);
    }

    /// Tells running work to stop on time, even if the heartbeat is stuck in a call.
    fn set_alarm(self: &Arc<Self>, watchdog: &Timer) -> clock::Alarm {
        let (session, deadline) = (
            self.clone(),
            clock::deadline(&SystemClock, self.time_left()),
        );
        watchdog.set(deadline, move || {
            session.is_live();
        })
    }

    fn renew(
        &self,
        server: &Server,
        kept: &mut Option<Link>,
        wait: Duration,
    ) -> Result<(), Failure> {
        let mut link = kept.take().map_or_else(|| server.link(), Ok)?;
        let sent = Moment::now();
        link.call(&server.procedure("renew_session", self.terms(server)), wait)?;
        *self.renewed.lock() = sent;
        *kept = Some(link);
        Ok(())
    }
}

impl Sessions {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            current: Mutex::default(),
        }
    }

    /// The live session. Only opening one costs a round trip.
    pub fn current(&self, deadline: Duration) -> Result<Arc<Session>, Failure> {
        loop {
            let known = self.current.lock().clone();
            if let Some(session) = known.clone().filter(|session| session.is_live()) {
                return Ok(session);
            }
            if SystemClock.monotonic() >= deadline {
                return Err(Failure::missed(
                    "cannot get a lease on the PostgreSQL store in time",
                ));
            }
            // Threads that race here each open one, so that none waits for another's attempts.
            let session = self.open(deadline)?;
            let mut current = self.current.lock();
            if current.as_ref().map(|session| session.id) == known.map(|session| session.id) {
                let (server, kept) = (self.server.clone(), session.clone());
                thread::spawn("holdfast-heartbeat", move || kept.keep(&server))
                    .map_err(Failure::missed)?;
                *current = Some(session);
            } else {
                drop(current);
                self.close(&session);
            }
        }
    }

    fn open(&self, deadline: Duration) -> Result<Arc<Session>, Failure> {
        let lease = self.server.settings.lease;
        let session = Session {
            id: random_id(),
            lost: StopToken::new(),
            trusted: lease - lease / 10,
            renewed: Mutex::new(Moment::now()),
        };
        let terms = session.terms(&self.server);
        let open = self.server.procedure("open_session", terms);
        match self.server.persist(&open, deadline) {
            Ok(_) => Ok(Arc::new(session)),
            Err(Failure { error, .. }) => Err(Failure {
                fate: Fate::Missed,
                error,
            }),
        }
    }

    /// If this fails, the lease expires.
    fn close(&self, session: &Session) {
        session.lost.stop();
        let id = Call::default().with(session.id);
        let _ = self
            .server
            .attempt(&self.server.procedure("close_session", id));
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        if let Some(session) = self.current.get_mut().take().filter(|last| last.is_live()) {
            self.close(&session);
        }
    }
}

/// A positive number that no other process picks. It comes from the operating system, since a
/// program may seed `fastrand` alike in all of its processes.
pub(super) fn random_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1).cast_signed().max(1)
}
