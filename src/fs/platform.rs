//! All that differs between operating systems.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Access, Kind, Metadata};

pub(super) use os::*;

pub(super) fn describe(found: &std::fs::Metadata) -> Metadata {
    let kind = match found.file_type() {
        kind if kind.is_symlink() => Kind::Symlink,
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_file() => Kind::File,
        _ => Kind::Special,
    };
    Metadata {
        kind,
        len: found.len(),
        mode: mode(found),
    }
}

/// Whether a folder's failed sync shows that this process does not write to it.
pub(super) fn is_foreign_folder(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    )
}

#[cfg(unix)]
mod os {
    use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};

    use rustix::io::Errno;

    use super::*;

    pub fn options(access: Access) -> OpenOptions {
        let mut options = OpenOptions::new();
        if access == Access::Owner {
            options.mode(0o600);
        }
        options
    }

    pub fn dir_builder(access: Access) -> DirBuilder {
        let mut builder = DirBuilder::new();
        if access == Access::Owner {
            builder.mode(0o700);
        }
        builder
    }

    pub fn mode(found: &std::fs::Metadata) -> u32 {
        found.mode() & 0o7777
    }

    pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(buffer, offset)
    }

    pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    /// On macOS std syncs with `F_FULLFSYNC`, which some network shares do not support. A plain
    /// `fsync` is the most that they offer. Any other error is final: a second sync could hide it.
    pub fn sync(file: &File, full: fn(&File) -> io::Result<()>) -> io::Result<()> {
        full(file).or_else(|error| match Errno::from_io_error(&error) {
            Some(Errno::NOTSUP | Errno::NOTTY) if cfg!(target_vendor = "apple") => {
                Ok(rustix::fs::fsync(file)?)
            }
            _ => Err(error),
        })
    }

    pub fn sync_dir(folder: &Path) -> io::Result<()> {
        sync(&File::open(folder)?, File::sync_all).or_else(|error| {
            match Errno::from_io_error(&error) {
                // The file system has no way to sync a folder.
                Some(Errno::INVAL) => Ok(()),
                _ => Err(error),
            }
        })
    }

    pub fn patiently(call: impl Fn() -> io::Result<()>) -> io::Result<()> {
        call()
    }

    pub fn remove_file(path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }
}

#[cfg(windows)]
mod os {
    use std::os::windows::fs::{FileExt, FileTypeExt};
    use std::time::Duration;

    use super::*;

    pub fn options(_: Access) -> OpenOptions {
        OpenOptions::new()
    }

    pub fn dir_builder(_: Access) -> DirBuilder {
        DirBuilder::new()
    }

    pub fn mode(found: &std::fs::Metadata) -> u32 {
        match (found.is_dir(), found.permissions().readonly()) {
            // On a folder the flag does not mean read-only.
            (true, _) => 0o755,
            (false, true) => 0o444,
            (false, false) => 0o644,
        }
    }

    pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek_read(buffer, offset)
    }

    pub fn write_all_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let count = file.seek_write(bytes, offset)?;
            if count == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            bytes = &bytes[count..];
            offset += count as u64;
        }
        Ok(())
    }

    pub fn sync(file: &File, full: fn(&File) -> io::Result<()>) -> io::Result<()> {
        full(file)
    }

    /// Windows documents no way to sync a folder. NTFS logs changes to folders in order.
    pub fn sync_dir(_: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Whether the error can mean that another program has the file, or one below it, open.
    pub fn is_in_use(error: &io::Error) -> bool {
        const ACCESS_DENIED: i32 = 5;
        const SHARING_VIOLATION: i32 = 32;
        matches!(
            error.raw_os_error(),
            Some(ACCESS_DENIED | SHARING_VIOLATION)
        )
    }

    /// Virus scanners and indexers open new files for a moment, so try for about half a second.
    pub fn patiently(call: impl Fn() -> io::Result<()>) -> io::Result<()> {
        for doubling in 0..9 {
            match call() {
                Err(error) if is_in_use(&error) => {
                    std::thread::sleep(Duration::from_millis(1 << doubling));
                }
                other => return other,
            }
        }
        call()
    }

    pub fn remove_file(path: &Path) -> io::Result<()> {
        if std::fs::symlink_metadata(path)?
            .file_type()
            .is_symlink_dir()
        {
            return std::fs::remove_dir(path);
        }
        std::fs::remove_file(path)
    }
}
