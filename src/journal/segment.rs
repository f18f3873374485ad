//! The file that is being written: a snapshot, then batches, then newlines to write over.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use super::error::{Result, cannot};
use super::folder::Folder;
use super::line::{Lines, Place};
use super::policy::Policy;
use super::reader::{Onward, Replay};
use crate::fs;
use crate::store::Table;

/// A snapshot is written in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;

/// Linux caches a file in units as large as the writes that made it, and larger ones sync slower.
static FILLER: [u8; 16 << 10] = [b'\n'; _];

/// What new room holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filler {
    /// A sync of what is written over them changes no metadata.
    Newlines,
    /// They are allocated and not written. For large batches that saves more than it costs.
    Zeros,
}

pub(super) struct Segment {
    file: fs::File,
    uncached: fs::Uncached,
    path: PathBuf,
    number: u64,
    /// Where the next batch goes.
    end: u64,
    synced: u64,
    /// From here on the file holds zeros, unless lines have been written over them.
    filled: u64,
    length: u64,
}

impl Segment {
    /// An empty file under the draft's name.
    pub fn create(folder: &Folder, policy: &Policy) -> Result<Self> {
        let path = folder.draft();
        Ok(Self {
            file: create_afresh(&path).map_err(cannot("create", &path))?,
            uncached: uncached(&path, policy),
            path,
            number: 0,
            end: 0,
            synced: 0,
            filled: 0,
            length: 0,
        })
    }

    /// Replaces all that it holds with a snapshot of `records`. Not synced.
    ///
    /// The first line changes first, which is how a reader learns that the file was reused.
    pub fn draft(&mut self, number: u64, records: &Table) -> Result<()> {
        let stale = self.end;
        (self.number, self.end, self.synced) = (number, 0, 0);
        let mut lines = Lines::default();
        lines.header(number);
        for (key, record) in records.iter() {
            lines.record(&key, record);
            if lines.len() >= PIECE_BYTES as u64 {
                self.write(&mut lines)?;
            }
        }
        self.append(&mut lines)?;
        (self.fill(self.end..stale.max(self.end))).map_err(cannot("write to", &self.path))
    }

    /// Giving a synced draft its [own name](Folder::segment) makes it the journal.
    pub fn rename(&mut self, path: PathBuf) -> Result<()> {
        fs::rename(&self.path, &path).map_err(cannot("rename", &self.path))?;
        self.path = path;
        Ok(())
    }

    /// Goes on with a segment that was read, wiping its torn tail. This needs no free space.
    ///
    /// What was read past the last known sync may be in the page cache only, and after a failed
    /// sync the system no longer means to write it. So all of that is written again.
    pub fn resume(replay: &Replay, policy: &Policy) -> Result<Self> {
        let path = replay.path.clone();
        let file = fs::File::open_rw(&path).map_err(cannot("open", &path))?;
        let length = file.len().map_err(cannot("measure", &path))?;
        let mut unsure = Vec::new();
        let mut rest = Onward(&file, replay.synced).take(replay.end - replay.synced);
        (rest.read_to_end(&mut unsure))
            .and_then(|_| file.write_all_at(&unsure, replay.synced))
            .and_then(|()| fill(&file, replay.end..length))
            .and_then(|()| file.sync_data())
            .map_err(cannot("rewrite the end of", &path))?;
        Ok(Self {
            file,
            uncached: uncached(&path, policy),
            path,
            number: replay.segment,
            end: replay.end,
            synced: replay.end,
            filled: length,
            length: length.max(replay.end),
        })
    }

    /// The bytes that hold lines.
    pub fn used(&self) -> u64 {
        self.end
    }

    /// The bytes that can be written without the file growing.
    pub fn room(&self) -> u64 {
        self.length - self.end
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn is_synced(&self) -> bool {
        self.synced == self.end
    }

    /// Grows the file until it has this much room, or leaves it as it was.
    pub fn grow(&mut self, room: u64, filler: Filler) -> Result<()> {
        let length = self.length.max(self.uncached.round_up(self.end + room));
        let allocated = filler == Filler::Zeros
            && (length == self.length || self.file.allocate(self.length..length).is_ok());
        if !allocated && let Err(error) = self.fill_to(length) {
            // Part of the room is of no use, and on a full disk others need it.
            let _ = self.file.set_len(self.length);
            return Err(cannot("make room in", &self.path)(error));
        }
        self.length = length;
        Ok(())
    }

    /// Writes the lines as one batch, with its end mark.
    #[inline]
    pub fn append(&mut self, lines: &mut Lines) -> Result<()> {
        lines.commit(self.synced);
        self.write(lines)
    }

    #[inline]
    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        self.file.sync_data().map_err(cannot("sync", &self.path))?;
        self.synced = self.end;
        Ok(())
    }

    /// Turns any zeros into newlines, so that the file is text. Failing to does no harm.
    pub fn tidy(&mut self) {
        let _ = self.fill_to(self.length);
    }

    fn fill_to(&mut self, length: u64) -> io::Result<()> {
        self.fill(self.filled.max(self.end)..length)?;
        self.filled = length;
        Ok(())
    }

    fn fill(&mut self, range: Range<u64>) -> io::Result<()> {
        let filled = self.uncached.fill(range.clone(), FILLER[0])?;
        fill(&self.file, range.start..filled.start)?;
        fill(&self.file, filled.end..range.end)
    }

    /// Leaves `lines` empty.
    #[inline]
    fn write(&mut self, lines: &mut Lines) -> Result<()> {
        let bytes = lines.seal(Place {
            segment: self.number,
            offset: self.end,
        });
        let (file, room) = (&self.file, self.end..self.length);
        let written = match self.uncached.overwrite(file, bytes, room, FILLER[0]) {
            Ok(false) => file.write_all_at(bytes, self.end),
            written => written.map(drop),
        };
        written.map_err(cannot("write to", &self.path))?;
        self.end += bytes.len() as u64;
        self.length = self.length.max(self.end);
        lines.clear();
        Ok(())
    }
}

/// Creates a file in place of any that an interrupted attempt left.
pub(super) fn create_afresh(path: &std::path::Path) -> io::Result<fs::File> {
    match fs::File::create_new(path, fs::Access::Owner) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::remove_file(path)?;
            fs::File::create_new(path, fs::Access::Owner)
        }
        created => created,
    }
}

/// Without a sync for each batch, the page cache is what makes a journal quick.
fn uncached(path: &std::path::Path, policy: &Policy) -> fs::Uncached {
    match policy.sync {
        true => fs::Uncached::open(path),
        false => fs::Uncached::NONE,
    }
}

fn fill(file: &fs::File, range: Range<u64>) -> io::Result<()> {
    range.clone().step_by(FILLER.len()).try_for_each(|offset| {
        let length = (range.end - offset).min(FILLER.len() as u64);
        file.write_all_at(&FILLER[..length as usize], offset)
    })
}
