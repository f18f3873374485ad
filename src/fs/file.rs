//! Open files, and locks on them.

use std::fmt::Debug;
use std::fs::TryLockError;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::Path;

use super::{Access, Metadata, platform};

/// The ways to open a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Open {
    Read,
    ReadPlain,
    ReadWrite,
    Uncached,
    New(Access),
    ExistingOrNew,
}

/// An open file of the operating system, or of the simulated disk.
pub(super) trait Handle: Debug + Send + Sync {
    fn metadata(&self) -> io::Result<Metadata>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn allocate(&self, range: Range<u64>) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn set_mode(&self, mode: u32) -> io::Result<()>;
    fn set_owner(&self, user: Option<u32>, group: u32) -> io::Result<()>;
    fn start_sync(&self) {}
    #[track_caller]
    fn sync(&self, with_metadata: bool) -> io::Result<()>;
    fn try_lock(&self) -> io::Result<bool>;
    fn unlock(&self);
}

fn open(path: &Path, how: Open) -> io::Result<Box<dyn Handle>> {
    simulated!(path, |disk| disk.open(path, how));
    let mut options = platform::options(match how {
        Open::New(access) => access,
        _ => Access::Owner,
    });
    options.read(true);
    Ok(Box::new(match how {
        Open::Read => options.open(path),
        Open::ReadPlain => platform::open_plain(path),
        Open::ReadWrite => options.write(true).open(path),
        Open::Uncached => platform::open_uncached(path),
        Open::New(_) => options.write(true).create_new(true).open(path),
        Open::ExistingOrNew => options.write(true).create(true).open(path),
    }?))
}

impl Handle for std::fs::File {
    fn metadata(&self) -> io::Result<Metadata> {
        Ok(platform::describe(&self.metadata()?))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        platform::read_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        platform::write_all_at(self, bytes, offset)
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        platform::allocate(self, range)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        platform::set_mode(self, mode)
    }

    fn set_owner(&self, user: Option<u32>, group: u32) -> io::Result<()> {
        platform::set_owner(self, user, group)
    }

    fn start_sync(&self) {
        platform::start_sync(self);
    }

    fn sync(&self, with_metadata: bool) -> io::Result<()> {
        platform::sync(
            self,
            if with_metadata {
                Self::sync_all
            } else {
                Self::sync_data
            },
        )
    }

    fn try_lock(&self) -> io::Result<bool> {
        match self.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn unlock(&self) {
        // If this fails, closing the file still releases the lock.
        let _ = self.unlock();
    }
}

/// An open file. `Read` and `Write` stream from its start; the `_at` calls do not move that place.
#[derive(Debug)]
pub(crate) struct File {
    handle: Box<dyn Handle>,
    place: u64,
}

impl File {
    /// Opens for reading, following symlinks.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::with(path, Open::Read)
    }

    /// Opens for reading what should be a plain file. On Unix, a symlink that took its place is
    /// not followed, and a pipe does not block.
    pub fn open_plain(path: &Path) -> io::Result<Self> {
        Self::with(path, Open::ReadPlain)
    }

    /// Opens an existing file for reading and writing, following symlinks.
    pub fn open_rw(path: &Path) -> io::Result<Self> {
        Self::with(path, Open::ReadWrite)
    }

    /// Opens an existing file for writes of whole blocks that go past the page cache.
    pub(super) fn open_uncached(path: &Path) -> io::Result<Self> {
        Self::with(path, Open::Uncached)
    }

    /// Creates a file for reading and writing. Fails if anything has that name.
    pub fn create_new(path: &Path, access: Access) -> io::Result<Self> {
        Self::with(path, Open::New(access))
    }

    fn with(path: &Path, how: Open) -> io::Result<Self> {
        open(path, how).map(|handle| Self { handle, place: 0 })
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.handle.metadata()
    }

    pub fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len)
    }

    /// Adds zeros at the end that hold their room on the disk, without writing them. Not every
    /// system can.
    pub fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        self.handle.allocate(range)
    }

    pub fn set_len(&self, len: u64) -> io::Result<()> {
        self.handle.set_len(len)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.handle.set_mode(mode)
    }

    /// Sets the group, and the user if one is given. Does nothing on Windows.
    pub fn set_owner(&self, user: Option<u32>, group: u32) -> io::Result<()> {
        self.handle.set_owner(user, group)
    }

    /// Reads up to `buffer.len()` bytes; 0 means the end of the file.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.handle.read_at(buffer, offset)
    }

    /// Writes all of `bytes`. After an error, any part of them may have been written.
    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.handle.write_all_at(bytes, offset)
    }

    /// Has the system begin to write the content out, if it takes such hints. It promises nothing.
    pub fn start_sync(&self) {
        self.handle.start_sync();
    }

    /// Makes the content and the length durable, but not the file's name in its folder.
    #[track_caller]
    pub fn sync_data(&self) -> io::Result<()> {
        self.handle.sync(false)
    }

    /// As `sync_data`, and the permissions too.
    #[track_caller]
    pub fn sync_all(&self) -> io::Result<()> {
        self.handle.sync(true)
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
pub(crate) struct Lock(Box<dyn Handle>);

impl Lock {
    /// Locks the file, which is created if need be. `None`: someone holds it, here or elsewhere.
    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let handle = open(path, Open::ExistingOrNew)?;
        Ok(handle.try_lock()?.then(|| Self(handle)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is spawning shares the open file,
        // and so its lock, until it has started its program.
        self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::Lock;

    #[test]
    fn a_lock_is_released_even_while_a_child_shares_the_open_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let _as_in_a_child = file.as_file().try_clone().unwrap();
        let (file, path) = file.into_parts();
        file.lock().unwrap();
        let lock = Lock(Box::new(file));
        assert!(Lock::try_acquire(&path).unwrap().is_none());
        drop(lock);
        assert!(Lock::try_acquire(&path).unwrap().is_some());
    }
}
