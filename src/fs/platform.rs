//! All that differs between operating systems.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use super::{Access, Kind, Link, Metadata};

pub(crate) use os::*;
pub(super) use shortcuts::*;

/// Whether a file that a program has open, or is running, can be replaced by one rename.
pub(crate) const REPLACES_OPEN_FILES: bool = cfg!(unix);

pub(super) fn kind(kind: std::fs::FileType) -> Kind {
    match kind {
        _ if kind.is_symlink() => Kind::Symlink,
        _ if kind.is_dir() => Kind::Folder,
        _ if kind.is_file() => Kind::File,
        _ => Kind::Special,
    }
}

pub(super) fn describe_entry(entry: &std::fs::DirEntry) -> io::Result<Metadata> {
    // On Windows a listing's own sizes and times can be out of date.
    let found = if cfg!(windows) {
        std::fs::symlink_metadata(entry.path())
    } else {
        entry.metadata()
    };
    found.map(|found| describe(&found))
}

/// Whether a folder's failed sync shows that this process does not write to it.
pub(crate) fn is_foreign_folder(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    )
}

/// Only Linux is known to gain from these. It also keeps uncached writes in step with the cached
/// reads and writes of the same file.
#[cfg(target_os = "linux")]
mod shortcuts {
    use std::os::unix::fs::OpenOptionsExt;

    use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate};

    use super::*;

    pub fn open_uncached(path: &Path) -> io::Result<File> {
        let direct = OFlags::DIRECT.bits().cast_signed();
        let mut options = OpenOptions::new();
        options.write(true).custom_flags(direct).open(path)
    }

    /// Asked to drop dirty pages, Linux starts to write them, and keeps them.
    pub fn start_sync(file: &File) {
        let _ = fadvise(file, 0, None, Advice::DontNeed);
    }

    pub fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
        let length = range.end - range.start;
        Ok(fallocate(
            file,
            FallocateFlags::empty(),
            range.start,
            length,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod shortcuts {
    use super::*;

    pub fn open_uncached(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn start_sync(_: &File) {}

    pub fn allocate(_: &File, _: Range<u64>) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

#[cfg(unix)]
mod os {
    use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};

    use rustix::fs::OFlags;
    use rustix::io::Errno;

    use super::*;

    pub fn options(access: Access) -> OpenOptions {
        let mut options = OpenOptions::new();
        if access == Access::Owner {
            options.mode(0o600);
        }
        options
    }

    /// How many files this process may have open.
    pub fn most_open_files() -> u64 {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        limit.current.unwrap_or(u64::MAX)
    }

    pub fn dir_builder(access: Access) -> DirBuilder {
        let mut builder = DirBuilder::new();
        if access == Access::Owner {
            builder.mode(0o700);
        }
        builder
    }

    /// Opens for reading, without following a symlink or waiting for a pipe's other end.
    pub fn open_plain(path: &Path) -> io::Result<File> {
        open_with(path, OFlags::NOFOLLOW | OFlags::NONBLOCK)
    }

    fn open_with(path: &Path, flags: OFlags) -> io::Result<File> {
        let flags = flags.bits().cast_signed();
        OpenOptions::new().read(true).custom_flags(flags).open(path)
    }

    pub fn describe(found: &std::fs::Metadata) -> Metadata {
        let nanos = |seconds: i64, nanos: i64| {
            let nanos = seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos);
            nanos.cast_unsigned()
        };
        Metadata {
            kind: kind(found.file_type()),
            len: found.len(),
            mode: found.mode() & 0o7777,
            modified: nanos(found.mtime(), found.mtime_nsec()),
            version: nanos(found.ctime(), found.ctime_nsec()) ^ found.ino().reverse_bits(),
            device: found.dev(),
            owner: (found.uid(), found.gid()),
        }
    }

    /// The permissions that an entry has after it was given `mode`.
    pub fn nearest_mode(_: Kind, mode: u32) -> u32 {
        mode
    }

    pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
        file.set_permissions(std::fs::Permissions::from_mode(mode))
    }

    pub fn set_owner(file: &File, user: Option<u32>, group: u32) -> io::Result<()> {
        std::os::unix::fs::fchown(file, user, Some(group))
    }

    pub fn read_link(path: &Path) -> io::Result<Link> {
        let (target, to_folder) = (std::fs::read_link(path)?, false);
        Ok(Link { target, to_folder })
    }

    pub fn symlink(link: &Link, path: &Path) -> io::Result<()> {
        std::os::unix::fs::symlink(&link.target, path)
    }

    /// Whether the error can mean that another program is using the entry.
    pub fn is_in_use(error: &io::Error) -> bool {
        matches!(
            error.kind(),
            ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy
        )
    }

    pub fn remove_dir(path: &Path) -> io::Result<()> {
        std::fs::remove_dir(path)
    }

    pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(buffer, offset)
    }

    #[inline]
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

    pub fn set_dir_mode(folder: &Path, mode: u32) -> io::Result<()> {
        std::fs::set_permissions(folder, std::fs::Permissions::from_mode(mode))
    }

    pub fn sync_dir(folder: &Path) -> io::Result<()> {
        let folder = open_with(folder, OFlags::DIRECTORY)?;
        sync(&folder, File::sync_all).or_else(|error| {
            match Errno::from_io_error(&error) {
                // The file system has no way to sync a folder.
                Some(Errno::INVAL) => Ok(()),
                _ => Err(error),
            }
        })
    }

    pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
        std::fs::rename(from, to)
    }

    pub fn remove_file(path: &Path) -> io::Result<()> {
        std::fs::remove_file(path)
    }
}

