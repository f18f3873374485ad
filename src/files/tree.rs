//! A picture of the file system, read as needed, on which changes are made before any is real.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::changes::Content;
use super::crew;
use super::error::{Doing, FileError, Result, check_depth, inspect};
use super::name::{Own, folded};
use crate::fs::{self, Kind, Link, Metadata};

/// An entry as it stands on the disk.
pub(super) struct Found {
    pub path: PathBuf,
    pub metadata: Metadata,
}

pub(super) enum Entry {
    /// Anything on the disk but a folder.
    Old(Arc<Found>),
    File(NewFile),
    Link(Link),
    Folder(Folder),
}

#[derive(Clone, Default)]
pub(super) struct NewFile {
    pub parts: Vec<Part>,
    pub mode: Option<u32>,
    /// Whose file `mode` was taken from. Its set-id bits hold only if this one is theirs too.
    pub mode_from: Option<(u32, u32)>,
    pub owner: Option<(u32, u32)>,
}

#[derive(Clone)]
pub(super) enum Part {
    Disk(Arc<Found>),
    Given(Content),
}

#[derive(Default)]
pub(super) struct Folder {
    pub old: Option<Arc<Found>>,
    /// Permissions that were asked for. Such a folder is opened up while its entries change.
    pub mode: Option<u32>,
    /// The names that have been looked at.
    pub children: Children,
    /// Whether those are all that it holds.
    complete: bool,
    /// All names on the disk, sorted, once they were needed.
    names: Option<Vec<OsString>>,
}

type Children = BTreeMap<OsString, Child>;

/// A name in a folder.
#[derive(Default)]
pub(super) struct Child {
    pub was: Option<Arc<Found>>,
    pub now: Option<Entry>,
    /// Whether what was here has been renamed, and so may stand elsewhere.
    pub left: bool,
}

/// The roots of the paths looked at: one on Unix, one for each drive on Windows.
#[derive(Default)]
pub(super) struct Tree(pub BTreeMap<PathBuf, Child>);

impl NewFile {
    pub fn copy_of(found: &Arc<Found>) -> Self {
        Self {
            parts: vec![Part::Disk(found.clone())],
            mode: Some(found.metadata.mode),
            mode_from: Some(found.metadata.owner),
            owner: Some(found.metadata.owner),
        }
    }
}

impl Entry {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Old(found) => found.metadata.kind,
            Self::File(_) => Kind::File,
            Self::Link(_) => Kind::Symlink,
            Self::Folder(_) => Kind::Folder,
        }
    }

    /// Where it is on the disk, unless it is new.
    pub fn origin(&self) -> Option<&Arc<Found>> {
        match self {
            Self::Old(found) => Some(found),
            Self::Folder(folder) => folder.old.as_ref(),
            Self::File(_) | Self::Link(_) => None,
        }
    }

    /// The file to write in order to get this one again, if it is a file.
    pub fn to_file(&self) -> Option<NewFile> {
        match self {
            Self::Old(found) if self.kind() == Kind::File => Some(NewFile::copy_of(found)),
            Self::File(file) => Some(file.clone()),
            _ => None,
        }
    }

    /// A new entry like this one, to stand at `to`, without the relative paths in `except`.
    pub fn duplicate(&mut self, to: &Path, except: &[&Path]) -> Result<Self> {
        Ok(match self {
            Self::Old(found) => match (found.metadata.kind, found.path.as_path()) {
                (Kind::File, _) => Self::File(NewFile {
                    owner: None,
                    ..NewFile::copy_of(found)
                }),
                (Kind::Symlink, path) => Self::Link(fs::read_link(path).doing("read", path)?),
                (_, path) => return Err(FileError::Special { path: path.into() }),
            },
            Self::File(file) => Self::File(NewFile {
                owner: None,
                ..file.clone()
            }),
            Self::Link(link) => Self::Link(link.clone()),
            Self::Folder(folder) => Self::Folder(folder.duplicate(to, except)?),
        })
    }
}

