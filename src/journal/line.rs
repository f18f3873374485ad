//! One line of a segment: a RON value, then its checksum in a comment.

use std::io::Write as _;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::store::{Change, Key, MAX_RECORD_BYTES, Record, Table};
use crate::text;

pub(super) const FORMAT: u64 = 1;

/// The longest line: the largest record with every byte escaped by one more, and its key.
pub(super) const MAX_LINE_BYTES: usize = 2 * MAX_RECORD_BYTES + (64 << 10);

/// No end mark is longer than this, with or without a `Closed` line before it.
pub(super) const MARK_BYTES: u64 = 80;

/// What a `Put` line takes beyond its texts, about.
pub(super) const PUT_BYTES: usize = 72;

const HEADER_START: &str = "Journal(format: ";
const TRAILER: &[u8] = b" // 00000000\n";

/// How much room the records would take in a snapshot, not counting escapes.
pub(super) fn live_bytes(records: &Table) -> u64 {
    records.size(PUT_BYTES)
}

/// Where a line stands. Its checksum covers this, so that it is valid nowhere else.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub segment: u64,
    pub offset: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Line {
    Header,
    Change(Key, Change),
    /// The journal was closed in good order.
    Closed,
    /// The end mark of a batch. The file was synced up to `synced` before the batch was written.
    Commit {
        synced: u64,
    },
}

/// The grammar. Every field is flat, so no input makes the parser nest.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
enum Stored {
    Journal {
        format: u64,
        segment: u64,
    },
    Put {
        space: Arc<str>,
        id: Arc<str>,
        head: Arc<str>,
        state: Arc<str>,
        data: Arc<str>,
    },
    Update {
        space: Arc<str>,
        id: Arc<str>,
        state: Arc<str>,
        data: Option<Arc<str>>,
    },
    Remove {
        space: Arc<str>,
        id: Arc<str>,
    },
    Closed,
    Commit {
        synced: u64,
    },
}

/// Reads one line, with its newline, or says what is wrong with it.
pub(super) fn parse(line: &[u8], place: Place) -> Result<Line, &'static str> {
    let Some(end) = line.len().checked_sub(TRAILER.len()) else {
        return Err("the line is blank or cut short");
    };
    let (body, found) = line.split_at(end);
    if found != trailer(crc32fast::hash(body), place) {
        return Err("the line does not match its checksum");
    }
    let unknown = "the line is not a journal entry";
    let body = str::from_utf8(body).map_err(|_| unknown)?;
    Ok(match text::decode(body).map_err(|_| unknown)? {
        Stored::Journal { format, segment } => match (format, segment, place.offset) {
            (FORMAT, segment, 0) if segment == place.segment => Line::Header,
            _ => return Err(unknown),
        },
        _ if place.offset == 0 => return Err("the first line does not name the format"),
        Stored::Put {
            space,
            id,
            head,
            state,
            data,
        } => Line::Change(Key { space, id }, Change::Put(Record { head, state, data })),
        Stored::Update {
            space,
            id,
            state,
            data,
        } => Line::Change(Key { space, id }, Change::Update { state, data }),
        Stored::Remove { space, id } => Line::Change(Key { space, id }, Change::Remove),
        Stored::Closed => Line::Closed,
        Stored::Commit { synced } => Line::Commit { synced },
    })
}

