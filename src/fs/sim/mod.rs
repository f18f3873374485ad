//! A seeded disk in memory, which fails and loses power on demand.
//!
//! Every `fs` call on a path below [`Disk::root`] comes here, from any thread. The disk promises
//! only this much:
//!
//! - A sector is written whole or not at all. Until a file is synced, each of its sectors may hold
//!   any version that it has had since the last sync, and its length may be old or new.
//! - A name is durable once its folder is synced. Syncing a file does not sync its name.
//! - A rename is atomic, and changes to one name reach the disk in order. Others need not.
//! - Permissions are durable after `sync_all`, or for a folder after `sync_dir`.
//! - A failed sync leaves the bytes readable, but no later sync writes them.

mod calls;
mod content;
mod tests;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use parking_lot::{Mutex, RwLock};

use volume::{Inode, Volume};

/// A line of the library that syncs.
pub(crate) type SyncSite = &'static Location<'static>;

/// What can go wrong at a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// This one call fails. A write may have been made in part.
    Error,
    /// From this call until [`Disk::make_room`], nothing can be created and no file can grow.
    Full,
    /// The process dies: this call and all later ones fail, until [`Disk::restart`] or
    /// [`Disk::lose_power`]. A write may have been made in part.
    Crash,
}

/// A simulated disk, mounted until it is dropped.
pub(crate) struct Disk {
    root: PathBuf,
    mounted: Mounted,
}

/// The disk and its cache at one moment. It can only be restored to the disk that it came from.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// What [`Disk::calls`] was at that moment.
    pub calls: u64,
    volume: Volume,
}

#[derive(Clone)]
pub(super) struct Mounted(Arc<Mutex<Machine>>);

struct Machine {
    volume: Volume,
    rng: Rng,
    sector: usize,
    /// The sectors that a direct write must be a multiple of, if it takes any.
    direct: Option<usize>,
    calls: u64,
    faults: BTreeMap<u64, Fault>,
    full: bool,
    crashed: bool,
    /// Counts restarts, so that the files of an earlier process are of no use.
    process: u64,
    locked: BTreeSet<Inode>,
    sync_sites: BTreeSet<SyncSite>,
    skipped_sync: Option<SyncSite>,
    recording: Option<Vec<Snapshot>>,
}

static MOUNTS: RwLock<Vec<(PathBuf, Mounted)>> = RwLock::new(Vec::new());

pub(super) fn mounted(path: &Path) -> Option<Mounted> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let mounts = MOUNTS.read();
    let mut mounts = mounts.iter();
    let found = mounts.find(|(root, _)| bytes.starts_with(root.as_os_str().as_encoded_bytes()));
    found.map(|(_, disk)| disk.clone())
}

impl Disk {
    /// An empty disk with sectors of 512 bytes.
    pub fn new(seed: u64) -> Self {
        static DISKS: AtomicU64 = AtomicU64::new(0);
        // All roots are equally long, so none starts another and records that hold paths replay.
        let number = DISKS.fetch_add(1, Ordering::Relaxed);
        let root = std::path::absolute(format!("/simulated-{number:010}")).unwrap();
        let mounted = Mounted(Arc::new(Mutex::new(Machine {
            volume: Volume::new(&root),
            rng: Rng::with_seed(seed),
            sector: 512,
            direct: None,
            calls: 0,
            faults: BTreeMap::new(),
            full: false,
            crashed: false,
            process: 0,
            locked: BTreeSet::new(),
            sync_sites: BTreeSet::new(),
            skipped_sync: None,
            recording: None,
        })));
        MOUNTS.write().push((root.clone(), mounted.clone()));
        Self { root, mounted }
    }

    /// Takes direct writes that are aligned to so many sectors. It claims that two will do.
    pub fn with_direct_writes(self, sectors: Option<usize>) -> Self {
        self.machine().direct = sectors;
        self
    }

    /// Smaller sectors tear small records too. Set it before the first write.
    pub fn with_sector(self, bytes: usize) -> Self {
        self.machine().sector = bytes;
        self
    }

    fn machine(&self) -> parking_lot::MutexGuard<'_, Machine> {
        self.mounted.0.lock()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// How many calls were made so far, reads included. It is also the next call's number.
    pub fn calls(&self) -> u64 {
        self.machine().calls
    }

    /// Plans a fault for the call with this number.
    pub fn inject(&self, call: u64, fault: Fault) {
        self.machine().faults.insert(call, fault);
    }

