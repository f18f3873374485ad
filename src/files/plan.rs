//! Boils the edited picture down to renames.
//!
//! A *slot* is a hidden name in a folder that stays where it is. New entries are staged in slots.
//! All that is replaced, removed or renamed goes *out* to slots, and then all that is new or
//! renamed comes *in* from slots. Whether a slot is full tells recovery whether its move was made.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::changes::Summary;
use super::claim::{or_hidden, visible};
use super::error::{Doing, FileError, Result, check_depth, inspect};
use super::name::{ChangeId, Own, StoredPath, parent};
use super::stage::{Recipe, Staged};
use super::tree::{Child, Entry, Folder, Found, Tree};
use crate::fs::{self, Kind, Lock, Metadata};
use crate::text::is_default;

/// The permissions that a folder's owner needs in order to work in it.
pub(super) const OWNER: u32 = 0o700;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The folders that hold slots.
    pub folders: Vec<StoredPath>,
    /// For each slot, its place in `folders`.
    slots: Vec<usize>,
    pub outgoing: Vec<Move>,
    pub incoming: Vec<Move>,
    /// Children come before their parents.
    pub modes: Vec<FolderMode>,
    pub summary: Summary,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Move {
    pub path: StoredPath,
    pub slot: usize,
    /// How many moves of the same list have a path above this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depth: usize,
    /// One file takes another's place in a single rename, so that the path is never empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_place: bool,
    /// What stood at an outgoing path, unless it is a folder that is only renamed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stamp: Option<Stamp>,
}

/// An entry's length and time. Unlike its inode, these outlast a remount on every file system.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp(u64, u64);

impl Stamp {
    /// A folder's is the sum of all that it holds, but for each path that `leaves` it first.
    pub fn of(path: &Path, metadata: &Metadata, leaves: &dyn Fn(&Path) -> bool) -> Result<Self> {
        if metadata.kind != Kind::Folder {
            return Ok(Self(metadata.len, metadata.modified));
        }
        check_depth(path)?;
        let mut sum = Self(1, 0);
        for (name, metadata) in or_hidden(fs::scan(path), path)? {
            let path = path.join(&name);
            if Own::of(&name).is_none() && !leaves(&path) {
                let Self(len, modified) = Self::of(&path, &metadata, leaves)?;
                sum = Self(sum.0.wrapping_add(len), sum.1.wrapping_add(modified));
            }
        }
        Ok(sum)
    }
}

/// A folder whose permissions change, for good or only while its entries do.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FolderMode {
    /// Its path and permissions before the change, unless it is new.
    pub before: Option<(StoredPath, u32)>,
    pub after: (StoredPath, u32),
}

impl Plan {
    pub fn slot(&self, id: &ChangeId, number: usize) -> PathBuf {
        id.slot(&self.folders[self.slots[number]], number)
    }

    pub fn slots(&self, id: &ChangeId) -> impl Iterator<Item = PathBuf> {
        (0..self.slots.len()).map(|number| self.slot(id, number))
    }

    /// The slots of new entries, which are numbered before those of outgoing ones.
    pub fn staged_slots(&self, id: &ChangeId) -> impl Iterator<Item = PathBuf> {
        self.slots(id).take(self.slots.len() - self.outgoing.len())
    }
}

pub(super) fn make(tree: Tree, id: &ChangeId) -> Result<(Plan, Recipe)> {
    let mut planner = Planner {
        id: id.clone(),
        ..Planner::default()
    };
    for (root, child) in tree.0 {
        planner.child(child, &root, &Above::default())?;
    }
    planner.finish()
}

#[derive(Default)]
struct Planner {
    id: ChangeId,
    plan: Plan,
    recipe: Recipe,
    folders: HashMap<PathBuf, usize>,
    /// By the path that each has now.
    outgoing: BTreeMap<PathBuf, Outgoing>,
}

struct Outgoing {
    found: Arc<Found>,
    in_place: bool,
    replaced: bool,
    /// Its place in the list of incoming moves, if it is renamed.
    returns: Option<usize>,
}

/// What is known of the folders above an entry.
#[derive(Default)]
struct Above<'a> {
    /// The folder of the highest one that comes in, and how many come in.
    incoming: Option<(&'a Path, usize)>,
    /// Where the entry's own folder is staged, if that is new.
    staged: Option<&'a Path>,
}

impl Planner {
    fn new_slot(&mut self, folder: &Path) -> usize {
        let folders = &mut self.plan.folders;
        let index = self.folders.entry(folder.into()).or_insert_with(|| {
            folders.push(folder.into());
            folders.len() - 1
        });
        self.plan.slots.push(*index);
        self.plan.slots.len() - 1
    }

    fn goes_out(&mut self, found: &Arc<Found>) -> &mut Outgoing {
        let found = found.clone();
        let entry = self.outgoing.entry(found.path.clone());
        entry.or_insert(Outgoing {
            found,
            in_place: false,
            replaced: false,
            returns: None,
        })
    }

