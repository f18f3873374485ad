//! Deletes what a change leaves in its slots, and settles the permissions of its folders.

use std::io;
use std::path::Path;

use super::MAX_DEPTH;
use super::crew;
use super::error::{Doing, Result, inspect};
use super::name::{ChangeId, Own, StoredPath, trash};
use super::plan::{OWNER, Plan};
use super::swap::synced;
use crate::fs::{self, Kind};

/// Empties every slot, and only then gives folders `modes`, which may lock them.
pub(super) fn tidy<'a>(
    plan: &Plan,
    id: &ChangeId,
    modes: impl Iterator<Item = &'a (StoredPath, u32)>,
) -> Result<()> {
    crew::each(plan.slots(id), |slot| {
        delete(&slot, 0).or_else(|_| {
            // On Windows a running program can be renamed, but not deleted.
            fs::present(fs::rename(&slot, &trash(&slot))).doing("remove", &slot)?;
            try_to_delete(&trash(&slot));
            Ok(())
        })
    })?;
    crew::each(plan.folders.clone(), |folder| {
        synced(fs::sync_dir(&folder), &folder)
    })?;
    for (folder, mode) in modes {
        set_mode(folder, *mode)?;
        // A folder that its owner may not read cannot be opened to be synced.
        if mode & 0o400 != 0 {
            synced(fs::sync_dir(folder), folder)?;
        }
    }
    Ok(())
}

pub(super) fn set_mode(folder: &Path, mode: u32) -> Result<()> {
    if inspect(folder)?.is_some_and(|found| found.kind == Kind::Folder && found.mode != mode) {
        fs::set_dir_mode(folder, mode).doing("set the permissions of", folder)?;
    }
    Ok(())
}

/// Says whether it is gone.
pub(super) fn try_to_delete(trash: &Path) -> bool {
    let result = delete(trash, 0);
    result
        .inspect_err(|error| log::warn!("cannot delete {trash:?} yet: {error}"))
        .is_ok()
}

fn delete(path: &Path, depth: usize) -> io::Result<()> {
    let Some(found) = fs::present(fs::metadata(path))? else {
        return Ok(());
    };
    if found.kind != Kind::Folder {
        return fs::remove_file(path);
    }
    if depth > MAX_DEPTH {
        return Err(io::Error::other("the folders are nested too deeply"));
    }
    if found.mode & OWNER != OWNER {
        fs::set_dir_mode(path, OWNER)?;
    }
    // As much as possible goes, even if some of it cannot.
    let mut result = Ok(());
    for (name, kind) in fs::entries(path)? {
        result = result.and(match kind {
            Kind::Folder => delete(&path.join(name), depth + 1),
            _ => fs::remove_file(&path.join(name)),
        });
    }
    result.and_then(|()| fs::remove_dir(path))
}

/// Deletes, in `folder` and below, what finished changes could not delete at the time. Returns
/// how many such entries are still there.
///
/// On Windows, a program that replaced itself calls this at its next start. The next change in
/// the same folder does it too. Nothing that an unfinished change needs is touched.
///
/// ```
/// # let install_folder = tempfile::tempdir()?;
/// assert_eq!(holdfast::files::sweep(&install_folder)?, 0);
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub fn sweep(folder: impl AsRef<Path>) -> Result<usize> {
    let folder = folder.as_ref();
    super::error::check_depth(folder)?;
    let mut left = 0;
    for (name, kind) in super::claim::visible(folder)? {
        left += match Own::of(&name) {
            Some(Own::Trash) => usize::from(!try_to_delete(&folder.join(name))),
            None if kind == Kind::Folder => sweep(folder.join(name))?,
            _ => 0,
        };
    }
    Ok(left)
}
