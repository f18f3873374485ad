//! The one place for file calls, so that tests can fail, tear or drop each of them.
//!
//! The calls are those of `std::fs`, and none follows a final symlink unless it says so. What
//! differs between operating systems is in `platform`.

#![allow(dead_code)]

mod file;
mod platform;

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

#[allow(unused_imports)]
pub(crate) use file::{File, Lock};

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
    /// Unix permission bits. On Windows, only the write bits vary, with the read-only flag.
    pub mode: u32,
}

pub(crate) fn metadata(path: &Path) -> io::Result<Metadata> {
    std::fs::symlink_metadata(path).map(|found| platform::describe(&found))
}

/// The absolute path with every symlink resolved, a final one too.
pub(crate) fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

/// The names in a folder, sorted.
pub(crate) fn list(folder: &Path) -> io::Result<Vec<OsString>> {
    let entries = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    let mut names = entries.collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

/// A file's whole content.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?.read_to_end(&mut content)?;
    Ok(content)
}

pub(crate) fn create_dir(path: &Path, access: Access) -> io::Result<()> {
    platform::dir_builder(access).create(path)
}

/// Makes sure that a folder exists, with its parents, and that it outlasts a power loss.
///
/// Folders that exist are synced too: a process that died may have made them and not synced them.
pub(crate) fn create_dir_all_synced(path: &Path, access: Access) -> io::Result<()> {
    create_dir_all(path, access)?;
    for parent in canonicalize(path)?.ancestors().skip(1) {
        match sync_dir(parent) {
            // We cannot have made an entry in such a folder, nor in those above it.
            Err(error) if platform::is_foreign_folder(&error) => break,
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
    made.or_else(
        |error| match canonicalize(path).and_then(|real| metadata(&real)) {
            Ok(found) if found.kind == Kind::Folder => Ok(()),
            _ => Err(error),
        },
    )
}

/// Makes a folder's entries durable: creations, renames and removals. Does nothing on Windows.
#[track_caller]
pub(crate) fn sync_dir(folder: &Path) -> io::Result<()> {
    platform::sync_dir(folder)
}

/// Renames, replacing a file at `to`.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    platform::patiently(|| std::fs::rename(from, to))
}

/// Removes a file or a symlink.
pub(crate) fn remove_file(path: &Path) -> io::Result<()> {
    platform::remove_file(path)
}

/// Removes an empty folder.
pub(crate) fn remove_dir(path: &Path) -> io::Result<()> {
    std::fs::remove_dir(path)
}
