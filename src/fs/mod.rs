//! The one place for file calls, so that tests can fail, tear or drop each of them.
//!
//! The calls are those of `std::fs`, and none follows a final symlink unless it says so. What
//! differs between operating systems is in `platform`.

/// In tests, hands the call to the simulated disk that is mounted over `path`, if there is one.
macro_rules! simulated {
    ($path:expr, |$disk:ident| $call:expr) => {
        #[cfg(test)]
        if let Some($disk) = $crate::fs::sim::mounted($path) {
            return $call;
        }
    };
}

mod file;
mod platform;
#[cfg(test)]
pub(crate) mod sim;
mod uncached;

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use file::{File, Lock};
pub(crate) use platform::{
    REPLACES_OPEN_FILES, is_foreign_folder, is_in_use, most_open_files, nearest_mode,
};
pub(crate) use uncached::Uncached;

/// Who may use a new file or folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Only its owner. On Windows it inherits the rules of its folder.
    Owner,
    /// Whoever the process's defaults allow.
    Default,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Symlink,
    /// A pipe, a socket or a device.
    Special,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub kind: Kind,
    pub len: u64,
    /// Unix permission bits. On Windows, only a file's write bits vary, with its read-only flag.
    pub mode: u32,
    /// When the content last changed, in nanoseconds since 1970, wrapping.
    pub modified: u64,
    /// Differs after any change to the entry, even one that hides its time. Always 0 on Windows.
    pub version: u64,
    /// The file system that holds it. Always 0 on Windows.
    pub device: u64,
    /// User and group. Always 0 on Windows.
    pub owner: (u32, u32),
}

/// What a symlink holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Link {
    pub target: PathBuf,
    /// Windows has one kind of link for files and one for folders.
    pub to_folder: bool,
}

/// Turns the errors that mean "there is no such entry" into `None`.
pub(crate) fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn metadata(path: &Path) -> io::Result<Metadata> {
    simulated!(path, |disk| disk.metadata(path));
    std::fs::symlink_metadata(path).map(|found| platform::describe(&found))
}

/// The absolute path with every symlink resolved, a final one too.
pub(crate) fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    simulated!(path, |disk| disk.canonicalize(path));
    std::fs::canonicalize(path)
}

/// What a folder holds, in no order. An entry that goes away meanwhile may be left out.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<(OsString, Kind)>> {
    simulated!(folder, |disk| disk.entries(folder));
    read_dir(folder, |entry| entry.file_type().map(platform::kind))
}

/// As `entries`, with all that `metadata` would say of each, and quicker than asking it.
pub(crate) fn scan(folder: &Path) -> io::Result<Vec<(OsString, Metadata)>> {
    simulated!(folder, |disk| disk.scan(folder));
    read_dir(folder, platform::describe_entry)
}

fn read_dir<T>(
    folder: &Path,
    describe: impl Fn(&std::fs::DirEntry) -> io::Result<T>,
) -> io::Result<Vec<(OsString, T)>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        entries.extend(present(describe(&entry))?.map(|found| (entry.file_name(), found)));
    }
    Ok(entries)
}

/// The names in a folder, sorted.
pub(crate) fn list(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names: Vec<_> = entries(folder)?.into_iter().map(|(name, _)| name).collect();
    names.sort_unstable();
    Ok(names)
}

/// A file's whole content.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut content = Vec::new();
    content.try_reserve_exact(usize::try_from(file.len()?).unwrap_or(usize::MAX))?;
    file.read_to_end(&mut content)?;
    Ok(content)
}

pub(crate) fn read_link(path: &Path) -> io::Result<Link> {
    simulated!(path, |disk| disk.read_link(path));
    platform::read_link(path)
}

pub(crate) fn symlink(link: &Link, path: &Path) -> io::Result<()> {
    simulated!(path, |disk| disk.symlink(link, path));
    platform::symlink(link, path)
}

/// Gives a file a second name. Not every file system can.
pub(crate) fn hard_link(file: &Path, name: &Path) -> io::Result<()> {
    simulated!(file, |disk| disk.hard_link(file, name));
    std::fs::hard_link(file, name)
}

pub(crate) fn create_dir(path: &Path, access: Access) -> io::Result<()> {
    simulated!(path, |disk| disk.create_dir(path, access));
    platform::dir_builder(access).create(path)
}

/// Makes sure that a folder exists, with its parents, and that it outlasts a power loss.
///
/// Folders that exist are synced too: a process that died may have made them and not synced them.
pub(crate) fn create_dir_all_synced(path: &Path, access: Access) -> io::Result<()> {
    create_dir_all(path, access)?;
    let path = canonicalize(path)?;
    let device = metadata(&path)?.device;
    // The walk ends at the first folder in which this process cannot have made an entry.
    for parent in path.ancestors().skip(1) {
        if metadata(parent)?.device != device {
            break;
        }
        match sync_dir(parent) {
            Err(error) if is_foreign_folder(&error) => break,
            other => other?,
        }
    }
    Ok(())
}

/// Makes sure that a folder exists, with its parents. Nothing is synced.
pub(crate) fn create_dir_all(path: &Path, access: Access) -> io::Result<()> {
    let mut made = create_dir(path, access);
    if let (Err(error), Some(parent)) = (&made, path.parent())
        && error.kind() == io::ErrorKind::NotFound
    {
        create_dir_all(parent, Access::Default)?;
        made = create_dir(path, access);
    }
    let is_folder = || metadata(&canonicalize(path)?).map(|found| found.kind == Kind::Folder);
    made.or_else(|error| match is_folder() {
        Ok(true) => Ok(()),
        _ => Err(error),
    })
}

/// Makes a folder's entries durable: creations, renames and removals. Does nothing on Windows.
#[track_caller]
pub(crate) fn sync_dir(folder: &Path) -> io::Result<()> {
    simulated!(folder, |disk| disk.sync_dir(folder));
    platform::sync_dir(folder)
}

/// Sets a folder's permissions. They are durable after `sync_dir`. Does nothing on Windows.
pub(crate) fn set_dir_mode(folder: &Path, mode: u32) -> io::Result<()> {
    simulated!(folder, |disk| disk.set_dir_mode(folder, mode));
    platform::set_dir_mode(folder, mode)
}

/// Renames, replacing a file at `to`.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    simulated!(from, |disk| disk.rename(from, to));
    platform::rename(from, to)
}

/// Removes a file, even a read-only one, or a symlink.
pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    simulated!(path, |disk| disk.remove(path, false));
    platform::remove_file(path)
}

/// Removes an empty folder.
pub(crate) fn remove_dir(path: &Path) -> io::Result<()> {
    simulated!(path, |disk| disk.remove(path, true));
    platform::remove_dir(path)
}