/// The exceptions below `name`, or `None` if it is one itself.
pub(super) fn exceptions_below<'a>(except: &[&'a Path], name: &OsStr) -> Option<Vec<&'a Path>> {
    let below = except
        .iter()
        .filter_map(|path| path.strip_prefix(name).ok());
    below.map(|rest| rest.file_name().map(|_| rest)).collect()
}

impl Child {
    fn at(path: PathBuf) -> Result<Self> {
        Ok(Self::holding(
            inspect(&path)?.map(|metadata| Found { path, metadata }),
        ))
    }

    fn holding(found: Option<Found>) -> Self {
        let was = found.map(Arc::new);
        let now = was.clone().map(|found| match found.metadata.kind {
            Kind::Folder => Entry::Folder(Folder {
                old: Some(found),
                ..Folder::default()
            }),
            _ => Entry::Old(found),
        });
        Self {
            was,
            now,
            left: false,
        }
    }

    /// Whether this name holds what it held.
    pub fn stays(&self) -> bool {
        match (&self.was, &self.now) {
            (Some(was), Some(now)) => now.origin().is_some_and(|origin| Arc::ptr_eq(was, origin)),
            (was, now) => was.is_none() && now.is_none(),
        }
    }

    /// The folder here, which is made if there is nothing.
    pub fn folder(&mut self, path: &Path) -> Result<&mut Folder> {
        match self
            .now
            .get_or_insert_with(|| Entry::Folder(Folder::default()))
        {
            Entry::Folder(folder) => Ok(folder),
            _ => Err(FileError::NotAFolder { path: path.into() }),
        }
    }
}

/// A folder's entries, but for those that changes make for their own use.
fn scan(folder: &Path) -> Result<Children> {
    check_depth(folder)?;
    let entries = fs::scan(folder).doing("list", folder)?.into_iter();
    let child = |(name, metadata): (OsString, Metadata)| {
        let path = join(folder, &name);
        (name, Child::holding(Some(Found { path, metadata })))
    };
    Ok(entries
        .filter(|(name, _)| Own::of(name).is_none())
        .map(child)
        .collect())
}

/// As `Path::join`, in one allocation.
fn join(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.extend([folder.as_os_str(), name]);
    path
}

impl Folder {
    fn names(&mut self) -> std::io::Result<&[OsString]> {
        if let (None, Some(old)) = (&self.names, &self.old) {
            self.names = Some(fs::list(&old.path)?);
        }
        Ok(self.names.as_deref().unwrap_or_default())
    }

    /// The folder on the disk, unless all its entries have been looked at.
    fn unread(&self) -> Option<Arc<Found>> {
        self.old.clone().filter(|_| !self.complete)
    }

    fn fill(&mut self, on_disk: Children) {
        let known = std::mem::replace(&mut self.children, on_disk);
        self.children.extend(known);
        self.complete = true;
    }

    /// Looks at every entry.
    pub fn read_all(&mut self) -> Result<()> {
        if let Some(old) = self.unread() {
            self.fill(scan(&old.path)?);
        }
        Ok(())
    }

    /// Reads this folder and those below it on several threads, so that `read_all` need not. A
    /// folder that cannot be read is left for that to report, if it matters.
    pub fn read_ahead(&mut self, except: &[&Path]) -> Result<()> {
        let mut level = vec![(self, except.to_vec())];
        while !level.is_empty() {
            let unread = level.iter().map(|(folder, _)| folder.unread());
            let scans = crew::map(unread, crew::for_reading(), |old| {
                Ok(old.and_then(|old| scan(&old.path).ok()))
            })?;
            for ((folder, except), on_disk) in std::mem::take(&mut level).into_iter().zip(scans) {
                on_disk.into_iter().for_each(|on_disk| folder.fill(on_disk));
                for (name, child) in &mut folder.children {
                    if let Some(Entry::Folder(below)) = &mut child.now {
                        level.extend(exceptions_below(&except, name).map(|except| (below, except)));
                    }
                }
            }
        }
        Ok(())
    }

