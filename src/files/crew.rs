//! Work on many files at once. A file system commits syncs that wait together in one go.

use std::sync::Arc;
use std::time::Duration;

use super::error::{FileError, Result};
use crate::StopToken;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Condvar, Mutex, MutexGuard, thread};

/// The most that a thread reads or writes at a time.
pub(super) const BUFFER: usize = 256 << 10;
/// The most threads for work that waits for the disk.
pub(super) const FOR_SYNCING: usize = 16;
/// Fewer items than this do not pay for a thread.
const ITEMS_PER_THREAD: usize = 8;
const REPORT_EVERY: Duration = Duration::from_millis(50);

/// The most threads for work that the cache may serve.
pub(super) fn for_reading() -> usize {
    FOR_SYNCING.min(*crate::sync::CORES)
}

/// A step's ties to its run.
pub(super) struct Watch<'a> {
    pub stop: &'a StopToken,
    /// Takes the bytes done and their total. Only the step's own thread calls it.
    pub progress: &'a mut dyn FnMut(u64, u64),
}

struct Tally {
    stop: StopToken,
    done: AtomicU64,
}

/// One thread's means.
pub(super) struct Worker<'a> {
    tally: &'a Tally,
    report: &'a mut dyn FnMut(u64),
    buffer: Vec<u8>,
}

impl Worker<'_> {
    pub fn buffer(&mut self, len: usize) -> &mut [u8] {
        self.buffer.resize(len.max(self.buffer.len()), 0);
        &mut self.buffer[..len]
    }

    /// Counts bytes as done. Fails once the work is to stop.
    pub fn advance(&mut self, bytes: u64) -> Result<()> {
        if self.tally.stop.is_stopped() {
            return Err(FileError::Stopped);
        }
        if bytes > 0 {
            (self.report)(self.tally.done.fetch_add(bytes, Ordering::Relaxed) + bytes);
        }
        Ok(())
    }
}

struct Crew<T, R, F> {
    work: F,
    tally: Tally,
    state: Mutex<State<T, R>>,
    idle: Condvar,
}

struct State<T, R> {
    items: std::iter::Enumerate<std::vec::IntoIter<T>>,
    busy: usize,
    results: Vec<(usize, R)>,
    error: Option<FileError>,
}

impl<T, R, F: Fn(T, &mut Worker) -> Result<R>> Crew<T, R, F> {
    fn serve(&self, report: &mut dyn FnMut(u64)) {
        let (tally, buffer) = (&self.tally, Vec::new());
        let mut worker = Worker {
            tally,
            report,
            buffer,
        };
        let mut state = self.state.lock();
        while state.error.is_none()
            && let Some((index, item)) = state.items.next()
        {
            state.busy += 1;
            MutexGuard::unlocked(&mut state, || {
                let result = worker
                    .advance(0)
                    .and_then(|()| (self.work)(item, &mut worker));
                let failed = result.is_err();
                let _later_error = self.state.lock().note(index, result);
                if failed {
                    tally.stop.stop();
                }
            });
            state.busy -= 1;
        }
        self.idle.notify_all();
    }
}

impl<T, R> State<T, R> {
    /// Gives back any error but the first, to be dropped outside the lock.
    fn note(&mut self, index: usize, result: Result<R>) -> Option<FileError> {
        match result {
            Ok(result) => self.results.push((index, result)),
            Err(error) if self.error.is_none() => self.error = Some(error),
            Err(error) => return Some(error),
        }
        None
    }
}

/// Does `work` for each item on up to `threads` threads, this one among them, until one fails.
/// The results are in the order of the items, and no work is under way when this returns.
/// `work` must not panic.
pub(super) fn run<T: Send + 'static, R: Send + 'static>(
    items: Vec<T>,
    threads: usize,
    watch: &mut Watch,
    total: u64,
    work: impl Fn(T, &mut Worker) -> Result<R> + Send + Sync + 'static,
) -> Result<Vec<R>> {
    let threads = threads.min(items.len() / ITEMS_PER_THREAD);
    let crew = Arc::new(Crew {
        work,
        tally: Tally {
            stop: StopToken::new(),
            done: AtomicU64::new(0),
        },
        state: Mutex::new(State {
            items: items.into_iter().enumerate(),
            busy: 0,
            results: Vec::new(),
            error: None,
        }),
        idle: Condvar::new(),
    });
    crew.tally.stop.follow(watch.stop);
    for _ in 1..threads {
        let crew = crew.clone();
        // Without this thread the others do more.
        let _ = thread::spawn("holdfast-files", move || crew.serve(&mut |_| {}));
    }
    let mut report = |done: u64| (watch.progress)(done, total.max(done));
    crew.serve(&mut report);
    let mut state = crew.state.lock();
    while state.busy > 0 {
        crew.idle.wait_for(&mut state, REPORT_EVERY);
        MutexGuard::unlocked(&mut state, || {
            report(crew.tally.done.load(Ordering::Relaxed))
        });
    }
    let mut results = std::mem::take(&mut state.results);
    // A thread that starts late must find nothing to do.
    let _undone = std::mem::replace(&mut state.items, Vec::new().into_iter().enumerate());
    let error = state.error.take();
    drop(state);
    results.sort_unstable_by_key(|(index, _)| *index);
    error.map_or_else(
        || Ok(results.into_iter().map(|(_, result)| result).collect()),
        Err,
    )
}

/// As [`run`], for short work that is not to be interrupted.
pub(super) fn map<T: Send + 'static, R: Send + 'static>(
    items: impl IntoIterator<Item = T>,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Send + Sync + 'static,
) -> Result<Vec<R>> {
    let (stop, progress) = (&StopToken::new(), &mut |_, _| {});
    let items = items.into_iter().collect();
    run(
        items,
        threads,
        &mut Watch { stop, progress },
        0,
        move |item, _| work(item),
    )
}

/// As [`map`], for work that waits for the disk and gives nothing.
pub(super) fn each<T: Send + 'static>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Send + Sync + 'static,
) -> Result<()> {
    map(items, FOR_SYNCING, work).map(drop)
}
