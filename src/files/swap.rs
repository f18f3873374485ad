//! Moves entries between their paths and their slots. Each direction is the other's undo, and
//! either can be repeated from any point at which it was cut short.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::claim::Claim;
use super::crew;
use super::error::{Doing, FileError, Result, inspect};
use super::name::parent;
use super::plan::{Move, Plan, Stamp};
use crate::fs;

const ROOT: u32 = 0;

pub(super) struct Swap<'a> {
    pub plan: &'a Plan,
    pub claim: &'a Claim,
}

impl Swap<'_> {
    /// Takes out what was planned, if it is still what it was.
    pub fn set_aside(&self) -> Result<()> {
        self.check_claim()?;
        for path in self.plan.staged_slots(&self.claim.id) {
            inspect(&path)?.ok_or(FileError::Changed { path })?;
        }
        self.fill_slots(&self.plan.outgoing, |planned, found| {
            let found = found.ok_or_else(|| changed(planned))?;
            let is_as_planned = match planned.stamp {
                // What leaves a folder has gone in an earlier wave.
                Some(stamp) => Stamp::of(&planned.path, found, &|_| false)? == stamp,
                None => found.kind == fs::Kind::Folder,
            };
            is_as_planned
                .then_some(true)
                .ok_or_else(|| changed(planned))
        })
    }

    pub fn put_back(&self) -> Result<()> {
        self.check_sites()?;
        self.empty_slots(&self.plan.outgoing, |_| Ok(()))
    }

    pub fn put_in(&self) -> Result<()> {
        self.check_claim()?;
        // An empty slot with an empty path means that someone deleted what was staged.
        self.empty_slots(&self.plan.incoming, |planned| {
            inspect(&planned.path)?
                .map(drop)
                .ok_or_else(|| changed(planned))
        })
    }

    pub fn withdraw(&self) -> Result<()> {
        self.check_sites()?;
        if self.was_cleared_away()? {
            return Ok(());
        }
        self.fill_slots(&self.plan.incoming, |_, found| Ok(found.is_some()))
    }

    fn check_claim(&self) -> Result<()> {
        let missing = self.claim.missing_marker()?;
        missing.map_or(Ok(()), |path| Err(FileError::Changed { path }))
    }

    /// A site that is gone may only be unmounted or moved, so an undo cannot count as done.
    fn check_sites(&self) -> Result<()> {
        for site in &self.claim.scope.sites {
            let path = site.folder.to_path_buf();
            inspect(&path)?.ok_or(FileError::Gone { path })?;
        }
        Ok(())
    }

    /// Whether someone deleted the marker and every slot. Then there is nothing to put back, and
    /// what stands at the paths may be anyone's.
    fn was_cleared_away(&self) -> Result<bool> {
        if self.claim.missing_marker()?.is_none() {
            return Ok(false);
        }
        let mut slots = self.plan.slots(&self.claim.id);
        slots.try_fold(true, |gone, slot| Ok(gone && inspect(&slot)?.is_none()))
    }

    fn fill_slots(
        &self,
        moves: &[Move],
        should_move: fn(&Move, Option<&fs::Metadata>) -> Result<bool>,
    ) -> Result<()> {
        let user = self.claim.user()?;
        for wave in waves(moves).rev() {
            let folders = self.make(&wave, move |planned, slot| {
                let path = &planned.path;
                if inspect(slot)?.is_some() {
                    return Ok(());
                }
                let found = inspect(path)?;
                if !should_move(planned, found.as_ref())? {
                    return Ok(());
                }
                // In a folder like /tmp, a link to another user's file could not be removed again.
                let is_ours = user == Some(ROOT) || user == found.map(|found| found.owner.0);
                // Not every file system has hard links. Then the path is empty for a while.
                if planned.in_place && is_ours && fs::hard_link(path, slot).is_ok() {
                    return Ok(());
                }
                fs::rename(path, slot).doing("move", path)
            })?;
            crew::each(folders, |folder| synced(fs::sync_dir(&folder), &folder))?;
        }
        Ok(())
    }

    fn empty_slots(&self, moves: &[Move], if_empty: fn(&Move) -> Result<()>) -> Result<()> {
        for wave in waves(moves) {
            let folders = self.make(&wave, move |planned, slot| {
                if inspect(slot)?.is_none() {
                    return if_empty(planned);
                }
                if !planned.in_place && inspect(&planned.path)?.is_some() {
                    return Err(changed(planned));
                }
                fs::rename(slot, &planned.path).doing("put in place", &planned.path)
            })?;
            crew::each(folders, |folder| synced(fs::sync_dir(&folder), &folder))?;
        }
        Ok(())
    }

    /// Makes each move, and gives the folders to sync. Those of moves that were found made are
    /// among them, since a process that died may not have synced them.
    fn make(
        &self,
        wave: &[&Move],
        make: impl Fn(&Move, &Path) -> Result<()> + Send + Sync + 'static,
    ) -> Result<BTreeSet<PathBuf>> {
        let mut folders = BTreeSet::new();
        let mut with_slot = |planned: &&Move| {
            let slot = self.plan.slot(&self.claim.id, planned.slot);
            folders.extend([parent(&slot).into(), parent(&planned.path).into()]);
            (Move::clone(planned), slot)
        };
        // The system makes one change to a folder at a time, so each goes to one thread.
        let by_folder = wave.chunk_by(|one, next| parent(&one.path) == parent(&next.path));
        let by_folder = by_folder.map(|moves| Vec::from_iter(moves.iter().map(&mut with_slot)));
        crew::map(by_folder, crew::for_reading(), move |moves| {
            (moves.iter()).try_for_each(|(planned, slot)| make(planned, slot))
        })?;
        Ok(folders)
    }
}

/// The moves by depth. A move inside a folder and the move of that folder must reach the disk in
/// order, so each wave is synced before the next.
fn waves(moves: &[Move]) -> impl DoubleEndedIterator<Item = Vec<&Move>> {
    let mut waves = BTreeMap::<usize, Vec<&Move>>::new();
    for planned in moves {
        waves.entry(planned.depth).or_default().push(planned);
    }
    waves.into_values()
}

/// A folder that is not there is in a slot, and was synced before it went.
pub(super) fn synced(result: std::io::Result<()>, folder: &Path) -> Result<()> {
    fs::present(result).map(drop).doing("sync", folder)
}

fn changed(planned: &Move) -> FileError {
    FileError::Changed {
        path: planned.path.to_path_buf(),
    }
}
