//! The store's tables, and the statements on them.

use rusqlite::{Connection, OptionalExtension, Row};

use crate::sqlite::session::failure;
use crate::store::{Change, Key, Record, Write};
use crate::unit_of_work::DatabaseError;

pub(super) const VERSION: i64 = 1;

const CREATE: &str = "
    CREATE TABLE holdfast_version (version INTEGER NOT NULL);
    CREATE TABLE holdfast_records (
        space TEXT NOT NULL,
        id TEXT NOT NULL,
        head TEXT NOT NULL,
        state TEXT NOT NULL,
        data TEXT NOT NULL,
        PRIMARY KEY (space, id)
    )";

/// `None` if the file holds no store.
pub(super) fn version(connection: &Connection) -> rusqlite::Result<Option<i64>> {
    let find = "SELECT 1 FROM sqlite_master WHERE name = 'holdfast_version'";
    let read =
        |()| connection.query_row("SELECT version FROM holdfast_version", [], |row| row.get(0));
    connection
        .query_row(find, [], |_| Ok(()))
        .optional()?
        .map(read)
        .transpose()
}

pub(super) fn create(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(CREATE)?;
    connection
        .execute("INSERT INTO holdfast_version VALUES (?1)", [VERSION])
        .map(drop)
}

pub(super) fn read(connection: &Connection, key: &Key) -> rusqlite::Result<Option<Record>> {
    let sql = "SELECT head, state, data FROM holdfast_records WHERE space = ?1 AND id = ?2";
    connection
        .prepare_cached(sql)?
        .query_row([&*key.space, &*key.id], record)
        .optional()
}

pub(super) fn list(connection: &Connection, space: &str) -> rusqlite::Result<Vec<(Key, Record)>> {
    let sql = "SELECT head, state, data, id FROM holdfast_records WHERE space = ?1";
    let shared = std::sync::Arc::<str>::from(space);
    let entry = |row: &Row<'_>| {
        Ok((
            Key {
                space: shared.clone(),
                id: row.get(3)?,
            },
            record(row)?,
        ))
    };
    connection
        .prepare_cached(sql)?
        .query_map([space], entry)?
        .collect()
}

pub(super) fn keys(connection: &Connection, space: &str) -> rusqlite::Result<Vec<Key>> {
    let sql = "SELECT space, id FROM holdfast_records WHERE space = ?1";
    let key = |row: &Row<'_>| {
        Ok(Key {
            space: row.get(0)?,
            id: row.get(1)?,
        })
    };
    connection
        .prepare_cached(sql)?
        .query_map([space], key)?
        .collect()
}

pub(super) fn spaces(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    let sql = "SELECT DISTINCT space FROM holdfast_records";
    connection
        .prepare_cached(sql)?
        .query_map([], |row| row.get(0))?
        .collect()
}

fn record(row: &Row<'_>) -> rusqlite::Result<Record> {
    Ok(Record {
        head: row.get(0)?,
        state: row.get(1)?,
        data: row.get(2)?,
    })
}

/// Applies writes in the connection's open transaction.
pub(in crate::sqlite) fn apply(
    connection: &Connection,
    batch: &[Write],
) -> Result<(), DatabaseError> {
    let applied = batch
        .iter()
        .try_for_each(|write| apply_one(connection, write).map(drop));
    applied.map_err(|error| failure("cannot write to holdfast_records", error))
}

fn apply_one(connection: &Connection, write: &Write) -> rusqlite::Result<usize> {
    let (space, id) = (&write.key.space, &write.key.id);
    match &write.change {
        Change::Put(Record { head, state, data }) => connection
            .prepare_cached("INSERT OR REPLACE INTO holdfast_records VALUES (?1, ?2, ?3, ?4, ?5)")?
            .execute([space, id, head, state, data]),
        Change::Update { state, data } => connection
            .prepare_cached("UPDATE holdfast_records SET state = ?3, data = coalesce(?4, data) WHERE space = ?1 AND id = ?2")?
            .execute((space, id, state, data)),
        Change::Remove => connection
            .prepare_cached("DELETE FROM holdfast_records WHERE space = ?1 AND id = ?2")?
            .execute([space, id]),
    }
}
