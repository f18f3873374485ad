//! Settlements and wants as the arguments of `exchange`.

use std::sync::Arc;

use super::super::call::{Call, bigint, bytes};
use super::super::line::{Line, Reply};
use super::super::link::{Failure, Fate};
use super::super::session::Session;
use super::super::writer::Request;
use super::Name;
use crate::store::StoreError;
use crate::store::queue::{Settle, Settlement, Want};

/// The most jobs leased at once, so that the answer fits in a socket's buffer.
const MOST_LEASES: usize = 10_000;

/// What is handed back, in the procedure's terms.
#[derive(Default)]
pub(super) struct Returns<'a> {
    /// Fences and ids, in order.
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

/// Finished jobs that are recorded on another connection, while the next ones are being leased.
pub(super) struct Removals {
    pub queue: Name,
    pub settled: Vec<Settlement>,
    pub keep: usize,
}

/// The procedure's answer.
pub(super) struct Outcome {
    pub session: Arc<Session>,
    pub next_due: Option<u64>,
    pub refused: Vec<u64>,
    pub leased: Vec<i64>,
}

impl<'a> Returns<'a> {
    /// Executions that the history would not `keep` are left out.
    pub fn settling(settled: &'a [Settlement], keep: usize) -> Self {
        let mut returns = Self::default();
        let executions = (settled.iter()).filter_map(|one| Some((one.id, one.execution.as_ref()?)));
        for (id, execution) in executions.rev().take(keep) {
            let mut text = String::with_capacity(128);
            execution.write_to(&mut text);
            returns.executions.push((id, text));
        }
        returns.executions.reverse();
        for Settlement {
            id, fence, settle, ..
        } in settled
        {
            let change = |verb, notes| Changed {
                verb,
                id: *id,
                fence: *fence,
                notes,
                ..Changed::default()
            };
            returns.changed.push(match settle {
                Settle::Remove => {
                    returns.removed.push((*fence, *id));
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
        returns.removed.sort_unstable();
        returns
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

    pub fn send(
        &self,
        line: &Line,
        queue: &Name,
        want: &Want,
        prune: bool,
    ) -> Result<Outcome, Failure> {
        let reply = line.send("exchange", |call, _| {
            self.arguments(call, queue, want, prune)
        })?;
        Outcome::read(&reply, want).ok_or_else(|| {
            reply.session.lose("it cannot tell which jobs it leased");
            let error = StoreError::other("the store's procedures have been altered");
            Failure {
                fate: Fate::Unanswered,
                error,
            }
        })
    }

    fn arguments(&self, call: Call, queue: &Name, want: &Want, prune: bool) -> Call {
        let follows = |one: &(u64, u64), next: &(u64, u64)| one.0 == next.0 && next.1 - one.1 == 1;
        let stretches = Vec::from_iter(self.removed.chunk_by(follows));
        call.with(queue.bytes())
            .column(&stretches, |jobs| bigint(jobs[0].1))
            .column(&stretches, |jobs| bigint(jobs[jobs.len() - 1].1))
            .column(&stretches, |jobs| bigint(jobs[0].0))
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
    fn read(reply: &Reply, want: &Want) -> Option<Self> {
        let (&[due, count], ids) = reply.answer.split_first_chunk()?;
        let (refused, leased) = ids.split_at_checked(count.try_into().ok()?)?;
        Some(Self {
            session: reply.session.clone(),
            next_due: match leased.len() {
                MOST_LEASES => Some(want.now),
                _ => due.try_into().ok(),
            },
            refused: refused.iter().map(|id| id.unsigned_abs()).collect(),
            leased: leased.to_vec(),
        })
    }
}

impl Request for Removals {
    /// The ids that were refused.
    type Answer = Vec<u64>;

    fn size(&self) -> usize {
        size_of_val(&*self.settled)
    }

    fn commit(line: &Line, requests: &[Self]) -> Result<Vec<Vec<u64>>, Failure> {
        let send = |request: &Self| {
            let returns = Returns::settling(&request.settled, request.keep);
            let outcome = returns.send(line, &request.queue, &Want::default(), false)?;
            Ok(outcome.refused)
        };
        requests.iter().map(send).collect()
    }
}
