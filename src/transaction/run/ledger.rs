//! Writing a run's record.

use std::any::Any;
use std::sync::Arc;

use log::Level;

use super::{Flow, Run};
use crate::error::catch;
use crate::executor::Fallback;
use crate::store::{
    Change, Claim, Key, MAX_RECORD_BYTES, Reason, Record, StoreError, StoreErrorKind, Write,
    check_limit,
};
use crate::transaction::machine::{Event, Pause, Recording, Woken};
use crate::transaction::storage::{Ending, Signal, Storage};
use crate::transaction::{Error, Phase};
use crate::{DataError, text};

/// Room that data must leave in a record, for the state to grow into while the run is undone.
const STATE_ROOM: usize = 1 << 20;

/// What the run knows of its record.
pub(super) struct Ledger {
    claim: Claim,
    head: Arc<str>,
    /// The last data that the store accepted.
    data: Arc<str>,
    stored: Stored,
    /// Signals that have been taken into the state, and go with its next write.
    taken: Vec<Write>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stored {
    No,
    /// Perhaps, or not as this ledger has it. The next write replaces it whole.
    Unsure,
    Yes,
}

/// Changed data that is known to read back.
type NewData = Option<Arc<str>>;

impl Ledger {
    pub fn new(claim: Claim, head: Arc<str>, data: Arc<str>, stored: Stored) -> Self {
        Self {
            claim,
            head,
            data,
            stored,
            taken: Vec::new(),
        }
    }

    pub fn take_signal(&mut self, key: Key) {
        self.taken
            .push(Write::new(key, Change::Remove, Reason::Signal));
    }

    fn vet(
        &self,
        storage: &Storage,
        data: Option<&dyn Any>,
        text: String,
    ) -> Result<NewData, Error> {
        if text == *self.data {
            return Ok(None);
        }
        check_limit(
            "the run's data",
            text.len(),
            MAX_RECORD_BYTES.saturating_sub(STATE_ROOM + self.head.len()),
        )?;
        (storage.codec.prove)(data, &text)?;
        Ok(Some(text.into()))
    }
}

impl Run {
    pub(super) fn claim(&self) -> Option<&Claim> {
        self.ledger.as_ref().map(|ledger| &ledger.claim)
    }

    /// Whether other processes use its store, which is when claims are leases.
    pub(super) fn is_shared(&self) -> bool {
        self.claim().is_some_and(|claim| claim.lost().is_some())
    }

    fn books(&self) -> (&Storage, &Ledger) {
        self.engine()
            .storage
            .as_ref()
            .zip(self.ledger.as_ref())
            .expect("only a run with a store records")
    }

    /// Records the machine's state. A callback run leaves its thread until the store is done.
    pub(super) fn record(mut self: Box<Self>, recording: Recording) -> Flow {
        let Recording {
            reason,
            any_data,
            lazy,
        } = recording;
        let (storage, ledger) = self.books();
        if reason == Reason::End && ledger.stored == Stored::No {
            return Some((self, Event::Recorded));
        }
        let data = match &self.data {
            Some(data) if reason != Reason::End || self.origin.keyed => {
                (storage.codec.write)(&**data)
                    .map_err(Error::from)
                    .and_then(|text| ledger.vet(storage, Some(&**data), text))
            }
            _ => Ok(None),
        };
        let data = match data {
            Err(error) if !any_data => {
                let event = self.not_recorded(error);
                return Some((self, event));
            }
            data => data.unwrap_or(None),
        };
        let batch = self.batch(reason, &data);
        if lazy || self.writes_here() {
            let result = storage.shelf.ask(|store| {
                if lazy {
                    store.write_lazily(batch)
                } else {
                    store.write(batch)
                }
            });
            let event = self.recorded(recording, result, data);
            return Some((self, event));
        }
        let store = storage.shelf.store.clone();
        let done =
            move |result| drop(self.go_home(move |run| run.recorded(recording, result, data)));
        let mut done = Fallback::new(done, |done| {
            done(Err(StoreError::other("the store dropped a write")))
        });
        let _ = catch(|| store.submit(batch, Box::new(move |result| done.take()(result))));
        None
    }

    fn recorded(
        &mut self,
        recording: Recording,
        result: Result<(), StoreError>,
        data: NewData,
    ) -> Event {
        let try_old_data = recording.any_data && data.is_some();
        let result = match self.settle(result, data) {
            Err(_) if try_old_data => self.write_now(recording.reason, None),
            result => result,
        };
        result.map_or_else(
            |error| self.not_recorded(error.into()),
            |()| Event::Recorded,
        )
    }

