//! The names in a journal's folder, and its lock.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::{JournalError, Result, cannot};
use crate::fs;

pub(crate) const LOCK_FILE: &str = "holdfast.lock";
const DRAFT: &str = "journal.new";

/// What desktops and file systems leave in any folder.
const LITTER: &[&str] = &[
    ".DS_Store",
    ".directory",
    ".localized",
    "desktop.ini",
    "lost+found",
    "Thumbs.db",
];

#[derive(Debug, Clone)]
pub(super) struct Folder(PathBuf);

/// What a folder holds.
pub(super) struct Listing {
    /// The only segment that counts. Any others are left over.
    pub newest: Option<u64>,
    pub has_lock: bool,
}

impl Folder {
    /// The path is made absolute, so that a change of working directory does not move the journal.
    pub fn at(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).map_err(cannot("keep a journal in", path))?;
        Ok(Self(absolute))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.0.join(segment_name(number))
    }

    /// Where a segment is written before it gets its name.
    pub fn draft(&self) -> PathBuf {
        self.0.join(DRAFT)
    }

    pub fn torn_tail(&self, segment: u64, line: u64) -> PathBuf {
        self.0.join(format!("torn-{segment:010}-{line}.txt"))
    }

    /// Refuses a folder that holds other things and no journal. A missing folder is empty.
    pub fn list(&self) -> Result<Listing> {
        let names = match fs::list(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names.map_err(cannot("list the journal's folder", &self.0))?,
        };
        let newest = names.iter().filter_map(segment_number).max();
        match names.iter().find(|name| !is_harmless(name)) {
            Some(found) if newest.is_none() => Err(JournalError::Foreign {
                folder: self.0.clone(),
                found: found.into(),
            }),
            _ => Ok(Listing {
                newest,
                has_lock: names.iter().any(|name| name == LOCK_FILE),
            }),
        }
    }

    pub fn create(&self) -> Result<()> {
        fs::create_dir_all_synced(&self.0, fs::Access::Owner).map_err(cannot("create", &self.0))
    }

    /// Waits half a second for a holder that is on its way out: a process that was just killed, or
    /// a thread that is about to drop the last clone.
    pub fn lock(&self) -> Result<fs::Lock> {
        let path = self.0.join(LOCK_FILE);
        for doubling in 0..9 {
            if let Some(lock) = fs::Lock::try_acquire(&path).map_err(cannot("lock", &path))? {
                return Ok(lock);
            }
            std::thread::sleep(Duration::from_millis(1 << doubling));
        }
        Err(JournalError::Locked {
            folder: self.0.clone(),
        })
    }

    /// Makes the segments' names durable.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        fs::sync_dir(&self.0).map_err(cannot("sync", &self.0))
    }

    /// Removes what segment `current` replaces, once its name is durable.
    pub fn sweep(&self, current: u64) {
        // What cannot be removed now is ignored by readers, and tried again next time.
        for name in fs::list(&self.0).unwrap_or_default() {
            if name == DRAFT || segment_number(&name).is_some_and(|number| number < current) {
                let _ = fs::remove_file(&self.0.join(name));
            }
        }
    }
}

fn segment_name(number: u64) -> String {
    format!("journal-{number:010}.ron")
}

fn segment_number(name: &OsString) -> Option<u64> {
    let name = name.to_str()?;
    let digits = name.strip_prefix("journal-")?.strip_suffix(".ron")?;
    // The bound leaves room to count on.
    let number = digits.parse().ok().filter(|&number| number < 1 << 63)?;
    (segment_name(number) == name).then_some(number)
}

fn is_harmless(name: &OsString) -> bool {
    // macOS keeps a file's attributes in `._name` on disks that have no place for them.
    name.as_encoded_bytes().starts_with(b"._")
        || [LOCK_FILE, DRAFT].iter().any(|ours| name == ours)
        || LITTER.iter().any(|junk| name.eq_ignore_ascii_case(junk))
}
