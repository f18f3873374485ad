//! Turns the user's paths into real ones, and finds what a change has to claim.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use super::changes::{Action, Request};
use super::claim::{Scope, Site};
use super::error::{Doing, FileError, Result, check_depth, inspect};
use super::name::{StoredPath, names_a_folder, parent};
use super::plan::OWNER;
use crate::fs::{self, Kind};

/// The requests with no symlink left in their paths' folders, and what they touch.
pub(super) fn locate(requests: &[Request]) -> Result<(Vec<Request>, Scope)> {
    let mut locator = Locator::default();
    let located = requests.iter().map(|request| locator.request(request));
    let (located, scope) = (located.collect::<Result<_>>()?, locator.scope());
    scope.check_reach()?;
    Ok((located, scope))
}

#[derive(Default)]
struct Locator {
    /// The real path of each folder met so far, and the symlinks that lead there.
    folders: HashMap<PathBuf, (PathBuf, Vec<PathBuf>)>,
    /// What earlier requests replace. A symlink at or below one of these may be on its way out,
    /// so it is not followed.
    replaced: BTreeSet<PathBuf>,
    /// Each path to claim, and whether only its inside changes.
    claimed: BTreeSet<(PathBuf, bool)>,
    /// What earlier requests take some of the owner's rights from.
    restricted: BTreeSet<PathBuf>,
    read: BTreeSet<StoredPath>,
    needed: BTreeSet<StoredPath>,
}

/// A real path, and how many of its last components are not known to exist.
struct Real {
    path: PathBuf,
    unknown: usize,
}

impl Locator {
    fn request(&mut self, Request(given, action): &Request) -> Result<Request> {
        let follow = matches!(action, Action::Mirror { .. } | Action::CreateDir);
        let mut target = self.resolve(given, follow)?;
        let mut action = action.clone();
        match &mut action {
            Action::CreateDir if target.unknown == 0 => {
                self.needed.insert(target.path.as_path().into());
            }
            Action::SetMode(mode) if *mode & OWNER != OWNER => {
                self.restricted.insert(target.path.clone());
                self.claim(&target)?;
            }
            Action::CreateDir | Action::SetMode(_) => self.claim(&target)?,
            Action::CopyFrom(from) => {
                from.0 = self.resolve(from, false)?.path;
                self.read.insert(from.clone());
                self.replace(&target)?;
            }
            Action::RenameFrom(from) => {
                let source = self.resolve(from, false)?;
                self.replace(&source)?;
                self.replace(&target)?;
                from.0 = source.path;
            }
            Action::Mirror { source, except } => {
                except.iter().try_for_each(|path| check_relative(path))?;
                let real = self.resolve(source, true)?;
                // A marker inside the target lets it be a mount point, or have a parent that is
                // not ours. It cannot be in a folder that is read-only before or after.
                if !self.restricted.contains(&real.path)
                    && is_open_folder(&real)?
                    && is_open_folder(&target)?
                {
                    self.claimed.insert((target.path.clone(), true));
                    self.replaced.insert(target.path.clone());
                } else {
                    self.replace(&target)?;
                }
                source.0 = real.path;
                self.read.insert(source.clone());
            }
            _ => self.replace(&target)?,
        }
        if names_a_folder(given) {
            target.path.push("");
        }
        Ok(Request(StoredPath(target.path), action))
    }

    fn resolve(&mut self, given: &Path, follow: bool) -> Result<Real> {
        let root = given.ancestors().last().filter(|root| root.is_absolute());
        let root = root.ok_or_else(|| bad(given, "it is empty, or the working folder is gone"))?;
        let mut real = Real {
            path: root.into(),
            unknown: 0,
        };
        let mut rest = given
            .components()
            .skip(root.components().count())
            .peekable();
        while let Some(component) = rest.next() {
            if component == Component::ParentDir {
                // As for the system, `typo/..` leads nowhere, and not to the folder above.
                if inspect(&real.path)?.is_none_or(|found| found.kind != Kind::Folder) {
                    return Err(FileError::NotAFolder { path: real.path });
                }
                real.path.pop();
                real.unknown = real.unknown.saturating_sub(1);
                continue;
            }
            real.path.push(component);
            let enters = real.unknown == 0 && (follow || rest.peek().is_some());
            match if enters {
                self.folder(&real.path)?
            } else {
                None
            } {
                Some(folder) => real.path = folder,
                None => real.unknown += 1,
            }
        }
        // A root has one spelling too, which on Windows is not the one that users write.
        if real.path.ancestors().nth(real.unknown) == Some(root) {
            let inside = real.path.strip_prefix(root).unwrap_or(&real.path);
            real.path = fs::canonicalize(root).doing("find", root)?.join(inside);
        }
        check_depth(&real.path).map(|()| real)
    }