    fn not_recorded(&mut self, error: Error) -> Event {
        let lost = matches!(&error, Error::Store(error) if error.kind() == StoreErrorKind::Lost);
        match &error {
            Error::Store(error) => self.log(
                Level::Error,
                format_args!("cannot write its record: {error}"),
            ),
            _ => self.log(Level::Error, format_args!("its data cannot be stored")),
        }
        // A store may find out only at the first write that a new run's id is taken.
        let (storage, ledger) = self.books();
        let never_stored = ledger.stored == Stored::No;
        let taken =
            lost && never_stored && matches!(storage.shelf.read(ledger.claim.key()), Ok(Some(_)));
        let error = if taken {
            Error::IdInUse(self.id().to_string())
        } else {
            error
        };
        self.add_error(
            self.state().place().map(|(step, _)| step),
            Phase::Record,
            error.into(),
        );
        if lost && !never_stored {
            Event::Lost
        } else {
            Event::NotRecorded
        }
    }

    fn write_now(&mut self, reason: Reason, data: NewData) -> Result<(), StoreError> {
        let batch = self.batch(reason, &data);
        let result = self.books().0.shelf.ask(|store| store.write(batch));
        self.settle(result, data)
    }

    /// Notes what a write's result says of the record.
    fn settle(&mut self, result: Result<(), StoreError>, data: NewData) -> Result<(), StoreError> {
        match (&mut self.ledger, &result) {
            (Some(ledger), Ok(())) => {
                ledger.stored = Stored::Yes;
                ledger.taken.clear();
                data.into_iter().for_each(|data| ledger.data = data);
            }
            (Some(ledger), Err(error)) if error.kind() == StoreErrorKind::Other => {
                ledger.stored = Stored::Unsure
            }
            _ => {}
        }
        result
    }

    fn batch(&self, reason: Reason, data: &NewData) -> Vec<Write> {
        let ((storage, ledger), state) = (self.books(), self.state());
        let put = |state| {
            Change::Put(Record::new(
                ledger.head.clone(),
                state,
                data.as_ref().unwrap_or(&ledger.data).clone(),
            ))
        };
        let (change, reason) = match (state.outcome(), ledger.stored) {
            (Some(_), _) => (Change::Remove, reason),
            (None, Stored::No) => (put(storage.texts.state(state)), Reason::Start),
            (None, Stored::Unsure) => (put(storage.texts.state(state)), reason),
            (None, Stored::Yes) => (
                Change::Update {
                    state: storage.texts.state(state),
                    data: data.clone(),
                },
                reason,
            ),
        };
        let mut batch = vec![Write::claimed(&ledger.claim, change, reason)];
        batch.extend(ledger.taken.iter().cloned());
        if let (Some(outcome), true) = (state.outcome(), self.origin.keyed) {
            let retention = if self.origin.owned {
                u64::MAX
            } else {
                storage.retention
            };
            let keep_until = self.engine().now().saturating_add(retention);
            let ending = Ending {
                outcome,
                keep_until,
                recovered: state.recovered,
                errors: state.errors.clone(),
            };
            batch.push(Write::new(
                storage.shelf.ended_key(self.id()),
                put(text::own(&ending)),
                reason,
            ));
        }
        batch
    }

    /// Records data from inside a step. `render` gets the data as last recorded.
    pub fn checkpoint(
        &mut self,
        render: impl FnOnce(&Storage, &str) -> Result<String, DataError>,
    ) -> Result<(), Error> {
        if self.ledger.is_none() {
            return Ok(());
        }
        let (storage, ledger) = self.books();
        let data = ledger.vet(storage, None, render(storage, &ledger.data)?)?;
        self.machine.checkpoint();
        Ok(self.write_now(Reason::Checkpoint, data)?)
    }

    /// What ends a suspended run's wait, if anything does yet.
    pub(super) fn find_wake(&mut self) -> Option<Woken> {
        let Some(Pause::Suspended(until)) = self.state().pause else {
            return None;
        };
        let shelf = &self.books().0.shelf;
        let key = shelf.signal_key(self.origin.nonce, Signal::Input);
        // If the store cannot say whether an input came in time, the run stays parked.
        match shelf.read(&key).ok()? {
            Some(input) => {
                self.ledger.as_mut()?.take_signal(key);
                Some(Woken::Input(input.data.to_string()))
            }
            None => (until <= self.engine().now()).then_some(Woken::Deadline),
        }
    }
}
