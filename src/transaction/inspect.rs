//! Looking at stored runs, and retrying or discarding them, with none of their code at hand.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use super::machine::Note;
use super::storage::{self, ENDED, Ending, Head, RUNS, Shelf, Signal};
use super::{Error, Phase, RunError, RunId, Status};
use crate::clock;
use crate::store::{Change, Claim, Reason, Record, Store, Write};

/// What a store holds of one run.
#[derive(Debug)]
#[non_exhaustive]
pub struct RunInfo {
    /// The transaction's name.
    pub transaction: String,
    /// The run's id.
    pub id: RunId,
    /// When it started.
    pub started_at: SystemTime,
    /// Where it stands.
    pub status: Status,
    /// The step (its id as text) and phase that an unfinished run is in.
    pub place: Option<(String, Phase)>,
    /// Failed attempts in that place.
    pub attempts: u32,
    /// Deaths of the process in that place that a recovery has counted.
    pub deaths: u32,
    /// Its errors so far, as messages.
    pub errors: Vec<RunError>,
    /// Whether its owner, and not recovery, is responsible for it.
    pub owned: bool,
    /// The version of its data.
    pub version: u32,
    record: Record,
}

impl RunInfo {
    /// The data as it is stored, in RON.
    pub fn data_text(&self) -> &str {
        &self.record.data
    }

    /// The stored data as a `T`.
    pub fn data<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(crate::text::decode(self.data_text())?)
    }

    /// A run of which nothing is known yet.
    fn blank(transaction: &str, id: &RunId, record: &Record) -> Self {
        Self {
            transaction: transaction.to_owned(),
            id: id.clone(),
            started_at: SystemTime::UNIX_EPOCH,
            status: Status::Stuck,
            place: None,
            attempts: 0,
            deaths: 0,
            errors: Vec::new(),
            owned: false,
            version: 0,
            record: record.clone(),
        }
    }

    fn fill(&mut self, head: &Head, status: Status, notes: &[Note]) {
        (self.started_at, self.status) = (clock::from_micros(head.run.started), status);
        (self.owned, self.version) = (head.run.owned, head.version);
        self.errors = notes.iter().map(RunError::from_note).collect();
    }

    pub(super) fn unfinished(
        transaction: &str,
        id: &RunId,
        record: &Record,
        claimed: bool,
    ) -> Self {
        let mut info = Self::blank(transaction, id, record);
        match storage::parse_run(record) {
            Ok((head, state, _)) => {
                info.fill(
                    &head,
                    if claimed {
                        Status::Running
                    } else {
                        Status::at_rest(state.pause)
                    },
                    &state.errors,
                );
                info.place = state
                    .place()
                    .and_then(|(step, phase)| Some((head.steps.get(step)?.to_string(), phase)));
                (info.attempts, info.deaths) = (state.attempts, state.deaths_here());
            }
            Err(error) => info.errors.push(RunError::of_record(error)),
        }
        info
    }

    /// `None` if the outcome is past its retention.
    fn ended(transaction: &str, id: &RunId, record: &Record, now: u64) -> Option<Self> {
        let mut info = Self::blank(transaction, id, record);
        match storage::parse::<Ending>(record) {
            Ok((_, ending)) if ending.keep_until <= now => return None,
            Ok((head, ending)) => info.fill(&head, Status::Ended(ending.outcome), &ending.errors),
            Err(error) => info.errors.push(RunError::of_record(error)),
        }
        Some(info)
    }
}

/// The runs of every transaction in a store, for a tool that has none of their code.
///
/// ```
/// use holdfast::store::MemoryStore;
/// use holdfast::transaction::{Inspector, Status};
/// use holdfast::{Step, Transaction};
///
/// let store = MemoryStore::new();
/// let ask = Step::new("ask", |_: &mut (), cx| Ok(cx.suspend()));
/// let _parked = Transaction::builder("install").step(ask).store(store.clone()).build()?.run(());
///
/// let runs = Inspector::new(&store).runs()?;
/// assert_eq!(runs[0].transaction, "install");
/// assert_eq!(runs[0].status, Status::Suspended { until: None });
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub struct Inspector<'a> {
    store: &'a dyn Store,
    now: u64,
}

impl<'a> Inspector<'a> {
    /// An inspector of this store.
    pub fn new(store: &'a dyn Store) -> Self {
        Self::at(store, clock::to_micros(SystemTime::now()))
    }

    pub(super) fn at(store: &'a dyn Store, now: u64) -> Self {
        Self { store, now }
    }

    /// The names of the transactions that have a run or a kept outcome, sorted.
    pub fn transactions(&self) -> Result<Vec<String>, Error> {
        let spaces = self.store.spaces()?;
        let names = spaces
            .iter()
            .filter_map(|space| space.strip_prefix(RUNS).or(space.strip_prefix(ENDED)));
        Ok(names
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(str::to_owned)
            .collect())
    }

