//! A built transaction with its types erased, and the runs of it that are live in this process.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use log::Level;
use uuid::Uuid;

use super::link::{Life, Link};
use super::machine::Plan;
use super::progress::Listener;
use super::report::{AnyData, Summary};
use super::run::Run;
use super::step::Settings;
use super::storage::Storage;
use super::upkeep::Upkeep;
use super::{Check, Error, Phase, Report, RunError, RunId, Status};
use crate::BoxError;
use crate::clock::{self, Clock, Timer};
use crate::error::catch;
use crate::executor::{Pool, call_back};
use crate::store::{Claim, Record};
use crate::sync::Mutex;

pub(super) type Code =
    Box<dyn Fn(usize, Phase, &mut dyn Any, &mut Run) -> Result<Check, BoxError> + Send + Sync>;
pub(super) type ReportListener = Arc<dyn Fn(Report<AnyData>) + Send + Sync>;
pub(super) type Logger = Arc<dyn Fn(&log::Record) + Send + Sync>;

/// What users can replace or listen to.
#[derive(Clone)]
pub(super) struct Hooks {
    pub clock: Arc<dyn Clock>,
    pub run_ids: Option<Arc<dyn Fn() -> RunId + Send + Sync>>,
    pub logger: Option<Logger>,
    pub progress: Option<Listener>,
    pub late: Option<ReportListener>,
}

pub(super) struct Engine {
    pub name: Arc<str>,
    pub plan: Plan,
    /// The steps' ids, as text.
    pub ids: Arc<[Arc<str>]>,
    pub settings: Vec<Settings>,
    pub code: Code,
    pub storage: Option<Storage>,
    pub hooks: Hooks,
    pub timer: Timer,
    /// For code with a timeout. Code that hangs here holds up no other transaction.
    pub timed_pool: OnceLock<Pool>,
    pub live: Mutex<Live>,
    pub upkeep: Upkeep,
}

#[derive(Default)]
pub(super) struct Live {
    pub runs: HashMap<RunId, Arc<Link>>,
    pub shut_down: bool,
    /// Whether a thread looks for cancels from other processes.
    pub watched: bool,
}

/// A run id, taken in this process. Everyone takes it before claiming the record, so a claim that
/// fails is another process's.
pub(super) struct Seat {
    pub engine: Arc<Engine>,
    pub link: Arc<Link>,
    pub id: RunId,
}

pub(super) enum NoSeat {
    Taken(Arc<Link>),
    ShutDown,
}

/// A claimed run that nobody executes. Its fields drop in this order.
pub(super) struct Held {
    pub record: Option<Record>,
    pub claim: Claim,
    pub seat: Seat,
}

pub(super) enum Hold {
    Got(Held),
    Here(Arc<Link>),
    /// Another transaction of the same name has it, in this process.
    NextDoor,
    Elsewhere,
}

impl Engine {
    pub fn now(&self) -> u64 {
        clock::to_micros(self.hooks.clock.now())
    }

    pub fn storage(&self) -> Result<&Storage, Error> {
        self.storage
            .as_ref()
            .ok_or_else(|| Error::NoStore(self.name.to_string()))
    }

    pub fn take_seat(self: &Arc<Self>, id: &RunId, link: &Arc<Link>) -> Result<Seat, NoSeat> {
        let mut live = self.live.lock();
        if live.shut_down {
            return Err(NoSeat::ShutDown);
        }
        let sitting = live.runs.entry(id.clone()).or_insert_with(|| link.clone());
        if !Arc::ptr_eq(sitting, link) {
            return Err(NoSeat::Taken(sitting.clone()));
        }
        link.lock().life = Life::Opening;
        Ok(Seat {
            engine: self.clone(),
            link: link.clone(),
            id: id.clone(),
        })
    }

    /// The run with this id, if it is being executed here. One that is coming or going is waited for.
    pub fn running(&self, id: &RunId) -> Option<Arc<Link>> {
        loop {
            let link = self.live.lock().runs.get(id)?.clone();
            let life = link.wait(|shared| {
                matches!(shared.life, Life::Running | Life::Over).then_some(shared.life)
            });
            if life == Life::Running {
                return Some(link);
            }
        }
    }

    /// Claims the run with this id, stored or not, unless it is being executed.
    pub fn hold(self: &Arc<Self>, id: &RunId) -> Result<Hold, Error> {
        let shelf = &self.storage()?.shelf;
        let seat = loop {
            if let Some(link) = self.running(id) {
                return Ok(Hold::Here(link));
            }
            match self.take_seat(id, &Link::new(id.clone(), Uuid::nil())) {
                Ok(seat) => break seat,
                Err(NoSeat::Taken(_)) => {}
                Err(NoSeat::ShutDown) => return Err(Error::ShutDown),
            }
        };
        let key = shelf.run_key(id);
        Ok(match shelf.ask(|store| store.claim(&key))? {
            Some((claim, record)) => Hold::Got(Held {
                record,
                claim,
                seat,
            }),
            None if shelf.ask(|store| Ok(store.claims().is_held(&key)))? => Hold::NextDoor,
            None => Hold::Elsewhere,
        })
    }

    /// A report with no data, to be filled in.
    pub fn report(&self, id: &RunId, status: Status, errors: Vec<RunError>) -> Report<AnyData> {
        let (transaction, run_id) = (self.name.clone(), id.clone());
        let summary = Summary {
            transaction,
            run_id,
            status,
            errors,
            recovered: false,
            duplicate: false,
        };
        Report {
            summary,
            data: None,
        }
    }

    /// The report of a stored run that cannot be picked up.
    pub fn unusable(&self, id: &RunId, why: BoxError) -> Report<AnyData> {
        self.log(
            Level::Error,
            id,
            format_args!("its record cannot be used, and is kept as it is"),
        );
        let mut report = self.report(id, Status::Stuck, vec![RunError::of_record(why)]);
        report.summary.recovered = true;
        report
    }

    /// Where a report goes that nobody is waiting for.
    pub fn late_listener(&self) -> impl FnOnce(Report<AnyData>) + Send + use<> {
        let listener = self
            .hooks
            .late
            .clone()
            .or_else(|| self.upkeep.keeper_listener());
        move |report| {
            if let Some(listener) = listener {
                call_back(None, move || listener(report));
            }
        }
    }

    /// Users' errors and data never come here: their text may be private.
    pub fn log(&self, level: Level, id: &RunId, message: fmt::Arguments) {
        const TARGET: &str = "holdfast::transaction";
        if self.hooks.logger.is_none() && level > log::max_level() {
            return;
        }
        let args = format_args!("transaction {:?}, run {id:?}: {message}", self.name);
        let record = log::Record::builder()
            .level(level)
            .target(TARGET)
            .args(args)
            .build();
        let _ = catch(|| match &self.hooks.logger {
            Some(logger) => logger(&record),
            None => log::logger().log(&record),
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.engine.live.lock().runs.remove(&self.id);
        let mut shared = self.link.lock();
        shared.life = Life::Over;
        shared.notify();
        let followers = std::mem::take(&mut shared.followers);
        drop(shared);
        followers.into_iter().for_each(|follower| follower());
    }
}
