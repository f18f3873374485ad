//! Fetches JSON through one shared breaker, and falls back on the last good answer, while a local
//! server turns slow, fails and heals.
//!
//! ```text
//! cargo run --example fetcher
//! ```

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use holdfast::breaker::CountAs;
use holdfast::{BoxError, Breaker, CallError};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(1);
const RESET_TIMEOUT: Duration = Duration::from_secs(2);

static BREAKER: LazyLock<Breaker> = LazyLock::new(|| {
    Breaker::builder("prices")
        .invocation_timeout(TIMEOUT)
        .reset_timeout(RESET_TIMEOUT)
        .classify(|error: &ureq::Error| match error {
            // A server that says "not found" is up.
            ureq::Error::StatusCode(404) => CountAs::Success,
            _ => CountAs::Failure,
        })
        .on_transition(|transition| println!("  {transition}"))
        .build()
        .expect("the options are valid")
});

struct Fetcher {
    agent: ureq::Agent,
    cache: HashMap<String, Value>,
}

enum Fetched {
    Fresh(Value),
    Cached(Value, CallError<BoxError>),
}

impl Fetcher {
    fn new() -> Self {
        // The breaker frees the caller. Only the client's own timeout frees the worker.
        let config = ureq::Agent::config_builder().timeout_global(Some(TIMEOUT * 10));
        Self {
            agent: config.proxy(None).build().into(),
            cache: HashMap::new(),
        }
    }

    fn fetch(&mut self, url: &str) -> Result<Fetched, CallError<BoxError>> {
        let request = self.agent.get(url);
        let answer = BREAKER.call(move || {
            let text = request.call()?.body_mut().read_to_string()?;
            Ok(serde_json::from_str::<Value>(&text)?)
        });
        match (answer, self.cache.get(url)) {
            (Ok(value), _) => {
                self.cache.insert(url.to_owned(), value.clone());
                Ok(Fetched::Fresh(value))
            }
            (Err(why), Some(value)) => Ok(Fetched::Cached(value.clone(), why)),
            (Err(why), None) => Err(why),
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Health {
    Healthy,
    Slow,
    Failing,
}

struct Server {
    health: Mutex<Health>,
    requests: AtomicU32,
}

impl Server {
    /// Serves on a free port of this machine, and returns its address.
    fn start(self: Arc<Self>) -> Result<String, BoxError> {
        let listener = tiny_http::Server::http("127.0.0.1:0")?;
        let address = format!("http://{}", listener.server_addr());
        std::thread::spawn(move || {
            for request in listener.incoming_requests() {
                let server = self.clone();
                std::thread::spawn(move || server.answer(request));
            }
        });
        Ok(address)
    }

    fn answer(&self, request: tiny_http::Request) -> std::io::Result<()> {
        let price = 100 + self.requests.fetch_add(1, Ordering::Relaxed);
        let health = *self.health.lock().unwrap();
        if let Health::Slow = health {
            std::thread::sleep(TIMEOUT * 5);
        }
        let (status, body) = match (health, request.url()) {
            (Health::Failing, _) => (500, json!("out of order")),
            (_, "/tea") => (200, json!({ "price": price })),
            _ => (404, json!("no such product")),
        };
        request.respond(tiny_http::Response::from_string(body.to_string()).with_status_code(status))
    }
}

fn main() -> Result<(), BoxError> {
    let server = Arc::new(Server {
        health: Mutex::new(Health::Healthy),
        requests: AtomicU32::new(0),
    });
    let address = server.clone().start()?;
    let mut fetcher = Fetcher::new();
    let story: [(Health, &[&str]); 4] = [
        (Health::Healthy, &["tea", "unicorn", "unicorn"]),
        (Health::Slow, &["tea", "tea", "tea"]),
        (Health::Failing, &["tea", "tea"]),
        (Health::Healthy, &["tea", "tea"]),
    ];
    for (health, products) in story {
        std::thread::sleep(BREAKER.snapshot().retry_after.unwrap_or_default());
        *server.health.lock().unwrap() = health;
        println!("server: {health:?}");
        for product in products {
            match fetcher.fetch(&format!("{address}/{product}")) {
                Ok(Fetched::Fresh(value)) => println!("  {product}: fresh {value}"),
                Ok(Fetched::Cached(value, why)) => println!("  {product}: cached {value} ({why})"),
                Err(why) => println!("  {product}: nothing ({why})"),
            }
        }
    }
    let requests = server.requests.load(Ordering::Relaxed);
    let refused = BREAKER.snapshot().refused;
    println!("the server saw {requests} requests, and was spared {refused}");
    Ok(())
}
