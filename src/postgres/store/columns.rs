//! Reading a row's columns, with an error instead of a panic if the tables were tampered with.

use std::sync::Arc;

use postgres::Row;
use postgres::types::{FromSql, Type};

use crate::BoxError;
use crate::store::StoreError;

/// A user's text, read from `bytea`.
pub(super) struct Text(pub Arc<str>);

impl FromSql<'_> for Text {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(str::from_utf8(raw)?.into()))
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::BYTEA
    }
}

/// The columns of a row, from left to right.
pub(super) struct Columns<'a> {
    row: &'a Row,
    taken: usize,
}

impl<'a> Columns<'a> {
    pub fn of(row: &'a Row) -> Self {
        Self { row, taken: 0 }
    }

    /// The columns of an answer that is known to have a row.
    pub fn first(rows: &'a [Row]) -> Result<Self, StoreError> {
        let missing = || StoreError::other("a row is missing from the PostgreSQL store's tables");
        rows.first().map(Self::of).ok_or_else(missing)
    }

    pub fn next<T: FromSql<'a>>(&mut self) -> Result<T, StoreError> {
        self.taken += 1;
        self.row.try_get(self.taken - 1).map_err(StoreError::other)
    }

    pub fn text(&mut self) -> Result<Arc<str>, StoreError> {
        Ok(self.next::<Text>()?.0)
    }

    pub fn optional_text(&mut self) -> Result<Option<Arc<str>>, StoreError> {
        Ok(self.next::<Option<Text>>()?.map(|text| text.0))
    }

    pub fn number<T: TryFrom<i64, Error: Into<BoxError>>>(&mut self) -> Result<T, StoreError> {
        self.next::<i64>()?.try_into().map_err(StoreError::other)
    }
}
