//! Random trees and changes, with their result worked out on a flat map.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::files::Changes;
use crate::fs::{self, Access, File, Kind, Link};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    File(u32, String),
    Folder(u32),
    Link(PathBuf),
}

/// Entries by relative path.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct World(pub BTreeMap<PathBuf, Node>);

#[derive(Debug, Clone)]
pub enum Op {
    Write(PathBuf, String),
    Append(PathBuf, String),
    Copy(PathBuf, PathBuf),
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    CreateDir(PathBuf),
    Symlink(PathBuf),
    SetMode(PathBuf, u32),
    Mirror(PathBuf, PathBuf),
}

const NAMES: [&str; 3] = ["a", "b", "c"];
/// Leads nowhere, so that the map need not resolve it.
const NOWHERE: &str = "nowhere";

fn text(rng: &mut Rng) -> String {
    ["", "one", "two", "longer than a sector"][rng.usize(..4)].into()
}

impl World {
    /// With `locked`, some folders are read-only.
    pub fn random(rng: &mut Rng, locked: bool) -> Self {
        let mut world = Self::default();
        for top in ["a", "b"] {
            world.grow(rng, top.into(), locked);
        }
        world
    }

    fn grow(&mut self, rng: &mut Rng, folder: PathBuf, locked: bool) {
        for name in NAMES {
            let path = folder.join(name);
            let node = match rng.u8(..8) {
                0..3 if folder.iter().count() < 3 => {
                    self.grow(rng, path, locked);
                    continue;
                }
                3..6 => Node::File([0o644, 0o644, 0o755, 0o400][rng.usize(..4)], text(rng)),
                6 => Node::Link(Path::new(NOWHERE).join(NAMES[rng.usize(..2)])),
                _ => continue,
            };
            self.0.insert(path, node);
        }
        let mode = [0o755, 0o755, 0o700, 0o555][rng.usize(..3 + usize::from(locked))];
        self.0.insert(folder, Node::Folder(mode));
    }

    /// Puts it on the disk, durably.
    pub fn create(&self, root: &Path) {
        fs::create_dir_all_synced(root, Access::Default).unwrap();
        for (path, node) in &self.0 {
            let path = root.join(path);
            match node {
                Node::Folder(_) => fs::create_dir(&path, Access::Default),
                Node::Link(to) => fs::symlink(
                    &Link {
                        target: to.clone(),
                        to_folder: false,
                    },
                    &path,
                ),
                Node::File(mode, text) => {
                    File::create_new(&path, Access::Default).and_then(|file| {
                        file.write_all_at(text.as_bytes(), 0)?;
                        file.set_mode(*mode)?;
                        file.sync_all()
                    })
                }
            }
            .unwrap();
        }
        for (path, node) in &self.0 {
            if let Node::Folder(mode) = node {
                fs::set_dir_mode(&root.join(path), *mode).unwrap();
                fs::sync_dir(&root.join(path)).unwrap();
            }
        }
        fs::sync_dir(root).unwrap();
    }

