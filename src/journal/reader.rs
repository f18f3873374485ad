//! Reads a segment, and tells a torn tail from damage.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::error::{JournalError, Result, cannot};
use super::folder::Folder;
use super::line::{self, FORMAT, Line, MAX_LINE_BYTES, Place};
use crate::fs;
use crate::store::Table;

const BUFFER_BYTES: usize = 32 << 10;

/// A file from some offset on.
pub(super) struct Onward<'a>(pub &'a fs::File, pub u64);

impl Read for Onward<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

/// One line as it was found, or a stretch of filler.
pub(super) struct Found {
    /// Counted from 1.
    pub number: u64,
    pub bytes: Range<u64>,
    pub line: Result<Line, &'static str>,
    pub is_filler: bool,
}

/// A segment's lines, good and bad. It holds at most one line of the longest legal length.
pub(super) struct Scanner<'a> {
    input: BufReader<Onward<'a>>,
    path: &'a Path,
    place: Place,
    number: u64,
    line: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a fs::File, path: &'a Path, place: Place) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, Onward(file, place.offset)),
            path,
            place,
            number: 1,
            line: Vec::new(),
        }
    }

    pub fn next(&mut self) -> Result<Option<Found>> {
        let found = self.scan().map_err(cannot("read", self.path))?;
        match line::format_of(&self.line) {
            Some(format) if format > FORMAT && found.as_ref().is_some_and(|f| f.number == 1) => {
                let file = self.path.to_owned();
                Err(JournalError::NewerFormat { file, format })
            }
            _ => Ok(found),
        }
    }

    fn scan(&mut self) -> io::Result<Option<Found>> {
        let ahead = self.input.fill_buf()?;
        if ahead.is_empty() {
            return Ok(None);
        }
        let (filler, newlines) = filler(ahead);
        let (length, lines, line) = if filler > 0 {
            self.input.consume(filler);
            (filler, newlines, Err("the line is blank"))
        } else {
            self.line.clear();
            let mut most = self.input.by_ref().take(MAX_LINE_BYTES as u64);
            let length = most.read_until(b'\n', &mut self.line)?;
            if length == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
                let rest = self.input.skip_until(b'\n')?;
                (length + rest, 1, Err("the line is past the size limit"))
            } else {
                (length, 1, line::parse(&self.line, self.place))
            }
        };
        let found = Found {
            number: self.number,
            bytes: self.place.offset..self.place.offset + length as u64,
            line,
            is_filler: filler > 0,
        };
        self.number += lines as u64;
        self.place.offset = found.bytes.end;
        Ok(Some(found))
    }
}

/// How many bytes of filler `bytes` starts with, and how many are newlines. Zeros are filler too:
/// a file that was growing when the power failed may end in them.
fn filler(bytes: &[u8]) -> (usize, usize) {
    const BLANK: [u8; 256] = [b'\n'; 256];
    let blocks = bytes
        .chunks(BLANK.len())
        .take_while(|c| *c == BLANK)
        .count();
    let (blank, rest) = bytes.split_at(blocks * BLANK.len());
    let more = rest.iter().take_while(|byte| matches!(byte, b'\n' | 0));
    more.fold((blank.len(), blank.len()), |(length, newlines), &byte| {
        (length + 1, newlines + usize::from(byte == b'\n'))
    })
}

/// What follows the last whole batch, if it is more than filler.
pub(super) struct Tail {
    pub line: u64,
    pub bytes: Range<u64>,
}

/// All that a segment says.
pub(super) struct Replay {
    pub segment: u64,
    pub path: PathBuf,
    pub records: Table,
    /// Where the last whole batch ends.
    pub end: u64,
    /// How far the file is known to have been synced.
    pub synced: u64,
    /// Whether the last thing in the file is the mark of a clean close.
    pub closed: bool,
    pub tail: Option<Tail>,
}

/// Reads a segment without changing it. Its owner may be writing to it meanwhile.
pub(super) fn replay(folder: &Folder, segment: u64) -> Result<Replay> {
    let path = folder.segment(segment);
    let file = fs::File::open(&path).map_err(cannot("open", &path))?;
    let scan_from = |offset| Scanner::new(&file, &path, Place { segment, offset });
    let mut scanner = scan_from(0);
    let mut replay = Replay {
        segment,
        path: path.clone(),
        records: Table::default(),
        end: 0,
        synced: 0,
        closed: false,
        tail: None,
    };
    let (mut batch, mut closing, mut batch_line) = (Vec::new(), false, 1);
    let mut text_end = 0;
    let (line, offset, reason) = loop {
        let Some(found) = scanner.next()? else {
            break (scanner.number, text_end, "the file is cut short");
        };
        if !found.is_filler {
            text_end = found.bytes.end;
        }
        // The first batch is the snapshot. It was synced before the file got its name, so it is
        // either whole or damaged, and need not be held back until its end mark.
        let in_snapshot = replay.end == 0;
        match found.line {
            Err(reason) => break (found.number, found.bytes.start, reason),
            Ok(Line::Header) => {}
            Ok(Line::Change(key, change)) if in_snapshot => replay.records.apply(&key, change),
            Ok(Line::Change(key, change)) => batch.push((key, change)),
            Ok(Line::Closed) => closing = true,
            Ok(Line::Commit { synced }) => {
                for (key, change) in batch.drain(..) {
                    replay.records.apply(&key, change);
                }
                replay.end = found.bytes.end;
                replay.synced = match in_snapshot {
                    true => replay.end,
                    false => synced.min(replay.end),
                };
                replay.closed = std::mem::take(&mut closing);
                batch_line = found.number + 1;
            }
        }
    };

    let damaged = || JournalError::Damaged {
        file: path.clone(),
        line,
        reason,
    };
    if replay.end == 0 {
        return Err(damaged());
    }
    while let Some(found) = scanner.next()? {
        if matches!(found.line, Ok(Line::Commit { synced }) if synced > offset) {
            // A live owner may have written the bad line, and more, since it was read.
            let again = scan_from(offset).next()?;
            return match again.is_some_and(|found| found.line.is_ok()) {
                true => Ok(replay),
                false => Err(damaged()),
            };
        }
        if !found.is_filler {
            text_end = found.bytes.end;
        }
    }
    if text_end > replay.end {
        replay.closed = false;
        replay.tail = Some(Tail {
            line: batch_line,
            bytes: replay.end..text_end,
        });
    }
    Ok(replay)
}
