//! One process's use of a journal, and what a crash at each moment of it may leave.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc;

use fastrand::Rng;

use super::{open, tiny};
use crate::fs::{self, sim};
use crate::journal::Journal;
use crate::journal::policy::Policy;
use crate::store::{Change, Key, Reason, Record, Store, StoreErrorKind, Write};

type Contents = BTreeMap<Key, Record>;

/// Every set of records that opening may find.
pub(super) type Allowed = Vec<Rc<Contents>>;

/// The disk at one moment, and what had been promised by the time it next changed.
pub(super) struct Moment {
    pub disk: sim::Snapshot,
    pub allowed: Allowed,
}

fn contents(journal: &Journal) -> Contents {
    let spaces = journal.spaces().unwrap();
    let lists = spaces.iter().map(|space| journal.list(space).unwrap());
    lists.flatten().collect()
}

fn apply(contents: &mut Rc<Contents>, batch: &[Write]) {
    let contents = Rc::make_mut(contents);
    for Write { key, change, .. } in batch {
        let after = change.clone().apply(contents.remove(key));
        contents.extend(after.map(|record| (key.clone(), record)));
    }
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(otherwise)
}

fn require_allowed(journal: &Journal, allowed: &Allowed) -> Result<Contents, String> {
    let found = contents(journal);
    let fits = allowed.iter().any(|contents| **contents == found);
    require(fits, || format!("found {found:?}, not one of {allowed:?}")).map(|()| found)
}

impl Moment {
    /// Cuts the power at this moment, and opens what is left.
    pub fn check(&self, disk: &sim::Disk, seed: u64) -> Result<(), String> {
        disk.restore(&self.disk);
        disk.lose_power(seed);
        let journal = open(disk, tiny()).map_err(|error| error.to_string())?;
        require_allowed(&journal, &self.allowed)?;
        let Some(torn) = journal.torn_tail() else {
            return Ok(());
        };
        disk.lose_power(seed);
        let kept = fs::read(torn.kept_in.as_ref().expect("there was room"));
        let whole = kept.is_ok_and(|kept| kept.len() as u64 == torn.bytes);
        require(whole, || format!("{torn:?} was not kept"))
    }
}

struct Life<'a> {
    disk: &'a sim::Disk,
    rng: Rng,
    policy: Policy,
    /// What reads must show.
    current: Rc<Contents>,
    allowed: Allowed,
    /// What is allowed once the disk has seen so many calls.
    promises: Vec<(u64, Allowed)>,
}

/// Opens the journal, uses it at random and closes it, through whatever faults have been planned.
pub(super) fn live(
    disk: &sim::Disk,
    seed: u64,
    policy: Policy,
    allowed: Allowed,
) -> Result<Vec<Moment>, String> {
    let mut life = Life {
        disk,
        rng: Rng::with_seed(seed),
        policy,
        current: Rc::default(),
        promises: vec![(0, allowed.clone())],
        allowed,
    };
    let (ended, snapshots) = disk.record(|| life.run());
    ended?;
    let next_changes = snapshots.iter().skip(1).map(|next| next.calls);
    let moments = snapshots.iter().zip(next_changes.chain([u64::MAX]));
    let moment = |(snapshot, next_change): (&sim::Snapshot, u64)| {
        let mut promises = life.promises.iter();
        let latest = promises.rfind(|(calls, _)| *calls < next_change);
        Moment {
            disk: snapshot.clone(),
            allowed: latest.expect("the first promise").1.clone(),
        }
    };
    Ok(moments.map(moment).collect())
}

