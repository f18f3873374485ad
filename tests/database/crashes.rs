//! Sagas and steps in a unit, in processes that are really killed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use holdfast::store::{Claims, Key, Record, Store, StoreError, Write};
use holdfast::{BoxError, Journal, Outcome, Recovery, Step, Transaction, UnitFactory};

use crate::backend::{Backend, Fixture, insert};
use crate::common::{Child, child_argument, say};
use crate::sagas::{Calls, calls};
use crate::unit_steps::inserting;

/// What a test and its child both work on.
struct World<B> {
    units: UnitFactory<B>,
    folder: PathBuf,
}

impl<B: Backend> World<B> {
    fn of(db: &Fixture<B>) -> Self {
        std::fs::create_dir(db.folder.path().join("effects")).unwrap();
        Self {
            units: db.units.clone(),
            folder: db.folder.path().into(),
        }
    }

    fn spawn(db: &Fixture<B>, number: i64) -> Child {
        Child::spawn(&format!(
            "{number}\n{}\n{}",
            db.url,
            db.folder.path().display()
        ))
    }

    fn in_child() -> Option<(Self, i64)> {
        let argument = child_argument()?;
        let [number, url, folder] = Vec::from_iter(argument.lines())[..] else {
            panic!("{argument}")
        };
        let world = Self {
            units: UnitFactory::new(B::connect(url)),
            folder: folder.into(),
        };
        Some((world, number.parse().unwrap()))
    }

    fn store(&self) -> Fatal {
        Fatal(Journal::open(self.folder.join("journal")).unwrap())
    }

    /// The outside effects that stand: one file for each.
    fn effects(&self) -> BTreeSet<i64> {
        let files = std::fs::read_dir(self.folder.join("effects")).unwrap();
        files
            .map(|file| file.unwrap().file_name().to_str().unwrap().parse().unwrap())
            .collect()
    }
}

fn set_effect(folder: &Path, id: i64, stands: bool) -> Result<(), BoxError> {
    let file = folder.join(format!("effects/{id}"));
    std::fs::write(&file, "")?;
    if !stands {
        std::fs::remove_file(file)?;
    }
    Ok(())
}

/// How many more points a child passes before it waits to be killed. Negative means never.
static POINTS_LEFT: AtomicI64 = AtomicI64::new(-1);

fn point() {
    if POINTS_LEFT.fetch_sub(1, Ordering::SeqCst) == 0 {
        ask_to_be_killed();
    }
}

fn ask_to_be_killed() {
    say("kill me");
    let _parent_is_gone = std::io::stdin().read_line(&mut String::new());
    std::process::exit(1);
}

/// A journal with a [`point`] before and after each write, and so between any two actions.
struct Fatal(Journal);

impl Store for Fatal {
    crate::common::reads_from!(0);

    fn write(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        point();
        self.0.write(batch).inspect(|()| point())
    }

    fn claims(&self) -> &Claims {
        self.0.claims()
    }
}

/// Kills a child at its first point, the next child at its second, and so on until one finishes.
fn at_every_point<B: Backend>(db: &Fixture<B>, mut after_kill: impl FnMut()) {
    for points in 0.. {
        db.sql("DELETE FROM items");
        let mut child = World::spawn(db, points);
        if child.hear().unwrap() == "finished" {
            return;
        }
        child.kill();
        after_kill();
    }
}

fn run_in_child<D: Send + 'static, I>(transaction: Transaction<D, I>, data: D, points: i64) {
    POINTS_LEFT.store(points, Ordering::SeqCst);
    assert_eq!(transaction.run(data).outcome(), Outcome::Success);
    say("finished");
}

fn checkout<B: Backend>(world: &World<B>) -> Transaction<(), String> {
    let (here, there) = (world.folder.clone(), world.folder.clone());
    let saga = world
        .units
        .saga("checkout")
        .step(|_, unit, _| insert(unit, 1));
    saga.outside_step(move |_, _| set_effect(&here, 1, true))
        .undo(move |_, unit, _| insert(unit, 9).and(set_effect(&there, 1, false)))
        .step(|_, unit, _| insert(unit, 2))
        .store(world.store())
        .build()
        .unwrap()
}

