//! One caller's writes on their way to the disk, and a group of them that shares a sync.

use super::disk::{Disk, Fault};
use super::line::{Lines, MARK_BYTES, MAX_LINE_BYTES, PUT_BYTES};
use crate::error::catch;
use crate::store::{Change, Claim, Completion, Reason, StoreError, Table, Write, check_limit};

pub(super) struct Batch {
    writes: Vec<Write>,
    lines: Lines,
    /// Whether it brings new work, which is the first to be refused on a full disk.
    pub starts: bool,
    /// `None` for a lazy batch, which reads already show and nobody waits for.
    pub done: Option<Completion>,
    pub refused: Option<StoreError>,
}

impl Batch {
    /// Does the work that needs no lock, on the caller's thread.
    pub fn encode(writes: Vec<Write>) -> Result<Self, StoreError> {
        writes.iter().try_for_each(Write::check_size)?;
        let size = |w: &Write| PUT_BYTES + w.key.space.len() + w.key.id.len() + w.change.size();
        let mut lines = Lines::with_capacity(writes.iter().map(size).sum::<usize>() + 32);
        for write in &writes {
            let length = lines.change(&write.key, &write.change);
            check_limit("a record with its escapes", length, MAX_LINE_BYTES)?;
        }
        Ok(Self {
            starts: writes.iter().any(|write| write.reason == Reason::Start),
            writes,
            lines,
            done: None,
            refused: None,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.lines.len()
    }

    pub fn is_lazy(&self) -> bool {
        self.done.is_none()
    }

    /// Takes the claims out, since a lazy batch must not keep its keys held while it waits.
    pub fn take_claims(&mut self) -> Vec<Claim> {
        let writes = self.writes.iter_mut();
        writes.filter_map(|write| write.claim.take()).collect()
    }

    /// Applies a lazy batch ahead of its turn.
    pub fn show(&self, records: &mut Table) {
        for write in &self.writes {
            records.apply(&write.key, write.change.clone());
        }
    }

    /// Applies a batch that has had its turn, unless it was refused and can still be taken back.
    pub fn settle(&mut self, records: &mut Table) {
        if self.refused.is_none() || self.is_lazy() {
            for Write { key, change, .. } in &mut self.writes {
                records.apply(key, std::mem::replace(change, Change::Remove));
            }
        }
    }

    /// Tells the caller, who then finds the batch's claims already given up. Call it with no lock.
    pub fn complete(self) {
        drop(self.writes);
        if let Some(done) = self.done {
            let _ = catch(|| done(self.refused.map_or(Ok(()), Err)));
        }
    }
}

pub(super) fn refuse_all(group: &mut [Batch], error: &StoreError) {
    for batch in group {
        batch.refused.get_or_insert_with(|| error.clone());
    }
}

/// Writes as much of the group as there is room for, with one sync, and marks the rest refused.
/// `reserve` gives the room to keep once so many more bytes are stored.
///
/// Returns whether anything was written. An error means that the journal cannot go on.
pub(super) fn write_group(
    disk: &mut Disk,
    group: &mut [Batch],
    reserve: impl Fn(u64) -> u64,
) -> Result<bool, StoreError> {
    let total = group.iter().map(Batch::bytes).sum();
    if total > 0 && disk.make_room(total, reserve(total)).is_err() {
        ration(disk, group, reserve);
    }
    let mut lines = Lines::with_capacity((total + MARK_BYTES) as usize);
    for batch in group.iter().filter(|batch| batch.refused.is_none()) {
        lines.append(&batch.lines);
    }
    if lines.len() == 0 {
        return Ok(false);
    }
    let Err(fault) = disk.commit(lines) else {
        return Ok(true);
    };
    let fatal = matches!(fault, Fault::Fatal(_));
    let error = StoreError::other(super::JournalError::from(fault));
    refuse_all(group, &error);
    if fatal { Err(error) } else { Ok(false) }
}

/// Shares out the last room. Only work in flight may use the reserve.
fn ration(disk: &mut Disk, group: &mut [Batch], reserve: impl Fn(u64) -> u64) {
    let mut taken = 0;
    // The least room that could not be made, so that a crowd does not try the disk one by one.
    let mut failed: Option<(u64, StoreError)> = None;
    for index in 0..group.len() {
        let batch = &mut group[index];
        let bytes = taken + batch.bytes();
        let room = bytes + if batch.starts { reserve(bytes) } else { 0 };
        if failed.as_ref().is_none_or(|(least, _)| room < *least) {
            match disk.make_room(room, 0) {
                Ok(()) => taken = bytes,
                Err(error) => failed = Some((room, error.refusal())),
            }
        }
        match &failed {
            Some((least, error)) if room >= *least && batch.is_lazy() => {
                // It cannot be taken back, so the next snapshot must carry it. Nothing else may be
                // written: what follows would overtake it, and what precedes it would land on top
                // of it if the segment's own snapshot already holds it.
                disk.spoil();
                return refuse_all(group, error);
            }
            Some((least, error)) if room >= *least => batch.refused = Some(error.clone()),
            _ => {}
        }
    }
}
