//! What a closed breaker adds to a call on the caller's thread.

use std::hint::black_box;
use std::sync::Barrier;

use failsafe::CircuitBreaker;
use harness::{Row, seconds};
use holdfast::Breaker;

const CALLS: u64 = 2_000_000;

fn work() -> Result<u64, ()> {
    black_box(Ok(1))
}

/// Nanoseconds a call, as each of `threads` threads sees it.
fn nanos(threads: usize, call: impl Fn() -> Option<u64> + Sync) -> f64 {
    let start = Barrier::new(threads);
    let caller = || {
        start.wait();
        seconds(|| assert_eq!((0..CALLS).filter_map(|_| call()).sum::<u64>(), CALLS))
    };
    let total: f64 = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..threads).map(|_| scope.spawn(caller)).collect();
        callers.into_iter().map(|c| c.join().unwrap()).sum()
    });
    total * 1e9 / CALLS as f64 / threads as f64
}

pub fn rows() {
    for (title, threads, target) in [("1 thread", 1, 2.0), ("2 threads", 2, 5.0)] {
        let ours = Breaker::default();
        let windowed = Breaker::builder("bench")
            .failure_rate(0.5, 100)
            .build()
            .unwrap();
        let recloser = recloser::Recloser::default();
        let failsafe = failsafe::Config::new().build();
        let wait = failsafe::backoff::constant(std::time::Duration::from_secs(10));
        let policy = failsafe::failure_policy::consecutive_failures(2, wait);
        let in_a_row = failsafe::Config::new().failure_policy(policy).build();
        Row::cost(&format!("closed call_inline, {title}"), "ns a call")
            .with("holdfast", || {
                nanos(threads, || ours.call_inline(work).ok())
            })
            .with("holdfast, failure rate", || {
                nanos(threads, || windowed.call_inline(work).ok())
            })
            .with("no breaker", || nanos(threads, || work().ok()))
            .against("recloser", target, || {
                nanos(threads, || recloser.call(work).ok())
            })
            .against("failsafe", target, || {
                nanos(threads, || failsafe.call(work).ok())
            })
            .against("failsafe, consecutive failures", target, || {
                nanos(threads, || in_a_row.call(work).ok())
            })
            .run();
    }
}
