//! Starting a run, unless its id or key is taken.

use std::sync::Arc;

use log::Level;

use super::ledger::{Ledger, Stored};
use super::{Reply, Run, Why};
use crate::store::{self, Claim, Record};
use crate::transaction::engine::{Engine, Held, NoSeat, Seat};
use crate::transaction::link::{Life, Link};
use crate::transaction::machine::{Event, Note};
use crate::transaction::progress::Listener;
use crate::transaction::report::AnyData;
use crate::transaction::storage::{self, Ending, Head, Origin};
use crate::transaction::{Error, Outcome, Recovery, Report, RunError, RunId, Status};

/// A request for a new run.
pub(in crate::transaction) struct Start {
    pub engine: Arc<Engine>,
    pub link: Arc<Link>,
    pub origin: Origin,
    pub data: AnyData,
    pub listener: Option<Listener>,
}

/// What a start finds under its id.
enum Found {
    Nothing(Option<Claim>),
    Owned(Claim, Record),
    Other(Report<AnyData>),
}

impl Start {
    /// Takes the run's id on this thread, and opens the run here or in the background.
    pub fn launch(self, reply: Arc<Reply>) {
        let id = self.link.lock().id.clone();
        let error = match self.engine.take_seat(&id, &self.link) {
            Ok(seat) if reply.is_blocking() => return self.open(seat, reply),
            Ok(seat) => {
                return reply
                    .clone()
                    .execute(Box::new(move || self.open(seat, reply)));
            }
            Err(NoSeat::Taken(first)) if self.origin.keyed => return self.follow(&first, reply),
            Err(NoSeat::Taken(_)) => Error::IdInUse(id.to_string()),
            Err(NoSeat::ShutDown) => Error::ShutDown,
        };
        reply
            .clone()
            .execute(Box::new(move || self.refuse(&id, error, &reply)));
    }

    /// Launches again once the run that has this key is over.
    fn follow(self, first: &Link, reply: Arc<Reply>) {
        // Until then a cancel goes by the key, and so to that run.
        self.link.lock().life = Life::Over;
        let mut first = first.lock();
        let overdue = first
            .overdue
            .then(|| self.engine.report(&first.id, Status::Running, Vec::new()));
        let at_once = first.overdue || first.life == Life::Over;
        let go_on = move || {
            reply.clone().execute(Box::new(move || match overdue {
                Some(report) => self.tell_of_other(report, &reply),
                None => self.launch(reply),
            }));
        };
        if at_once {
            drop(first);
            go_on();
        } else {
            first.followers.push(Box::new(go_on));
        }
    }

    fn tell_of_other(self, mut report: Report<AnyData>, reply: &Reply) {
        drop(self.engine);
        report.summary.duplicate = true;
        reply.deliver(report, &self.link);
    }

    fn open(self, seat: Seat, reply: Arc<Reply>) {
        match self.find(&seat.id) {
            Ok(Found::Nothing(claim)) => {
                drop(self.engine);
                let mut run = Run::new(seat, self.origin, self.data, self.listener, reply);
                let head = run
                    .engine()
                    .storage
                    .as_ref()
                    .map(|storage| storage.texts.head(run.origin));
                run.ledger = claim
                    .zip(head)
                    .map(|(claim, head)| Ledger::new(claim, head, Arc::default(), Stored::No));
                run.drive(Event::Start);
            }
            Ok(Found::Owned(claim, record)) => {
                drop(self.engine);
                let held = Held {
                    record: Some(record),
                    claim,
                    seat,
                };
                let picked = Run::reopen(held, Why::Named, Recovery::Continue, None, self.listener);
                picked
                    .into_iter()
                    .for_each(|picked| picked.go(reply.clone()));
            }
            Ok(Found::Other(report)) => {
                drop(seat);
                self.tell_of_other(report, &reply);
            }
            Err(error) => {
                let id = seat.id.clone();
                drop(seat);
                self.refuse(&id, error, &reply);
            }
        }
    }

    fn find(&self, id: &RunId) -> Result<Found, Error> {
        let engine = &self.engine;
        if engine.storage.is_none() && !self.origin.keyed {
            return Ok(Found::Nothing(None));
        }
        let shelf = &engine.storage()?.shelf;
        let key = shelf.run_key(id);
        store::check_limit("a run's id", id.as_str().len(), store::MAX_KEY_BYTES)?;
        if !self.origin.keyed {
            let claim = shelf.ask(|store| store.claim_new(&key))?;
            return claim
                .map(|claim| Found::Nothing(Some(claim)))
                .ok_or_else(|| Error::IdInUse(id.to_string()));
        }
        Ok(match shelf.ask(|store| store.claim(&key))? {
            Some((claim, Some(record))) if self.origin.owned => Found::Owned(claim, record),
            Some((_, Some(record))) => {
                let (head, state, _) = storage::parse_run(&record)?;
                Found::Other(stored_report(
                    engine,
                    id,
                    Status::at_rest(state.pause),
                    &head,
                    &record,
                    &state.errors,
                ))
            }
            unstored => match (ended_report(engine, id)?, unstored) {
                (Some(report), _) => Found::Other(report),
                (None, Some((claim, _))) => Found::Nothing(Some(claim)),
                (None, None) => Found::Other(engine.report(id, Status::Running, Vec::new())),
            },
        })
    }

    fn refuse(self, id: &RunId, error: Error, reply: &Reply) {
        let Self {
            engine,
            link,
            origin,
            data,
            ..
        } = self;
        engine.log(Level::Warn, id, format_args!("not started: {error}"));
        // An earlier run with this key may stand, and then nothing can be called undone.
        let may_exist =
            origin.keyed && engine.storage.is_some() && id.as_str().len() <= store::MAX_KEY_BYTES;
        let ended = (!may_exist).then_some(Outcome::Failed);
        let mut report = engine.report(
            id,
            ended.map_or(Status::Stuck, Status::Ended),
            vec![RunError::of_record(error)],
        );
        report.data = Some(data);
        drop(engine);
        let mut shared = link.lock();
        (shared.life, shared.ended) = (Life::Over, ended);
        drop(shared);
        reply.deliver(report, &link);
    }
}

fn stored_report(
    engine: &Engine,
    id: &RunId,
    status: Status,
    head: &Head,
    record: &Record,
    notes: &[Note],
) -> Report<AnyData> {
    let mut report = engine.report(id, status, notes.iter().map(RunError::from_note).collect());
    match engine
        .storage
        .as_ref()
        .map(|storage| storage.read_data(head.version, &record.data))
    {
        Some(Err(error)) => report.summary.errors.push(RunError::of_record(error)),
        data => report.data = data.and_then(Result::ok),
    }
    report
}

/// The kept outcome of a keyed run.
pub(in crate::transaction) fn ended_report(
    engine: &Engine,
    id: &RunId,
) -> Result<Option<Report<AnyData>>, Error> {
    let shelf = &engine.storage()?.shelf;
    let Some(record) = shelf.read(&shelf.ended_key(id))? else {
        return Ok(None);
    };
    let (head, ending) = storage::parse::<Ending>(&record)?;
    Ok((engine.now() < ending.keep_until).then(|| {
        let mut report = stored_report(
            engine,
            id,
            Status::Ended(ending.outcome),
            &head,
            &record,
            &ending.errors,
        );
        report.summary.recovered = ending.recovered;
        report
    }))
}