    /// The real path of a folder that exists and that no earlier request replaces.
    fn folder(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        if self.is_replaced(path) {
            return Ok(None);
        }
        if !self.folders.contains_key(path)
            && let Some(real) = fs::present(fs::canonicalize(path)).doing("find", path)?
            && inspect(&real)?.is_some_and(|found| found.kind == Kind::Folder)
        {
            let mut links = Vec::new();
            if real != path {
                find_links(path, &mut links)?;
            }
            self.folders.insert(path.into(), (real, links));
        }
        match self.folders.get(path) {
            Some((_, links)) if links.iter().any(|link| self.is_replaced(link)) => Err(bad(
                path,
                "it leads through a symlink that the same change replaces",
            )),
            found => Ok(found.map(|(real, _)| real.clone())),
        }
    }

    fn is_replaced(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.replaced.contains(above))
    }

    /// Claims the path, or the highest of the folders that have to be made for it.
    fn claim(&mut self, real: &Real) -> Result<()> {
        let top = real.path.ancestors().nth(real.unknown.saturating_sub(1));
        let top = top.filter(|top| top.parent().is_some());
        let top = top.ok_or_else(|| bad(&real.path, "it is the root of a file system"))?;
        self.claimed.insert((top.into(), false));
        Ok(())
    }

    fn replace(&mut self, real: &Real) -> Result<()> {
        self.replaced.insert(real.path.clone());
        self.claim(real)
    }

    fn scope(self) -> Scope {
        let mut sites = std::collections::BTreeMap::<&Path, Site>::new();
        let mut last: Option<&Path> = None;
        // In sorted order, what lies below a path comes right after it.
        for (path, inside) in &self.claimed {
            if last.is_some_and(|last| path.starts_with(last)) {
                continue;
            }
            last = Some(path);
            let folder = if *inside { path } else { parent(path) };
            let site = sites.entry(folder).or_insert_with(|| Site {
                folder: folder.into(),
                names: (!inside).then(Vec::new),
            });
            if let Some(names) = &mut site.names {
                names.extend(path.file_name().map(|name| Path::new(name).into()));
            }
        }
        Scope {
            sites: sites.into_values().collect(),
            read: self.read.into_iter().collect(),
            needed: self.needed.into_iter().collect(),
        }
    }
}

pub(super) fn bad(path: &Path, reason: &'static str) -> FileError {
    FileError::BadPath {
        path: path.into(),
        reason,
    }
}

/// If this is a symlink, adds its real path and those of the symlinks that it leads through.
fn find_links(path: &Path, links: &mut Vec<PathBuf>) -> Result<()> {
    let is_link = inspect(path)?.is_some_and(|found| found.kind == Kind::Symlink);
    let Some(name) = path.file_name().filter(|_| is_link) else {
        return Ok(());
    };
    let folder = fs::canonicalize(parent(path)).doing("find", path)?;
    if links.contains(&folder.join(name)) {
        return Ok(());
    }
    links.push(folder.join(name));
    // Collecting the components drops a final slash, with which a link would be followed.
    let target = folder.join(fs::read_link(path).doing("read", path)?.target);
    let target = PathBuf::from_iter(target.components());
    target
        .ancestors()
        .try_for_each(|step| find_links(step, links))
}

fn is_open_folder(real: &Real) -> Result<bool> {
    Ok(real.unknown == 0 && inspect(&real.path)?.is_some_and(|found| found.mode & OWNER == OWNER))
}

fn check_relative(path: &Path) -> Result<()> {
    let is_name = |component| matches!(component, Component::Normal(_));
    if path.file_name().is_some() && path.components().all(is_name) {
        return check_depth(path);
    }
    Err(bad(
        path,
        "an exception to a mirror is a relative path without `.` or `..`",
    ))
}
