//! Open files, and locks on them.

use std::fs::TryLockError;
use std::io::{self, Read, Write};
use std::path::Path;

use super::{Access, platform};

/// An open file. `Read` and `Write` stream from its start; the `_at` calls do not move that place.
#[derive(Debug)]
pub(crate) struct File {
    handle: std::fs::File,
    place: u64,
}

impl File {
    /// Opens for reading, following symlinks.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::with(path, platform::options(Access::Owner).read(true))
    }

    /// Opens an existing file for reading and writing, following symlinks.
    pub fn open_rw(path: &Path) -> io::Result<Self> {
        Self::with(
            path,
            platform::options(Access::Owner).read(true).write(true),
        )
    }

    /// Creates a file for reading and writing. Fails if anything has that name.
    pub fn create_new(path: &Path, access: Access) -> io::Result<Self> {
        let mut options = platform::options(access);
        Self::with(path, options.read(true).write(true).create_new(true))
    }

    fn with(path: &Path, options: &std::fs::OpenOptions) -> io::Result<Self> {
        let handle = options.open(path)?;
        Ok(Self { handle, place: 0 })
    }

    pub fn len(&self) -> io::Result<u64> {
        Ok(self.handle.metadata()?.len())
    }

    pub fn set_len(&self, len: u64) -> io::Result<()> {
        self.handle.set_len(len)
    }

    /// Reads up to `buffer.len()` bytes; 0 means the end of the file.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        platform::read_at(&self.handle, buffer, offset)
    }

    /// Writes all of `bytes`. After an error, any part of them may have been written.
    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        platform::write_all_at(&self.handle, bytes, offset)
    }

    /// Makes the content and the length durable, but not the file's name in its folder.
    #[track_caller]
    pub fn sync_data(&self) -> io::Result<()> {
        platform::sync(&self.handle, std::fs::File::sync_data)
    }

    /// As `sync_data`, and the permissions too.
    #[track_caller]
    pub fn sync_all(&self) -> io::Result<()> {
        platform::sync(&self.handle, std::fs::File::sync_all)
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.read_at(buffer, self.place)?;
        self.place += count as u64;
        Ok(count)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all_at(bytes, self.place)?;
        self.place += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An exclusive lock on a file, held until it is dropped or the process ends.
#[derive(Debug)]
pub(crate) struct Lock(std::fs::File);

impl Lock {
    /// Locks the file, which is created if need be. `None`: someone holds it, here or elsewhere.
    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let mut options = platform::options(Access::Owner);
        let file = options.write(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is spawning shares the open file,
        // and so its lock, until it has started its program.
        let _ = self.0.unlock();
    }
}
