//! One caller's writes on their way to the disk, and the group of them that shares a sync.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::disk::{Disk, Fault};
use super::line::{Lines, MARK_BYTES, MAX_LINE_BYTES, PUT_BYTES};
use crate::error::catch;
use crate::store::{Change, Claim, Completion, Reason, StoreError, Table, Write, check_limit};
use crate::sync::Latch;

/// A group that has been told keeps its room for the next, up to this many bytes of lines.
const KEPT_BYTES: u64 = 1 << 20;

pub(super) struct Batch {
    writes: Vec<Write>,
    lines: Lines,
}

/// Who hears how a batch ended.
pub(super) enum Waiter {
    /// The batch is lazy, and reads already show it.
    Nobody,
    /// A thread that takes the turn, or has a [`Ticket`].
    Blocked,
    Callback(Completion),
}

/// The batches of one turn, end to end. Callers copy theirs in and free their own buffers, which
/// costs less than freeing them on the thread that has the turn.
#[derive(Default)]
pub(super) struct Group {
    writes: Vec<Write>,
    lines: Lines,
    members: Vec<Member>,
    lazy: usize,
    /// Wakes all blocked callers in one call, with the refusals among them.
    ended: Option<Arc<Latch<Refusals>>>,
}

struct Member {
    writes: Range<usize>,
    lines: Range<usize>,
    starts: bool,
    waiter: Waiter,
    refused: Option<StoreError>,
}

/// By place in the group, in order.
type Refusals = Vec<(usize, StoreError)>;

pub(super) struct Ticket(Arc<Latch<Refusals>>, usize);

impl Ticket {
    pub fn wait(self) -> Result<(), StoreError> {
        let refusals = self.0.wait();
        let found = refusals.binary_search_by_key(&self.1, |(place, _)| *place);
        found.map_or(Ok(()), |at| Err(refusals[at].1.clone()))
    }
}

impl Batch {
    /// Does the work that needs no lock, on the caller's thread.
    pub fn encode(writes: Vec<Write>) -> Result<Self, StoreError> {
        writes.iter().try_for_each(Write::check_size)?;
        let size = |w: &Write| PUT_BYTES + w.key.space.len() + w.key.id.len() + w.change.size();
        let mut lines =
            Lines::with_capacity(writes.iter().map(size).sum::<usize>() + MARK_BYTES as usize);
        for write in &writes {
            let length = lines.change(&write.key, &write.change);
            check_limit("a record with its escapes", length, MAX_LINE_BYTES)?;
        }
        Ok(Self { writes, lines })
    }

    pub fn bytes(&self) -> u64 {
        self.lines.len()
    }

    /// Whether it brings new work, which is the first to be refused on a full disk.
    pub fn starts(&self) -> bool {
        (self.writes.iter()).any(|write| write.reason == Reason::Start)
    }

    /// Takes the claims out, since a lazy batch must not keep its keys held while it waits.
    pub fn take_claims(&mut self) -> Vec<Claim> {
        let writes = self.writes.iter_mut();
        writes.filter_map(|write| write.claim.take()).collect()
    }

    /// Applies a lazy batch ahead of its turn.
    pub fn show(&self, records: &mut Table) {
        show(&self.writes, records);
    }
}

fn show(writes: &[Write], records: &mut Table) {
    for write in writes {
        records.apply(&write.key, write.change.clone());
    }
}

impl Member {
    fn is_lazy(&self) -> bool {
        matches!(self.waiter, Waiter::Nobody)
    }
}

impl Group {
    pub fn bytes(&self) -> u64 {
        self.lines.len()
    }

    /// How many of its batches someone waits for.
    pub fn awaited(&self) -> usize {
        self.members.len() - self.lazy
    }

    /// Leaves `batch` empty, for the caller to drop outside the lock.
    pub fn add(&mut self, batch: &mut Batch, waiter: Waiter) {
        let (starts, before) = (batch.starts(), (self.writes.len(), self.bytes() as usize));
        self.writes.append(&mut batch.writes);
        self.lines.append(&mut batch.lines);
        self.lazy += usize::from(matches!(waiter, Waiter::Nobody));
        self.members.push(Member {
            writes: before.0..self.writes.len(),
            lines: before.1..self.bytes() as usize,
            starts,
            waiter,
            refused: None,
        });
    }

    /// The place of the batch that was added last.
    pub fn last(&self) -> usize {
        self.members.len() - 1
    }

