//! Prints apalis-sqlite's jobs a second, for the arguments `JOBS BATCH WORKERS`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use apalis::prelude::*;
use apalis_sqlite::{Config, SqliteStorage};
use futures::StreamExt;

static RAN: AtomicUsize = AtomicUsize::new(0);

async fn count(_number: usize) -> Result<(), BoxDynError> {
    RAN.fetch_add(1, Relaxed);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxDynError> {
    let numbers = std::env::args().skip(1).map(|text| text.parse());
    let [jobs, batch, workers] = numbers.collect::<Result<Vec<usize>, _>>()?[..] else {
        return Err("expected JOBS BATCH WORKERS".into());
    };
    let folder = tempfile::tempdir()?;
    let url = format!(
        "sqlite://{}?mode=rwc",
        folder.path().join("jobs.db").display()
    );
    let (pool, listener) = SqliteStorage::connect_with_callback(&url)?;
    SqliteStorage::setup(&pool).await?;
    // `setup` turns syncing off on the connections that it happens to use.
    let mut connections = Vec::new();
    for _ in 0..pool.size() {
        let mut connection = pool.acquire().await?;
        sqlx::query("PRAGMA synchronous = FULL")
            .execute(&mut *connection)
            .await?;
        connections.push(connection);
    }
    drop(connections);

    let config = Config::default().queue("numbers").batch_size(workers);
    let mut backend = SqliteStorage::<usize>::new(&pool).with_config(config);
    let hints = Strategy::new()
        .stream(listener.ready_chunks(500))
        .interval(Duration::from_millis(5));
    let worker = WorkerBuilder::new("worker").backend(backend.clone().poll_with_strategy(hints));
    tokio::spawn(worker.concurrency(workers).build(count).run());

    let done = || sqlx::query_scalar::<_, i64>("SELECT count(*) FROM Jobs WHERE status = 'Done'");
    let all_of = async |jobs: usize| {
        while RAN.load(Relaxed) < jobs || done().fetch_one(&pool).await? < jobs as i64 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok::<_, BoxDynError>(())
    };
    // One job first, so that the worker's start is not timed.
    backend.push_bulk(vec![0]).await?;
    all_of(1).await?;

    let start = Instant::now();
    for first in (0..jobs).step_by(batch) {
        backend.push_bulk((first..first + batch).collect()).await?;
    }
    all_of(jobs + 1).await?;
    println!("{}", jobs as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
