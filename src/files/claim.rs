//! Markers, which keep two changes apart whatever stores they use.
//!
//! A change first puts a marker in each folder where it works, then looks above and below for
//! others' markers. Of two changes that overlap, at least one therefore sees the other.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::crew;
use super::error::{Doing, FileError, Result, check_depth, inspect};
use super::name::{ChangeId, Own, StoredPath, folded};
use super::tidy;
use crate::fs::{self, Access, File, Kind};
use crate::{store, text};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Claim {
    pub id: ChangeId,
    pub scope: Scope,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Scope {
    pub sites: Vec<Site>,
    /// What is copied, and so must not be half changed by anyone else.
    pub read: Vec<StoredPath>,
    /// Folders that were asked for and exist, and so must not be anyone else's to undo.
    pub needed: Vec<StoredPath>,
}

/// A folder that gets a marker. The change never moves it, removes it or makes it read-only.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Site {
    pub folder: StoredPath,
    /// The marker's content: the names claimed, or `None` for all.
    pub names: Names,
}

type Names = Option<Vec<StoredPath>>;

impl Scope {
    /// Refuses a site in which no marker can be looked for. A claim on it could never be given up.
    pub fn check_reach(&self) -> Result<()> {
        let id = ChangeId::new();
        self.sites.iter().try_for_each(|Site { folder, .. }| {
            let marker = fs::present(fs::metadata(&id.marker(folder)));
            marker.map(drop).doing("write in", folder)
        })
    }
}

impl Site {
    fn paths(&self) -> Vec<PathBuf> {
        match &self.names {
            Some(names) => names.iter().map(|name| self.folder.join(&**name)).collect(),
            None => vec![self.folder.to_path_buf()],
        }
    }
}

impl Claim {
    pub fn acquire(&self) -> Result<()> {
        let id = self.id.clone();
        crew::each(self.scope.sites.clone(), move |site| {
            place(&id.marker(&site.folder), &site).doing("write in", &site.folder)
        })?;
        let claimed: Vec<_> = self.scope.sites.iter().flat_map(Site::paths).collect();
        let claimed = claimed.iter().map(PathBuf::as_path);
        let deep = claimed.chain(self.scope.read.iter().map(|path| &**path));
        self.look_above(
            deep.clone()
                .chain(self.scope.needed.iter().map(|path| &**path)),
        )?;
        let mut folders = Vec::new();
        for path in deep {
            if inspect(path)?.is_some_and(|found| found.kind == Kind::Folder) {
                folders.push(path.to_owned());
            }
        }
        while !folders.is_empty() {
            folders = self.look_into(folders)?;
        }
        Ok(())
    }

    /// The first marker that has been removed, if any has.
    pub fn missing_marker(&self) -> Result<Option<PathBuf>> {
        for marker in self
            .scope
            .sites
            .iter()
            .map(|site| self.id.marker(&site.folder))
        {
            if inspect(&marker)?.is_none() {
                return Ok(Some(marker));
            }
        }
        Ok(None)
    }

    /// The user to whom the file system gives what this change creates.
    pub fn user(&self) -> Result<Option<u32>> {
        let marker = self
            .scope
            .sites
            .first()
            .map(|site| inspect(&self.id.marker(&site.folder)));
        Ok(marker.transpose()?.flatten().map(|marker| marker.owner.0))
    }

    pub fn release(&self) -> Result<()> {
        let id = self.id.clone();
        crew::each(self.scope.sites.clone(), move |Site { folder, .. }| {
            let marker = id.marker(&folder);
            if inspect(&marker)?.is_some() {
                fs::remove_file(&marker).doing("remove", &marker)?;
            }
            match fs::present(fs::sync_dir(&folder)) {
                // No marker can have been placed there.
                Err(error) if fs::is_foreign_folder(&error) => Ok(()),
                other => other.map(drop).doing("sync", &folder),
            }
        })
    }

    fn is_foreign_marker(&self, folder: &Path, (name, kind): &(OsString, Kind)) -> bool {
        *kind == Kind::File
            && Own::of(name) == Some(Own::Marker)
            && folder.join(name) != self.id.marker(folder)
    }

