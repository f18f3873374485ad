//! holdfast's runs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use holdfast::store::Store;
use holdfast::{Journal, Outcome, Report, Step, Transaction};
use tempfile::tempdir;

use crate::{Order, STEPS, rate};

pub fn steps() -> [Step<Order>; 5] {
    STEPS.map(|name| {
        Step::new(name, |order: &mut Order, _| {
            order.steps_done += 1;
            Ok(())
        })
    })
}

pub fn checkout(journal: &Journal, grouped: bool) -> Transaction<Order> {
    let builder = Transaction::builder("checkout").store(journal.clone());
    let builder = match grouped {
        true => builder.group(steps()),
        false => builder.steps(steps()),
    };
    builder.build().unwrap()
}

pub fn check(report: Report<Order>) {
    assert_eq!(report.outcome(), Outcome::Success);
    assert_eq!(report.data().unwrap().steps_done, STEPS.len());
}

fn on_a_journal(measure: impl FnOnce(&Journal) -> f64) -> f64 {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let figure = measure(&journal);
    assert!(journal.spaces().unwrap().is_empty());
    figure
}

pub fn blocking(runs: usize, callers: usize, grouped: bool) -> f64 {
    on_a_journal(|journal| {
        let checkout = checkout(journal, grouped);
        let rate = rate(runs, callers, |id| check(checkout.run(Order::new(id))));
        let least = runs * if grouped { 2 } else { 6 } / callers;
        assert!(journal.stats().syncs >= least as u64, "a sync was left out");
        rate
    })
}

pub fn callbacks(runs: usize, in_flight: usize) -> f64 {
    on_a_journal(|journal| {
        let checkout = checkout(journal, false);
        runs as f64 / harness::seconds_for(runs, || keep_in_flight(checkout, runs, in_flight))
    })
}

/// Runs that each start another when they end.
struct Relay {
    checkout: Transaction<Order>,
    runs: usize,
    started: AtomicUsize,
    succeeded: AtomicUsize,
    all_succeeded: mpsc::Sender<()>,
}

impl Relay {
    fn start_next(self: Arc<Self>) {
        let id = self.started.fetch_add(1, Relaxed);
        if id < self.runs {
            self.clone().checkout.start(Order::new(id), move |report| {
                check(report);
                if self.succeeded.fetch_add(1, Relaxed) + 1 == self.runs {
                    self.all_succeeded.send(()).unwrap();
                }
                self.start_next();
            });
        }
    }
}

pub fn keep_in_flight(checkout: Transaction<Order>, runs: usize, in_flight: usize) {
    let (all_succeeded, ended) = mpsc::channel();
    let relay = Arc::new(Relay {
        checkout,
        runs,
        started: AtomicUsize::new(0),
        succeeded: AtomicUsize::new(0),
        all_succeeded,
    });
    (0..in_flight).for_each(|_| relay.clone().start_next());
    drop(relay);
    ended.recv().expect("every run succeeds");
}

pub fn without_store(runs: usize) -> f64 {
    let checkout = Transaction::builder("checkout").steps(steps());
    let checkout = checkout.build().unwrap();
    rate(runs, 1, |id| check(checkout.run(Order::new(id))))
}
