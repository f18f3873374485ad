//! Finish or cleanly undo blocking work, through errors, panics, `kill -9` and power loss.
//!
//! holdfast is synchronous, and runs on plain threads. Each part stands alone, and they compose
//! because they share one [`clock`], one [`Retry`], one [`executor`] trait and one [`store`].
//!
//! # Do several things, or none
//!
//! A [`Transaction`] runs its steps in order. If one fails, it and all before it are undone. With a
//! [`Journal`], the next start finishes or undoes what a crash interrupted.
//!
//! ```
//! use holdfast::{Journal, Outcome, Recovery, Step, Transaction};
//!
//! # let folder = tempfile::tempdir()?;
//! # let state = folder.path();
//! let booking = Transaction::builder("booking")
//!     .step(Step::new("hold", |seat: &mut u32, _cx| Ok(println!("hold seat {seat}")))
//!         .undo(|seat, _cx| Ok(println!("release seat {seat}, if it is held"))))
//!     .step(Step::new("pay", |_seat, _cx| Err("card declined".into())))
//!     .store(Journal::open(state)?)
//!     .build()?;
//!
//! for report in booking.recover(Recovery::Continue)? {
//!     println!("{report}");
//! }
//! assert_eq!(booking.run(12).outcome(), Outcome::Failed);
//! # Ok::<(), holdfast::BoxError>(())
//! ```
//!
//! After a crash a step may run again, and an undo may follow an action that never finished.
//! [`testing::CrashKit`] checks that yours can take it. [`files`] has ready-made steps for files and
//! folders.
//!
//! # Keep a window responsive
//!
//! [`Transaction::start`] calls back instead of blocking, and [`Step::on`] pins a step to a thread.
//! An [`executor::UiQueue`] brings both to the UI thread.
//!
//! # Stop calling what is down
//!
//! A [`Breaker`] puts a timeout on a blocking call, and fails quickly while the calls keep failing.
//!
//! ```
//! use holdfast::{Breaker, BreakerState, CallError};
//!
//! let breaker = Breaker::builder("mirror").error_threshold(2).build()?;
//! for _ in 0..2 {
//!     let fetched = breaker.call_inline(|| Err::<String, _>("connection refused"));
//!     assert!(matches!(fetched, Err(CallError::Failed(_))));
//! }
//! assert_eq!(breaker.state(), BreakerState::Open);
//! assert!(matches!(breaker.call(|| std::fs::read("index")), Err(CallError::Open { .. })));
//! # Ok::<(), holdfast::BoxError>(())
//! ```
//!
//! # Do it later
//!
//! A [`Scheduler`] runs delayed and recurring jobs on a pool of workers. With a store, a job of a
//! named [`Kind`](scheduler::Kind) survives restarts.
//!
//! ```
//! use holdfast::{Priority, Retry, Scheduler};
//! use std::time::Duration;
//!
//! let scheduler = Scheduler::builder().workers(4).build()?;
//! let job = scheduler.job(|_cx| Ok(6 * 7))
//!     .delay(Duration::from_millis(10))
//!     .priority(Priority::High)
//!     .retry(Retry::times(3))
//!     .schedule()?;
//! assert_eq!(job.join()?, 42);
//! # Ok::<(), holdfast::BoxError>(())
//! ```
//!
//! # Commit database work as one
//!
//! A [`UnitFactory`] runs a closure in a database transaction, and makes [`Saga`]s that join such
//! work with outside calls. This needs the feature `sqlite-bundled`, `sqlite` or `postgres`.
//!
//! ```
//! # #[cfg(feature = "sqlite")] {
//! use holdfast::{UnitFactory, sqlite::Sqlite};
//!
//! # let folder = tempfile::tempdir()?;
//! # let file = folder.path().join("shop.db");
//! let units = UnitFactory::new(Sqlite::open(file)?);
//! let order = units.run(|unit| {
//!     unit.execute("CREATE TABLE IF NOT EXISTS orders (item TEXT)", [])?;
//!     unit.execute("INSERT INTO orders VALUES (?1)", ["rope"])?;
//!     Ok(unit.last_insert_rowid())
//! })?;
//! assert_eq!(order, 1);
//! # }
//! # Ok::<(), holdfast::BoxError>(())
//! ```
//!
//! The manual is in the package's `docs` folder.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

pub mod clock;
mod error;
mod fs;
pub mod retry;
mod stop;
mod sync;
mod text;

pub mod executor;
pub mod store;

pub mod breaker;
pub mod journal;

pub mod transaction;

pub mod files;
pub mod scheduler;
pub mod testing;
pub mod unit_of_work;

#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;

#[cfg(all(doctest, feature = "cli"))]
mod manual;

pub use breaker::{Breaker, BreakerState, CallError};
pub use error::{BoxError, Panic, nothing_happened, permanent};
pub use journal::Journal;
pub use retry::Retry;
pub use scheduler::{Priority, Scheduler};
pub use stop::StopToken;
pub use text::DataError;
pub use transaction::{Outcome, Recovery, Report, Step, Transaction};
pub use unit_of_work::{Isolation, Saga, Unit, UnitFactory};
