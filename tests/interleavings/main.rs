//! Thread interleavings of the real code, explored with shuttle:
//!
//! ```text
//! RUSTFLAGS="--cfg holdfast_shuttle" cargo test --target-dir target/shuttle --test interleavings
//! ```
//!
//! `SCHEDULES` sets how many schedules each test tries, and `SEED` which.
//! Tests use shuttle's threads, channels and
//! locks, and the manual clock: a real timeout never fires here. An execution in which every
//! thread is blocked fails as a deadlock.

#![cfg(holdfast_shuttle)]

mod breaker;
mod journal;
mod pool;
mod scheduler;
#[cfg(feature = "sqlite")]
mod sqlite;
mod transaction;

use std::sync::Arc;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

/// Runs `scenario` under uniformly random schedules, and under ones with few preemptions, which
/// find the races that need one thread to stall for long.
fn explore(scenario: impl Fn() + Send + Sync + 'static) {
    explore_at_most(usize::MAX, scenario);
}

fn explore_at_most(most: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let schedules = std::env::var("SCHEDULES")
        .map_or(2000, |n| n.parse().expect("SCHEDULES"))
        .min(most);
    let seed = std::env::var("SEED").map_or(1, |n| n.parse().expect("SEED"));
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.silence_warnings = true;
    let scenario = Arc::new(scenario);
    let again = scenario.clone();
    Runner::new(
        RandomScheduler::new_from_seed(seed, schedules / 2),
        config.clone(),
    )
    .run(move || scenario());
    Runner::new(PctScheduler::new_from_seed(seed, 3, schedules / 2), config).run(move || again());
}