#[cfg(windows)]
mod os {
    use std::os::windows::fs::{FileExt, FileTypeExt, MetadataExt};
    use std::time::Duration;

    use super::*;

    pub fn options(_: Access) -> OpenOptions {
        OpenOptions::new()
    }

    pub fn most_open_files() -> u64 {
        u64::MAX
    }

    pub fn dir_builder(_: Access) -> DirBuilder {
        DirBuilder::new()
    }

    pub fn open_plain(path: &Path) -> io::Result<File> {
        File::open(path)
    }

    pub fn describe(found: &std::fs::Metadata) -> Metadata {
        const TICKS_BEFORE_1970: u64 = 116_444_736_000_000_000;
        let kind = kind(found.file_type());
        let mode = if found.permissions().readonly() {
            0o444
        } else {
            0o644
        };
        Metadata {
            kind,
            len: found.len(),
            mode: nearest_mode(kind, mode),
            modified: found
                .last_write_time()
                .wrapping_sub(TICKS_BEFORE_1970)
                .wrapping_mul(100),
            version: 0,
            device: 0,
            owner: (0, 0),
        }
    }

    /// The permissions that an entry has after it was given `mode`.
    pub fn nearest_mode(kind: Kind, mode: u32) -> u32 {
        match kind {
            // On a folder the flag does not mean read-only.
            Kind::Folder => 0o755,
            _ if mode & 0o200 == 0 => 0o444,
            _ => 0o644,
        }
    }

    pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
        let mut permissions = file.metadata()?.permissions();
        permissions.set_readonly(mode & 0o200 == 0);
        file.set_permissions(permissions)
    }

    pub fn set_owner(_: &File, _: Option<u32>, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn read_link(path: &Path) -> io::Result<Link> {
        let target = std::fs::read_link(path)?;
        let to_folder = std::fs::symlink_metadata(path)?
            .file_type()
            .is_symlink_dir();
        Ok(Link { target, to_folder })
    }

    pub fn symlink(link: &Link, path: &Path) -> io::Result<()> {
        if link.to_folder {
            return std::os::windows::fs::symlink_dir(&link.target, path);
        }
        std::os::windows::fs::symlink_file(&link.target, path)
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

    pub fn set_dir_mode(_: &Path, _: u32) -> io::Result<()> {
        Ok(())
    }

    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;

    /// Whether the error can mean that another program is using the entry.
    pub fn is_in_use(error: &io::Error) -> bool {
        error.kind() == ErrorKind::ResourceBusy || error.raw_os_error() == Some(SHARING_VIOLATION)
    }

    /// Virus scanners and indexers open new files for a moment, so this tries for half a second.
    /// "Access denied" is what a folder answers while a file in it is open.
    pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
        let mut pauses = (0..9).map(|doubling| Duration::from_millis(1 << doubling));
        loop {
            let Err(error) = std::fs::rename(from, to) else {
                return Ok(());
            };
            if !matches!(
                error.raw_os_error(),
                Some(ACCESS_DENIED | SHARING_VIOLATION)
            ) {
                return Err(error);
            }
            match pauses.next() {
                Some(pause) => std::thread::sleep(pause),
                None => return Err(io::Error::new(ErrorKind::ResourceBusy, error)),
            }
        }
    }

    pub fn remove_file(path: &Path) -> io::Result<()> {
        if std::fs::symlink_metadata(path)?
            .file_type()
            .is_symlink_dir()
        {
            return remove_dir(path);
        }
        even_if_read_only(path, |path| std::fs::remove_file(path))
    }

    pub fn remove_dir(path: &Path) -> io::Result<()> {
        even_if_read_only(path, |path| std::fs::remove_dir(path))
    }

    /// Only some versions of Windows, on some file systems, delete a read-only entry.
    #[allow(
        clippy::permissions_set_readonly_false,
        reason = "the lint is about Unix"
    )]
    fn even_if_read_only(path: &Path, remove: fn(&Path) -> io::Result<()>) -> io::Result<()> {
        remove(path).or_else(|error| {
            let found = std::fs::symlink_metadata(path)?;
            let mut permissions = found.permissions();
            if found.is_symlink() || !permissions.readonly() {
                return Err(error);
            }
            permissions.set_readonly(false);
            std::fs::set_permissions(path, permissions)?;
            remove(path)
        })
    }
}
