//! Rescues what can still be read from a damaged journal.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::disk::Disk;
use super::error::{JournalError, Result, cannot};
use super::folder::Folder;
use super::line::{Line, Place};
use super::policy::Policy;
use super::reader::Scanner;
use super::snapshot::with_newest;
use crate::fs;
use crate::store::{Change, Key, Record, Table};

/// What [`salvage`] kept, and what it could not.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Salvage {
    /// The segment that was read.
    pub file: PathBuf,
    /// How many records the new journal holds.
    pub kept: usize,
    /// The lines of `file` that were left out, counted from 1: those that cannot be read, and an
    /// unfinished batch at the end. A record that stood only there is gone, and its key is unknown.
    pub lost_lines: Vec<RangeInclusive<u64>>,
    /// Records that are gone although later lines name them.
    pub lost: Vec<Key>,
    /// Records that were kept, but which a lost line may have changed or removed. Recovering such a
    /// run may repeat steps, or undo a run that had succeeded.
    pub doubtful: Vec<Key>,
}

/// Copies what can be read of the journal in `from` to a new journal in `to`. `from` is not changed.
///
/// Every intact line is used, even if another line of its batch is lost. Look at the report before
/// recovering anything from the new journal.
///
/// ```
/// use holdfast::journal::{Journal, JournalError, salvage};
///
/// # let temporary = tempfile::tempdir()?;
/// # let (state, rescued) = (temporary.path().join("state"), temporary.path().join("rescued"));
/// let journal = match Journal::open(&state) {
///     Err(JournalError::Damaged { .. }) => {
///         let report = salvage(&state, &rescued)?;
///         eprintln!("kept {} records; check {:?}", report.kept, report.doubtful);
///         Journal::open(&rescued)?
///     }
///     opened => opened?,
/// };
/// # Ok::<(), holdfast::BoxError>(())
/// ```
///
/// # Errors
///
/// If `from` holds no journal or one in a newer format, if `to` is neither missing nor empty, or if
/// a file call fails.
pub fn salvage(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Salvage, JournalError> {
    let (from, to) = (Folder::at(from.as_ref())?, Folder::at(to.as_ref())?);
    let (records, report) = with_newest(&from, |segment| sift(&from, segment))?;
    Disk::create(&to, &records, &Policy::default())?;
    Ok(report)
}

fn sift(folder: &Folder, segment: u64) -> Result<(Table, Salvage)> {
    let path = folder.segment(segment);
    let file = fs::File::open(&path).map_err(cannot("open", &path))?;
    let mut scanner = Scanner::new(&file, &path, Place { segment, offset: 0 });
    let mut sieve = Sieve::default();
    // The lines since the last end mark: the changes, and the stretches that cannot be read.
    let (mut batch, mut gaps) = (Vec::new(), Vec::new());
    let (mut last_good, mut last_text, mut last_mark) = (0, 0, None);
    let mut good_end = 0;
    while let Some(found) = scanner.next()? {
        if !found.is_filler {
            last_text = found.number;
        }
        let Ok(line) = found.line else { continue };
        // Bytes tell of a gap, not line numbers: zeros may have replaced the newlines too.
        if found.bytes.start > good_end {
            gaps.push(last_good + 1..=(found.number - 1).max(last_good + 1));
        }
        (last_good, good_end) = (found.number, found.bytes.end);
        match line {
            Line::Change(key, change) => batch.push((found.number, key, change)),
            Line::Commit { synced } => {
                // Only the snapshot's mark says that nothing was synced before it.
                sieve.keep(batch.drain(..), gaps.drain(..), synced == 0);
                last_mark = Some(found.number);
            }
            Line::Header | Line::Closed => {}
        }
    }
    match last_mark {
        Some(mark) if mark == last_text => {}
        Some(mark) => sieve.keep([], [mark + 1..=last_text], false),
        None => {
            gaps.push(last_good + 1..=last_text.max(last_good + 1));
            sieve.keep(batch, gaps, false);
        }
    }
    Ok(sieve.finish(path.clone()))
}

/// Builds the records, and keeps track of which can be trusted.
#[derive(Default)]
struct Sieve {
    records: Table,
    lost_lines: Vec<RangeInclusive<u64>>,
    lost: BTreeSet<Key>,
    /// The line on which each record's state and data were last given in full.
    complete_at: HashMap<Key, u64>,
    /// The last lost line that may have changed a record from an earlier line.
    doubt_before: u64,
}

impl Sieve {
    fn keep(
        &mut self,
        changes: impl IntoIterator<Item = (u64, Key, Change)>,
        gaps: impl IntoIterator<Item = RangeInclusive<u64>>,
        is_snapshot: bool,
    ) {
        for gap in gaps {
            if !is_snapshot {
                self.doubt_before = *gap.end();
            }
            self.lost_lines.push(gap);
        }
        for (line, key, change) in changes {
            let absent = self.records.get(&key).is_none();
            match &change {
                Change::Update { .. } if absent && self.lost_lines.is_empty() => {}
                Change::Update { .. } if absent => drop(self.lost.insert(key.clone())),
                Change::Update { data: None, .. } => {}
                Change::Update { .. } | Change::Put(_) | Change::Remove => {
                    self.lost.remove(&key);
                    self.complete_at.insert(key.clone(), line);
                }
            }
            self.records.apply(&key, change);
        }
    }

    fn finish(self, file: PathBuf) -> (Table, Salvage) {
        let kept = Vec::from_iter(self.records.iter());
        let is_doubtful = |(key, record): &(Key, Record)| {
            // A large record takes several lines of a snapshot, and only some may be left.
            let partial = record.state.is_empty() || record.data.is_empty();
            self.complete_at[key] < self.doubt_before || (partial && !self.lost_lines.is_empty())
        };
        let doubtful = kept.iter().filter(|entry| is_doubtful(entry));
        let doubtful: BTreeSet<_> = doubtful.map(|(key, _)| key.clone()).collect();
        let report = Salvage {
            file,
            kept: kept.len(),
            lost_lines: self.lost_lines,
            lost: self.lost.into_iter().collect(),
            doubtful: doubtful.into_iter().collect(),
        };
        (self.records, report)
    }
}
