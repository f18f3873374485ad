//! Settlements and wants as the arguments of `exchange`.

use super::super::call::{Call, bigint, bytes};
use super::Name;
use crate::store::StoreError;
use crate::store::queue::{Execution, Settle, Settlement, Want};
use crate::text;

/// The most jobs leased at once, so that the answer fits in a socket's buffer.
const MOST_LEASES: usize = 10_000;

/// What is handed back, in the procedure's terms.
#[derive(Default)]
pub(super) struct Returns<'a> {
    removed: Vec<(u64, u64)>,
    changed: Vec<Changed<'a>>,
    executions: Vec<(u64, String)>,
}

/// A field that is `None` stays as it is.
#[derive(Default)]
struct Changed<'a> {
    verb: &'static str,
    id: u64,
    fence: u64,
    due: Option<i64>,
    priority: Option<i64>,
    dormant: Option<bool>,
    notes: Option<&'a str>,
}

/// The procedure's answer.
pub(super) struct Outcome {
    pub next_due: Option<u64>,
    pub refused: Vec<u64>,
    pub leased: Vec<i64>,
}

impl<'a> Returns<'a> {
    pub fn settling(settled: &'a [Settlement]) -> Result<Self, StoreError> {
        let mut returns = Self::default();
        for Settlement {
            id,
            fence,
            settle,
            execution,
        } in settled
        {
            if let Some(execution) = execution {
                returns.executions.push((*id, encode(execution)?));
            }
            let change = |verb, notes| Changed {
                verb,
                id: *id,
                fence: *fence,
                notes,
                ..Changed::default()
            };
            returns.changed.push(match settle {
                Settle::Remove => {
                    returns.removed.push((*id, *fence));
                    continue;
                }
                Settle::Again {
                    due,
                    priority,
                    dormant,
                    notes,
                } => Changed {
                    due: Some(bigint(*due)),
                    priority: Some(*priority as i64),
                    dormant: Some(*dormant),
                    ..change("again", Some(notes))
                },
                Settle::Fail { notes } => change("fail", Some(notes)),
                Settle::Release => change("release", None),
                Settle::Note { notes } => change("note", Some(notes)),
            });
        }
        Ok(returns)
    }

    /// Lets these leases lapse at once.
    pub fn abandoning(leases: impl Iterator<Item = (u64, u64)>) -> Self {
        let verb = "abandon";
        let changed = leases.map(|(id, fence)| Changed {
            verb,
            id,
            fence,
            ..Changed::default()
        });
        Self {
            changed: changed.collect(),
            ..Self::default()
        }
    }

    pub fn recorded(&self) -> usize {
        self.executions.len()
    }

    pub fn arguments(&self, call: Call, queue: &Name, want: &Want, prune: bool) -> Call {
        call.with(queue.bytes())
            .column(&self.removed, |&(id, _)| bigint(id))
            .column(&self.removed, |&(_, fence)| bigint(fence))
            .column(&self.changed, |job| job.verb)
            .column(&self.changed, |job| bigint(job.id))
            .column(&self.changed, |job| bigint(job.fence))
            .column(&self.changed, |job| job.due)
            .column(&self.changed, |job| job.priority)
            .column(&self.changed, |job| job.dormant)
            .column(&self.changed, |job| job.notes.map(bytes))
            .column(&self.executions, |(id, _)| bigint(*id))
            .column(&self.executions, |(_, execution)| bytes(execution))
            .with(prune.then(|| bigint(want.history)))
            .with(bigint(want.now))
            .with(bigint(want.most.min(MOST_LEASES)))
            .column(&want.kinds, |(kind, _)| queue.lane(kind))
            .column(&want.kinds, |(_, most)| bigint(*most))
    }
}

impl Outcome {
    pub fn read(answer: &[i64], want: &Want) -> Result<Self, StoreError> {
        let parts = answer.split_first_chunk().and_then(|(&[due, count], ids)| {
            Some((due, ids.split_at_checked(count.try_into().ok()?)?))
        });
        let (due, (refused, leased)) =
            parts.ok_or_else(|| StoreError::other("the store's procedures have been altered"))?;
        Ok(Self {
            next_due: match leased.len() {
                MOST_LEASES => Some(want.now),
                _ => due.try_into().ok(),
            },
            refused: refused.iter().map(|id| id.unsigned_abs()).collect(),
            leased: leased.to_vec(),
        })
    }
}

pub(super) fn encode(execution: &Execution) -> Result<String, StoreError> {
    text::write(execution).map_err(StoreError::other)
}