    fn child(&mut self, child: Child, path: &Path, above: &Above) -> Result<()> {
        if child.stays() {
            let Some(Entry::Folder(folder)) = child.now else {
                return Ok(());
            };
            return self.folder(folder, path, above);
        }
        let is_leaf = |kind| kind != Kind::Folder;
        let in_place = fs::REPLACES_OPEN_FILES
            && !child.left
            && above.incoming.is_none()
            && child
                .was
                .as_ref()
                .is_some_and(|was| is_leaf(was.metadata.kind))
            && child.now.as_ref().is_some_and(|now| is_leaf(now.kind()));
        if let Some(was) = &child.was {
            let outgoing = self.goes_out(was);
            (outgoing.in_place, outgoing.replaced) = (in_place, child.now.is_some());
        }
        let Some(entry) = child.now else {
            return Ok(());
        };
        let (anchor, depth) = above.incoming.unwrap_or((parent(path), 0));
        let mut arrival = Move {
            path: path.into(),
            slot: 0,
            depth,
            in_place,
            stamp: None,
        };
        let mut incoming = Some((anchor, depth + 1));
        let staged = match (entry.origin(), above.staged) {
            (Some(origin), _) => {
                self.goes_out(origin).returns = Some(self.plan.incoming.len());
                self.plan.incoming.push(arrival);
                None
            }
            (None, Some(folder)) => {
                incoming = above.incoming;
                Some(folder.join(path.file_name().unwrap_or_default()))
            }
            (None, None) => {
                arrival.slot = self.new_slot(anchor);
                let slot = self.plan.slot(&self.id, arrival.slot);
                self.plan.incoming.push(arrival);
                Some(slot)
            }
        };
        let place = staged.clone().map(|at| Staged {
            at,
            path: path.into(),
        });
        match (entry, place) {
            (Entry::Folder(folder), place) => {
                self.recipe
                    .folders
                    .extend(place.map(|place| (place, folder.mode)));
                let staged = staged.as_deref();
                self.folder(folder, path, &Above { incoming, staged })?;
            }
            (Entry::File(file), Some(place)) => self.recipe.files.push((place, file)),
            (Entry::Link(link), Some(place)) => self.recipe.links.push((place, link)),
            _ => {}
        }
        Ok(())
    }

    fn folder(&mut self, folder: Folder, path: &Path, above: &Above) -> Result<()> {
        check_depth(path)?;
        let entries_change = !folder.children.values().all(Child::stays);
        for (name, child) in folder.children {
            if !child.stays() || matches!(child.now, Some(Entry::Folder(_))) {
                self.child(child, &path.join(name), above)?;
            }
        }
        let Some(mode) = folder.mode else {
            return Ok(());
        };
        let before = folder
            .old
            .map(|old| (old.path.as_path().into(), old.metadata.mode));
        let differs = before.as_ref().is_some_and(|(_, before)| *before != mode);
        if differs || (mode & OWNER != OWNER && (entries_change || before.is_none())) {
            self.plan.summary.permissions += u64::from(differs);
            let after = (path.into(), mode);
            self.plan.modes.push(FolderMode { before, after });
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(Plan, Recipe)> {
        let outgoing = std::mem::take(&mut self.outgoing);
        let mut above: Vec<&Path> = Vec::new();
        for (
            path,
            Outgoing {
                found,
                in_place,
                replaced,
                returns,
            },
        ) in &outgoing
        {
            above.retain(|above| path.starts_with(above));
            let depth = above.len();
            above.push(path);
            let slot = self.new_slot(parent(above[0]));
            match returns {
                Some(index) => {
                    self.plan.incoming[*index].slot = slot;
                    self.plan.summary.renamed += 1;
                }
                None => self.plan.summary.removed += u64::from(!replaced),
            }
            check_may_go(path, found.metadata.kind, returns.is_none())?;
            let stamp = (returns.is_none() || found.metadata.kind != Kind::Folder)
                .then(|| Stamp::of(path, &found.metadata, &|path| outgoing.contains_key(path)))
                .transpose()?;
            self.plan.outgoing.push(Move {
                path: path.as_path().into(),
                slot,
                depth,
                in_place: *in_place,
                stamp,
            });
        }
        self.plan.summary.written = (self.recipe.files.len() + self.recipe.links.len()) as u64;
        self.plan.summary.created = self.recipe.folders.len() as u64;
        Ok((self.plan, self.recipe))
    }
}

/// Refuses to take an open journal away, or to delete from another file system.
fn check_may_go(path: &Path, kind: Kind, is_deleted: bool) -> Result<()> {
    if kind == Kind::File
        && path.ends_with(crate::journal::LOCK_FILE)
        && Lock::try_acquire(path).doing("lock", path)?.is_none()
    {
        return Err(FileError::HoldsJournal {
            path: parent(path).into(),
        });
    }
    if kind != Kind::Folder {
        return Ok(());
    }
    let device = |path| Ok(inspect(path)?.map(|found| found.device));
    if is_deleted && device(path)? != device(parent(path))? {
        return Err(FileError::Mounted { path: path.into() });
    }
    let mut entries = visible(path)?.into_iter();
    entries.try_for_each(|(name, kind)| check_may_go(&path.join(name), kind, is_deleted))
}
