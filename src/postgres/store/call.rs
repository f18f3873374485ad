//! One statement with its arguments, which can be sent to another thread and sent again.

use postgres::types::{ToSql, Type};
use postgres::{Client, Row};

/// A value with a fixed SQL type, so that a statement needs no round trip to be prepared.
pub(super) trait Argument: ToSql + Send + Sync + 'static {
    const TYPE: Type;
}

macro_rules! arguments {
    ($($rust:ty: $one:ident, $many:ident;)*) => {$(
        impl Argument for $rust {
            const TYPE: Type = Type::$one;
        }
        impl Argument for Option<$rust> {
            const TYPE: Type = Type::$one;
        }
        impl Argument for Vec<$rust> {
            const TYPE: Type = Type::$many;
        }
        impl Argument for Vec<Option<$rust>> {
            const TYPE: Type = Type::$many;
        }
    )*};
}

arguments! {
    i64: INT8, INT8_ARRAY;
    bool: BOOL, BOOL_ARRAY;
    Vec<u8>: BYTEA, BYTEA_ARRAY;
    String: TEXT, TEXT_ARRAY;
    &'static str: TEXT, TEXT_ARRAY;
}

#[derive(Default)]
pub(super) struct Call {
    sql: String,
    arguments: Vec<(Box<dyn ToSql + Send + Sync>, Type)>,
}

impl Call {
    pub fn with<T: Argument>(mut self, argument: T) -> Self {
        self.arguments.push((Box::new(argument), T::TYPE));
        self
    }

    /// Adds an array that holds one field of each item.
    pub fn column<I: IntoIterator, T>(self, items: I, field: impl FnMut(I::Item) -> T) -> Self
    where
        Vec<T>: Argument,
    {
        self.with(items.into_iter().map(field).collect::<Vec<T>>())
    }

    pub fn count(&self) -> usize {
        self.arguments.len()
    }

    /// `$1, $2, …` for the arguments so far.
    pub fn placeholders(&self) -> String {
        let numbers = (1..=self.count()).map(|number| format!("${number}"));
        numbers.collect::<Vec<_>>().join(", ")
    }

    pub fn sql(self, sql: String) -> Self {
        Self { sql, ..self }
    }

    /// Calls a procedure of the schema with the arguments so far.
    pub fn procedure(self, schema: &str, name: &str) -> Self {
        let sql = format!("CALL {schema}.{name}({})", self.placeholders());
        self.sql(sql)
    }

    /// The statement is unnamed and travels with its arguments, which any pooler can pass on.
    pub fn run(&self, client: &mut Client) -> Result<Vec<Row>, postgres::Error> {
        let arguments = self.arguments.iter();
        let typed = arguments.map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()));
        client.query_typed(&self.sql, &typed.collect::<Vec<_>>())
    }
}

/// A user's text as it is stored.
pub(super) fn bytes(text: &str) -> Vec<u8> {
    text.as_bytes().to_vec()
}

/// A count, id or time as it is stored, saturating.
pub(super) fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
