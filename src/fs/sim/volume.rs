//! Files and folders by number, with the changes to folders that are not durable yet.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::Luck;
use super::content::Content;
use crate::fs::{Kind, Link, Metadata};

pub(super) type Inode = usize;
type Entries = BTreeMap<Arc<OsStr>, Inode>;

pub(super) const READ: u32 = 0o400;
pub(super) const WRITE: u32 = 0o200;
const SEARCH: u32 = 0o100;
const ROOT: Inode = 0;

#[derive(Clone)]
pub(super) struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub durable_mode: u32,
    pub modified: u64,
    pub content: Content,
    pub link: Option<Link>,
    pub entries: Entries,
    durable_entries: Entries,
}

impl Node {
    pub fn new(kind: Kind, mode: u32) -> Self {
        Self {
            kind,
            mode,
            durable_mode: mode,
            modified: 0,
            content: Content::default(),
            link: None,
            entries: Entries::new(),
            durable_entries: Entries::new(),
        }
    }

    pub fn allow(&self, bits: u32) -> io::Result<()> {
        require(self.mode & bits == bits, ErrorKind::PermissionDenied)
    }
}

pub(super) fn require(holds: bool, otherwise: ErrorKind) -> io::Result<()> {
    holds.then_some(()).ok_or(otherwise.into())
}

/// A name in a folder.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Place {
    pub folder: Inode,
    name: Arc<OsStr>,
}

/// What one call did to folders. It reaches the disk whole or not at all.
type Edit = Arc<[(Place, Option<Inode>)]>;

fn set(entries: &mut Entries, place: &Place, inode: Option<Inode>) {
    match inode {
        Some(inode) => entries.insert(place.name.clone(), inode),
        None => entries.remove(&place.name),
    };
}

/// Cloning is cheap: nodes are shared until they change.
#[derive(Clone)]
pub(super) struct Volume {
    mount: Arc<Path>,
    nodes: Vec<Arc<Node>>,
    pending: Vec<Edit>,
    /// The bytes of the file removed last, which the free sectors still hold.
    pub stale: Arc<Vec<u8>>,
}

impl Volume {
    pub fn new(mount: &Path) -> Self {
        Self {
            mount: mount.into(),
            nodes: vec![Arc::new(Node::new(Kind::Folder, 0o755))],
            pending: Vec::new(),
            stale: Arc::default(),
        }
    }

    pub fn node(&self, inode: Inode) -> &Node {
        &self.nodes[inode]
    }

    pub fn node_mut(&mut self, inode: Inode) -> &mut Node {
        Arc::make_mut(&mut self.nodes[inode])
    }

    pub fn metadata(&self, inode: Inode) -> Metadata {
        let node = self.node(inode);
        Metadata {
            kind: node.kind,
            len: node.content.cached.len() as u64,
            mode: node.mode,
            modified: node.modified,
            version: inode as u64,
            device: u64::MAX,
            owner: (0, 0),
        }
    }

    /// The entry at a path and its real path. `follow` is about a final symlink.
    pub fn resolve(&self, path: &Path, follow: bool) -> io::Result<(Inode, PathBuf)> {
        let mut path = path.to_owned();
        'links: for _ in 0..40 {
            let inside = path.strip_prefix(&self.mount);
            let mut rest = inside.map_err(|_| ErrorKind::CrossesDevices)?.components();
            let (mut here, mut above, mut real) = (ROOT, Vec::new(), self.mount.to_path_buf());
            while let Some(component) = rest.next() {
                if component == Component::ParentDir {
                    here = above.pop().ok_or(ErrorKind::CrossesDevices)?;
                    real.pop();
                    continue;
                }
                let next = self.child(here, component.as_os_str())?;
                above.push(std::mem::replace(
                    &mut here,
                    next.ok_or(ErrorKind::NotFound)?,
                ));
                if let Some(link) = &self.node(here).link
                    && (follow || rest.clone().next().is_some())
                {
                    path = real.join(&link.target).join(rest);
                    continue 'links;
                }
                real.push(component);
            }
            return Ok((here, real));
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }

    fn child(&self, folder: Inode, name: &OsStr) -> io::Result<Option<Inode>> {
        let folder = self.node(folder);
        require(folder.kind == Kind::Folder, ErrorKind::NotADirectory)?;
        require(name.len() <= 255, ErrorKind::InvalidFilename)?;
        folder.allow(SEARCH)?;
        Ok(folder.entries.get(name).copied())
    }

    /// The place that a path names, and what is there.
    pub fn place(&self, path: &Path) -> io::Result<(Place, Option<Inode>)> {
        require(path != &*self.mount, ErrorKind::ResourceBusy)?;
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(ErrorKind::InvalidInput)?;
        let (folder, _) = self.resolve(parent, true)?;
        let found = self.child(folder, name)?;
        let name = name.into();
        Ok((Place { folder, name }, found))
    }

    pub fn add(&mut self, node: Node) -> Inode {
        self.nodes.push(Arc::new(node));
        self.nodes.len() - 1
    }

    pub fn edit(&mut self, edit: impl Into<Edit>) -> io::Result<()> {
        let edit = edit.into();
        for (place, _) in &*edit {
            self.node(place.folder).allow(WRITE)?;
        }
        for (place, inode) in &*edit {
            set(&mut self.node_mut(place.folder).entries, place, *inode);
        }
        self.pending.push(edit);
        Ok(())
    }

    pub fn sync_folder(&mut self, folder: Inode) {
        let touches = |edit: &Edit| edit.iter().any(|(place, _)| place.folder == folder);
        self.persist(self.pending.iter().map(touches).collect());
        if self.node(folder).durable_mode != self.node(folder).mode {
            let node = self.node_mut(folder);
            node.durable_mode = node.mode;
        }
    }

    /// Makes the chosen edits durable, with the earlier edits of the same names.
    fn persist(&mut self, mut chosen: Vec<bool>) {
        let mut names = Vec::new();
        for (edit, chosen) in self.pending.iter().zip(&mut chosen).rev() {
            *chosen |= edit.iter().any(|(place, _)| names.contains(&place));
            if *chosen {
                names.extend(edit.iter().map(|(place, _)| place));
            }
        }
        for (edit, chosen) in std::mem::take(&mut self.pending).into_iter().zip(chosen) {
            if !chosen {
                self.pending.push(edit);
                continue;
            }
            for (place, inode) in &*edit {
                set(
                    &mut self.node_mut(place.folder).durable_entries,
                    place,
                    *inode,
                );
            }
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng, sector: usize) {
        let mut luck = Luck::draw(rng, self.pending.len());
        self.persist(self.pending.iter().map(|_| luck.next(rng)).collect());
        for edit in std::mem::take(&mut self.pending) {
            for (place, _) in &*edit {
                let folder = self.node_mut(place.folder);
                let durable = folder.durable_entries.get(&place.name).copied();
                set(&mut folder.entries, place, durable);
            }
        }
        for node in &mut self.nodes {
            if !node.content.is_settled() || node.mode != node.durable_mode {
                let node = Arc::make_mut(node);
                node.content.lose_power(rng, sector, &self.stale);
                node.mode = if rng.bool() {
                    node.mode
                } else {
                    node.durable_mode
                };
                node.durable_mode = node.mode;
            }
        }
    }
}