    fn look_above<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
        let mut passed = BTreeMap::<&Path, HashSet<&Path>>::new();
        for path in paths {
            for (child, folder) in path.ancestors().zip(path.ancestors().skip(1)) {
                if !passed.entry(folder).or_default().insert(child) {
                    break;
                }
            }
        }
        for (folder, children) in passed {
            let entries = visible(folder)?;
            self.take_out_trash(folder, &entries);
            for entry in entries {
                if !self.is_foreign_marker(folder, &entry) {
                    continue;
                }
                let marker = folder.join(entry.0);
                let names = claimed_by(&marker).doing("read", &marker)?;
                let is_claimed = |child: &&&Path| match &names {
                    Some(names) => names.contains(&folded(child.file_name().unwrap_or_default())),
                    None => true,
                };
                if let Some(&path) = children.iter().find(is_claimed) {
                    return Err(FileError::Busy {
                        path: path.into(),
                        marker,
                    });
                }
            }
        }
        Ok(())
    }

    /// Gives the folders in these folders.
    fn look_into(&self, folders: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut below = Vec::new();
        for (folder, entries) in crew::map(folders, crew::for_reading(), own_and_folders)? {
            for entry in &entries {
                let path = folder.join(&entry.0);
                if self.is_foreign_marker(&folder, entry) {
                    return Err(FileError::Busy {
                        path: folder,
                        marker: path,
                    });
                }
                below.extend(Own::of(&entry.0).is_none().then_some(path));
            }
            self.take_out_trash(&folder, &entries);
        }
        Ok(below)
    }

    /// Where this change works, it deletes what earlier ones could not.
    fn take_out_trash(&self, folder: &Path, entries: &[(OsString, Kind)]) {
        let sites = &self.scope.sites;
        let holds = |site: &Site| {
            *site.folder == *folder || site.paths().iter().any(|path| folder.starts_with(path))
        };
        for (name, _) in entries {
            if Own::of(name) == Some(Own::Trash) && sites.iter().any(holds) {
                tidy::try_to_delete(&folder.join(name));
            }
        }
    }
}

fn own_and_folders(folder: PathBuf) -> Result<(PathBuf, Vec<(OsString, Kind)>)> {
    check_depth(&folder)?;
    let mut entries = visible(&folder)?;
    entries.retain(|(name, kind)| *kind == Kind::Folder || Own::of(name).is_some());
    Ok((folder, entries))
}

/// A folder's entries, or none if it is gone or this process may not list it.
pub(super) fn visible(folder: &Path) -> Result<Vec<(OsString, Kind)>> {
    or_hidden(fs::entries(folder), folder)
}

/// As [`visible`], for any kind of listing.
pub(super) fn or_hidden<T>(listing: io::Result<Vec<T>>, folder: &Path) -> Result<Vec<T>> {
    match fs::present(listing) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
        other => other.map(Option::unwrap_or_default).doing("list", folder),
    }
}

fn place(marker: &Path, site: &Site) -> io::Result<()> {
    let file = match File::create_new(marker, Access::Default) {
        // A crash may have left it half written.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => File::open_rw(marker)?,
        other => other?,
    };
    // Other users' changes must be able to read it. Some file systems have no permissions to set.
    let _ = file.set_mode(0o644);
    file.write_all_at(
        text::write_escaped(&site.names)
            .map_err(io::Error::other)?
            .as_bytes(),
        0,
    )?;
    file.sync_data()?;
    fs::sync_dir(&site.folder)
}

/// The folded names that a marker claims. One that cannot be understood claims all: `None`.
fn claimed_by(marker: &Path) -> io::Result<Option<HashSet<String>>> {
    let mut bytes = Vec::new();
    if let Some(file) = fs::present(File::open_plain(marker))? {
        file.take(store::MAX_RECORD_BYTES as u64)
            .read_to_end(&mut bytes)?;
    }
    // Its owner is done, or has yet to look for ours.
    if bytes.is_empty() {
        return Ok(Some(HashSet::new()));
    }
    let names = text::decode::<Names>(&String::from_utf8_lossy(&bytes)).unwrap_or(None);
    Ok(names.map(|names| names.iter().map(|name| folded(name.as_os_str())).collect()))
}
