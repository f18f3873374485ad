//! The circuit breaker, and the pool that it runs on.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod example;
mod keyed;
mod model;
mod monitoring;
mod options;
mod pool;
mod states;
mod timeouts;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use holdfast::breaker::BreakerBuilder;
use holdfast::testing::ManualClock;
use holdfast::{Breaker, CallError};

const SECOND: Duration = Duration::from_secs(1);
const RESET: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_nanos(1);

type Answer = Result<u32, CallError<&'static str>>;

/// A breaker named "api" on a manual clock.
fn breaker_with(options: impl FnOnce(BreakerBuilder) -> BreakerBuilder) -> (Breaker, ManualClock) {
    let clock = ManualClock::new();
    let builder = Breaker::builder("api").clock(clock.clone());
    (options(builder).build().unwrap(), clock)
}

fn breaker() -> (Breaker, ManualClock) {
    breaker_with(|defaults| defaults)
}

fn succeed(breaker: &Breaker) -> Answer {
    breaker.call_inline(|| Ok(7))
}

fn fail(breaker: &Breaker) -> Answer {
    breaker.call_inline(|| Err("down"))
}

/// How long the open circuit says to wait.
#[track_caller]
fn refusal(breaker: &Breaker) -> Duration {
    match breaker.call_inline(|| -> Result<(), ()> { panic!("a refused call ran") }) {
        Err(CallError::Open { retry_after, .. }) => retry_after,
        other => panic!("not refused: {other:?}"),
    }
}

/// Waits for what no channel announces, such as the end of a thread.
#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < common::PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The receiver hears when the calling thread ends.
fn announce_exit(to: Sender<()>) {
    struct Exit(Sender<()>);
    impl Drop for Exit {
        fn drop(&mut self) {
            let _ = self.0.send(());
        }
    }
    thread_local!(static EXIT: std::cell::OnceCell<Exit> = const { std::cell::OnceCell::new() });
    EXIT.with(|exit| {
        exit.get_or_init(|| Exit(to));
    });
}

/// A timed call from a thread of its own, which ignores its stop token and ends when told to.
struct SlowCall {
    started: Receiver<holdfast::StopToken>,
    finish: Sender<Result<u32, &'static str>>,
    late: Receiver<Result<u32, &'static str>>,
    caller: Option<JoinHandle<Answer>>,
}

impl SlowCall {
    fn send(breaker: &Breaker) -> Self {
        let ((start, started), (finish, result)) = (channel(), channel());
        let ((deliver, late), breaker) = (channel(), breaker.clone());
        let caller = Some(std::thread::spawn(move || {
            let call = breaker.prepare(move |stop| {
                start.send(stop.clone()).unwrap();
                result.recv().unwrap_or(Err("the test is over"))
            });
            call.on_late(move |result| deliver.send(result).unwrap_or(()))
                .call()
        }));
        Self {
            started,
            finish,
            late,
            caller,
        }
    }

    fn running(breaker: &Breaker) -> Self {
        let call = Self::send(breaker);
        common::next(&call.started);
        call
    }

    fn answer(&mut self) -> Answer {
        self.caller.take().unwrap().join().unwrap()
    }

    /// Lets a call that has timed out end, and waits until it has.
    fn end_late(&self, result: Result<u32, &'static str>) {
        self.finish.send(result).unwrap();
        assert_eq!(common::next(&self.late), result);
    }
}
