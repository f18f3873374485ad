//! The crash kit: a user's transaction, put through every crash and error.

mod process;
mod scenario;

use std::collections::VecDeque;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::catch;
use crate::transaction::{Error, Status};
use crate::{BoxError, Outcome, Recovery, Report, Transaction};
use process::{Point, Process};
use scenario::{MODES, Scenario};

/// More recoveries and resumes than any scenario needs.
const MOST_TURNS: usize = 100;

type Resume<'a, D, I> =
    Box<dyn FnMut(&Transaction<D, I>, &Report<D>) -> Result<Option<Report<D>>, Error> + 'a>;
type Verify<'a, D> = Box<dyn FnOnce(&Report<D>) + 'a>;
type SetUp<'a, D, I> = Box<dyn FnMut() -> (Transaction<D, I>, D, Verify<'a, D>) + 'a>;

/// Proves that a transaction's own steps survive crashes.
///
/// It runs the transaction with a crash before and after every action, undo, post and check, with
/// an error before and after every action, and with a second crash at every point of the recovery,
/// in each [`Recovery`] mode. Each time, it recovers until the run has ended and then checks the
/// world. Six steps make about 2,000 scenarios.
///
/// The kit brings its own store, and leaves out backoff and breakers. A crash is simulated between
/// calls, so it does not cut one call in half, and statics keep their values.
///
/// ```
/// use holdfast::{Outcome, Report, Step, Transaction, testing::CrashKit};
/// use std::sync::{Arc, Mutex};
///
/// CrashKit::new(|| {
///     let seat = Arc::new(Mutex::new(None));
///     let (hold, release) = (seat.clone(), seat.clone());
///     let step = Step::new("hold", move |guest: &mut u32, _cx| Ok(*hold.lock().unwrap() = Some(*guest)))
///         .undo(move |_guest, _cx| Ok(*release.lock().unwrap() = None));
///     let booking = Transaction::builder("booking").step(step).build().unwrap();
///     let check = move |report: &Report<u32>| {
///         assert_eq!(*seat.lock().unwrap(), (report.outcome() == Outcome::Success).then_some(7));
///     };
///     (booking, 7, check)
/// })
/// .run();
/// ```
#[must_use = "nothing happens until `run`"]
pub struct CrashKit<'a, D, I = &'static str> {
    set_up: SetUp<'a, D, I>,
    resume: Option<Resume<'a, D, I>>,
    modes: Vec<Recovery>,
    replay: Option<String>,
}

/// The scenario in which a check failed, or a run could not be brought to an end.
#[derive(Clone, thiserror::Error)]
#[error(
    "with {point}: {problem}\ncalls:\n  {}\nto see it again, add .replay({replay:?})",
    .trace.join("\n  ")
)]
#[non_exhaustive]
pub struct CrashFailure {
    /// The crashes and the error, in words.
    pub point: String,
    /// What was wrong.
    pub problem: String,
    /// The calls, faults and recoveries, in order.
    pub trace: Vec<String>,
    /// The text for [`CrashKit::replay`].
    pub replay: String,
}

