//! Recovering in the background whatever becomes free.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::engine::{Engine, ReportListener};
use super::link::{Link, Shared};
use super::report::AnyData;
use super::run::Why;
use super::{Error, Recovery, Report, RunId, Status};
use crate::clock::{self, SystemClock};
use crate::executor::{Executor, background};
use crate::sync::{Mutex, thread};
use crate::{Retry, StopToken};

/// How often background recovery looks for runs that have become free.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How many runs it takes over at once from other processes.
const MOST_AT_ONCE: usize = 32;
/// A run that has gone on for this long no longer holds up one that must go alone.
const TRUSTED_AFTER: Duration = Duration::from_secs(60);
/// How background recovery spaces its tries at a run that stays stuck.
const STUCK_BACKOFF: Retry = Retry::forever()
    .backoff(Duration::from_secs(5), Duration::from_secs(3600))
    .no_jitter();

impl Engine {
    pub(super) fn keep_recovering(
        self: &Arc<Self>,
        mode: Recovery,
        listener: ReportListener,
    ) -> Result<Recovering, Error> {
        self.storage()?;
        let stop = StopToken::new();
        self.upkeep.add_keeper(&stop, &listener);
        let mut keeper = Keeper {
            engine: Arc::downgrade(self),
            mode,
            listener,
            stop: stop.clone(),
            tried: Arc::default(),
            overlapping: Vec::new(),
        };
        if self.live.lock().shut_down {
            return Err(Error::ShutDown);
        }
        let clock = self.hooks.clock.clone();
        let serve = move || {
            while keeper
                .look()
                .is_some_and(|wait| clock::sleep(&*clock, wait, &keeper.stop))
            {}
        };
        thread::spawn("holdfast-recovery", serve).map_err(|error| Error::Store(error.into()))?;
        Ok(Recovering { stop: Some(stop) })
    }
}

struct Keeper {
    engine: Weak<Engine>,
    mode: Recovery,
    listener: ReportListener,
    stop: StopToken,
    /// For each run that stayed stuck: how often, and the monotonic time of its next try.
    tried: Arc<Mutex<HashMap<RunId, (u32, Duration)>>>,
    /// The runs that it has started and not waited for, and the monotonic times of that.
    overlapping: Vec<(Arc<Link>, Duration)>,
}

/// A run that waits between attempts runs no code, and must not hold up the rest.
fn is_quiet(run: &Shared) -> bool {
    run.reported.is_some() || run.rest.is_some()
}

/// The listener may hold the transaction, which would then never be dropped.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop.stop();
        if let Some(engine) = self.engine.upgrade() {
            engine.upkeep.drop_stopped_keepers();
        }
    }
}

impl Keeper {
    /// Recovers what is free, and says when to look again. `None` means that the transaction is gone.
    fn look(&mut self) -> Option<Duration> {
        let engine = self.engine.upgrade()?;
        engine.prune_soon();
        let began = engine.hooks.clock.monotonic();
        let runs = match engine.survey(self.mode) {
            Ok(runs) => runs,
            Err(error) => {
                log::warn!(
                    "transaction {:?} cannot look for runs to recover: {error}",
                    engine.name
                );
                return Some(LOOK_EVERY);
            }
        };
        // Many parked runs make looking slow, and it should stay a small part of the time.
        let took = engine.hooks.clock.monotonic().saturating_sub(began);
        let still_there: std::collections::HashSet<_> = runs.iter().collect();
        let live: std::collections::HashSet<_> = engine.live.lock().runs.keys().cloned().collect();
        self.tried
            .lock()
            .retain(|id, _| still_there.contains(id) || live.contains(id));

        for id in &runs {
            self.wait_for_room();
            if self.stop.is_stopped() {
                break;
            }
            let now = engine.hooks.clock.monotonic();
            if self
                .tried
                .lock()
                .get(id)
                .is_some_and(|(_, next)| now < *next)
            {
                continue;
            }
            if let Ok(Some(picked)) = engine.pick_up(id, Why::Sweep, self.mode, None, None) {
                let (link, on_report) = (picked.link.clone(), self.on_report(&engine));
                let alone = !picked.may_overlap();
                let is_young =
                    |(_, started): &(_, Duration)| now.saturating_sub(*started) < TRUSTED_AFTER;
                if alone && !picked.only_reports() && self.overlapping.iter().any(is_young) {
                    continue;
                }
                background().execute(Box::new(move || picked.start(on_report)));
                // Alone, a run that kills the process takes no other's record with it.
                match alone {
                    true => link.wait(|shared| is_quiet(shared).then_some(())),
                    false => self.overlapping.push((link, now)),
                }
            }
        }
        Some(took.saturating_mul(20).clamp(LOOK_EVERY, LOOK_EVERY * 10))
    }

    fn wait_for_room(&mut self) {
        const LOOK_AGAIN: Duration = Duration::from_millis(10);
        loop {
            self.overlapping.retain(|(link, _)| !is_quiet(&link.lock()));
            if self.overlapping.len() < MOST_AT_ONCE || self.stop.is_stopped() {
                return;
            }
            let deadline = clock::deadline(&SystemClock, LOOK_AGAIN);
            let (oldest, _) = &self.overlapping[0];
            oldest.wait_until(&SystemClock, deadline, |it| is_quiet(it).then_some(()));
        }
    }

    fn on_report(&self, engine: &Engine) -> impl FnOnce(Report<AnyData>) + Send + use<> {
        let (listener, tried, clock) = (
            self.listener.clone(),
            self.tried.clone(),
            engine.hooks.clock.clone(),
        );
        move |report| {
            let mut news = true;
            if matches!(report.status(), Status::Stuck | Status::SetAside) {
                let now = clock.monotonic();
                let mut tried = tried.lock();
                let (times, next) = tried.entry(report.run_id().clone()).or_default();
                news = *times == 0 || report.status() == Status::Stuck;
                *times = times.saturating_add(1);
                let wait = if report.status() == Status::SetAside {
                    1
                } else {
                    *times
                };
                *next = now.saturating_add(STUCK_BACKOFF.delay_after(wait).unwrap_or_default());
            }
            if news {
                listener(report);
            }
        }
    }
}

/// Background recovery, which stops when this is dropped. Runs that it has picked up go on.
///
/// See [`Transaction::keep_recovering`](super::Transaction::keep_recovering).
#[derive(Debug)]
#[must_use = "background recovery stops when this is dropped; keep it, or `detach` it"]
pub struct Recovering {
    stop: Option<StopToken>,
}

impl Recovering {
    /// Lets recovery go on until the transaction is shut down or dropped.
    pub fn detach(mut self) {
        self.stop = None;
    }
}

impl Drop for Recovering {
    fn drop(&mut self) {
        self.stop.iter().for_each(StopToken::stop);
    }
}
