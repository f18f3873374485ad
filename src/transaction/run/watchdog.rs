//! The timeout of code that is running, and the bound on its caller's wait.

use std::sync::Arc;
use std::time::Duration;

use super::Run;
use crate::breaker::Permit;
use crate::clock::{self, Alarm, Timer};
use crate::executor::{Executor, background};
use crate::sync::Mutex;
use crate::transaction::{Error, RunError, Status};

pub(super) struct Watchdog {
    timer: Timer,
    timeout: Duration,
    alarms: [Alarm; 2],
    watch: Arc<Mutex<Watch>>,
}

struct Watch {
    running: bool,
    /// The breaker hears of a timeout when it happens, as the code may never return.
    permit: Option<Permit>,
}

impl Watchdog {
    /// After `timeout` the code is told to stop. After `grace` more, the caller is let go.
    pub fn start(
        run: &Run,
        timeout: Duration,
        grace: Option<Duration>,
        permit: Option<Permit>,
    ) -> Self {
        let engine = run.engine();
        let step = Some(engine.ids[run.call.step].clone());
        let overdue = RunError::new(step, run.call.phase, Error::Overdue(timeout).into());
        let earlier = run
            .errors
            .iter()
            .map(|error| RunError::from_note(&error.to_note()));
        let mut report = engine.report(
            run.id(),
            Status::Running,
            earlier.chain([overdue]).collect(),
        );
        report.summary.recovered = run.state().recovered;

        let watch = Arc::new(Mutex::new(Watch {
            running: true,
            permit,
        }));
        let (token, watched) = (run.stop_token().clone(), watch.clone());
        let time_out = move || {
            let permit = watched.lock().permit.take();
            permit.into_iter().for_each(Permit::timed_out);
            token.stop();
        };
        let (reply, link, watched) = (run.reply.clone(), run.seat.link.clone(), watch.clone());
        let release_caller = move || {
            // Under this lock the run cannot move on, so it cannot be reporting too.
            let watch = watched.lock();
            if !watch.running {
                return;
            }
            let followers = {
                let mut shared = link.lock();
                shared.overdue = true;
                std::mem::take(&mut shared.followers)
            };
            let tell = (!reply.is_spent()).then(|| reply.reserve(report));
            drop(watch);
            followers.into_iter().for_each(|follower| follower());
            background().execute(Box::new(move || {
                tell.into_iter().for_each(|tell| tell(&link))
            }));
        };

        let (timer, deadline) = (
            engine.timer.clone(),
            clock::deadline(&*engine.hooks.clock, timeout),
        );
        let end_of_grace = deadline.saturating_add(grace.unwrap_or(timeout));
        let alarms = [
            timer.set(deadline, time_out),
            timer.set(end_of_grace, release_caller),
        ];
        Self {
            timer,
            timeout,
            alarms,
            watch,
        }
    }

    /// The code has returned. Gives the permit back if that was in time.
    pub fn stop(self) -> Result<Option<Permit>, Error> {
        self.watch.lock().running = false;
        let [in_time, _] = self.alarms.map(|alarm| self.timer.take(alarm).is_some());
        if in_time {
            Ok(self.watch.lock().permit.take())
        } else {
            Err(Error::TimedOut(self.timeout))
        }
    }
}
