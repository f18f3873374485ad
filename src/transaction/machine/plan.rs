//! All that the machine knows of a transaction's definition.

use std::ops::Range;

use crate::Retry;

pub(crate) struct Plan {
    pub steps: Vec<Traits>,
    /// Whether there is a store. Without one, nothing is recorded.
    pub durable: bool,
    pub most_deaths: u32,
    pub most_moves: u32,
    /// The steps' work does not outlive the process until the point of no return.
    pub undo_unless_committed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Traits {
    pub has_undo: bool,
    pub has_post: bool,
    pub has_check: bool,
    pub undo_on_recover: bool,
    pub not_run_on_recovered: bool,
    pub no_return: bool,
    /// The steps that share a record with this one, itself included.
    pub group: Range<usize>,
    /// For the action, the undo and the post.
    pub retry: [Retry; 3],
}

impl Plan {
    /// Whether a run can be left in the store, to go on later.
    pub fn can_pause(&self) -> bool {
        self.durable && !self.undo_unless_committed
    }
}
