//! An offline-first outbox. It takes messages at any time, and posts each to a server, in order,
//! through outages and restarts.
//!
//! ```text
//! cargo run --example outbox -- state http://127.0.0.1:8080/messages hello world
//! ```
//!
//! Stop it whenever you like. Run it again with no messages, and it goes on with those that are left.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use holdfast::scheduler::{JobContext, JobState, Kind};
use holdfast::{BoxError, Breaker, Journal, Retry, Scheduler, permanent};
use ureq::http::Uri;

const MESSAGE: Kind<String> = Kind::new("message");

/// Posts messages to a server, and keeps them until it has taken them.
#[derive(Parser)]
struct Arguments {
    /// The folder that keeps the outbox.
    folder: PathBuf,
    /// Where to post, over plain HTTP.
    #[arg(value_parser = http_url)]
    url: Uri,
    /// New messages.
    messages: Vec<String>,
}

fn http_url(text: &str) -> Result<Uri, BoxError> {
    let url: Uri = text.parse()?;
    match url.scheme_str() {
        Some("http") => Ok(url),
        _ => Err("it must begin with http://".into()),
    }
}

fn post(agent: &ureq::Agent, url: &Uri, text: &str, cx: &JobContext) -> Result<(), BoxError> {
    // A crash can repeat a message, and the job's id lets the server see that.
    let request = agent
        .post(url)
        .header("Idempotency-Key", cx.id().to_string());
    match request.send(text) {
        Ok(_) => {
            println!("delivered {text:?}");
            Ok(())
        }
        // The server is up and will never take this message, so it must not hold up the others.
        Err(error @ ureq::Error::StatusCode(400 | 413 | 422)) => Err(permanent(error)),
        Err(error) => Err(error.into()),
    }
}

fn main() -> Result<(), BoxError> {
    let Arguments {
        folder,
        url,
        messages,
    } = Arguments::parse();
    let agent = ureq::Agent::config_builder().timeout_global(Some(Duration::from_secs(10)));
    let agent = agent.build().new_agent();
    let server = Breaker::builder("server")
        .reset_timeout(Duration::from_secs(1))
        .on_transition(|transition| println!("{transition}"))
        .build()?;
    let scheduler = Scheduler::builder()
        .store(Journal::open(folder)?)
        .handle(&MESSAGE, move |text, cx| post(&agent, &url, &text, cx))
        .retry(&MESSAGE, Retry::times(3))
        .breaker(&MESSAGE, server)
        .build()?;

    let jobs = messages
        .iter()
        .map(|text| scheduler.durable(&MESSAGE, text).serial("outbox"));
    println!(
        "accepted {} messages",
        scheduler.schedule_batch(jobs)?.len()
    );
    scheduler.wait_all();

    for job in scheduler.stored()?.list()? {
        if let (JobState::Failed, Some(error)) = (job.info.state, job.error) {
            println!("kept {}, which failed: {error}", job.payload);
        }
    }
    Ok(())
}
