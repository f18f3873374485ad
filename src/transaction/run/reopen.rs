//! Bringing a run back from its record.

use std::sync::Arc;

use log::Level;

use super::ledger::{Ledger, Stored};
use super::{Reply, Run};
use crate::BoxError;
use crate::store::{Claim, Key, Record};
use crate::transaction::engine::{Engine, Held};
use crate::transaction::link::Link;
use crate::transaction::machine::{Event, Machine, Pause, State};
use crate::transaction::progress::Listener;
use crate::transaction::report::AnyData;
use crate::transaction::storage::{self, Head, Origin, Signal};
use crate::transaction::{Error, Recovery, Report, RunId, RunInfo, Status};

/// Why a stored run is looked at, which decides whether it is picked up.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::transaction) enum Why {
    /// Recovery of all runs: parked and owned ones are left alone.
    Sweep,
    /// It was asked for by id.
    Named,
    /// It was asked for by id, and its deaths are forgiven.
    Retry,
    /// Only if a signal or its deadline calls for it.
    Wake,
}

/// Makes a recovered run's data, in place of what is stored.
pub(in crate::transaction) type GivenData<'a> = &'a mut dyn FnMut(&RunInfo) -> AnyData;

/// A stored run's head and state, if its steps are still the start of the transaction.
pub(in crate::transaction) fn load(
    engine: &Engine,
    record: &Record,
) -> Result<(Head, State), Error> {
    let (head, state, reach) = storage::parse_run(record)?;
    match (0..reach).find(|position| engine.ids.get(*position) != Some(&head.steps[*position])) {
        None => Ok((head, state)),
        Some(position) => Err(Error::StepsChanged {
            position,
            recorded: head.steps[position].to_string(),
            found: engine.ids.get(position).map(|id| id.to_string()),
        }),
    }
}

/// A stored run that is claimed and ready to go on, or the report of why it cannot.
pub(in crate::transaction) struct Picked {
    pub link: Arc<Link>,
    next: Result<(Box<Run>, Event), Report<AnyData>>,
}

impl Picked {
    pub fn go(self, reply: Arc<Reply>) {
        match self.next {
            Ok((mut run, event)) => {
                run.reply = reply;
                run.drive(event);
            }
            Err(report) => reply.deliver(report, &self.link),
        }
    }

    /// Whether it has nothing to do but report.
    pub fn only_reports(&self) -> bool {
        let can_go_on = |(run, _): &(Box<Run>, _)| run.state().pause != Some(Pause::SetAside);
        !self.next.as_ref().is_ok_and(can_go_on)
    }

    /// Whether it need not have its process to itself. On a shared store runs are taken over in no
    /// order anyway, so all that matters is that one more death would not be held against it.
    pub fn may_overlap(&self) -> bool {
        self.next.as_ref().is_ok_and(|(run, _)| {
            // The death that it is recovered from has not been counted yet.
            let after_another = run.state().deaths_here().saturating_add(2);
            run.is_shared() && after_another < run.engine().plan.most_deaths
        })
    }

    /// Blocks until the report.
    pub fn run(self) -> Report<AnyData> {
        let reply = Reply::blocking();
        self.go(reply.clone());
        reply.wait()
    }

    /// Goes on from this thread, which is left at the first wait.
    pub fn start(self, callback: impl FnOnce(Report<AnyData>) + Send + 'static) {
        self.go(Reply::callback(Box::new(callback), None));
    }
}

impl Run {
    /// Picks up a stored run, or gives `None` if it is left alone. One that does
    /// not fit is reported, and its record is not touched.
    pub fn reopen(
        held: Held,
        why: Why,
        mode: Recovery,
        given: Option<GivenData>,
        listener: Option<Listener>,
    ) -> Option<Picked> {
        let Held {
            seat,
            claim,
            record,
        } = held;
        let (engine, link, id) = (seat.engine.clone(), seat.link.clone(), seat.id.clone());
        let picked = |next| {
            Some(Picked {
                link: link.clone(),
                next,
            })
        };
        let opened = match Opened::read(&engine, &id, claim, record?, given) {
            Ok(opened) => opened,
            Err(error) => return picked(Err(engine.unusable(&id, error))),
        };
        let Opened {
            origin,
            mut state,
            data,
            mut ledger,
            cancel,
            input,
            spared,
        } = opened;
        let cancelled = cancel.is_some() && state.heeds_cancel();
        let parked = if let Some(Pause::Suspended(until)) = state.pause {
            Some(until)
        } else {
            None
        };
        if (why == Why::Sweep && origin.owned)
            || (why == Why::Wake && parked.is_none() && !cancelled)
        {
            return None;
        }
        if why == Why::Retry {
            state.pardon();
        }
        let recover = Event::Recover {
            mode,
            spared: spared.is_some(),
        };
        spared.into_iter().for_each(|key| ledger.take_signal(key));
        let mut shared = link.lock();
        shared.outside.cancel |= cancelled;
        (shared.nonce, shared.signals) = (origin.nonce, cancel.into_iter().chain(input).collect());
        drop(shared);

        let named = matches!(why, Why::Named | Why::Retry);
        let unparked = cancelled || (named && mode != Recovery::Continue && !state.committed);
        let mut run = Self::new(seat, origin, data, listener, Reply::blocking());
        parked.inspect(|until| engine.forget_deadline(&id, *until));
        (run.machine, run.ledger) = (Machine::new(state), Some(ledger));
        if parked.is_none() || unparked {
            run.log(Level::Info, format_args!("recovering ({mode:?})"));
            return picked(Ok((run, recover)));
        }
        if let Some(woken) = run.find_wake() {
            return picked(Ok((run, Event::Woken(woken))));
        }
        let mut report = engine.report(&id, Status::at_rest(run.state().pause), Vec::new());
        report.data = run.data.take();
        let state = run.state().clone();
        drop(run);
        engine.left_stored(&id, origin.nonce, &state);
        picked(Err(report)).filter(|_| named)
    }
}

/// Everything that is stored of one run.
struct Opened {
    origin: Origin,
    state: State,
    data: AnyData,
    ledger: Ledger,
    cancel: Option<Key>,
    input: Option<Key>,
    spared: Option<Key>,
}

impl Opened {
    fn read(
        engine: &Engine,
        id: &RunId,
        claim: Claim,
        record: Record,
        given: Option<GivenData>,
    ) -> Result<Self, BoxError> {
        let storage = engine.storage()?;
        let (head, state) = load(engine, &record)?;
        let data = match given {
            Some(given) => crate::error::catch(|| {
                given(&RunInfo::unfinished(&engine.name, id, &record, false))
            })?,
            None => storage.read_data(head.version, &record.data)?,
        };
        // The ledger falls back on this text, so it must be of the version in the new head.
        let mut text = record.data.clone();
        if head.version != storage.version {
            text = (storage.codec.write)(&*data).map_err(Error::Data)?.into();
            (storage.codec.prove)(Some(&*data), &text).map_err(Error::Data)?;
        }
        let new_head = storage.texts.head(head.run);
        let stored = if new_head == record.head {
            Stored::Yes
        } else {
            Stored::Unsure
        };

        let present = |signal| {
            let key = storage.shelf.signal_key(head.run.nonce, signal);
            storage
                .shelf
                .read(&key)
                .map(|found| found.map(|_| key))
                .map_err(Error::Store)
        };
        Ok(Self {
            origin: head.run,
            state,
            data,
            ledger: Ledger::new(claim, new_head, text, stored),
            cancel: present(Signal::Cancel)?,
            input: present(Signal::Input)?,
            spared: present(Signal::Spared)?,
        })
    }
}
