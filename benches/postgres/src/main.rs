//! The PostgreSQL store beside graphile_worker and DBOS, on one throw-away server with its default
//! durability. `PYTHON` names an interpreter that has `pip install dbos`; the default is `python3`.

mod backlog;
mod crew;
mod graphile;
mod jobs;
mod runs;
#[path = "../../../tests/common/postgres.rs"]
mod server;

use harness::Row;
use holdfast::postgres::{Postgres, PostgresStore};
use server::{Server, client};

fn main() {
    if let Some((role, url, number)) = crew::role() {
        return match &*role {
            "jobs" => jobs::work(&url),
            "graphile" => graphile::work(&url),
            _ => runs::work(&url, number),
        };
    }
    let draining = |processes| {
        let title = format!("postgres: draining 100,000 empty jobs, {processes} process(es)");
        Row::rate(&title, "jobs/s")
            .with("holdfast", move || jobs::drain(processes))
            .against("graphile_worker, 1 process", 2.0, || graphile::drain(1))
    };
    draining(1).run();
    draining(4)
        .with("graphile_worker, 4 processes", || graphile::drain(4))
        .run();
    for processes in [1, 4] {
        let title = format!("postgres: runs of five steps, 16 callers in {processes} process(es)");
        Row::rate(&title, "runs/s")
            .with("holdfast", || runs::holdfast(processes))
            .against("DBOS for Python, 1 process", 20.0, runs::dbos)
            .run();
    }
    backlog::rows();
}

fn open(url: &str) -> PostgresStore {
    PostgresStore::open(&Postgres::connect(url).unwrap()).unwrap()
}

/// An empty database, dropped with this so that its vacuuming does not slow the next contender.
struct Database(String);

impl Database {
    fn new() -> Self {
        Self(Server::shared().database())
    }

    /// Gives every contender fresh statistics, and no checkpoint in the middle of its turn.
    fn settle(&self) {
        for sql in ["VACUUM ANALYZE", "CHECKPOINT"] {
            client(&self.0).batch_execute(sql).unwrap();
        }
    }

    fn count(&self, from: &str) -> usize {
        let row = client(&self.0).query_one(&format!("SELECT count(*) FROM {from}"), &[]);
        row.unwrap().get::<_, i64>(0).try_into().unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let name = self.0.rsplit('/').next().unwrap();
        let mut admin = client(&Server::shared().url("postgres"));
        admin
            .batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)"))
            .unwrap();
    }
}
