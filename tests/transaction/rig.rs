//! Six scripted steps that trace their calls, on a store that can fail or crash.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use holdfast::store::{
    Claim, Claims, Completion, Key, MemoryStore, Reason, Record, Store, StoreError, StoreErrorKind,
    Write,
};
use holdfast::testing::ManualClock;
use holdfast::transaction::{Builder, Check, Context, Error};
use holdfast::{BoxError, Journal, Outcome, Recovery, Report, Step, Transaction};

/// Makes each function a test on every store.
macro_rules! on_every_store {
    ($(fn $name:ident($rig:ident) $body:block)*) => {$(
        mod $name {
            use super::*;
            fn check($rig: &$crate::rig::Rig) $body
            #[test]
            fn memory() { check(&$crate::rig::Rig::memory()) }
            #[test]
            fn journal() { check(&$crate::rig::Rig::journal()) }
            #[cfg(feature = "sqlite")]
            #[test]
            fn sqlite() { check(&$crate::rig::Rig::sqlite()) }
            #[cfg(feature = "postgres")]
            #[test]
            #[ignore = "needs PostgreSQL installed"]
            fn postgres() { check(&$crate::rig::Rig::postgres()) }
        }
    )*};
}

/// The actions that have finished.
pub type Data = Vec<u32>;
pub type Cx<'a> = Context<'a, Data, u32>;
pub type Tx = Transaction<Data, u32>;
type Act = Arc<dyn Fn(&mut Data, &mut Cx) -> Result<(), BoxError> + Send + Sync>;
type Fault = Box<dyn FnMut(&[Write]) -> Option<StoreErrorKind> + Send>;

#[derive(Clone)]
pub struct Rig {
    pub store: Arc<dyn Store>,
    pub clock: ManualClock,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    trace: Mutex<Vec<String>>,
    once: Mutex<HashMap<String, VecDeque<Act>>>,
    always: Mutex<HashMap<String, Act>>,
    /// From a crash until the next recovery, no call is made and nothing is written.
    dead: AtomicBool,
    fault: Mutex<Option<Fault>>,
    writes: Mutex<Vec<Write>>,
    _folder: Option<tempfile::TempDir>,
}

impl Rig {
    pub fn on(store: impl Store, folder: Option<tempfile::TempDir>) -> Self {
        let shared = Arc::new(Shared {
            _folder: folder,
            ..Shared::default()
        });
        Self {
            store: Arc::new(Tapped(Arc::new(store), shared.clone())),
            clock: ManualClock::new(),
            shared,
        }
    }

    pub fn memory() -> Self {
        Self::on(MemoryStore::new(), None)
    }

