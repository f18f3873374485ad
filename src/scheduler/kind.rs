//! Kinds of job, and what each was given on the builder.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::SchedulerError;
use super::policy::Excuses;
use crate::Retry;
use crate::breaker::Breaker;
use crate::sync::Mutex;

/// The stable name of a kind of durable job, and the type of its payload.
///
/// The name is stored with each job, so keep it when the code is renamed.
///
/// ```
/// const MAIL: holdfast::scheduler::Kind<String> = holdfast::scheduler::Kind::new("mail");
/// assert_eq!(MAIL.name(), "mail");
/// ```
pub struct Kind<P> {
    name: &'static str,
    payload: PhantomData<fn(P) -> P>,
}

impl<P> Kind<P> {
    /// The kind with this name.
    pub const fn new(name: &'static str) -> Self {
        let payload = PhantomData;
        Self { name, payload }
    }

    /// Its name.
    pub const fn name(&self) -> &'static str {
        self.name
    }
}

impl<P> AsRef<str> for Kind<P> {
    fn as_ref(&self) -> &str {
        self.name
    }
}

impl<P> std::fmt::Debug for Kind<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kind").field(&self.name).finish()
    }
}

#[derive(Default)]
pub(super) struct Settings {
    pub limit: Option<usize>,
    pub retry: Option<Retry>,
    pub breaker: Option<Breaker>,
}

/// A kind as the scheduler knows it.
pub(super) struct Known {
    pub name: Arc<str>,
    pub settings: Settings,
    /// 0 for a kind with no limit and no breaker.
    pub lane: u16,
    pub excuses: Mutex<Excuses>,
}

pub(super) struct Kinds {
    all: BTreeMap<Arc<str>, Arc<Known>>,
    /// The kind of each lane from 1.
    lanes: Vec<Arc<Known>>,
}

impl Kinds {
    pub fn new(kinds: BTreeMap<String, Settings>) -> Result<Self, SchedulerError> {
        let (mut all, mut lanes) = (BTreeMap::new(), Vec::new());
        for (name, mut settings) in kinds {
            super::check_name("a kind's name", &name)?;
            if settings.limit == Some(0) {
                return Err(SchedulerError::Zero("a kind's limit"));
            }
            // The breaker would refuse the others, and a refusal holds the whole lane.
            let most_calls = settings.breaker.as_ref().and_then(Breaker::most_calls);
            settings.limit = settings.limit.into_iter().chain(most_calls).min();
            let own = settings.limit.is_some() || settings.breaker.is_some();
            let lane = u16::try_from(if own { lanes.len() + 1 } else { 0 }).map_err(|_| {
                SchedulerError::Conflict("at most 65,535 kinds can have a limit or a breaker")
            })?;
            let known = Arc::new(Known {
                name: name.into(),
                settings,
                lane,
                excuses: Mutex::default(),
            });
            lanes.extend(own.then(|| known.clone()));
            all.insert(known.name.clone(), known);
        }
        Ok(Self { all, lanes })
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Known>> {
        self.all.get(name)
    }

    pub fn lane_limits(&self) -> impl Iterator<Item = usize> {
        let limits = self.lanes.iter().map(|kind| kind.settings.limit);
        std::iter::once(None)
            .chain(limits)
            .map(|limit| limit.unwrap_or(usize::MAX))
    }

    pub fn breakers(&self) -> impl Iterator<Item = (u16, &Breaker)> {
        let lanes = self.lanes.iter();
        lanes.filter_map(|kind| Some((kind.lane, kind.settings.breaker.as_ref()?)))
    }

    /// The kind that has this lane to itself, and its breaker.
    pub fn breaker_of(&self, lane: u16) -> Option<(&Known, &Breaker)> {
        let kind = self.lanes.get(usize::from(lane).checked_sub(1)?)?;
        Some((kind, kind.settings.breaker.as_ref()?))
    }
}