    /// Forgets the planned faults that were not reached, and says whether there were any.
    pub fn clear_faults(&self) -> bool {
        !std::mem::take(&mut self.machine().faults).is_empty()
    }

    pub fn make_room(&self) {
        self.machine().full = false;
    }

    /// Starts a new process: open files and locks are gone, and the cache stays as it is.
    ///
    /// Calls by path cannot be told apart, so the old process's threads must have ended.
    pub fn restart(&self) {
        self.machine().restart();
    }

    /// Keeps a part of what was not synced, chosen by the seed, and starts a new process.
    pub fn lose_power(&self, seed: u64) {
        let machine = &mut *self.machine();
        machine.rng.seed(seed);
        machine.volume.lose_power(&mut machine.rng, machine.sector);
        machine.restart();
    }

    pub fn snapshot(&self) -> Snapshot {
        self.machine().snapshot()
    }

    /// Goes back to a moment as if the process had been killed then. The disk has room again.
    pub fn restore(&self, snapshot: &Snapshot) {
        let mut machine = self.machine();
        (machine.volume, machine.calls) = (snapshot.volume.clone(), snapshot.calls);
        machine.full = false;
        machine.restart();
    }

    /// Runs `work`, and gives a snapshot from before it and from after each call that wrote or
    /// synced: every moment at which a crash could leave something different.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Snapshot>) {
        let first = self.snapshot();
        self.machine().recording = Some(vec![first]);
        let result = work();
        (result, self.machine().recording.take().unwrap_or_default())
    }

    /// The lines that have synced this disk so far.
    pub fn sync_sites(&self) -> Vec<SyncSite> {
        self.machine().sync_sites.iter().copied().collect()
    }

    /// Makes the syncs of one line succeed without doing anything.
    pub fn skip_sync(&self, site: Option<SyncSite>) {
        self.machine().skipped_sync = site;
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        MOUNTS.write().retain(|(root, _)| *root != self.root);
    }
}

fn dead() -> io::Error {
    io::Error::other("the simulated process has crashed")
}

impl Machine {
    /// Counts a call, and fails it if that was planned.
    fn admit(&mut self) -> io::Result<()> {
        if self.crashed {
            return Err(dead());
        }
        self.calls += 1;
        match self.faults.remove(&(self.calls - 1)) {
            Some(Fault::Error) => return Err(io::Error::other("simulated I/O error")),
            Some(Fault::Crash) => {
                self.crashed = true;
                return Err(dead());
            }
            Some(Fault::Full) => self.full = true,
            None => {}
        }
        Ok(())
    }

    fn syncs_at(&mut self, site: SyncSite) -> bool {
        self.sync_sites.insert(site);
        self.skipped_sync != Some(site)
    }

    fn snapshot(&self) -> Snapshot {
        let (calls, volume) = (self.calls, self.volume.clone());
        Snapshot { calls, volume }
    }

    fn changed(&mut self) {
        if let Some(mut recording) = self.recording.take() {
            recording.push(self.snapshot());
            self.recording = Some(recording);
        }
    }

    fn restart(&mut self) {
        self.process += 1;
        self.crashed = false;
        self.faults.clear();
        self.locked.clear();
    }
}

/// Which of a row of unsynced changes reach the disk. Coin tosses alone would almost never give
/// the cases that break most code: all, none, a cut, and all but one.
enum Luck {
    First(usize),
    AllBut(usize),
    Only(usize),
    Coin,
}

impl Luck {
    fn draw(rng: &mut Rng, changes: usize) -> Self {
        match rng.u8(..8) {
            0 => Self::First(0),
            1 => Self::First(changes),
            2 | 3 => Self::First(rng.usize(..=changes)),
            4 => Self::AllBut(rng.usize(..changes.max(1))),
            5 => Self::Only(rng.usize(..changes.max(1))),
            _ => Self::Coin,
        }
    }

    fn next(&mut self, rng: &mut Rng) -> bool {
        let count_down = |left: &mut usize| std::mem::replace(left, left.wrapping_sub(1)) == 0;
        match self {
            Self::First(0) => false,
            Self::First(left) => !count_down(left),
            Self::AllBut(left) => !count_down(left),
            Self::Only(left) => count_down(left),
            Self::Coin => rng.bool(),
        }
    }
}

/// A number from the environment, such as how many crash states to check.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}