impl Life<'_> {
    fn run(&mut self) -> Result<(), String> {
        let journal = match open(self.disk, self.policy) {
            Ok(journal) => journal,
            Err(crate::journal::JournalError::Io { .. }) => return Ok(()),
            Err(refusal) => return Err(refusal.to_string()),
        };
        self.current = Rc::new(require_allowed(&journal, &self.allowed)?);
        self.promise_current();
        for _ in 0..self.rng.usize(..10) {
            match self.rng.u8(..8) {
                0 => self.disk.make_room(),
                1 | 2 if journal.failure().is_some() => {
                    if journal.reopen().is_ok() {
                        self.promise_current();
                    }
                }
                1 => self.write_lazily(&journal),
                _ => self.write_group(&journal)?,
            }
            let shown = contents(&journal);
            require(shown == *self.current, || format!("reads show {shown:?}"))?;
        }
        if journal.close().is_ok() && self.policy.sync {
            self.promise_current();
        }
        Ok(())
    }

    fn promise_current(&mut self) {
        self.allowed = vec![self.current.clone()];
        self.promises
            .push((self.disk.calls(), self.allowed.clone()));
    }

    /// Allows one more outcome, from the call numbered `since` on.
    fn allow(&mut self, since: u64, contents: Rc<Contents>) {
        self.allowed.push(contents);
        self.promises.push((since + 1, self.allowed.clone()));
    }

    fn batch(&mut self, reason: Reason) -> Vec<Write> {
        let rng = &mut self.rng;
        let count = rng.usize(1..3);
        let write = |_| {
            let key = Key::new(["a", "b"][rng.usize(..2)], ["1", "2"][rng.usize(..2)]);
            // Mostly of one length, so that old and new lines fall on the same offsets.
            let repeats = if rng.u8(..8) == 0 { rng.usize(..60) } else { 1 };
            let text = format!("{:08x}", rng.u32(..)).repeat(repeats);
            let change = match rng.u8(..6) {
                0 => Change::Remove,
                1..3 => Change::Update {
                    state: text.as_str().into(),
                    data: rng.bool().then(|| "\"\n".into()),
                },
                _ => Change::Put(Record::new("head", text, "data")),
            };
            Write::new(key, change, reason)
        };
        (0..count).map(write).collect()
    }

    fn write_lazily(&mut self, journal: &Journal) {
        let (batch, since) = (self.batch(Reason::End), self.disk.calls());
        let mut after = self.current.clone();
        apply(&mut after, &batch);
        match journal.write_lazily(batch) {
            Ok(()) => self.current = after.clone(),
            Err(error) if error.kind() == StoreErrorKind::Other => {}
            Err(_) => return,
        }
        self.allow(since, after);
    }

    /// Some submitted batches, and a blocking one that takes the turn for them all.
    fn write_group(&mut self, journal: &Journal) -> Result<(), String> {
        let (since, halted) = (self.disk.calls(), journal.failure().is_some());
        let (done, completions) = mpsc::channel();
        for left in (0..self.rng.usize(1..4)).rev() {
            let reason = [Reason::Start, Reason::Step][self.rng.usize(..2)];
            let (batch, done) = (self.batch(reason), done.clone());
            let sent = batch.clone();
            let tell = move |ended| done.send((batch, ended)).unwrap();
            match left {
                0 => tell(journal.write(sent)),
                _ => journal.submit(sent, Box::new(tell)),
            }
        }
        drop(done);
        let (mut possible, mut acknowledged) = (self.current.clone(), false);
        for (batch, ended) in completions.try_iter() {
            match ended.map_err(|error| error.kind()) {
                Ok(()) => {
                    acknowledged = true;
                    apply(&mut self.current, &batch);
                    apply(&mut possible, &batch);
                }
                Err(StoreErrorKind::Other) => apply(&mut possible, &batch),
                Err(_) => {}
            }
        }
        let all_told = completions.try_recv().err() == Some(mpsc::TryRecvError::Disconnected);
        require(all_told, || "a waiter was not told".into())?;
        require(!(halted && acknowledged), || {
            "a halted journal wrote".into()
        })?;
        self.allow(since, possible);
        if acknowledged && self.policy.sync {
            self.promise_current();
        }
        Ok(())
    }
}
