//! How many jobs to lease ahead of the workers. Pure.
//!
//! An attempt is recorded before it starts, so short jobs are quick only if many share one sync.
//! But a job that is leased ahead is out of reach of other processes, and ahead of any more urgent
//! job that comes later. So only as many are leased as take a few milliseconds.

use std::time::Duration;

#[derive(Default)]
pub(super) struct Ahead {
    jobs: usize,
    /// Of the last few rounds, so that one job whose thread lost its core does not count for all.
    ended: usize,
    busy: Duration,
}

impl Ahead {
    const MOST: usize = 4096;
    const WORTH: Duration = Duration::from_millis(10);

    /// Jobs that were leased ahead are handed back when none has ended for this long.
    pub const PATIENCE: Duration = Duration::from_millis(50);

    pub fn get(&self) -> usize {
        self.jobs
    }

    /// Takes in that `ended` jobs took `busy` in all.
    pub fn learn(&mut self, ended: usize, busy: Duration, workers: usize) {
        if ended > 0 {
            (self.ended, self.busy) = (self.ended / 2 + ended, self.busy / 2 + busy);
            let each = (self.busy.as_nanos() / self.ended as u128).max(1);
            let per_worker = usize::try_from(Self::WORTH.as_nanos() / each).unwrap_or(usize::MAX);
            let most = per_worker.saturating_mul(workers).min(Self::MOST);
            self.jobs = (self.jobs + 2 * ended).min(most);
        }
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
