//! The file that is being written: a snapshot, then batches, then newlines to write over.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use super::error::{Result, cannot};
use super::folder::Folder;
use super::line::{Lines, Place};
use super::reader::{Onward, Replay};
use crate::fs;
use crate::store::{Key, Record};

/// A snapshot is written in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;

/// Linux caches a file in units as large as the writes that made it, and larger ones sync slower.
static FILLER: [u8; 16 << 10] = [b'\n'; _];

pub(super) struct Segment {
    file: fs::File,
    path: PathBuf,
    number: u64,
    /// Where the next batch goes.
    end: u64,
    synced: u64,
    length: u64,
}

impl Segment {
    /// Writes a snapshot of `records` under the draft's name, with `room` after it. Not synced.
    pub fn draft(
        folder: &Folder,
        number: u64,
        records: Vec<(Key, Record)>,
        room: u64,
    ) -> Result<Self> {
        let path = folder.draft();
        let mut segment = Self {
            file: create_afresh(&path).map_err(cannot("create", &path))?,
            path,
            number,
            end: 0,
            synced: 0,
            length: 0,
        };
        let mut lines = Lines::default();
        lines.header(number);
        for (key, record) in records {
            lines.record(&key, record);
            if lines.len() >= PIECE_BYTES as u64 {
                let next = Lines::with_capacity(2 * PIECE_BYTES);
                segment.write(std::mem::replace(&mut lines, next))?;
            }
        }
        segment.append(lines)?;
        segment.grow(room)?;
        Ok(segment)
    }

    /// Gives a synced draft its name. From then on it is the journal.
    pub fn publish(&mut self, folder: &Folder) -> Result<()> {
        let path = folder.segment(self.number);
        fs::rename(&self.path, &path).map_err(cannot("rename", &self.path))?;
        self.path = path;
        Ok(())
    }

    /// Goes on with a segment that was read, wiping its torn tail. This needs no free space.
    ///
    /// What was read past the last known sync may be in the page cache only, and after a failed
    /// sync the system no longer means to write it. So all of that is written again.
    pub fn resume(replay: &Replay) -> Result<Self> {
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
            path,
            number: replay.segment,
            end: replay.end,
            synced: replay.end,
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

    pub fn is_synced(&self) -> bool {
        self.synced == self.end
    }

    /// Grows the file until it has this much room, or leaves it as it was.
    pub fn grow(&mut self, room: u64) -> Result<()> {
        let length = self.length.max(self.end + room);
        if let Err(error) = fill(&self.file, self.length..length) {
            // Part of the room is of no use, and on a full disk others need it.
            let _ = self.file.set_len(self.length);
            return Err(cannot("make room in", &self.path)(error));
        }
        self.length = length;
        Ok(())
    }

    /// Writes the lines as one batch, with its end mark.
    pub fn append(&mut self, mut lines: Lines) -> Result<()> {
        lines.commit(self.synced);
        self.write(lines)
    }

    #[track_caller]
    pub fn sync(&mut self) -> Result<()> {
        self.file.sync_data().map_err(cannot("sync", &self.path))?;
        self.synced = self.end;
        Ok(())
    }

    fn write(&mut self, lines: Lines) -> Result<()> {
        let bytes = lines.seal(Place {
            segment: self.number,
            offset: self.end,
        });
        let written = self.file.write_all_at(&bytes, self.end);
        written.map_err(cannot("write to", &self.path))?;
        self.end += bytes.len() as u64;
        self.length = self.length.max(self.end);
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

fn fill(file: &fs::File, range: Range<u64>) -> io::Result<()> {
    range.clone().step_by(FILLER.len()).try_for_each(|offset| {
        let length = (range.end - offset).min(FILLER.len() as u64);
        file.write_all_at(&FILLER[..length as usize], offset)
    })
}
