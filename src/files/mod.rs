//! Changes to files and folders that land together or not at all, through errors, crashes and
//! power loss.
//!
//! List what should happen in [`Changes`], and run [`transaction`] on it:
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let home = folder.path();
//! use holdfast::files::{self, Changes};
//! use holdfast::{Journal, Outcome, Recovery};
//!
//! let save = files::transaction("save").store(Journal::open(home.join("state"))?).build()?;
//! save.recover(Recovery::Continue)?;
//!
//! let mut changes = Changes::new();
//! changes
//!     .write(home.join("notes/today.md"), "# Today\n")
//!     .append(home.join("notes/index.md"), "- today\n")
//!     .remove(home.join("notes/draft.md"));
//! assert_eq!(save.run(changes).outcome(), Outcome::Success);
//! # Ok::<(), holdfast::BoxError>(())
//! ```
//!
//! To make them part of a larger transaction, merge [`steps`] into it. What was replaced is then
//! kept until the whole run has succeeded, and put back if a later step fails.
//!
//! New content is written and synced beside its target, under hidden names that start with
//! `.holdfast-`, and is never put in the store. Only then is anything renamed. While a change is
//! unfinished, another on the same paths fails with [`FileError::Busy`], whatever its store.

mod changes;
mod claim;
mod compare;
mod crew;
mod edit;
mod error;
mod locate;
mod name;
mod plan;
mod stage;
mod steps;
mod swap;
#[cfg(all(test, unix))]
mod tests;
mod tidy;
mod tree;

pub use changes::{Changes, Summary};
pub use error::FileError;
pub use steps::{FileStep, steps, transaction};
pub use tidy::sweep;

/// The most components that a path may have, counted from its root.
pub const MAX_DEPTH: usize = 256;
