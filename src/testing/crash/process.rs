//! A process that can die without taking the test with it.
//!
//! From its death on it calls no user code and its store takes no writes, so the run unwinds
//! without a trace, and the store holds just what a real crash would have left.

use std::sync::Arc;

use super::scenario::Scenario;
use crate::BoxError;
use crate::store::{Claims, Key, MemoryStore, Record, Store, StoreError, StoreErrorKind, Write};
use crate::sync::Mutex;
use crate::transaction::{Check, Phase, Site};

#[derive(Clone)]
pub(super) struct Process {
    store: MemoryStore,
    scenario: Scenario,
    pub log: Arc<Mutex<Log>>,
}

#[derive(Default)]
pub(super) struct Log {
    pub dead: bool,
    pub points: Vec<Point>,
    pub trace: Vec<String>,
    pub faults: Vec<String>,
}

/// The errors that can be put at a point.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub permanent: bool,
    pub transient: bool,
}

impl Process {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            store: MemoryStore::new(),
            scenario: scenario.clone(),
            log: Arc::default(),
        }
    }

    pub fn call(
        &self,
        site: Site,
        code: &mut dyn FnMut() -> Result<Check, BoxError>,
    ) -> Result<Check, BoxError> {
        let (name, action) = (
            format!("the {} of {:?}", site.phase, site.step),
            site.phase == Phase::Action,
        );
        let errors = |may_fail: bool| Point {
            permanent: may_fail,
            transient: may_fail && site.is_retried,
        };
        self.pass("before", &name, errors(action))?;
        let result = crate::error::catch(code).unwrap_or_else(|panic| Err(panic.into()));
        let line = match &result {
            Ok(_) => name.clone(),
            Err(error) => format!("{name}, which failed: {error}"),
        };
        self.log.lock().trace.push(line);
        self.pass("after", &name, errors(action && !site.trusts_errors))?;
        result
    }

    fn pass(&self, when: &str, call: &str, errors: Point) -> Result<(), BoxError> {
        let mut log = self.log.lock();
        if log.dead {
            return Err(crate::permanent("the process is dead"));
        }
        let point = log.points.len();
        log.points.push(errors);
        log.dead = self.scenario.crashes.contains(&point);
        if !log.dead && self.scenario.error != Some(point) {
            return Ok(());
        }
        let fault = format!(
            "{} {when} {call}",
            if log.dead { "a crash" } else { "an error" }
        );
        log.trace.push(format!("-- {fault}"));
        log.faults.push(fault);
        let error = BoxError::from("an error from the crash kit");
        Err(if log.dead || !self.scenario.transient {
            crate::permanent(error)
        } else {
            error
        })
    }
}

impl Store for Process {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        self.store.read(key)
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        self.store.list(space)
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        self.store.spaces()
    }

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        if self.log.lock().dead {
            return Err(StoreError::new(
                StoreErrorKind::Unavailable,
                "the process is dead",
            ));
        }
        self.store.write(batch)
    }

    fn claims(&self) -> &Claims {
        self.store.claims()
    }
}