fn two_steps<B: Backend>(world: &World<B>) -> Transaction<Calls, i64> {
    let steps = Transaction::builder("two").steps([1, 2].map(|n| inserting(&world.units, n)));
    steps.store(world.store()).build().unwrap()
}

/// Notes whether it is being run again, and then inserts with no undo. A repeat would fail.
fn without_undo<B: Backend>(world: &World<B>) -> Transaction<(bool, u32), i64> {
    let first = Step::new(0, |(again, _): &mut (bool, u32), cx| {
        *again = cx.is_recovered();
        Ok(())
    });
    let once = world
        .units
        .step(1, |(_, count): &mut (bool, u32), unit, _| {
            *count += 1;
            insert(unit, 1)
        });
    let steps = [first, once.build(), Step::new(2, |_, _| Ok(()))];
    let steps = Transaction::builder("once").steps(steps);
    steps.store(world.store()).build().unwrap()
}

const ACCOUNTS: i64 = 8;
const IDS_PER_LIFE: i64 = 1_000_000;

/// Whether this life ends between a commit and its record, where a random kill seldom falls.
fn is_aimed(life: i64) -> bool {
    life % 10 == 3
}

/// The id of a transfer gives its accounts and its amount. The lower account comes first, so that
/// transfers cannot deadlock.
fn entries(id: i64) -> [(i64, i64); 2] {
    let mut random = fastrand::Rng::with_seed(id as u64);
    let (low, amount) = (random.i64(0..ACCOUNTS - 1), random.i64(-50..=50));
    [(low, -amount), (random.i64(low + 1..ACCOUNTS), amount)]
}

fn book<B: Backend>(
    unit: &mut holdfast::Unit<B>,
    (account, amount): (i64, i64),
) -> Result<(), BoxError> {
    B::sql(
        unit,
        &format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {account}"),
    )
}

/// One transfer in five fails at its last step.
fn transfer<B: Backend>(world: &World<B>) -> Transaction<i64, String> {
    let (here, there) = (world.folder.clone(), world.folder.clone());
    let saga = world
        .units
        .saga("transfer")
        .step(|id, unit, _| book(unit, entries(*id)[0]));
    saga.outside_step(move |id, _| set_effect(&here, *id, true))
        .outside_undo(move |id, _| set_effect(&there, *id, false))
        .step(|id, unit, _| {
            book(unit, entries(*id)[1])?;
            if is_aimed(*id / IDS_PER_LIFE) {
                unit.after_commit(ask_to_be_killed);
            }
            if *id % 5 == 0 {
                Err("refused".into())
            } else {
                insert(unit, *id)
            }
        })
        .store(world.store())
        .configure(|builder| builder.max_deaths(1000))
        .build()
        .unwrap()
}

fn transfer_until_killed<B: Backend>(world: &World<B>, life: i64) {
    let (transfer, ids) = (transfer(world), AtomicI64::new(life * IDS_PER_LIFE));
    say("started");
    for report in transfer.recover(Recovery::Continue).unwrap() {
        say(&format!("recovered {:?}", report.outcome()));
    }
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                loop {
                    say(&format!(
                        "{:?}",
                        transfer.run(ids.fetch_add(1, Ordering::SeqCst)).outcome()
                    ));
                }
            });
        }
    });
}