    pub fn journal() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::on(Journal::open(folder.path()).unwrap(), Some(folder))
    }

    #[cfg(feature = "sqlite")]
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::on(
            holdfast::sqlite::SqliteStore::open(folder.path().join("app.db")).unwrap(),
            Some(folder),
        )
    }

    #[cfg(feature = "postgres")]
    pub fn postgres() -> Self {
        use holdfast::postgres::{Postgres, PostgresStore};
        let database = Postgres::connect(crate::postgres::Server::shared().database()).unwrap();
        Self::on(PostgresStore::open(&database).unwrap(), None)
    }

    fn body(&self, letter: char) -> impl Fn(&mut Data, &mut Cx) -> Result<(), BoxError> + use<> {
        let shared = self.shared.clone();
        move |data, cx| {
            if shared.dead.load(SeqCst) {
                return Err(holdfast::permanent("dead"));
            }
            let (id, call) = (*cx.step_id(), format!("{letter}{}", cx.step_id()));
            shared.trace.lock().unwrap().push(call.clone());
            let once = shared
                .once
                .lock()
                .unwrap()
                .get_mut(&call)
                .and_then(VecDeque::pop_front);
            let act = once.or_else(|| shared.always.lock().unwrap().get(&call).cloned());
            act.map_or(Ok(()), |act| act(data, cx))?;
            match letter {
                'S' => data.push(id),
                'U' => data.retain(|done| *done != id),
                _ => {}
            }
            Ok(())
        }
    }

    pub fn step(&self, id: u32) -> Step<Data, u32> {
        Step::new(id, self.body('S'))
            .undo(self.body('U'))
            .post(self.body('P'))
    }

    /// Gives a step a check that answers from the list, and then with its last.
    pub fn checked(&self, step: Step<Data, u32>, answers: &[Check]) -> Step<Data, u32> {
        let (body, answers) = (self.body('C'), Mutex::new(VecDeque::from(answers.to_vec())));
        step.check(move |data, cx| {
            body(data, cx)?;
            let mut answers = answers.lock().unwrap();
            Ok(if answers.len() > 1 {
                answers.pop_front().unwrap()
            } else {
                answers[0]
            })
        })
    }

    /// A builder with this rig's store and clock, and no steps.
    pub fn builder(&self) -> Builder<Data, u32> {
        Transaction::builder("six")
            .store(self.store.clone())
            .clock(self.clock.clone())
    }

    pub fn tx(&self) -> Tx {
        self.tx_with(&[], |step| step)
    }

    /// Steps 0 to 5, of which those in `ids` go through `change`.
    pub fn tx_with(&self, ids: &[u32], change: impl Fn(Step<Data, u32>) -> Step<Data, u32>) -> Tx {
        let step = |id| {
            if ids.contains(&id) {
                change(self.step(id))
            } else {
                self.step(id)
            }
        };
        self.builder().steps((0..6).map(step)).build().unwrap()
    }

    /// Scripts the next unscripted time that this call is made.
    pub fn once(
        &self,
        call: &str,
        act: impl Fn(&mut Data, &mut Cx) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> &Self {
        self.shared
            .once
            .lock()
            .unwrap()
            .entry(call.to_owned())
            .or_default()
            .push_back(Arc::new(act));
        self
    }

    pub fn always(
        &self,
        call: &str,
        act: impl Fn(&mut Data, &mut Cx) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> &Self {
        self.shared
            .always
            .lock()
            .unwrap()
            .insert(call.to_owned(), Arc::new(act));
        self
    }

    /// Scripts a request, such as a cancel or a move.
    pub fn ask(&self, call: &str, ask: impl Fn(&mut Cx) + Send + Sync + 'static) -> &Self {
        self.once(call, move |_, cx| {
            ask(cx);
            Ok(())
        })
    }

    pub fn fail(&self, call: &str) -> &Self {
        let message = format!("{call} broke");
        self.once(call, move |_, _| Err(message.clone().into()))
    }

    /// What a step returns to take its process with it.
    pub fn death(&self) -> impl Fn() -> Result<(), BoxError> + use<> {
        let shared = Arc::downgrade(&self.shared);
        move || {
            shared.upgrade().unwrap().dead.store(true, SeqCst);
            Err(holdfast::permanent("dead"))
        }
    }

    pub fn crash(&self, call: &str) -> &Self {
        let die = self.death();
        self.once(call, move |_, _| die())
    }

    /// Makes the call block: it is entered when `Gate::reached` returns, and left at `Gate::open`.
    pub fn gate(&self, call: &str) -> Gate {
        self.gate_then(call, |_, _| Ok(()))
    }

    pub fn gate_then(
        &self,
        call: &str,
        then: impl Fn(&mut Data, &mut Cx) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Gate {
        let ((reach, reached), (open, opened)) = (channel(), channel());
        let opened = Mutex::new(opened);
        self.once(call, move |data, cx| {
            reach.send(())?;
            opened.lock().unwrap().recv()?;
            then(data, cx)
        });
        Gate { reached, open }
    }

    /// Fails the writes for which `fault` gives a kind. One of kind `Other` takes effect anyway.
    pub fn break_store(
        &self,
        fault: impl FnMut(&[Write]) -> Option<StoreErrorKind> + Send + 'static,
    ) {
        *self.shared.fault.lock().unwrap() = Some(Box::new(fault));
    }

    /// Brings the process and the store back to life, with an empty trace.
    pub fn restart(&self) {
        self.shared.dead.store(false, SeqCst);
        self.shared.fault.lock().unwrap().take();
        self.trace();
    }

    /// Runs into a scripted crash, and restarts.
    pub fn run_and_die(&self, tx: &Tx) {
        let _ = tx.run(Vec::new());
        assert!(
            self.shared.dead.load(SeqCst),
            "the run was to crash: {}",
            self.trace()
        );
        self.restart();
    }

    /// Restarts, and recovers the one unfinished run.
    #[track_caller]
    pub fn recover(&self, tx: &Tx, mode: Recovery) -> Report<Data> {
        self.restart();
        let mut reports = tx.recover(mode).unwrap();
        assert_eq!(reports.len(), 1, "{reports:?}");
        reports.remove(0)
    }

    /// The calls since the last time that this was asked.
    pub fn trace(&self) -> String {
        std::mem::take(&mut *self.shared.trace.lock().unwrap()).join(" ")
    }

    /// The writes since the last time that this was asked.
    pub fn writes(&self) -> Vec<Write> {
        std::mem::take(&mut self.shared.writes.lock().unwrap())
    }

    pub fn reasons(&self) -> Vec<Reason> {
        self.writes().iter().map(|write| write.reason).collect()
    }

    /// Checks the trace and the outcome, and that a run is kept if and only if it is stuck.
    #[track_caller]
    pub fn expect(&self, report: &Report<Data>, trace: &str, outcome: Outcome) {
        assert_eq!(
            (self.trace().as_str(), report.outcome()),
            (trace, outcome),
            "{report}"
        );
        let kept = self
            .store
            .read(&Key::new("run:six", report.run_id().as_str()))
            .unwrap();
        assert_eq!(kept.is_some(), outcome == Outcome::Stuck);
    }

    #[track_caller]
    pub fn expect_empty_store(&self) {
        assert_eq!(self.store.spaces().unwrap(), [""; 0]);
    }
}

pub struct Gate {
    reached: Receiver<()>,
    open: Sender<()>,
}

impl Gate {
    pub fn reached(&self) {
        crate::common::next(&self.reached);
    }

    pub fn open(&self) {
        self.open.send(()).unwrap();
    }
}

/// A callback, and where its value arrives.
pub fn inbox<T: Send>() -> (impl Fn(T) + Clone + Send + Sync, Receiver<T>) {
    let (send, receive) = channel();
    (move |value| drop(send.send(value)), receive)
}

/// The report's errors as they display.
pub fn errors<D>(report: &Report<D>) -> Vec<String> {
    report.errors().iter().map(ToString::to_string).collect()
}

/// The report's last error, which must be the engine's own.
#[track_caller]
pub fn engine_error<D>(report: &Report<D>) -> &Error {
    report
        .errors()
        .last()
        .and_then(|error| error.downcast_ref())
        .unwrap_or_else(|| panic!("{report:?}"))
}

struct Tapped(Arc<dyn Store>, Arc<Shared>);

impl Tapped {
    fn tap(&self, batch: &[Write]) -> Result<(), StoreError> {
        if self.1.dead.load(SeqCst) {
            return Err(StoreError::new(StoreErrorKind::Unavailable, "dead"));
        }
        let fault = self
            .1
            .fault
            .lock()
            .unwrap()
            .as_mut()
            .and_then(|fault| fault(batch));
        if fault == Some(StoreErrorKind::Other) {
            self.0.write(batch.to_vec())?;
        }
        let unclaimed = batch
            .iter()
            .map(|write| Write::new(write.key.clone(), write.change.clone(), write.reason));
        self.1.writes.lock().unwrap().extend(unclaimed);
        fault.map_or(Ok(()), |kind| Err(StoreError::new(kind, "the store broke")))
    }
}

impl Store for Tapped {
    crate::common::reads_from!(0);

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        self.tap(&batch).and_then(|()| self.0.write(batch))
    }

    fn claims(&self) -> &Claims {
        self.0.claims()
    }

    fn submit(&self, batch: Vec<Write>, done: Completion) {
        if let Err(error) = self.tap(&batch) {
            drop(batch);
            return done(Err(error));
        }
        self.0.submit(batch, done);
    }

    fn write_lazily(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        self.tap(&batch).and_then(|()| self.0.write_lazily(batch))
    }

    fn claim(&self, key: &Key) -> Result<Option<(Claim, Option<Record>)>, StoreError> {
        self.0.claim(key)
    }

    fn claim_new(&self, key: &Key) -> Result<Option<Claim>, StoreError> {
        self.0.claim_new(key)
    }

    fn is_claimed(&self, key: &Key) -> Result<bool, StoreError> {
        self.0.is_claimed(key)
    }

    fn unclaimed(&self, space: &str) -> Result<Vec<Key>, StoreError> {
        self.0.unclaimed(space)
    }
}
