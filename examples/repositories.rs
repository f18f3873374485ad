//! An order repository and a payment repository that share one unit of work.
//!
//! `cargo run --example repositories --features sqlite-bundled`

use holdfast::sqlite::Sqlite;
use holdfast::sqlite::driver::{Connection, Result};
use holdfast::{BoxError, UnitFactory};

const SCHEMA: &str = "
    CREATE TABLE payments (id INTEGER PRIMARY KEY, status TEXT NOT NULL);
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY,
        payment INTEGER NOT NULL REFERENCES payments,
        status TEXT NOT NULL
    );
    INSERT INTO payments VALUES (10, 'pending'), (20, 'pending');
    INSERT INTO orders VALUES (1, 10, 'open'), (2, 20, 'cancelled');";

/// A repository borrows a connection, and leaves the transaction to its caller.
struct Orders<'a>(&'a Connection);

impl Orders<'_> {
    fn payment(&self, order: i64) -> Result<i64> {
        self.0
            .query_row("SELECT payment FROM orders WHERE id = ?1", [order], |row| {
                row.get(0)
            })
    }

    fn complete(&self, order: i64) -> Result<(), BoxError> {
        let sql = "UPDATE orders SET status = 'complete' WHERE id = ?1 AND status = 'open'";
        match self.0.execute(sql, [order])? {
            0 => Err(format!("order {order} is not open").into()),
            _ => Ok(()),
        }
    }
}

struct Payments<'a>(&'a Connection);

impl Payments<'_> {
    fn capture(&self, payment: i64) -> Result<()> {
        self.0
            .execute(
                "UPDATE payments SET status = 'captured' WHERE id = ?1",
                [payment],
            )
            .map(drop)
    }

    fn status(&self, payment: i64) -> Result<String> {
        self.0.query_row(
            "SELECT status FROM payments WHERE id = ?1",
            [payment],
            |row| row.get(0),
        )
    }
}

/// The payment and the order change together, or not at all.
fn complete_order(units: &UnitFactory<Sqlite>, order: i64) -> Result<(), BoxError> {
    units.run(|unit| {
        let payment = Orders(unit).payment(order)?;
        Payments(unit).capture(payment)?;
        unit.after_commit(move || println!("receipt sent for order {order}"));
        Orders(unit).complete(order)
    })
}

fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let units = UnitFactory::new(Sqlite::open(folder.path().join("shop.db"))?);
    units.run(|unit| Ok(unit.execute_batch(SCHEMA)?))?;

    let readers = units.clone().read_only();
    for order in [1, 2] {
        if let Err(error) = complete_order(&units, order) {
            println!("rolled back: {error}");
        }
        let status =
            readers.run(|unit| Ok(Payments(unit).status(Orders(unit).payment(order)?)?))?;
        println!("the payment of order {order} is {status}");
    }
    Ok(())
}
