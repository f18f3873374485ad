//! The journal's side of the disk: opening, finding room, compacting, closing. One thread at a time.

use std::io::{self, Read};
use std::path::PathBuf;

use super::error::{JournalError, Result, cannot};
use super::folder::Folder;
use super::line::{Lines, MARK_BYTES, live_bytes};
use super::policy::Policy;
use super::reader::{self, Onward, Replay, Tail};
use super::segment::{Filler, Segment, create_afresh};
use crate::fs;
use crate::store::Table;

/// So many large batches make a bulk load. A few do not, so that the file is nearly always text.
const BULK: u8 = if cfg!(test) { 2 } else { 8 };

/// The unfinished last write that a crash left. No caller had been told that it succeeded, unless
/// the disk damaged it afterwards.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TornTail {
    /// The segment that it was found in.
    pub file: PathBuf,
    /// Its first line, counted from 1.
    pub line: u64,
    /// Its length.
    pub bytes: u64,
    /// The copy that was set aside. `None` if the journal was only read, or the disk was full.
    pub kept_in: Option<PathBuf>,
}

impl TornTail {
    pub(super) fn of(replay: &Replay) -> Option<Self> {
        replay.tail.as_ref().map(|tail| Self {
            file: replay.path.clone(),
            line: tail.line,
            bytes: tail.bytes.end - tail.bytes.start,
            kept_in: None,
        })
    }
}

/// Why a write or a compaction failed.
pub(super) enum Fault {
    /// The journal can go on.
    Passing(JournalError),
    /// Nobody knows what the disk holds now.
    Fatal(JournalError),
}

impl From<Fault> for JournalError {
    fn from((Fault::Passing(error) | Fault::Fatal(error)): Fault) -> Self {
        error
    }
}

pub(super) struct Disk {
    folder: Folder,
    policy: Policy,
    segment: Segment,
    /// The segment before it, under the draft's name. A busy journal writes its next snapshot over
    /// that, since freeing and allocating a file's blocks costs several times as much.
    spare: Option<Segment>,
    /// By how many the large batches have lately outnumbered the small.
    bulk: u8,
    /// The highest segment number that has been tried.
    number: u64,
    /// The bytes that do not count as garbage although no record accounts for them: escapes, or
    /// what a compaction has just failed to remove.
    excused: u64,
    /// Whether the segment may differ from the records in memory, so that nothing can be added.
    spoiled: bool,
    /// Whether room could not be made since the last compaction. Callers who keep trying would
    /// otherwise keep the journal from the rest in which it clears its dead lines.
    cramped: bool,
    /// Whether the segment ends with the mark of a clean close.
    marked_closed: bool,
    // Last, so that it is released after the segment is closed.
    _lock: fs::Lock,
}

impl Disk {
    /// Everything that this returns is durable.
    pub fn open(folder: &Folder, policy: Policy) -> Result<(Self, Table, Option<TornTail>)> {
        let listing = folder.list()?;
        match listing.newest {
            None => folder.create()?,
            // A refusal must not leave even a lock file behind.
            Some(newest) if !listing.has_lock => drop(reader::replay(folder, newest)?),
            Some(_) => {}
        }
        let lock = folder.lock()?;
        let newest = folder.list()?.newest;
        let replay = newest.map(|n| reader::replay(folder, n)).transpose()?;

        let mut torn = replay.as_ref().and_then(TornTail::of);
        let number = newest.unwrap_or(0) + 1;
        let fresh = |records: &Table| first_segment(folder, number, records, &policy);
        let (segment, marked_closed, records) = match replay {
            None => (fresh(&Table::default())?, false, Table::default()),
            Some(replay) => {
                if let (Some(torn), Some(tail)) = (&mut torn, &replay.tail) {
                    torn.kept_in = set_aside(folder, &replay, tail)?;
                }
                let segment = match (!replay.closed).then(|| fresh(&replay.records)) {
                    Some(Ok(segment)) => segment,
                    // A full disk must not keep out the recovery that would make room.
                    Some(Err(Fault::Passing(error))) if error.is_full() => {
                        resume(folder, &replay, &policy)?
                    }
                    Some(Err(fault)) => return Err(fault.into()),
                    None => resume(folder, &replay, &policy)?,
                };
                (segment, replay.closed, replay.records)
            }
        };
        let disk = Self {
            folder: folder.clone(),
            policy,
            segment,
            spare: None,
            bulk: 0,
            number,
            excused: 0,
            spoiled: false,
            cramped: false,
            marked_closed,
            _lock: lock,
        };
        Ok((disk, records, torn))
    }

