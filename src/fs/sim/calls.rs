//! The calls of `fs`, answered as POSIX answers a user who owns every file and is not root.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::volume::{Inode, Node, READ, Volume, WRITE, require};
use super::{Machine, Mounted};
use crate::fs::file::{Handle, Open};
use crate::fs::{Access, Kind, Link, Metadata};

fn mode(access: Access, widest: u32) -> u32 {
    match access {
        Access::Owner => widest & 0o700,
        Access::Default => widest & 0o755,
    }
}

impl Machine {
    fn create(&mut self, path: &Path, node: Node) -> io::Result<Inode> {
        let inode = self.volume.add(node);
        self.name(inode, path).map(|()| inode)
    }

    fn name(&mut self, inode: Inode, path: &Path) -> io::Result<()> {
        let (place, found) = self.volume.place(path)?;
        require(found.is_none(), ErrorKind::AlreadyExists)?;
        require(!self.full, ErrorKind::StorageFull)?;
        self.volume.edit([(place, Some(inode))])
    }
}

impl Volume {
    fn readable_folder(&self, path: &Path) -> io::Result<Inode> {
        let (inode, _) = self.resolve(path, true)?;
        require(
            self.node(inode).kind == Kind::Folder,
            ErrorKind::NotADirectory,
        )?;
        self.node(inode).allow(READ).map(|()| inode)
    }

    /// Whether the entry can be removed, or replaced, as a folder or as a file.
    fn can_go(&self, inode: Inode, as_folder: bool) -> io::Result<()> {
        let node = self.node(inode);
        match (node.kind == Kind::Folder, as_folder) {
            (true, false) => Err(ErrorKind::IsADirectory.into()),
            (false, true) => Err(ErrorKind::NotADirectory.into()),
            _ => require(node.entries.is_empty(), ErrorKind::DirectoryNotEmpty),
        }
    }
}

impl Mounted {
    fn look<T>(&self, call: impl FnOnce(&Volume) -> io::Result<T>) -> io::Result<T> {
        let mut machine = self.0.lock();
        machine.admit()?;
        call(&machine.volume)
    }

    fn change<T>(&self, call: impl FnOnce(&mut Machine) -> io::Result<T>) -> io::Result<T> {
        let mut machine = self.0.lock();
        machine.admit()?;
        let result = call(&mut machine)?;
        machine.changed();
        Ok(result)
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.look(|volume| Ok(volume.metadata(volume.resolve(path, false)?.0)))
    }

    pub fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.look(|volume| Ok(volume.resolve(path, true)?.1))
    }

    pub fn entries(&self, path: &Path) -> io::Result<Vec<(OsString, Kind)>> {
        Ok(self
            .scan(path)?
            .into_iter()
            .map(|(name, found)| (name, found.kind))
            .collect())
    }

    pub fn scan(&self, path: &Path) -> io::Result<Vec<(OsString, Metadata)>> {
        self.look(|volume| {
            let entries = volume.node(volume.readable_folder(path)?).entries.iter();
            let entries =
                entries.map(|(name, &inode)| (name.to_os_string(), volume.metadata(inode)));
            // Backwards, so that nothing comes to rely on a sorted list.
            Ok(entries.rev().collect())
        })
    }

    pub fn read_link(&self, path: &Path) -> io::Result<Link> {
        self.look(|volume| {
            let link = volume.node(volume.resolve(path, false)?.0).link.clone();
            Ok(link.ok_or(ErrorKind::InvalidInput)?)
        })
    }

    pub fn symlink(&self, link: &Link, path: &Path) -> io::Result<()> {
        let mut node = Node::new(Kind::Symlink, 0o777);
        node.link = Some(link.clone());
        self.change(|machine| machine.create(path, node).map(drop))
    }

    pub fn hard_link(&self, file: &Path, name: &Path) -> io::Result<()> {
        self.change(|machine| {
            let (inode, _) = machine.volume.resolve(file, false)?;
            machine.volume.can_go(inode, false)?;
            machine.name(inode, name)
        })
    }

    pub fn create_dir(&self, path: &Path, access: Access) -> io::Result<()> {
        let node = Node::new(Kind::Folder, mode(access, 0o777));
        self.change(|machine| machine.create(path, node).map(drop))
    }

    pub fn set_dir_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.change(|Machine { volume, .. }| {
            volume.node_mut(volume.resolve(path, true)?.0).mode = mode;
            Ok(())
        })
    }

    #[track_caller]
    pub fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let site = Location::caller();
        self.change(|machine| {
            let folder = machine.volume.readable_folder(path)?;
            if machine.syncs_at(site) {
                machine.volume.sync_folder(folder);
            }
            Ok(())
        })
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|Machine { volume, .. }| {
            let (inode, real) = volume.resolve(from, false)?;
            let ((source, _), (target, replaced)) = (volume.place(from)?, volume.place(to)?);
            let is_folder = volume.node(inode).kind == Kind::Folder;
            match replaced {
                Some(same) if same == inode => return Ok(()),
                Some(other) => volume.can_go(other, is_folder)?,
                None => require(!to.starts_with(real), ErrorKind::InvalidInput)?,
            }
            if is_folder && source.folder != target.folder {
                // Its `..` entry changes.
                volume.node(inode).allow(WRITE)?;
            }
            volume.edit([(source, None), (target, Some(inode))])
        })
    }

    pub fn remove(&self, path: &Path, as_folder: bool) -> io::Result<()> {
        self.change(|Machine { volume, .. }| {
            let (place, found) = volume.place(path)?;
            let inode = found.ok_or(ErrorKind::NotFound)?;
            volume.can_go(inode, as_folder)?;
            volume.stale = volume.node(inode).content.cached.clone();
            volume.edit([(place, None)])
        })
    }

    pub(in crate::fs) fn direct_block(&self) -> u64 {
        2 * self.0.lock().sector as u64
    }

    pub(in crate::fs) fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn Handle>> {
        let mut machine = self.0.lock();
        let alignment = match how {
            Open::Uncached => machine.sector * machine.direct.ok_or(ErrorKind::Unsupported)?,
            _ => 1,
        };
        machine.admit()?;
        let writes = !matches!(how, Open::Read | Open::ReadPlain);
        let found = machine.volume.resolve(path, how != Open::ReadPlain);
        let mut create = |access| {
            let inode = machine.create(path, Node::new(Kind::File, mode(access, 0o666)));
            inode.inspect(|_| machine.changed())
        };
        let inode = match (how, found) {
            (Open::New(access), _) => create(access)?,
            (Open::ExistingOrNew, Err(_)) => create(Access::Owner)?,
            (_, found) => found?.0,
        };
        let node = machine.volume.node(inode);
        require(node.kind == Kind::File, ErrorKind::IsADirectory)?;
        node.allow(if writes { READ | WRITE } else { READ })?;
        let (disk, process) = (Mounted(Arc::clone(&self.0)), machine.process);
        Ok(Box::new(OpenFile {
            disk,
            process,
            inode,
            writes,
            alignment,
        }))
    }
}

