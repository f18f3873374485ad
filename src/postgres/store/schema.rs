//! Finding the store's tables, or creating them.

use super::call::Call;
use super::columns::Columns;
use super::link::Task;
use super::server::Server;
use super::unavailable;
use crate::store::StoreError;

const VERSION: i32 = 1;

/// One request, so that a process that freezes holds no lock, and one transaction, so that a
/// process that dies leaves nothing. The lock makes processes that start together take turns; its
/// number spells "holdfast". Catalog tables, unlike `to_regclass`, show what it waited for.
const CREATE: &str = concat!(
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(7525352680829580148);
    DO $create$ BEGIN
        PERFORM FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'layout';
        IF FOUND THEN RETURN; END IF;
        PERFORM FROM pg_namespace WHERE nspname = '{name}';
        IF NOT FOUND THEN CREATE SCHEMA {schema}; END IF;
        EXECUTE $layout$\n",
    include_str!("sql/sessions.sql"),
    include_str!("sql/records.sql"),
    include_str!("sql/jobs.sql"),
    include_str!("sql/leases.sql"),
    "$layout$; END $create$"
);

/// Tells one store from every other, even from a copy of its database on the same server.
pub(super) const IDENTITY: &str = "identity || ' ' || current_database()";

/// Gives the store's identity. It writes nothing if the tables are there.
pub(super) fn open(server: &Server) -> Result<String, StoreError> {
    let name = &server.settings.schema;
    let refuse = |why: String| Err(unavailable(why));
    let find = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'layout'";
    let find = Call::default().sql(find.into()).with(name.clone());
    if server.run(find)?.is_empty() {
        if !server.settings.create {
            return refuse(format!(
                "the schema {name} of this database holds no holdfast store; \
                 check the connection string and the schema's name"
            ));
        }
        let script = server.in_schema(CREATE).replace("{name}", name);
        server.run(Task::script(script)).map_err(|error| {
            let message = format!("cannot create a holdfast store in the schema {name}: {error}");
            StoreError::new(error.kind(), message)
        })?;
    }
    let read = format!("SELECT version, {IDENTITY} FROM {{schema}}.layout");
    let rows = server.run(server.statement(&read))?;
    let mut layout = Columns::first(&rows)?;
    match layout.next::<i32>()? {
        VERSION => layout.next(),
        version => refuse(format!(
            "the holdfast store in the schema {name} has layout {version}, and this program \
             knows only layout {VERSION}; upgrade the program"
        )),
    }
}
