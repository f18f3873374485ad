//! Prints duroxide's runs a second, one at a time, for the arguments `RUNS DATA`.
//!
//! Its SQLite provider chooses its own durability. Polling is as quick as it allows.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use duroxide::providers::sqlite::SqliteProvider;
use duroxide::runtime::registry::ActivityRegistry;
use duroxide::runtime::{Runtime, RuntimeOptions};
use duroxide::{
    ActivityContext, Client, OrchestrationContext, OrchestrationRegistry, OrchestrationStatus,
};

const POLL: Duration = Duration::from_millis(1);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [runs, data] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("expected RUNS DATA".into());
    };
    let (runs, folder) = (runs.parse::<u32>()?, tempfile::tempdir()?);
    let url = format!(
        "sqlite:{}?mode=rwc",
        folder.path().join("runs.db").display()
    );
    let store = Arc::new(SqliteProvider::new(&url, None).await?);

    let step = |_: ActivityContext, data: String| async move { Ok(data + "+") };
    let checkout = |cx: OrchestrationContext, mut data: String| async move {
        for _ in 0..5 {
            data = cx.schedule_activity("step", data).await?;
        }
        Ok(data)
    };
    let activities = ActivityRegistry::builder().register("step", step).build();
    let flows = OrchestrationRegistry::builder().register("checkout", checkout);
    let options = RuntimeOptions {
        dispatcher_min_poll_interval: POLL,
        ..RuntimeOptions::default()
    };
    let _runtime =
        Runtime::start_with_options(store.clone(), activities, flows.build(), options).await;

    let (client, start) = (Client::new(store), Instant::now());
    for id in (0..runs).map(|id| id.to_string()) {
        client.start_orchestration(&id, "checkout", data).await?;
        let output = loop {
            match client.get_orchestration_status(&id).await? {
                OrchestrationStatus::Completed { output, .. } => break output,
                OrchestrationStatus::Failed { .. } => return Err("a run failed".into()),
                _ => tokio::time::sleep(POLL).await,
            }
        };
        assert_eq!(output, format!("{data}+++++"));
    }
    println!("{}", f64::from(runs) / start.elapsed().as_secs_f64());
    Ok(())
}