on_both! {
    fn a_saga_killed_at_any_point_is_finished_if_it_committed_and_undone_if_not<B>() {
        if let Some((world, points)) = World::<B>::in_child() {
            return run_in_child(checkout(&world), (), points);
        }
        for mode in [Recovery::Continue, Recovery::Undo, Recovery::Restart] {
            let db = Fixture::<B>::new();
            let (world, mut outcomes) = (World::of(&db), Vec::new());
            db.units.database().prepare_markers().unwrap();
            at_every_point(&db, || {
                let committed = !db.items().is_empty();
                let recovered = checkout(&world).recover(mode).unwrap().pop();
                let done = committed || (mode == Recovery::Restart && recovered.is_some());
                if let Some(outcome) = recovered.map(|report| report.outcome()) {
                    assert_eq!(outcome, if done { Outcome::Success } else { Outcome::Cancelled });
                    outcomes.push(outcome);
                }
                assert_eq!(db.items(), if done { vec![1, 2] } else { vec![] });
                assert_eq!((world.effects().len(), db.markers()), (done.into(), 0));
                set_effect(&world.folder, 1, false).unwrap();
            });
            assert!(outcomes.len() >= 10 && outcomes.contains(&Outcome::Success), "{outcomes:?}");
        }
    }

    fn steps_in_a_unit_killed_at_any_point_happen_exactly_once_or_are_undone<B>() {
        if let Some((world, points)) = World::<B>::in_child() {
            return run_in_child(two_steps(&world), vec![], points);
        }
        for mode in [Recovery::Continue, Recovery::Undo] {
            let db = Fixture::<B>::new();
            let (world, mut seen) = (World::of(&db), Vec::new());
            at_every_point(&db, || {
                let committed = db.items().len();
                if let Some(report) = two_steps(&world).recover(mode).unwrap().pop() {
                    let (noted, items) = match report.outcome() {
                        Outcome::Success => ("S1 S2 P1 P2", vec![1, 2]),
                        _ => (["", "S1 U1", "S1 S2 U2 U1"][committed], vec![]),
                    };
                    assert_eq!((calls(&report), db.items(), db.markers()), (noted.into(), items, 0));
                    seen.push(report.outcome());
                }
            });
            let undone = seen.iter().filter(|outcome| **outcome != Outcome::Success).count();
            assert_eq!((seen.len(), undone), (6, if mode == Recovery::Undo { 4 } else { 0 }));
        }
    }

    fn a_restart_does_not_repeat_a_step_in_a_unit_that_has_no_undo<B>() {
        if let Some((world, points)) = World::<B>::in_child() {
            return run_in_child(without_undo(&world), (false, 0), points);
        }
        let db = Fixture::<B>::new();
        let (world, mut restarted) = (World::of(&db), Vec::new());
        at_every_point(&db, || {
            if let Some(report) = without_undo(&world).recover(Recovery::Restart).unwrap().pop() {
                let (again, count) = report.into_result().unwrap();
                assert_eq!((count, db.items(), db.markers()), (1, vec![1], 0));
                restarted.push(again);
            }
        });
        assert_eq!(restarted, [true, true, true, true, true, true, false, false]);
    }

    fn concurrent_transfers_killed_a_hundred_times_keep_the_total_and_no_stray_effect<B>() {
        if let Some((world, life)) = World::<B>::in_child() {
            return transfer_until_killed(&world, life);
        }
        let db = Fixture::<B>::new();
        let (world, mut random, mut heard) = (World::of(&db), fastrand::Rng::with_seed(6), BTreeSet::new());
        db.sql("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)");
        (0..ACCOUNTS).for_each(|id| db.sql(&format!("INSERT INTO accounts VALUES ({id}, 1000)")));
        let balances = || db.numbers("SELECT balance FROM accounts ORDER BY id");
        for life in 0..100 {
            let mut child = World::spawn(&db, life);
            let most = if is_aimed(life) { usize::MAX } else { random.usize(1..16) };
            let lines = std::iter::repeat_with(|| child.hear().unwrap()).take(most);
            heard.extend(lines.take_while(|line| line != "kill me"));
            // Not a wait for anything: it spreads the kills over the steps.
            std::thread::sleep(std::time::Duration::from_micros(random.u64(..3000)));
            child.kill();
            assert_eq!(balances().iter().sum::<i64>(), ACCOUNTS * 1000);
        }
        let transfer = transfer(&world);
        transfer.recover(Recovery::Continue).unwrap();
        assert_eq!((transfer.runs().unwrap().len(), db.markers()), (0, 0));

        let mut expected = vec![1000; ACCOUNTS as usize];
        for (account, amount) in db.items().into_iter().flat_map(entries) {
            expected[account as usize] += amount;
        }
        assert_eq!(balances(), expected);
        assert_eq!(Vec::from_iter(world.effects()), db.items());
        for line in ["Success", "Failed", "recovered Success", "recovered Cancelled"] {
            assert!(heard.contains(line), "{heard:?}");
        }
        assert!(!heard.iter().any(|line| line.contains("Stuck")), "{heard:?}");
    }
}