    /// Makes a journal that holds `records` from its first moment, in a folder that has none.
    pub fn create(folder: &Folder, records: &Table, policy: &Policy) -> Result<()> {
        let check_unused = || match folder.list()?.newest {
            Some(_) => Err(io::Error::from(io::ErrorKind::AlreadyExists))
                .map_err(cannot("create a new journal in", folder.path())),
            None => Ok(()),
        };
        check_unused()?;
        folder.create()?;
        let _lock = folder.lock()?;
        check_unused()?;
        first_segment(folder, 1, records, policy)?;
        Ok(())
    }

    pub fn is_spoiled(&self) -> bool {
        self.spoiled
    }

    /// Notes that the records in memory hold a change that the segment will never get.
    pub fn spoil(&mut self) {
        self.spoiled = true;
    }

    pub fn wants_compaction(&self, live: u64, at_rest: bool) -> bool {
        let needed = live + self.excused;
        let most = match at_rest || self.cramped {
            true => self.policy.most_garbage_at_rest(needed),
            false => self.policy.most_garbage(needed),
        };
        self.spoiled || (at_rest && self.spare.is_some()) || self.segment.used() > needed + most
    }

    /// Replaces the segment with a snapshot of `records`.
    #[cold]
    pub fn compact(&mut self, records: &Table, at_rest: bool) -> Result<(), Fault> {
        let at_rest = at_rest | std::mem::take(&mut self.cramped);
        // A spoiled segment may hold bytes past its end, which reusing it would not wipe.
        let reuse =
            !at_rest && !self.spoiled && self.policy.is_worth_reusing(self.segment.length());
        let spare = self.spare.take().filter(|_| reuse);
        self.number += 1;
        let made = new_segment(
            &self.folder,
            spare,
            self.number,
            records,
            self.filler(),
            &self.policy,
        );
        let done = made.map(|segment| {
            let mut old = std::mem::replace(&mut self.segment, segment);
            match reuse && old.rename(self.folder.draft()).is_ok() {
                true => self.spare = Some(old),
                false => self.folder.sweep(self.number),
            }
            (self.spoiled, self.marked_closed) = (false, false);
        });
        self.excused = self.segment.used().saturating_sub(live_bytes(records));
        done
    }

    /// Makes sure that a batch of `bytes` fits, with `spare` bytes left after it.
    pub fn make_room(&mut self, bytes: u64, spare: u64) -> Result<()> {
        let room = bytes + MARK_BYTES + spare;
        if room <= self.segment.room() {
            return Ok(());
        }
        let ample = room + self.policy.growth(self.segment.used());
        self.segment.grow(ample, self.filler()).or_else(|_| {
            self.cramped = true;
            if self.spare.take().is_some() {
                let _ = fs::remove_file(&self.folder.draft());
            }
            self.segment.grow(room, self.filler())
        })
    }