    pub fn ticket(&mut self, place: usize) -> Ticket {
        Ticket(self.ended.get_or_insert_default().clone(), place)
    }

    pub fn result(&self, place: usize) -> Result<(), StoreError> {
        self.members[place].refused.clone().map_or(Ok(()), Err)
    }

    pub fn refuse(&mut self, error: &StoreError) {
        for member in &mut self.members {
            member.refused.get_or_insert_with(|| error.clone());
        }
    }

    pub fn first_refusal(&self) -> Option<StoreError> {
        (self.members.iter()).find_map(|member| member.refused.clone())
    }

    /// Applies the lazy batches ahead of their turn.
    pub fn show_lazy(&self, records: &mut Table) {
        let lazy = self.members.iter().filter(|member| member.is_lazy());
        for member in lazy.take(self.lazy) {
            show(&self.writes[member.writes.clone()], records);
        }
    }

    /// Applies the batches after their turn, but for those that were refused and can be taken back.
    pub fn settle(&mut self, records: &mut Table) {
        let stands = |member: &&Member| member.refused.is_none() || member.is_lazy();
        for member in self.members.iter().filter(stands) {
            for Write { key, change, .. } in &mut self.writes[member.writes.clone()] {
                records.apply(key, mem::replace(change, Change::Remove));
            }
        }
    }

    /// Tells the callers, who then find their claims already given up. Call it with no lock. The
    /// group is left empty.
    pub fn complete(&mut self) {
        self.writes.clear();
        if let Some(ended) = self.ended.take() {
            let refusal = |(place, member): (_, &Member)| Some((place, member.refused.clone()?));
            ended.open(
                self.members
                    .iter()
                    .enumerate()
                    .filter_map(refusal)
                    .collect(),
            );
        }
        for member in self.members.drain(..) {
            if let Waiter::Callback(done) = member.waiter {
                let _ = catch(|| done(member.refused.map_or(Ok(()), Err)));
            }
        }
        if self.lines.clear() > KEPT_BYTES {
            *self = Self::default();
        }
        self.lazy = 0;
    }

    /// Writes as much as there is room for, with one sync, and marks the rest refused. `reserve`
    /// gives the room to keep once so many more bytes are stored.
    ///
    /// Returns whether anything was written. An error means that the journal cannot go on.
    #[inline]
    pub fn write(
        &mut self,
        disk: &mut Disk,
        reserve: impl Fn(u64) -> u64,
    ) -> Result<bool, StoreError> {
        let total = self.bytes();
        if total > 0 && disk.make_room(total, reserve(total)).is_err() {
            self.ration(disk, reserve);
            let taken = (self.members.iter()).filter(|member| member.refused.is_none());
            self.lines.keep(taken.map(|member| member.lines.clone()));
        }
        if self.bytes() == 0 {
            return Ok(false);
        }
        let Err(fault) = disk.commit(&mut self.lines) else {
            return Ok(true);
        };
        let fatal = matches!(fault, Fault::Fatal(_));
        let error = StoreError::other(super::JournalError::from(fault));
        self.refuse(&error);
        if fatal { Err(error) } else { Ok(false) }
    }

    /// Shares out the last room. Only work in flight may use the reserve.
    #[cold]
    fn ration(&mut self, disk: &mut Disk, reserve: impl Fn(u64) -> u64) {
        let mut taken = 0;
        // The least room that could not be made, so that a crowd does not try the disk one by one.
        let mut failed: Option<(u64, StoreError)> = None;
        for member in &mut self.members {
            let bytes = taken + member.lines.len() as u64;
            let room = bytes + if member.starts { reserve(bytes) } else { 0 };
            if failed.as_ref().is_none_or(|(least, _)| room < *least) {
                match disk.make_room(room, 0) {
                    Ok(()) => taken = bytes,
                    Err(error) => failed = Some((room, error.refusal())),
                }
            }
            match &failed {
                Some((least, error)) if room >= *least && member.is_lazy() => {
                    // It cannot be taken back, so the next snapshot must carry it. Nothing else may
                    // be written: what follows would overtake it, and what precedes it would land on
                    // top of it if the segment's own snapshot already holds it.
                    disk.spoil();
                    return self.refuse(error);
                }
                Some((least, error)) if room >= *least => member.refused = Some(error.clone()),
                _ => {}
            }
        }
    }
}
