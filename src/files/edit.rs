//! What each request does to the picture of the file system.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::changes::{Action, Content, Request};
use super::error::{FileError, Result};
use super::locate::bad;
use super::name::{names_a_folder, parent};
use super::tree::{Child, Entry, Folder, NewFile, Part, Tree, exceptions_below};
use crate::fs::{self, Kind, Link};

impl Tree {
    pub fn apply(&mut self, Request(path, action): Request) -> Result<()> {
        let path = &*path;
        match action {
            Action::Write(content) => self.write(path, content, false),
            Action::Append(content) => self.write(path, content, true),
            Action::CopyFrom(from) => {
                check_apart(&from, path)?;
                let source = self.entry(&from)?;
                if let Entry::Folder(folder) = source {
                    folder.read_ahead(&[])?;
                }
                let mut copy = source.duplicate(path, &[])?;
                keep_owner(&mut copy, self.make(path)?);
                self.put(path, copy)
            }
            Action::RenameFrom(from) => self.rename(&from, path),
            Action::Remove => {
                if let Some(child) = self.find(path)? {
                    child.now = None;
                }
                Ok(())
            }
            Action::CreateDir => self.make(path)?.folder(path).map(drop),
            Action::Symlink { target, to_folder } => {
                let (target, to_folder) = (target.0, to_folder && cfg!(windows));
                self.put(path, Entry::Link(Link { target, to_folder }))
            }
            Action::SetMode(mode) => self.set_mode(path, mode),
            Action::Mirror { source, except } => {
                check_apart(&source, path)?;
                let Entry::Folder(folder) = self.entry(&source)? else {
                    return Err(FileError::NotAFolder { path: source.0 });
                };
                let except: Vec<_> = except.iter().map(|path| &**path).collect();
                folder.read_ahead(&except)?;
                let wanted = folder.duplicate(path, &except)?;
                let target = self.make(path)?.folder(path)?;
                target.read_ahead(&except)?;
                mirror(target, wanted, path, &except)
            }
        }
    }

    /// Puts an entry at `path`, where a file or a symlink gives way to another.
    fn put(&mut self, path: &Path, entry: Entry) -> Result<()> {
        if names_a_folder(path) && entry.kind() != Kind::Folder {
            return Err(bad(path, "it names a folder, so add the name of the file"));
        }
        let child = self.make(path)?;
        let path = path.into();
        match (child.now.as_ref().map(Entry::kind), entry.kind()) {
            (Some(Kind::Special), _) => return Err(FileError::Special { path }),
            (Some(Kind::Folder), _) | (Some(_), Kind::Folder) => {
                return Err(FileError::InTheWay { path });
            }
            _ => child.now = Some(entry),
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, content: Content, append: bool) -> Result<()> {
        let mut file = match &mut self.make(path)?.now {
            Some(Entry::File(file)) if append && !names_a_folder(path) => {
                file.parts.push(Part::Given(content));
                return Ok(());
            }
            Some(entry) if append => to_file(entry, path)?,
            Some(entry) => NewFile {
                parts: Vec::new(),
                ..entry.to_file().unwrap_or_default()
            },
            None => NewFile::default(),
        };
        file.parts.push(Part::Given(content));
        self.put(path, Entry::File(file))
    }

    fn set_mode(&mut self, path: &Path, mode: u32) -> Result<()> {
        let entry = self.entry(path)?;
        let mode = Some(fs::nearest_mode(entry.kind(), mode));
        if let Entry::Folder(folder) = entry {
            folder.mode = mode;
        } else {
            let file = to_file(entry, path)?;
            if file.mode != mode {
                *entry = Entry::File(NewFile {
                    mode,
                    mode_from: None,
                    ..file
                });
            }
        }
        Ok(())
    }

    fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        if from != to {
            check_apart(from, to)?;
        }
        let child = self.find(from)?;
        let entry = child.and_then(|child| {
            child.left = true;
            child.now.take()
        });
        let mut entry = entry.ok_or_else(|| FileError::NotFound { path: from.into() })?;
        if self.device(from)? != self.device(to)? {
            entry = entry.duplicate(to, &[])?;
        }
        self.put(to, entry)
    }

    /// The file system of the nearest folder above `path` that is on the disk.
    fn device(&mut self, path: &Path) -> Result<Option<u64>> {
        for folder in parent(path).ancestors() {
            let entry = self.find(folder)?.and_then(|child| child.now.as_ref());
            if let Some(found) = entry.and_then(Entry::origin) {
                return Ok(Some(found.metadata.device));
            }
        }
        Ok(None)
    }
}

fn to_file(entry: &Entry, path: &Path) -> Result<NewFile> {
    entry
        .to_file()
        .ok_or_else(|| match (entry.kind(), path.into()) {
            (Kind::Special, path) => FileError::Special { path },
            (_, path) => FileError::NotAFile { path },
        })
}

fn check_apart(from: &Path, to: &Path) -> Result<()> {
    if from.starts_with(to) || to.starts_with(from) {
        let (from, to) = (from.into(), to.into());
        return Err(FileError::Nested { from, to });
    }
    Ok(())
}

/// A file that replaces another belongs to the same user and group.
fn keep_owner(new: &mut Entry, place: &Child) {
    if let Entry::File(new) = new {
        new.owner = match &place.now {
            Some(Entry::Old(old)) if old.metadata.kind == Kind::File => Some(old.metadata.owner),
            Some(Entry::File(old)) => old.owner,
            _ => None,
        };
    }
}

/// Makes `target` like `wanted`, keeping the folders that are in both.
fn mirror(target: &mut Folder, mut wanted: Folder, path: &Path, except: &[&Path]) -> Result<()> {
    // Only a new folder is sure to get the permissions that another new folder gets.
    if wanted.mode.is_none() && except.is_empty() {
        *target = wanted;
        return Ok(());
    }
    target.read_all()?;
    target.mode = wanted.mode.or(target.mode);
    let except = respell(target, except)?;
    let except: Vec<_> = except.iter().map(PathBuf::as_path).collect();
    for name in wanted.children.keys() {
        if !target.children.contains_key(name) {
            target.children.insert(name.clone(), Child::default());
        }
    }
    for (name, child) in &mut target.children {
        let Some(except) = exceptions_below(&except, name) else {
            continue;
        };
        let new = wanted.children.remove(name).and_then(|wanted| wanted.now);
        match (&mut child.now, new) {
            (Some(Entry::Folder(folder)), Some(Entry::Folder(wanted))) => {
                mirror(folder, wanted, &path.join(name), &except)?;
            }
            (Some(Entry::Folder(folder)), new) if !except.is_empty() => {
                let path = path.join(name);
                mirror(folder, Folder::default(), &path, &except)?;
                if folder.children.values().all(|child| child.now.is_none()) {
                    child.now = new;
                } else if new.is_some() {
                    return Err(FileError::InTheWay { path });
                }
            }
            (_, mut new) => {
                if let Some(new) = &mut new {
                    keep_owner(new, child);
                }
                child.now = new;
            }
        }
    }
    Ok(())
}

/// The exceptions, each also with its first name as the folder spells it.
fn respell(folder: &mut Folder, except: &[&Path]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in except {
        let mut names: Vec<OsString> = path.iter().map(Into::into).collect();
        names[0] = folder.spelling(&names[0])?;
        all.extend([path.to_path_buf(), names.iter().collect()]);
    }
    all.dedup();
    Ok(all)
}