    /// All that is on the disk, hidden entries too.
    pub fn read(root: &Path) -> Self {
        let (mut world, mut folders) = (Self::default(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            for (name, kind) in fs::entries(&root.join(&folder)).unwrap() {
                let (path, full) = (folder.join(&name), root.join(&folder).join(name));
                let mode = fs::metadata(&full).unwrap().mode;
                let node = match kind {
                    Kind::Symlink => Node::Link(fs::read_link(&full).unwrap().target),
                    Kind::Folder => Node::Folder(mode),
                    _ => Node::File(
                        mode,
                        String::from_utf8_lossy(&fs::read(&full).unwrap()).into(),
                    ),
                };
                folders.extend((kind == Kind::Folder).then(|| path.clone()));
                world.0.insert(path, node);
            }
        }
        world
    }

    /// The world after `op`, or `None` if that must be refused.
    pub fn after(&self, op: &Op) -> Option<Self> {
        let mut next = self.clone();
        match op {
            Op::Write(path, text) | Op::Append(path, text) => {
                let file = match (self.0.get(path), matches!(op, Op::Append(..))) {
                    (Some(Node::File(mode, old)), true) => Node::File(*mode, old.clone() + text),
                    (Some(Node::File(mode, _)), false) => Node::File(*mode, text.clone()),
                    (Some(_), true) => return None,
                    _ => Node::File(0o644, text.clone()),
                };
                next.put(path, vec![(PathBuf::new(), file)])?;
            }
            Op::Rename(from, to) if from == to => self.0.get(from).map(drop)?,
            Op::Copy(from, to) | Op::Rename(from, to) | Op::Mirror(from, to) => {
                (!from.starts_with(to) && !to.starts_with(from)).then_some(())?;
                let entries = self.clone().take(from);
                if let Op::Rename(..) = op {
                    next.take(from);
                }
                if let Op::Mirror(..) = op {
                    let is_folder = |node: &Node| matches!(node, Node::Folder(_));
                    (is_folder(self.0.get(from)?) && self.0.get(to).is_none_or(is_folder))
                        .then_some(())?;
                    next.take(to);
                }
                next.put(to, entries)?;
            }
            Op::Remove(path) => {
                self.clone().make_folder(path.parent()?)?;
                next.take(path);
            }
            Op::CreateDir(path) => next.make_folder(path)?,
            Op::Symlink(path) => {
                next.put(path, vec![(PathBuf::new(), Node::Link(NOWHERE.into()))])?
            }
            Op::SetMode(path, new) => match next.0.get_mut(path)? {
                Node::File(mode, _) | Node::Folder(mode) => *mode = *new,
                Node::Link(_) => return None,
            },
        }
        Some(next)
    }

    fn take(&mut self, top: &Path) -> Vec<(PathBuf, Node)> {
        let below = |(path, node): (&PathBuf, &Node)| {
            Some((path.strip_prefix(top).ok()?.into(), node.clone()))
        };
        let taken = self.0.iter().filter_map(below).collect();
        self.0.retain(|path, _| !path.starts_with(top));
        taken
    }

    fn put(&mut self, top: &Path, entries: Vec<(PathBuf, Node)>) -> Option<()> {
        self.make_folder(top.parent()?)?;
        if let (Some(Node::Folder(_)), _) | (Some(_), Node::Folder(_)) =
            (self.0.get(top), &entries.first()?.1)
        {
            return None;
        }
        self.0.extend(
            entries
                .into_iter()
                .map(|(path, node)| (top.iter().chain(&path).collect(), node)),
        );
        Some(())
    }

    fn make_folder(&mut self, folder: &Path) -> Option<()> {
        let mut folders = folder.ancestors().filter(|path| path.file_name().is_some());
        let mut node = |path: &Path| {
            self.0
                .entry(path.into())
                .or_insert(Node::Folder(0o755))
                .clone()
        };
        folders
            .all(|path| matches!(node(path), Node::Folder(_)))
            .then_some(())
    }
}

impl Op {
    pub fn random(rng: &mut Rng) -> Self {
        let mut path = || -> PathBuf {
            (0..rng.usize(1..=3))
                .map(|_| NAMES[rng.usize(..3)])
                .collect()
        };
        let (one, other) = (path(), path());
        match rng.u8(..12) {
            0 => Self::Write(one, text(rng)),
            1 => Self::Append(one, text(rng)),
            2 | 3 => Self::Copy(one, other),
            4..=6 => Self::Rename(one, other),
            7 => Self::Remove(one),
            8 => Self::CreateDir(one),
            9 => Self::Symlink(one),
            10 => Self::SetMode(one, 0o750),
            _ => Self::Mirror(one, other),
        }
    }

    pub fn add_to(&self, changes: &mut Changes, root: &Path) {
        let at = |path| root.join(path);
        match self {
            Self::Write(path, text) => changes.write(at(path), text.clone()),
            Self::Append(path, text) => changes.append(at(path), text.clone()),
            Self::Copy(from, to) => changes.copy(at(from), at(to)),
            Self::Rename(from, to) => changes.rename(at(from), at(to)),
            Self::Remove(path) => changes.remove(at(path)),
            Self::CreateDir(path) => changes.create_dir(at(path)),
            Self::Symlink(path) => changes.symlink(NOWHERE, at(path)),
            Self::SetMode(path, mode) => changes.set_mode(at(path), *mode),
            Self::Mirror(from, to) => changes.mirror(at(from), at(to)),
        };
    }
}

#[derive(Debug)]
pub struct Scenario {
    pub old: World,
    pub ops: Vec<Op>,
    pub new: World,
}

impl Scenario {
    /// One in three is a mirror of trees with read-only folders. The rest are any valid changes.
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mirror = seed.is_multiple_of(3);
        let old = World::random(rng, mirror);
        let (mut ops, mut new) = (Vec::new(), old.clone());
        let count = if mirror { 1 } else { rng.usize(1..=8) };
        while ops.len() < count {
            let op = match mirror {
                true => Op::Mirror("a".into(), ["b", "b", "b", "c/c"][rng.usize(..4)].into()),
                false => Op::random(rng),
            };
            if let Some(next) = new.after(&op) {
                new = next;
                ops.push(op);
            }
        }
        Self { old, ops, new }
    }

    pub fn changes(&self, root: &Path) -> Changes {
        let mut changes = Changes::new();
        self.ops.iter().for_each(|op| op.add_to(&mut changes, root));
        changes
    }
}
