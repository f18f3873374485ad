//! Lets one test run on both databases.

use holdfast::unit_of_work::{DatabaseError, DatabaseErrorKind, Markers};
use holdfast::{BoxError, Unit, UnitFactory};
use tempfile::TempDir;

/// Makes a test for each database from each generic function.
macro_rules! on_both {
    ($(fn $name:ident<$backend:ident>() $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test<$backend: Backend>() $body

            #[test]
            #[cfg(feature = "sqlite")]
            fn sqlite() {
                test::<holdfast::sqlite::Sqlite>();
            }

            #[test]
            #[cfg(feature = "postgres")]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                test::<holdfast::postgres::Postgres>();
            }
        }
    )*};
}

pub trait Backend: Markers + Clone {
    /// The connection string of a new, empty database.
    fn create(folder: &TempDir) -> String;
    fn connect(url: &str) -> Self;
    fn sql(unit: &mut Unit<Self>, sql: &str) -> Result<(), BoxError>;
    fn numbers(unit: &mut Unit<Self>, query: &str) -> Result<Vec<i64>, BoxError>;
}

#[cfg(feature = "sqlite")]
impl Backend for holdfast::sqlite::Sqlite {
    fn create(folder: &TempDir) -> String {
        folder.path().join("test.db").to_str().unwrap().to_owned()
    }

    fn connect(url: &str) -> Self {
        Self::builder(url)
            .timeout(crate::common::PATIENCE)
            .open()
            .unwrap()
    }

    fn sql(unit: &mut Unit<Self>, sql: &str) -> Result<(), BoxError> {
        Ok(unit.execute_batch(sql)?)
    }

    fn numbers(unit: &mut Unit<Self>, query: &str) -> Result<Vec<i64>, BoxError> {
        let mut query = unit.prepare(query)?;
        Ok(query
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }
}

#[cfg(feature = "postgres")]
impl Backend for holdfast::postgres::Postgres {
    fn create(_: &TempDir) -> String {
        crate::server::Server::shared().database()
    }

    fn connect(url: &str) -> Self {
        Self::builder(url)
            .timeout(crate::common::PATIENCE)
            .connect()
            .unwrap()
    }

    fn sql(unit: &mut Unit<Self>, sql: &str) -> Result<(), BoxError> {
        Ok(unit.batch_execute(sql)?)
    }

    fn numbers(unit: &mut Unit<Self>, query: &str) -> Result<Vec<i64>, BoxError> {
        Ok(unit
            .query(query, &[])?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }
}

/// A new database with one table, `items (n)`.
pub struct Fixture<B> {
    pub units: UnitFactory<B>,
    pub url: String,
    pub folder: TempDir,
}

impl<B: Backend> Fixture<B> {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = B::create(&folder);
        let fixture = Self {
            units: UnitFactory::new(B::connect(&url)),
            url,
            folder,
        };
        fixture.sql("CREATE TABLE items (n BIGINT PRIMARY KEY)");
        fixture
    }

    pub fn sql(&self, sql: &str) {
        self.units.run(|unit| B::sql(unit, sql)).unwrap();
    }

    pub fn numbers(&self, query: &str) -> Vec<i64> {
        let readers = self.units.clone().read_only();
        readers.run(|unit| B::numbers(unit, query)).unwrap()
    }

    /// The committed items.
    pub fn items(&self) -> Vec<i64> {
        self.numbers(ITEMS)
    }

    pub fn markers(&self) -> i64 {
        self.numbers("SELECT count(*) FROM holdfast_markers")[0]
    }
}

pub const ITEMS: &str = "SELECT n FROM items ORDER BY n";
pub const NONE: [i64; 0] = [];

pub fn insert<B: Backend>(unit: &mut Unit<B>, n: i64) -> Result<(), BoxError> {
    B::sql(unit, &format!("INSERT INTO items VALUES ({n})"))
}

#[track_caller]
pub fn kind(error: &(dyn std::error::Error + 'static)) -> DatabaseErrorKind {
    let found = error.downcast_ref::<DatabaseError>();
    found.unwrap_or_else(|| panic!("{error:?}")).kind()
}
