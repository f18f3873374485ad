//! How runs are laid out in a store. The names and texts here are the stored format.
//!
//! A transaction has three spaces. `run:<name>` holds unfinished runs, by run id. `ended:<name>`
//! holds the outcomes of keyed runs, and is guarded by the claim on the run's key. `signal:<name>`
//! holds what reaches a run from outside, which cannot go in a record that the run has claimed.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::machine::{Note, State};
use super::report::AnyData;
use super::{Error, Outcome, RunId};
use crate::error::catch;
use crate::store::{Change, Key, Reason, Record, Store, StoreError, Write};
use crate::text::{self, is_default};
use crate::{BoxError, DataError};

pub(super) const RUNS: &str = "run:";
pub(super) const ENDED: &str = "ended:";
const SIGNALS: &str = "signal:";

/// What is fixed when a run starts.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Origin {
    /// The root of the run's idempotency keys, and the address of its signals.
    pub nonce: Uuid,
    pub started: u64,
    /// Orders runs that started at the same time.
    pub order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keyed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub owned: bool,
}

/// [`Texts::head`] writes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Head {
    pub run: Origin,
    pub version: u32,
    pub steps: Arc<[Arc<str>]>,
}

/// The state of a record in the space of ended runs.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ending {
    pub outcome: Outcome,
    pub keep_until: u64,
    pub recovered: bool,
    pub errors: Vec<Note>,
}

#[derive(Clone, Copy)]
pub(super) enum Signal {
    Cancel,
    Input,
    /// A shutdown gave up waiting for the run, so the end of the process is not its fault.
    Spared,
}

/// Reads the engine's own part of a record.
pub(super) fn parse<S: DeserializeOwned>(record: &Record) -> Result<(Head, S), Error> {
    let bad = |error: ron::error::SpannedError| Error::BadRecord(error.to_string());
    Ok((
        ron::from_str(&record.head).map_err(bad)?,
        ron::from_str(&record.state).map_err(bad)?,
    ))
}

/// An unfinished run's head and state, and the ids of the steps that it depends on.
pub(super) fn parse_run(record: &Record) -> Result<(Head, State, usize), Error> {
    let (head, state) = parse::<State>(record)?;
    let reach = state.reach().filter(|reach| *reach <= head.steps.len());
    let reach = reach.ok_or_else(|| Error::BadRecord("its steps do not add up".to_owned()))?;
    Ok((head, state, reach))
}

/// One transaction's part of a store.
pub(super) struct Shelf<S> {
    pub store: S,
    pub runs: Arc<str>,
    pub ended: Arc<str>,
    pub signals: Arc<str>,
}

impl<S: std::ops::Deref<Target = dyn Store>> Shelf<S> {
    pub fn new(store: S, transaction: &str) -> Self {
        let [runs, ended, signals] =
            [RUNS, ENDED, SIGNALS].map(|kind| format!("{kind}{transaction}").into());
        Self {
            store,
            runs,
            ended,
            signals,
        }
    }

    /// Calls the store, which is user code and may panic.
    pub fn ask<T>(
        &self,
        call: impl FnOnce(&dyn Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        catch(|| call(&*self.store)).map_err(StoreError::other)?
    }

    pub fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        self.ask(|store| store.read(key))
    }

    pub fn run_key(&self, id: &RunId) -> Key {
        Key::new(self.runs.clone(), id.0.clone())
    }

    pub fn ended_key(&self, id: &RunId) -> Key {
        Key::new(self.ended.clone(), id.0.clone())
    }

    pub fn signal_key(&self, nonce: Uuid, signal: Signal) -> Key {
        let kind = match signal {
            Signal::Cancel => "cancel",
            Signal::Input => "input",
            Signal::Spared => "spared",
        };
        Key::new(self.signals.clone(), format!("{nonce}/{kind}"))
    }

    /// Removes signals that nobody needs. What fails here is swept up by a later recovery.
    pub fn forget(&self, signals: Vec<Key>) {
        if !signals.is_empty() {
            let batch = signals
                .into_iter()
                .map(|key| Write::new(key, Change::Remove, Reason::End));
            let _ = self.ask(|store| store.write_lazily(batch.collect()));
        }
    }
}

/// The data type's serde, for an engine that does not know the type.
#[derive(Clone, Copy)]
pub(super) struct Codec {
    pub write: fn(&dyn Any) -> Result<String, DataError>,
    pub prove: fn(Option<&dyn Any>, &str) -> Result<(), DataError>,
    pub read: fn(&str) -> Result<AnyData, DataError>,
}

impl Codec {
    pub fn of<D: Serialize + DeserializeOwned + Send + 'static>() -> Self {
        Self {
            write: |data| text::write::<D>(data.downcast_ref().expect("the transaction's data")),
            prove: |data, text| text::prove::<D>(data.and_then(<dyn Any>::downcast_ref), text),
            read: |text| Ok(Box::new(text::decode::<D>(text)?)),
        }
    }
}

pub(super) type Upgrade = Arc<dyn Fn(&str) -> Result<AnyData, BoxError> + Send + Sync>;

/// All that a transaction with a store has beyond one without.
pub(super) struct Storage {
    pub shelf: Shelf<Arc<dyn Store>>,
    pub codec: Codec,
    pub version: u32,
    pub upgrades: Vec<(u32, Upgrade)>,
    /// How long a keyed run's outcome is kept, in microseconds.
    pub retention: u64,
    pub texts: Texts,
}

/// Writes heads and states, keeping the parts that nearly all runs share: RON is slow at strings.
pub(super) struct Texts {
    /// What follows the origin in a [`Head`].
    head_tail: String,
    /// For each step, the state of a run that gets there untroubled.
    usual_states: Vec<OnceLock<(State, Arc<str>)>>,
}

impl Texts {
    pub fn new(version: u32, steps: &Arc<[Arc<str>]>) -> Self {
        let head_tail = format!(",version:{version},steps:{})", text::own(steps));
        Self {
            head_tail,
            usual_states: vec![OnceLock::new(); steps.len() + 1],
        }
    }

    pub fn head(&self, run: Origin) -> Arc<str> {
        ["(run:", &text::own(&run), &self.head_tail].concat().into()
    }

    pub fn state(&self, state: &State) -> Arc<str> {
        let usual = state.untroubled_progress().map(|steps| {
            self.usual_states[steps].get_or_init(|| (state.clone(), text::own(state)))
        });
        usual
            .filter(|(usual, _)| usual == state)
            .map_or_else(|| text::own(state), |(_, text)| text.clone())
    }
}

impl Storage {
    /// Stored data as the current version's type.
    pub fn read_data(&self, stored: u32, text: &str) -> Result<AnyData, BoxError> {
        if stored == self.version {
            return Ok((self.codec.read)(text).map_err(Error::Data)?);
        }
        let upgrade = self.upgrades.iter().find(|(from, _)| *from == stored);
        let (_, upgrade) = upgrade.ok_or(Error::Version {
            stored,
            current: self.version,
        })?;
        catch(|| upgrade(text))?
    }
}