/// The format that a first line names. Every format starts alike, whatever its checksums are.
pub(super) fn format_of(first_line: &[u8]) -> Option<u64> {
    let rest = first_line.strip_prefix(HEADER_START.as_bytes())?;
    let digits = rest.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

fn trailer(body_sum: u32, place: Place) -> [u8; TRAILER.len()] {
    let mut sum = crc32fast::Hasher::new_with_initial(body_sum);
    sum.update(
        [place.segment, place.offset]
            .map(u64::to_le_bytes)
            .as_flattened(),
    );
    let sum = sum.finalize();
    std::array::from_fn(|index| match index {
        4..12 => b"0123456789abcdef"[(sum >> (4 * (11 - index))) as usize & 15],
        _ => TRAILER[index],
    })
}

/// Lines whose place is not known yet. The costly part of each checksum is already done.
///
/// Until they are sealed, each line's trailer holds its length and the checksum of its body, which
/// saves an allocation for every write.
#[derive(Default)]
pub(super) struct Lines {
    bytes: Vec<u8>,
}

impl Lines {
    pub fn with_capacity(bytes: usize) -> Self {
        let bytes = Vec::with_capacity(bytes);
        Self { bytes }
    }

    pub fn len(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn header(&mut self, segment: u64) {
        self.plain(format_args!("{HEADER_START}{FORMAT}, segment: {segment})"));
    }

    pub fn closed(&mut self) {
        self.plain(format_args!("Closed"));
    }

    pub fn commit(&mut self, synced: u64) {
        self.plain(format_args!("Commit(synced: {synced})"));
    }

    /// Adds a change, and returns the length of its line.
    pub fn change(&mut self, key: &Key, change: &Change) -> usize {
        let start = self.bytes.len();
        match change {
            Change::Put(_) => self.field("Put(space: ", &key.space),
            Change::Update { .. } => self.field("Update(space: ", &key.space),
            Change::Remove => self.field("Remove(space: ", &key.space),
        }
        self.field(", id: ", &key.id);
        match change {
            Change::Put(record) => {
                self.field(", head: ", &record.head);
                self.field(", state: ", &record.state);
                self.field(", data: ", &record.data);
            }
            Change::Update { state, data } => {
                self.field(", state: ", state);
                if let Some(data) = data {
                    self.field(", data: Some(", data);
                    self.bytes.push(b')');
                }
            }
            Change::Remove => {}
        }
        self.bytes.push(b')');
        self.end_line(start)
    }

    /// Adds a whole record. Updates can build one that is too long for a line, so a large one takes
    /// a line for each text: each of those has fitted a line before.
    pub fn record(&mut self, key: &Key, record: Record) {
        const WORST_ESCAPE: usize = r"\u{1f}".len();
        if record.size() <= MAX_RECORD_BYTES / WORST_ESCAPE {
            self.change(key, &Change::Put(record));
            return;
        }
        self.change(key, &Change::Put(Record::new(record.head, "", "")));
        for (state, data) in [("".into(), Some(record.data)), (record.state, None)] {
            self.change(key, &Change::Update { state, data });
        }
    }

    /// Takes over the lines of `other`. Many are moved instead of copied, if they come first.
    pub fn append(&mut self, other: &mut Self) {
        match self.bytes.is_empty() && self.bytes.capacity() < other.bytes.len() {
            true => std::mem::swap(self, other),
            false => self.bytes.append(&mut other.bytes),
        }
    }

    /// Keeps only these stretches, which are whole lines and in order.
    pub fn keep(&mut self, stretches: impl Iterator<Item = Range<usize>>) {
        let mut end = 0;
        for stretch in stretches {
            self.bytes.copy_within(stretch.clone(), end);
            end += stretch.len();
        }
        self.bytes.truncate(end);
    }

    /// Returns the room that it keeps.
    pub fn clear(&mut self) -> u64 {
        self.bytes.clear();
        self.bytes.capacity() as u64
    }

    /// The bytes to write at `place`. After this the lines can only be cleared.
    pub fn seal(&mut self, place: Place) -> &[u8] {
        let mut end = self.bytes.len();
        while let Some(slot) = self.bytes[..end].last_chunk_mut::<{ TRAILER.len() }>() {
            let [a, b, c, d, e, f, g, h, ..] = *slot;
            end -= u32::from_le_bytes([a, b, c, d]) as usize;
            let offset = place.offset + end as u64;
            *slot = trailer(u32::from_le_bytes([e, f, g, h]), Place { offset, ..place });
        }
        &self.bytes
    }

    fn plain(&mut self, body: std::fmt::Arguments<'_>) {
        let start = self.bytes.len();
        self.bytes.write_fmt(body).expect("a vector takes any text");
        self.end_line(start);
    }

    fn end_line(&mut self, start: usize) -> usize {
        let length = self.bytes.len() - start + TRAILER.len();
        let sum = crc32fast::hash(&self.bytes[start..]);
        // Even the largest record, wholly escaped, is far from 4 GiB.
        let mut slot = [0; TRAILER.len()];
        slot[..8].copy_from_slice([length as u32, sum].map(u32::to_le_bytes).as_flattened());
        self.bytes.extend_from_slice(&slot);
        length
    }

    /// Writes `value` as a RON string: unchanged where that is safe, which is both quick and what
    /// someone with `grep` expects, and otherwise with RON's escapes.
    #[inline(always)]
    fn field(&mut self, label: &str, value: &str) {
        self.bytes.extend_from_slice(label.as_bytes());
        self.string(value);
    }

    fn string(&mut self, value: &str) {
        let found = survey(value.as_bytes());
        if found & UNUSUAL != 0 && (value.contains("\"#") || value.contains(char::is_control)) {
            let escaped = text::write_escaped(value).expect("RON can write any string");
            self.bytes.extend_from_slice(escaped.as_bytes());
        } else if found & QUOTED != 0 {
            self.bytes.extend_from_slice(b"r#\"");
            self.bytes.extend_from_slice(value.as_bytes());
            self.bytes.extend_from_slice(b"\"#");
        } else {
            self.bytes.push(b'"');
            self.bytes.extend_from_slice(value.as_bytes());
            self.bytes.push(b'"');
        }
    }
}

/// A `#`, or what is not printable ASCII.
const UNUSUAL: u8 = 1;

/// A quote or a backslash.
const QUOTED: u8 = 2;

/// Which of those the text holds.
fn survey(text: &[u8]) -> u8 {
    const LANES: usize = 16;
    let sort = |byte: u8| {
        let unusual = (byte.wrapping_sub(b' ') > b'~' - b' ') | (byte == b'#');
        (u8::from(unusual) * UNUSUAL) | (u8::from((byte == b'"') | (byte == b'\\')) * QUOTED)
    };
    let Some(last) = text.last_chunk::<LANES>() else {
        return text.iter().fold(0, |found, &byte| found | sort(byte));
    };
    // Whole blocks and no early exit, so that the compiler checks a block at a time.
    let mut found = last.map(sort);
    for block in text.as_chunks::<LANES>().0 {
        (0..LANES).for_each(|lane| found[lane] |= sort(block[lane]));
    }
    found.into_iter().fold(0, |all, found| all | found)
}