    pub fn duplicate(&mut self, to: &Path, except: &[&Path]) -> Result<Self> {
        check_depth(to)?;
        self.read_all()?;
        let mode = self.mode.or(self.old.as_ref().map(|old| old.metadata.mode));
        let mut copy = Self {
            mode,
            ..Self::default()
        };
        for (name, child) in &mut self.children {
            if let (Some(entry), Some(except)) = (&mut child.now, exceptions_below(except, name)) {
                let now = Some(entry.duplicate(&join(to, name), &except)?);
                copy.children.insert(
                    name.clone(),
                    Child {
                        now,
                        ..Child::default()
                    },
                );
            }
        }
        Ok(copy)
    }

    /// How the disk spells a name that exists, on a file system that may ignore case.
    pub fn spelling(&mut self, name: &OsStr) -> Result<OsString> {
        let Some(old) = self.old.clone() else {
            return Ok(name.into());
        };
        // Listing is dear, and not needed where the name in another case leads nowhere.
        let text = name.to_string_lossy();
        let other = [text.to_lowercase(), text.to_uppercase()]
            .into_iter()
            .find(|it| *it != text);
        let leads_on = |other| fs::metadata(&old.path.join(other)).is_ok();
        if !other.is_some_and(leads_on) || inspect(&old.path.join(name))?.is_none() {
            return Ok(name.into());
        }
        let names = match self.names() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => &[],
            other => other.doing("list", &old.path)?,
        };
        if names
            .binary_search_by(|listed| listed.as_os_str().cmp(name))
            .is_ok()
        {
            return Ok(name.into());
        }
        let listed = names.iter().find(|listed| folded(listed) == folded(name));
        Ok(listed.map_or(name, OsString::as_os_str).into())
    }

    fn child(&mut self, name: &OsStr) -> Result<&mut Child> {
        let mut key = name.to_owned();
        if !self.children.contains_key(name)
            && let Some(old) = self.old.clone()
        {
            let spelling = self.spelling(name)?;
            if !self.children.contains_key(&spelling) {
                let child = Child::at(old.path.join(&spelling))?;
                self.children.insert(spelling.clone(), child);
            }
            // Once the entry has gone, its name is free to take in any case.
            if self.children[&spelling].now.is_some() {
                key = spelling;
            }
        }
        Ok(self.children.entry(key).or_default())
    }
}

impl Tree {
    /// The name at `path`, with its missing parents made.
    pub fn make(&mut self, path: &Path) -> Result<&mut Child> {
        let child = self.walk(path, true)?;
        child.ok_or_else(|| FileError::NotFound { path: path.into() })
    }

    /// The name at `path`, unless a parent is missing.
    pub fn find(&mut self, path: &Path) -> Result<Option<&mut Child>> {
        self.walk(path, false)
    }

    /// The entry at `path`, which must exist.
    pub fn entry(&mut self, path: &Path) -> Result<&mut Entry> {
        let entry = self.find(path)?.and_then(|child| child.now.as_mut());
        entry.ok_or_else(|| FileError::NotFound { path: path.into() })
    }

    fn walk(&mut self, path: &Path, make: bool) -> Result<Option<&mut Child>> {
        let steps: Vec<_> = path.ancestors().collect();
        let root = steps[steps.len() - 1];
        if !self.0.contains_key(root) {
            self.0.insert(root.into(), Child::at(root.into())?);
        }
        let mut child = self.0.entry(root.into()).or_default();
        for step in steps.windows(2).rev() {
            if child.now.is_none() && !make {
                return Ok(None);
            }
            child = child
                .folder(step[1])?
                .child(step[0].file_name().unwrap_or_default())?;
        }
        Ok(Some(child))
    }
}
