//! graphile_worker, set up as its docs advise for tiny jobs: local queues and batched completion.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::jobs::{DONE, JOBS, time_draining};
use crate::{Database, crew};

#[derive(Clone, Serialize, Deserialize)]
struct Empty {
    number: usize,
}

impl TaskHandler for Empty {
    const IDENTIFIER: &'static str = "empty";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        DONE.fetch_add(1, Ordering::Relaxed);
    }
}

async fn worker(url: &str) -> Worker {
    let options = WorkerOptions::default()
        .database_url(url)
        .concurrency(500)
        // It asks for 100, but four processes share the server's 300.
        .max_pg_conn(70)
        .poll_interval(Duration::from_millis(5))
        .complete_job_batch_delay(Duration::from_millis(5))
        .local_queue(
            LocalQueueConfig::default()
                .with_size(1250)
                .with_queue_count(4),
        )
        .define_job::<Empty>();
    options.init().await.unwrap()
}

pub fn drain(processes: usize) -> f64 {
    let database = Database::new();
    Runtime::new().unwrap().block_on(async {
        let spec = JobSpec::default();
        let jobs: Vec<_> = (0..JOBS).map(|number| (Empty { number }, &spec)).collect();
        let producer = worker(&database.0).await.create_utils();
        producer.add_jobs(&jobs).await.unwrap();
    });
    time_draining(
        &database,
        "graphile",
        processes,
        "graphile_worker._private_jobs",
    )
}

pub fn work(url: &str) {
    let runtime = Runtime::new().unwrap();
    let worker = Arc::new(runtime.block_on(worker(url)));
    crew::wait_for_start();
    let running = worker.clone();
    let running = runtime.spawn(async move { running.run().await });
    crew::wait_for_line();
    println!("{}", DONE.load(Ordering::Relaxed));
    worker.request_shutdown();
    runtime.block_on(running).unwrap().unwrap();
}