    /// Every unfinished run and every kept outcome, oldest first. It changes nothing.
    pub fn runs(&self) -> Result<Vec<RunInfo>, Error> {
        let mut runs = Vec::new();
        for name in self.transactions()? {
            runs.extend(self.unfinished(&name)?);
            let ended = self
                .store
                .list(&Shelf::new(self.store, &name).ended)?
                .into_iter();
            runs.extend(ended.filter_map(|(key, record)| {
                RunInfo::ended(&name, &RunId(key.id), &record, self.now)
            }));
        }
        runs.sort_by_key(|run| run.started_at);
        Ok(runs)
    }

    pub(super) fn unfinished(&self, transaction: &str) -> Result<Vec<RunInfo>, Error> {
        let shelf = Shelf::new(self.store, transaction);
        let free: HashSet<Arc<str>> = shelf
            .ask(|store| store.unclaimed(&shelf.runs))?
            .into_iter()
            .map(|key| key.id)
            .collect();
        let mut records = shelf.ask(|store| store.list(&shelf.runs))?;
        records.sort_by_cached_key(|(_, record)| {
            storage::parse_run(record)
                .ok()
                .map(|(head, ..)| (head.run.started, head.run.order))
        });
        let info = |(key, record): &(crate::store::Key, Record)| {
            RunInfo::unfinished(
                transaction,
                &RunId(key.id.clone()),
                record,
                !free.contains(&key.id),
            )
        };
        Ok(records.iter().map(info).collect())
    }

    /// One unfinished run, or its kept outcome. It changes nothing.
    pub fn run(&self, transaction: &str, id: impl AsRef<str>) -> Result<Option<RunInfo>, Error> {
        let (shelf, id) = (
            Shelf::new(self.store, transaction),
            RunId::from(id.as_ref()),
        );
        let key = shelf.run_key(&id);
        if let Some(record) = shelf.read(&key)? {
            let claimed = shelf.ask(|store| store.is_claimed(&key))?;
            return Ok(Some(RunInfo::unfinished(
                transaction,
                &id,
                &record,
                claimed,
            )));
        }
        Ok(shelf
            .read(&shelf.ended_key(&id))?
            .and_then(|record| RunInfo::ended(transaction, &id, &record, self.now)))
    }

    /// Forgives a run's deaths, so that the app's next recovery tries it again even if it was set
    /// aside.
    pub fn retry(&self, transaction: &str, id: impl AsRef<str>) -> Result<(), Error> {
        let (shelf, id) = (
            Shelf::new(self.store, transaction),
            RunId::from(id.as_ref()),
        );
        let (claim, record) = claim(&shelf, &id)?;
        let (_, mut state, _) =
            storage::parse_run(&record.ok_or_else(|| Error::UnknownRun(id.to_string()))?)?;
        state.pardon();
        let change = Change::Update {
            state: crate::text::own(&state),
            data: None,
        };
        Ok(shelf.ask(|store| store.write(vec![Write::claimed(&claim, change, Reason::Halt)]))?)
    }

    /// Removes a run or its kept outcome for good. Nothing is undone.
    pub fn discard(&self, transaction: &str, id: impl AsRef<str>) -> Result<(), Error> {
        let (shelf, id) = (
            Shelf::new(self.store, transaction),
            RunId::from(id.as_ref()),
        );
        let (claim, record) = claim(&shelf, &id)?;
        discard(&shelf, &id, &claim, record.as_ref())
    }
}

fn claim(shelf: &Shelf<&dyn Store>, id: &RunId) -> Result<(Claim, Option<Record>), Error> {
    shelf
        .ask(|store| store.claim(&shelf.run_key(id)))?
        .ok_or_else(|| Error::Busy(id.to_string()))
}

pub(super) fn discard<S: std::ops::Deref<Target = dyn Store>>(
    shelf: &Shelf<S>,
    id: &RunId,
    claim: &Claim,
    record: Option<&Record>,
) -> Result<(), Error> {
    let mut keys = vec![shelf.ended_key(id)];
    match record.map(storage::parse_run) {
        None if shelf.read(&keys[0])?.is_none() => return Err(Error::UnknownRun(id.to_string())),
        Some(Ok((head, ..))) => {
            keys.extend(
                [Signal::Cancel, Signal::Input, Signal::Spared]
                    .map(|signal| shelf.signal_key(head.run.nonce, signal)),
            );
        }
        _ => {}
    }
    let mut batch = vec![Write::claimed(claim, Change::Remove, Reason::End)];
    batch.extend(
        keys.into_iter()
            .map(|key| Write::new(key, Change::Remove, Reason::End)),
    );
    Ok(shelf.ask(|store| store.write(batch))?)
}

impl std::fmt::Debug for Inspector<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}