impl<'a, D, I> CrashKit<'a, D, I>
where
    D: Serialize + DeserializeOwned + Send + 'static,
    I: Serialize + PartialEq + fmt::Debug + Send + Sync + 'static,
{
    /// `set_up` makes a fresh world for each scenario. It returns the transaction, the data to
    /// start it with, and a check, which gets the final report and panics if the world is wrong.
    pub fn new<C: FnOnce(&Report<D>) + 'a>(
        mut set_up: impl FnMut() -> (Transaction<D, I>, D, C) + 'a,
    ) -> Self {
        let set_up = Box::new(move || {
            let (transaction, data, check) = set_up();
            (transaction, data, Box::new(check) as Verify<D>)
        });
        Self {
            set_up,
            resume: None,
            modes: MODES.to_vec(),
            replay: None,
        }
    }

    /// Recovers only in this mode, for an app that uses no other.
    pub fn only_mode(mut self, mode: Recovery) -> Self {
        self.modes = vec![mode];
        self
    }

    /// Answers a suspended run: `resume` calls [`Transaction::resume`] and returns its result.
    pub fn when_suspended(
        mut self,
        resume: impl FnMut(&Transaction<D, I>, &Report<D>) -> Result<Option<Report<D>>, Error> + 'a,
    ) -> Self {
        self.resume = Some(Box::new(resume));
        self
    }

    /// Runs just the scenario that a failure named.
    pub fn replay(mut self, scenario: &str) -> Self {
        self.replay = Some(scenario.to_owned());
        self
    }

    /// Runs the scenarios, simplest first, and returns how many there were.
    ///
    /// # Panics
    ///
    /// At the first that fails, with its [`CrashFailure`].
    #[track_caller]
    pub fn run(self) -> usize {
        self.try_run().unwrap_or_else(|failure| panic!("{failure}"))
    }

    /// Like [`run`](Self::run), and returns the failure.
    pub fn try_run(mut self) -> Result<usize, CrashFailure> {
        if let Some(replay) = self.replay.take() {
            let problem = "that is not the text of a scenario".to_owned();
            let unknown = CrashFailure {
                point: format!("{replay:?}"),
                problem,
                trace: Vec::new(),
                replay,
            };
            return self
                .play(&Scenario::parse(&unknown.replay).ok_or(unknown)?)
                .map(|_| 1);
        }
        let (mut played, mut scenarios) = (
            0,
            VecDeque::from([Scenario {
                mode: self.modes[0],
                ..Scenario::UNDISTURBED
            }]),
        );
        while let Some(scenario) = scenarios.pop_front() {
            let points = self.play(&scenario)?;
            played += 1;
            // Each scenario shows the points at which one more fault can follow its own.
            for (point, errors) in points
                .into_iter()
                .enumerate()
                .skip(scenario.first_free_point())
            {
                let crashes = [&scenario.crashes[..], &[point]].concat();
                match scenario.crashes.len() {
                    0 => scenarios.extend(self.modes.iter().map(|&mode| Scenario {
                        mode,
                        crashes: crashes.clone(),
                        ..scenario
                    })),
                    1 => scenarios.push_back(Scenario {
                        crashes,
                        ..scenario
                    }),
                    _ => break,
                }
                for (transient, fits) in [(false, errors.permanent), (true, errors.transient)] {
                    if fits && scenario.first_free_point() == 0 {
                        scenarios.push_back(Scenario {
                            error: Some(point),
                            transient,
                            ..scenario.clone()
                        });
                    }
                }
            }
        }
        Ok(played)
    }

    /// Plays one scenario, and returns its points.
    fn play(&mut self, scenario: &Scenario) -> Result<Vec<Point>, CrashFailure> {
        let ((transaction, data, check), process) = ((self.set_up)(), Process::new(scenario));
        let result = self
            .run_to_end(&transaction, data, &process, scenario.mode)
            .map_err(|error| error.to_string());
        let result = result.and_then(|report| {
            let failed = |panic: crate::Panic| {
                format!(
                    "the run ended as {:?}, and the check failed: {}",
                    report.outcome(),
                    panic.message()
                )
            };
            catch(|| check(&report)).map_err(failed)
        });
        let log = std::mem::take(&mut *process.log.lock());
        let Err(problem) = result else {
            return Ok(log.points);
        };
        let point = if log.faults.is_empty() {
            "no fault".to_owned()
        } else {
            log.faults.join(", then ")
        };
        Err(CrashFailure {
            point,
            problem,
            trace: log.trace,
            replay: scenario.to_string(),
        })
    }

    fn run_to_end(
        &mut self,
        original: &Transaction<D, I>,
        data: D,
        process: &Process,
        mode: Recovery,
    ) -> Result<Report<D>, BoxError> {
        let caller = process.clone();
        let transaction = original
            .intercept(move |site, code| caller.call(site, code))
            .store(process.clone())
            .build()?;
        let (mut report, mut was_stuck) = (transaction.run(data), false);
        for _ in 0..MOST_TURNS {
            let died = std::mem::take(&mut process.log.lock().dead);
            let next = match (report.status(), &mut self.resume) {
                (Status::Suspended { .. }, Some(resume)) if !died => resume(&transaction, &report)?,
                (Status::Suspended { .. }, None) if !died => {
                    return Err("the run is suspended; answer it in `when_suspended`".into());
                }
                _ if !died && report.outcome() != Outcome::Stuck => return Ok(report),
                // The kit's error may leave a run stuck past its point of no return, but only once.
                _ if !died && std::mem::replace(&mut was_stuck, true) => break,
                _ => {
                    process
                        .log
                        .lock()
                        .trace
                        .push(format!("-- recovery in mode {mode:?}"));
                    transaction.recover(mode)?.pop()
                }
            };
            report = next.ok_or("the run did not go on")?;
        }
        Err(report.to_string().into())
    }
}

impl fmt::Debug for CrashFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<D, I> fmt::Debug for CrashKit<'_, D, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashKit")
            .field("modes", &self.modes)
            .finish_non_exhaustive()
    }
}