struct OpenFile {
    disk: Mounted,
    process: u64,
    inode: Inode,
    writes: bool,
    alignment: usize,
}

impl std::fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "simulated file {}", self.inode)
    }
}

impl OpenFile {
    /// The machine, unless the process that opened the file is gone.
    fn machine(&self) -> io::Result<parking_lot::MutexGuard<'_, Machine>> {
        let machine = self.disk.0.lock();
        let alive = machine.process == self.process && !machine.crashed;
        alive.then_some(machine).ok_or_else(super::dead)
    }

    fn admitted(&self) -> io::Result<parking_lot::MutexGuard<'_, Machine>> {
        let mut machine = self.machine()?;
        machine.admit().map(|()| machine)
    }

    fn change(&self, change: impl FnOnce(&mut Node)) -> io::Result<()> {
        let mut machine = self.admitted()?;
        change(machine.volume.node_mut(self.inode));
        machine.changed();
        Ok(())
    }
}

impl Handle for OpenFile {
    fn metadata(&self) -> io::Result<Metadata> {
        Ok(self.admitted()?.volume.metadata(self.inode))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let machine = self.admitted()?;
        let content = &machine.volume.node(self.inode).content.cached;
        io::Read::read(
            &mut content.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let aligned = [bytes.len(), offset as usize].map(|at| at % self.alignment) == [0, 0];
        require(aligned, ErrorKind::InvalidInput)?;
        require(self.writes, ErrorKind::PermissionDenied)?;
        let (machine, offset) = (&mut *self.machine()?, offset as usize);
        let admitted = machine.admit();
        let mut count = match admitted {
            Ok(()) => bytes.len(),
            Err(_) => machine.rng.usize(..=bytes.len()),
        };
        let node = machine.volume.node_mut(self.inode);
        if machine.full {
            count = count.min(node.content.allocated.saturating_sub(offset));
        }
        node.content.write(&bytes[..count], offset, machine.sector);
        node.modified += 1;
        machine.changed();
        admitted.and(require(count == bytes.len(), ErrorKind::StorageFull))
    }

    fn allocate(&self, range: std::ops::Range<u64>) -> io::Result<()> {
        self.write_all_at(&vec![0; (range.end - range.start) as usize], range.start)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        require(self.writes, ErrorKind::PermissionDenied)?;
        self.change(|node| node.content.resize(len as usize))
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.change(|node| node.mode = mode)
    }

    fn set_owner(&self, _: Option<u32>, _: u32) -> io::Result<()> {
        self.admitted().map(drop)
    }

    fn sync(&self, with_metadata: bool) -> io::Result<()> {
        let machine = &mut *self.machine()?;
        let admitted = machine.admit();
        if machine.syncs_at(Location::caller()) && !machine.crashed {
            let node = machine.volume.node_mut(self.inode);
            if admitted.is_err() {
                node.content
                    .sync_in_part(&mut machine.rng, machine.sector, &[]);
            } else {
                node.content.sync();
                node.durable_mode = if with_metadata {
                    node.mode
                } else {
                    node.durable_mode
                };
            }
        }
        machine.changed();
        admitted
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(self.admitted()?.locked.insert(self.inode))
    }

    fn unlock(&self) {
        if let Ok(mut machine) = self.machine() {
            machine.locked.remove(&self.inode);
        }
    }
}
