//! Finding the job that kills the process, without blaming the jobs beside it. Pure.
//!
//! Suspects take turns, and each records a death before it starts. A kill from outside looks the
//! same, so after a death a job stays away for a while: a spell of kills then seldom hits it twice.

use std::collections::VecDeque;
use std::time::Duration;

use super::notes::Notes;
use crate::Retry;
use crate::store::queue::{Job, Lease, Settle, Settlement};

/// After this many interruptions a job is under suspicion.
const SUSPICIOUS: u32 = 2;

/// How long a job stays away after each of its deaths.
pub(super) const AWAY: Retry =
    Retry::forever().backoff(Duration::from_secs(4), Duration::from_secs(600));

/// A job that lasts longer than this holds up the other suspects no more.
const LONGEST_TURN: Duration = Duration::from_secs(60);

pub(super) fn is_suspect(job: &Job) -> bool {
    let has_died = || Notes::of(job).is_ok_and(|notes| notes.deaths > 0);
    job.interruptions >= SUSPICIOUS || (!job.notes.is_empty() && has_died())
}

/// The leased suspects. Those that wait for their turn take up no worker.
#[derive(Default)]
pub(super) struct Suspects {
    /// Each with the count of pauses from before it was leased.
    waiting: VecDeque<(Lease, u64)>,
    turn: Option<Turn>,
}

struct Turn {
    job: u64,
    ends: Duration,
}

/// What a turn depends on.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub monotonic: Duration,
    /// The suspect that started last, if it is waiting for other jobs.
    pub waiting: Option<u64>,
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Takes the suspects out of `leases`. One that is cancelled will not run, and needs no turn.
    pub fn detain(&mut self, leases: &mut Vec<Lease>, pauses: u64) {
        let suspects =
            leases.extract_if(.., |lease| is_suspect(&lease.job) && !lease.job.cancelled);
        self.waiting.extend(suspects.map(|lease| (lease, pauses)));
    }

    /// A job has been settled. Record that before the next suspect starts.
    pub fn settled(&mut self, job: u64) {
        self.turn.take_if(|turn| turn.job == job);
    }

    /// Whether one can start. A suspect that has begun to wait may be waiting for another suspect.
    pub fn has_next(&self, now: Moment) -> bool {
        let is_over = |turn: &Turn| now.monotonic >= turn.ends || now.waiting == Some(turn.job);
        !self.is_empty() && self.turn.as_ref().is_none_or(is_over)
    }

    pub fn next(&mut self, now: Moment) -> Option<(Lease, u64)> {
        let (lease, pauses) = self.has_next(now).then(|| self.waiting.pop_front())??;
        self.turn = Some(Turn {
            job: lease.job.id,
            ends: now.monotonic.saturating_add(LONGEST_TURN),
        });
        Some((lease, pauses))
    }

    /// The monotonic time, still to come, at which the next one can start at the latest.
    pub fn deadline(&self, now: Moment) -> Option<Duration> {
        let ends = self.turn.as_ref()?.ends;
        (!self.is_empty() && now.monotonic < ends).then_some(ends)
    }

    /// Takes out those that have been told to stop, and those that `cannot_start`.
    pub fn dismiss(&mut self, cannot_start: impl Fn(&Job) -> bool) -> Vec<Settlement> {
        let mut released = Vec::new();
        self.waiting.retain(|(Lease { job, fence, stop }, _)| {
            let goes = stop.is_stopped() || cannot_start(job);
            released.extend(goes.then_some(Settlement {
                id: job.id,
                fence: *fence,
                settle: Settle::Release,
                execution: None,
            }));
            !goes
        });
        released
    }
}
