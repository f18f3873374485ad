//! The ways to run steps. Each gives a closure that does one run, and checks that it was done.

use holdfast::executor::{PinnedThread, Pool};
use holdfast::transaction::{Builder, Context};
use holdfast::{BoxError, Outcome, Report, Saga, Step, Transaction};

use crate::stores::Place;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Data {
    calls: usize,
    lines: Vec<String>,
}

impl Data {
    pub fn new(bytes: usize) -> Self {
        Self {
            calls: 0,
            lines: vec!["a line of text, ".repeat(6); bytes / 100],
        }
    }
}

/// Takes the bytes of data.
pub type Run = Box<dyn Fn(usize) + Sync>;
type Prepare = fn(&Place, usize) -> Run;

pub const INTERFACES: [(&str, Prepare); 7] = [
    ("blocking", blocking),
    ("callback", callback),
    ("executors", executors),
    ("saga", saga),
    ("merged", merged),
    ("merged singly", merged_singly),
    ("undone", undone),
];

fn tally<I>(data: &mut Data, _: &mut Context<Data, I>) -> Result<(), BoxError> {
    data.calls += 1;
    Ok(())
}

pub fn steps(count: usize) -> impl Iterator<Item = Step<Data, usize>> {
    (0..count).map(|id| Step::new(id, tally))
}

fn count(report: Report<Data>, calls: usize) {
    assert_eq!(report.into_result().unwrap().calls, calls);
}

fn run_to_end<I: Send + Sync + 'static>(transaction: Transaction<Data, I>, calls: usize) -> Run {
    Box::new(move |bytes| count(transaction.run(Data::new(bytes)), calls))
}

pub fn blocking(place: &Place, size: usize) -> Run {
    run_to_end(place.builder().steps(steps(size)).build().unwrap(), size)
}

fn callback(place: &Place, size: usize) -> Run {
    let transaction = place.builder().steps(steps(size)).build().unwrap();
    Box::new(move |bytes| {
        let (tell, told) = std::sync::mpsc::channel();
        transaction.start(Data::new(bytes), move |report| tell.send(report).unwrap());
        count(told.recv().unwrap(), size);
    })
}

/// Every step changes threads.
fn executors(place: &Place, size: usize) -> Run {
    let (thread, pool) = (PinnedThread::new("even"), Pool::new("odd", 2));
    let pin = |step: Step<Data, usize>| {
        if step.id().is_multiple_of(2) {
            step.on(thread.clone())
        } else {
            step.on(pool.clone())
        }
    };
    run_to_end(
        place.builder().steps(steps(size).map(pin)).build().unwrap(),
        size,
    )
}

fn saga(place: &Place, size: usize) -> Run {
    let saga = (0..size).fold(Saga::new("wide"), |saga, _| saga.step(tally));
    run_to_end(
        place
            .give_store(saga.build().unwrap().to_builder())
            .build()
            .unwrap(),
        size,
    )
}

fn merged(place: &Place, size: usize) -> Run {
    let inner = Transaction::builder("inner")
        .steps(steps(size))
        .build()
        .unwrap();
    run_to_end(
        place
            .builder()
            .merge(&inner, |id| id + 1, |data| data)
            .build()
            .unwrap(),
        size,
    )
}

/// Each step comes from a merge of its own, two deep.
fn merged_singly(place: &Place, size: usize) -> Run {
    let inner = Transaction::builder("inner")
        .steps(steps(1))
        .build()
        .unwrap();
    let middle = Transaction::builder("middle").merge(&inner, |id| *id, |data: &mut Data| data);
    let middle = middle.build().unwrap();
    let merge =
        |builder: Builder<Data, usize>, id| builder.merge(&middle, move |_| id, |data| data);
    run_to_end(
        (0..size).fold(place.builder(), merge).build().unwrap(),
        size,
    )
}

/// Every step is done and then undone.
fn undone(place: &Place, size: usize) -> Run {
    let builder = place
        .builder()
        .steps(steps(size).map(|step| step.undo(tally)));
    let transaction = builder
        .step(Step::new(size, |_, _| Err("no".into())))
        .build()
        .unwrap();
    Box::new(move |bytes| {
        let report = transaction.run(Data::new(bytes));
        assert_eq!(
            (report.outcome(), report.data().unwrap().calls),
            (Outcome::Failed, size * 2)
        );
    })
}
