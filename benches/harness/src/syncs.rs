//! Counts syncs where they arrive, so that it does not matter who makes them, or in which process.
//!
//! Linux counts the cache flushes of each disk. Syncs that wait at the same time share one flush,
//! and the syncs of any other program on that disk are counted too.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

/// The flushes and the units of work of the contender whose turn it is.
static COUNTED: Mutex<(u64, usize)> = Mutex::new((0, 0));

/// The statistics of the disk that has the temporary folder, if a block device has it.
static STATISTICS: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let device = std::env::temp_dir().metadata().ok()?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let mut disk = std::fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()?;
    // Flushes are not counted for each partition.
    if disk.join("partition").exists() {
        disk.pop();
    }
    Some(disk.join("stat"))
});

/// How many flushes the disk has completed, or always 0 if that is not known.
pub fn flushes() -> u64 {
    const FIELD: usize = 15;
    let read = |path| {
        let text = std::fs::read_to_string(path).ok()?;
        text.split_whitespace().nth(FIELD)?.parse().ok()
    };
    STATISTICS.as_ref().and_then(read).unwrap_or(0)
}

/// Notes that the present contender needed so many flushes for so many runs, jobs or files.
pub fn note(flushes: u64, units: usize) {
    let mut sum = COUNTED.lock().unwrap();
    *sum = (sum.0 + flushes, sum.1 + units);
}

pub(crate) fn take() -> (u64, usize) {
    std::mem::take(&mut *COUNTED.lock().unwrap())
}

/// Notes the flushes during its life.
#[must_use]
pub struct Counting {
    before: u64,
    units: usize,
}

/// Begins to count for so many runs, jobs or files.
pub fn counting(units: usize) -> Counting {
    let before = flushes();
    Counting { before, units }
}

impl Drop for Counting {
    fn drop(&mut self) {
        note(flushes() - self.before, self.units);
    }
}
