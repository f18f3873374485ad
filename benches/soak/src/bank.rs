//! The work: transfers that touch a database, a flaky service, two files and the job queue.

use std::path::{Path, PathBuf};
use std::time::Duration;

use holdfast::files::{self, Changes, FileStep};
use holdfast::scheduler::Kind;
use holdfast::sqlite::{Sqlite, SqliteStore};
use holdfast::{
    BoxError, Breaker, Journal, Outcome, Recovery, Retry, Scheduler, Step, Transaction, Unit,
    UnitFactory,
};

const TELLERS: u64 = 4;
const RECEIPT: Kind<i64> = Kind::new("receipt");
const SOON: Duration = Duration::from_millis(5);
const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS accounts AS SELECT 0 AS debited, 0 AS credited;
    CREATE TABLE IF NOT EXISTS unsent (receipt INTEGER PRIMARY KEY AUTOINCREMENT)";

#[derive(serde::Serialize, serde::Deserialize)]
struct Transfer {
    statements: Changes,
}

pub struct Bank {
    home: PathBuf,
    units: UnitFactory<Sqlite>,
    transfer: Transaction<Transfer>,
    scheduler: Scheduler,
}

/// Mostly works, and now and then fails, panics or hangs past its timeout.
fn flaky() -> Result<(), BoxError> {
    match fastrand::u32(..200) {
        0..20 => return Err("unavailable".into()),
        20 => std::panic::resume_unwind(Box::new("a bug")),
        21 => std::thread::sleep(SOON * 30),
        _ => {}
    }
    Ok(())
}

fn book(unit: &mut Unit<Sqlite>, column: &str, amount: i64) -> Result<(), BoxError> {
    unit.execute(
        &format!("UPDATE accounts SET {column} = {column} + ?1"),
        [amount],
    )?;
    Ok(())
}

impl Bank {
    pub fn open(home: &Path) -> Self {
        Self::try_open(home).unwrap()
    }

    fn try_open(home: &Path) -> Result<Self, BoxError> {
        let database = Sqlite::open(home.join("bank.db"))?;
        let (store, units) = (SqliteStore::new(&database)?, UnitFactory::new(database));
        units.run(|unit| Ok(unit.execute_batch(SCHEMA)?))?;
        let breaker = |name: &str| {
            Breaker::builder(name)
                .error_threshold(3)
                .reset_timeout(SOON * 4)
                .build()
        };

        let mailroom = units.clone();
        let scheduler = Scheduler::builder()
            .store(store)
            .handle(&RECEIPT, move |receipt, _| {
                flaky()?;
                mailroom.run(|unit| {
                    Ok(unit
                        .execute("DELETE FROM unsent WHERE receipt = ?1", [receipt])
                        .map(drop)?)
                })
            });
        let scheduler = scheduler
            .retry(&RECEIPT, Retry::forever().fixed(SOON))
            .breaker(&RECEIPT, breaker("mail")?);
        let scheduler = scheduler.deaths(1000).build()?;

        let debit = units.step("debit", |_: &mut Transfer, unit, _| {
            book(unit, "debited", 1)
        });
        let clear = Step::new("clear", |_, _| flaky())
            .breaker(breaker("clearing")?)
            .retry(Retry::times(1).fixed(SOON));
        let outbox = scheduler.clone();
        let credit = units.step("credit", move |_: &mut Transfer, unit, _| {
            unit.execute("INSERT INTO unsent DEFAULT VALUES", [])?;
            outbox
                .durable(&RECEIPT, &unit.last_insert_rowid())
                .schedule_in(unit)?;
            book(unit, "credited", 1)
        });
        let transfer = Transaction::builder("transfer")
            .step(debit.undo(|_, unit, _| book(unit, "debited", -1)).build())
            .merge(&files::steps(), FileStep::name, |transfer| {
                &mut transfer.statements
            })
            .step(clear.timeout(SOON * 20).grace(Duration::MAX))
            .step(credit.undo(|_, unit, _| book(unit, "credited", -1)).build())
            .store(Journal::open(home.join("journal"))?)
            .max_deaths(1000)
            .build()?;
        for report in transfer.recover(
            fastrand::choice([Recovery::Continue, Recovery::Restart, Recovery::Undo]).unwrap(),
        )? {
            assert_ne!(report.outcome(), Outcome::Stuck, "{report}");
        }
        Ok(Self {
            home: home.to_owned(),
            units,
            transfer,
            scheduler,
        })
    }

    fn statements(&self, teller: u64) -> [PathBuf; 2] {
        ["ours", "theirs"].map(|name| self.home.join(format!("teller {teller}")).join(name))
    }

    /// Makes transfers for ever, blocking or with a callback, and prints a line for each success.
    pub fn work(&self) {
        let serve = |teller| loop {
            let (mut statements, text) = (Changes::new(), fastrand::u64(..).to_string());
            for path in self.statements(teller) {
                statements.write(path, text.as_str());
            }
            let launch = self.transfer.prepare(Transfer { statements });
            let outcome = if fastrand::bool() {
                launch.run().outcome()
            } else {
                self.start_and_perhaps_cancel(launch)
            };
            match outcome {
                Outcome::Success => println!(),
                Outcome::Stuck => std::process::abort(),
                Outcome::Failed | Outcome::Cancelled => {}
            }
            // A job in memory sets the pace.
            self.scheduler
                .job(|_| Ok(()))
                .delay(SOON * 10)
                .schedule()
                .unwrap()
                .join()
                .unwrap();
        };
        std::thread::scope(|scope| {
            (0..TELLERS).for_each(|teller| drop(scope.spawn(move || serve(teller))))
        });
    }

    fn start_and_perhaps_cancel(&self, launch: holdfast::transaction::Launch<Transfer>) -> Outcome {
        let handle = launch.start(drop);
        if fastrand::u32(..5) == 0 {
            handle.wait_timeout(SOON * fastrand::u32(..4));
            handle.cancel().unwrap();
        }
        handle.wait()
    }

    pub fn audit(&self, acknowledged: u64, kills: u64) {
        self.scheduler.wait_all();
        let number = |query: &str| {
            self.units
                .run(|unit| Ok(unit.query_row(query, [], |row| row.get::<_, i64>(0))?))
                .unwrap() as u64
        };
        let credited = number("SELECT credited FROM accounts");
        assert_eq!(number("SELECT debited FROM accounts"), credited);
        assert!(
            (acknowledged..=acknowledged + kills * TELLERS).contains(&credited),
            "{credited} for {acknowledged}"
        );
        assert_eq!(
            [
                number("SELECT count(*) FROM unsent"),
                number("SELECT count(*) FROM holdfast_markers")
            ],
            [0, 0]
        );
        assert!(
            self.transfer.runs().unwrap().is_empty()
                && self.scheduler.stored().unwrap().list().unwrap().is_empty()
        );
        for [ours, theirs] in (0..TELLERS).map(|teller| self.statements(teller)) {
            assert_eq!(ours.parent().unwrap().read_dir().unwrap().count(), 2);
            assert_eq!(std::fs::read(ours).unwrap(), std::fs::read(theirs).unwrap());
        }
    }
}
