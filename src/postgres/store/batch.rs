//! A batch of writes as the operations of `write_records`, whose verbs these are.

use std::sync::Arc;

use super::call::{Call, bigint, bytes};
use super::line::Line;
use super::link::Failure;
use super::session::Session;
use super::writer::Request;
use crate::StopToken;
use crate::store::{Change, Key};
use crate::sync::atomic::{AtomicBool, Ordering};

/// What an operation costs beyond its texts, about.
const OVERHEAD: usize = 256;

/// One claim, as the server knows it.
pub(super) struct Hold {
    pub session: Arc<Session>,
    pub fence: i64,
    pub lost: StopToken,
    /// Whether the server has granted it. A new key is claimed by its first write.
    granted: AtomicBool,
}

pub(super) struct Batch(Vec<Operation>);

#[derive(Clone)]
struct Operation {
    verb: &'static str,
    key: Key,
    hold: Option<Arc<Hold>>,
    head: Option<Arc<str>>,
    state: Option<Arc<str>>,
    data: Option<Arc<str>>,
}

impl Hold {
    pub fn new(session: Arc<Session>, fence: i64) -> Self {
        let lost = StopToken::new();
        lost.follow(&session.lost);
        Self {
            session,
            fence,
            lost,
            granted: AtomicBool::new(false),
        }
    }

    fn is_granted(&self) -> bool {
        self.granted.load(Ordering::Relaxed)
    }
}

impl Operation {
    fn new(verb: &'static str, key: Key, hold: Option<Arc<Hold>>) -> Self {
        let (head, state, data) = (None, None, None);
        Self {
            verb,
            key,
            hold,
            head,
            state,
            data,
        }
    }

    fn write(key: Key, change: Change, hold: Option<Arc<Hold>>) -> Self {
        let put = if hold.is_some() { "replace" } else { "put" };
        let (verb, head, state, data) = match change {
            Change::Put(record) => (
                put,
                Some(record.head),
                Some(record.state),
                Some(record.data),
            ),
            Change::Update { state, data } => ("update", None, Some(state), data),
            Change::Remove => ("replace", None, None, None),
        };
        Self {
            verb,
            key,
            hold,
            head,
            state,
            data,
        }
    }

    /// The operation that proves this one's claim, if it has one.
    fn guard(&self) -> Option<Self> {
        let verb = if self.hold.as_ref()?.is_granted() {
            "check"
        } else {
            "start"
        };
        Some(Self::new(verb, self.key.clone(), self.hold.clone()))
    }

    fn is_stale(&self, session: &Session) -> bool {
        self.hold
            .as_ref()
            .is_some_and(|hold| hold.session.id != session.id)
    }
}

impl Batch {
    pub fn claim(key: &Key, hold: &Arc<Hold>) -> Self {
        Self(vec![Operation::new(
            "claim",
            key.clone(),
            Some(hold.clone()),
        )])
    }

    pub fn release(key: &Key, hold: &Arc<Hold>) -> Self {
        Self(vec![Operation::new(
            "release",
            key.clone(),
            Some(hold.clone()),
        )])
    }

    /// The guards come first, so that a refusal leaves nothing written. A lone write is its own.
    pub fn writes(writes: Vec<(Key, Change, Option<Arc<Hold>>)>) -> Self {
        let write = |(key, change, hold)| Operation::write(key, change, hold);
        let mut writes: Vec<_> = writes.into_iter().map(write).collect();
        if let [only] = &mut writes[..] {
            if only.hold.as_deref().is_none_or(Hold::is_granted) {
                return Self(writes);
            }
            if only.head.is_some() {
                only.verb = "start";
                return Self(writes);
            }
        }
        let guards: Vec<_> = writes.iter().filter_map(Operation::guard).collect();
        Self(guards.into_iter().chain(writes).collect())
    }
}

impl Request for Batch {
    /// Whether it was applied. If not, one of its claims is lost or was not to be had.
    type Answer = bool;

    fn size(&self) -> usize {
        let size = |op: &Operation| {
            let texts = [&op.head, &op.state, &op.data].into_iter().flatten();
            let texts = texts.chain([&op.key.space, &op.key.id]);
            OVERHEAD + texts.map(|text| text.len()).sum::<usize>()
        };
        self.0.iter().map(size).sum()
    }

    fn commit(line: &Line, batches: &[Self]) -> Result<Vec<bool>, Failure> {
        let numbered = batches.iter().enumerate();
        let numbered =
            numbered.flat_map(|(number, batch)| batch.0.iter().map(move |op| (number, op)));
        let (numbers, ops): (Vec<usize>, Vec<&Operation>) = numbered.unzip();
        let text = |text: &Option<Arc<str>>| text.as_deref().map(bytes);
        let reply = line.send("write_records", |call: Call, session| {
            call.column(&numbers, |&number| bigint(number))
                .column(&ops, |op| {
                    if op.is_stale(session) {
                        "refuse"
                    } else {
                        op.verb
                    }
                })
                .column(&ops, |op| op.hold.as_ref().map_or(0, |hold| hold.fence))
                .column(&ops, |op| bytes(&op.key.space))
                .column(&ops, |op| bytes(&op.key.id))
                .column(&ops, |op| text(&op.head))
                .column(&ops, |op| text(&op.state))
                .column(&ops, |op| text(&op.data))
        })?;
        let mut applied = vec![true; batches.len()];
        let mut refused = reply.answer.into_iter().peekable();
        for (position, (number, op)) in numbers.into_iter().zip(ops).enumerate() {
            let Some(hold) = &op.hold else { continue };
            if refused.next_if_eq(&bigint(position)).is_some() {
                applied[number] = false;
                hold.lost.stop();
            } else if applied[number] {
                hold.granted.store(true, Ordering::Relaxed);
            }
        }
        Ok(applied)
    }
}
