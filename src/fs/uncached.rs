//! Writing past the page cache, for a file that is synced after every write.
//!
//! Such a write goes to the disk at once anyway, and Linux spends more on dirtying a page and
//! writing it back than on the transfer. Whole blocks are written, as the page cache would.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use super::File;

/// The alignment that direct writes need on the disks of today. Another disk refuses them.
const BLOCK: u64 = 4096;

/// The most that is written at once, and so about the most that the buffer holds.
const MOST_BYTES: u64 = 1 << 20;

/// A second way into a file. A call that answers `false` leaves the write to the first.
pub(crate) struct Uncached {
    /// `None` if the system has no such writes, or has refused one.
    file: Option<File>,
    block: u64,
    /// From its first aligned byte, it holds the block in which the last write ended, at `end`.
    buffer: Vec<u8>,
    end: Option<u64>,
}

impl Uncached {
    /// One that writes nothing.
    pub const NONE: Self = Self {
        file: None,
        block: BLOCK,
        buffer: Vec::new(),
        end: None,
    };

    pub fn open(path: &Path) -> Self {
        let (file, block) = (File::open_uncached(path).ok(), block_for(path));
        Self {
            file,
            block,
            ..Self::NONE
        }
    }

    /// The least length from `length` on that leaves no part of a file to the page cache.
    pub fn round_up(&self, length: u64) -> u64 {
        length.next_multiple_of(if self.file.is_some() { self.block } else { 1 })
    }

    /// Writes `bytes` at the start of `room`, a part of `file` that holds nothing but `filler`.
    #[inline]
    pub fn overwrite(
        &mut self,
        file: &File,
        bytes: &[u8],
        room: Range<u64>,
        filler: u8,
    ) -> io::Result<bool> {
        let block = self.block;
        let (start, end) = (
            room.start - room.start % block,
            room.start + bytes.len() as u64,
        );
        let length = end.next_multiple_of(block) - start;
        let known = self.end.take() == Some(room.start);
        if self.file.is_none() || length > MOST_BYTES || start + length > room.end {
            return Ok(false);
        }
        if self.buffer.len() < (length + BLOCK) as usize {
            let mut larger = buffer_for(length.next_power_of_two(), 0);
            if known {
                let last = ..block as usize;
                aligned(&mut larger)[last].copy_from_slice(&aligned(&mut self.buffer)[last]);
            }
            self.buffer = larger;
        }
        let blocks = &mut aligned(&mut self.buffer)[..length as usize];
        let (kept, used) = ((room.start - start) as usize, (end - start) as usize);
        if !known && file.read_at(&mut blocks[..kept], start)? < kept {
            return Ok(false);
        }
        blocks[kept..used].copy_from_slice(bytes);
        if !known || kept == 0 || used > block as usize {
            blocks[used..].fill(filler);
        }
        let written = write(&mut self.file, blocks, start)?;
        if blocks.len() > block as usize {
            blocks.copy_within(blocks.len() - block as usize.., 0);
        }
        self.end = Some(end);
        Ok(written)
    }

    /// Fills the whole blocks of `range`, and returns the part that it has filled.
    pub fn fill(&mut self, range: Range<u64>, filler: u8) -> io::Result<Range<u64>> {
        let block = self.block;
        let (start, end) = (
            range.start.next_multiple_of(block),
            range.end / block * block,
        );
        let none = range.start..range.start;
        if self.file.is_none() || start >= end {
            return Ok(none);
        }
        let mut buffer = buffer_for(MOST_BYTES.min(end - start), filler);
        for offset in (start..end).step_by(MOST_BYTES as usize) {
            let blocks = &aligned(&mut buffer)[..MOST_BYTES.min(end - offset) as usize];
            if !write(&mut self.file, blocks, offset)? {
                return Ok(none);
            }
        }
        Ok(start..end)
    }
}

fn block_for(_path: &Path) -> u64 {
    simulated!(_path, |disk| disk.direct_block());
    BLOCK
}

fn buffer_for(bytes: u64, filler: u8) -> Vec<u8> {
    vec![filler; (bytes + BLOCK) as usize]
}

fn aligned(buffer: &mut [u8]) -> &mut [u8] {
    let skipped = buffer.as_ptr().addr().wrapping_neg() % BLOCK as usize;
    &mut buffer[skipped..]
}

#[inline]
fn write(file: &mut Option<File>, blocks: &[u8], offset: u64) -> io::Result<bool> {
    match (file.as_ref()).map(|file| file.write_all_at(blocks, offset)) {
        Some(Err(error))
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            *file = None;
            Ok(false)
        }
        written => Ok(written.transpose()?.is_some()),
    }
}
