//! A job as a record: what never changes in the head, the rest in the state, the payload in the data.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::queue::{Job, Priority, Standing};
use crate::store::{Change, Record};
use crate::text::{self, is_default};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Head {
    kind: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    serial: Option<Arc<str>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct State {
    #[serde(skip_serializing_if = "is_default")]
    standing: Standing,
    due: u64,
    #[serde(skip_serializing_if = "is_default")]
    priority: Priority,
    #[serde(skip_serializing_if = "is_default")]
    unique: Option<Arc<str>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    plan: Arc<str>,
    #[serde(skip_serializing_if = "is_default")]
    dormant: bool,
    #[serde(skip_serializing_if = "is_default")]
    paused: bool,
    #[serde(skip_serializing_if = "is_default")]
    cancelled: bool,
    #[serde(skip_serializing_if = "is_default")]
    interruptions: u32,
    #[serde(skip_serializing_if = "str::is_empty")]
    notes: Arc<str>,
}

/// The last value that was converted, and its text. The jobs of a batch mostly differ only in their
/// payloads, so they cost one conversion and share one text.
struct Memo<T>(Option<(T, Arc<str>)>);

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> Memo<T> {
    fn write(&mut self, value: T) -> Arc<str> {
        if let Some((_, text)) = self.0.as_ref().filter(|(last, _)| *last == value) {
            return text.clone();
        }
        let text = text::own(&value);
        self.0.insert((value, text)).1.clone()
    }

    fn read(&mut self, text: &Arc<str>) -> Option<T> {
        if self.0.as_ref().is_none_or(|(_, last)| last != text) {
            self.0 = Some((text::decode(text).ok()?, text.clone()));
        }
        self.0.as_ref().map(|(value, _)| value.clone())
    }
}

pub(super) struct Codec {
    head: Memo<Head>,
    state_read: Memo<State>,
    state_written: Memo<State>,
}

impl Codec {
    pub fn new() -> Self {
        Self {
            head: Memo(None),
            state_read: Memo(None),
            state_written: Memo(None),
        }
    }

    pub fn put(&mut self, job: &Job) -> Change {
        Change::Put(self.record(job))
    }

    pub fn record(&mut self, job: &Job) -> Record {
        let (kind, serial) = (job.kind.clone(), job.serial.clone());
        let head = self.head.write(Head { kind, serial });
        Record::new(head, self.state(job), job.payload.clone())
    }

    /// Writes all but the payload.
    pub fn update(&mut self, job: &Job) -> Change {
        let (state, data) = (self.state(job), None);
        Change::Update { state, data }
    }

    /// A record that cannot be read is a failed job with no kind, so that it is kept and listed.
    pub fn job(&mut self, id: u64, record: Record) -> Job {
        let parts = (self.head.read(&record.head)).zip(self.state_read.read(&record.state));
        let Some((head, state)) = parts else {
            return Job {
                id,
                payload: record.data,
                standing: Standing::Failed,
                ..Job::default()
            };
        };
        Job {
            id,
            kind: head.kind,
            payload: record.data,
            priority: state.priority,
            unique: state.unique,
            serial: head.serial,
            plan: state.plan,
            standing: state.standing,
            due: state.due,
            dormant: state.dormant,
            paused: state.paused,
            cancelled: state.cancelled,
            interruptions: state.interruptions,
            notes: state.notes,
        }
    }

    fn state(&mut self, job: &Job) -> Arc<str> {
        self.state_written.write(State {
            standing: job.standing,
            due: job.due,
            priority: job.priority,
            unique: job.unique.clone(),
            plan: job.plan.clone(),
            dormant: job.dormant,
            paused: job.paused,
            cancelled: job.cancelled,
            interruptions: job.interruptions,
            notes: job.notes.clone(),
        })
    }
}