    /// Writes one batch into room that was made for it. After an error it may be there or not.
    #[inline]
    pub fn commit(&mut self, lines: &mut Lines) -> Result<(), Fault> {
        self.marked_closed = false;
        self.bulk = match self.policy.is_large(lines.len()) {
            true => (self.bulk + 1).min(2 * BULK),
            false => self.bulk.saturating_sub(1),
        };
        if let Err(error) = self.segment.append(lines) {
            self.spoil();
            // A copy-on-write file system needs room even to overwrite, and may have some later.
            return Err(match error.is_full() {
                true => Fault::Passing(error),
                false => Fault::Fatal(error),
            });
        }
        if self.policy.sync {
            self.segment.sync().map_err(Fault::Fatal)?;
        }
        Ok(())
    }

    fn filler(&self) -> Filler {
        match self.bulk >= BULK {
            true => Filler::Zeros,
            false => Filler::Newlines,
        }
    }

    /// Does what a busy journal had no time for.
    pub fn tidy(&mut self) {
        self.bulk = 0;
        if !self.spoiled {
            self.segment.tidy();
        }
    }

    /// Vouches for the last batch, and lets go of the folder.
    ///
    /// The mark needs no sync and may fail: without it, the next opening merely takes more care.
    pub fn close(mut self) {
        self.tidy();
        if self.marked_closed || self.spoiled {
            return;
        }
        // The mark vouches only for what was synced before it.
        let synced = self.segment.is_synced() || self.segment.sync().is_ok();
        if synced && self.make_room(0, 0).is_ok() {
            let mut lines = Lines::default();
            lines.closed();
            let _ = self.segment.append(&mut lines);
        }
    }
}

/// The segment that a process starts with, in place of all others.
fn first_segment(
    folder: &Folder,
    number: u64,
    records: &Table,
    policy: &Policy,
) -> Result<Segment, Fault> {
    let made = new_segment(folder, None, number, records, Filler::Newlines, policy);
    made.inspect(|_| folder.sweep(number))
}

/// Writes a snapshot, over `spare` or in a new file, and makes it the journal.
fn new_segment(
    folder: &Folder,
    spare: Option<Segment>,
    number: u64,
    records: &Table,
    filler: Filler,
    policy: &Policy,
) -> Result<Segment, Fault> {
    let room = policy.reserve(live_bytes(records)) + policy.growth(0);
    let file = spare.map_or_else(|| Segment::create(folder, policy), Ok);
    let published = file.map_err(Fault::Passing).and_then(|mut segment| {
        segment.draft(number, records).map_err(Fault::Passing)?;
        segment.grow(room, filler).map_err(Fault::Passing)?;
        segment.sync().map_err(Fault::Fatal)?;
        match segment.rename(folder.segment(number)) {
            Ok(()) => Ok(segment),
            Err(error) if fs::metadata(&folder.draft()).is_ok() => Err(Fault::Passing(error)),
            Err(error) => Err(Fault::Fatal(error)),
        }
    });
    let segment = published.inspect_err(|_| drop(fs::remove_file(&folder.draft())))?;
    folder.sync().map_err(Fault::Fatal)?;
    Ok(segment)
}

fn resume(folder: &Folder, replay: &Replay, policy: &Policy) -> Result<Segment> {
    folder.sync()?;
    folder.sweep(replay.segment);
    Segment::resume(replay, policy)
}

/// Copies a torn tail to a file of its own, if there is room.
fn set_aside(folder: &Folder, replay: &Replay, tail: &Tail) -> Result<Option<PathBuf>> {
    let path = folder.torn_tail(replay.segment, tail.line);
    let copy = || {
        let (segment, mut kept) = (fs::File::open(&replay.path)?, create_afresh(&path)?);
        let mut torn = Onward(&segment, tail.bytes.start).take(tail.bytes.end - tail.bytes.start);
        io::copy(&mut torn, &mut kept)?;
        kept.sync_data()
    };
    match copy().map_err(cannot("set a torn tail aside in", &path)) {
        Ok(()) => Ok(Some(path)),
        Err(error) => {
            let _ = fs::remove_file(&path);
            if error.is_full() {
                Ok(None)
            } else {
                Err(error)
            }
        }
    }
}
