//! A checkout across two HTTP services and a database, killed midway and recovered.
//!
//! `cargo run --example checkout_saga --features sqlite-bundled`
//!
//! This process plays the stock and payment services, on loopback. The shop is a child process.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use holdfast::sqlite::Sqlite;
use holdfast::transaction::Context;
use holdfast::{BoxError, Journal, Recovery, Retry, Transaction, UnitFactory};
use tiny_http::{Method, Response, Server};

type Order = u32;

fn checkout(
    folder: &Path,
    stock: &Api,
    payments: &Api,
) -> Result<Transaction<Order, String>, BoxError> {
    let units = UnitFactory::new(Sqlite::open(folder.join("shop.db"))?);
    units.run(|unit| {
        Ok(unit.execute_batch("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)")?)
    })?;
    let saga = units
        .saga("checkout")
        .step(|order: &mut Order, unit, _cx| {
            unit.execute("INSERT INTO orders VALUES (?1)", [*order])?;
            Ok(())
        })
        .named("record")
        .outside_step(stock.request("PUT"))
        .outside_undo(stock.request("DELETE"))
        .named("reserve")
        .outside_step(payments.request("PUT"))
        .outside_undo(payments.request("DELETE"))
        .with(|step| step.retry(Retry::times(2)).retry_undo(Retry::times(5)))
        .named("charge")
        .store(Journal::open(folder.join("journal"))?);
    Ok(saga.build()?)
}

/// One start of the shop: it recovers what the last one left, and takes an order.
fn shop(folder: &Path, stock: &Api, payments: &Api, order: Order) -> Result<(), BoxError> {
    let checkout = checkout(folder, stock, payments)?;
    for report in checkout.recover(Recovery::Continue)? {
        let order = report.data().ok_or("the stored order cannot be read")?;
        println!("recovered order {order}: {:?}", report.outcome());
    }
    println!("order {order}: {:?}", checkout.run(order).outcome());
    Ok(())
}

/// The address of a service that holds one thing for each key, so that requests can be repeated.
struct Api(String);

impl Api {
    fn request(
        &self,
        method: &'static str,
    ) -> impl Fn(&mut Order, &mut Context<Order, String>) -> Result<(), BoxError> + use<> {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(60)));
        let (agent, address) = (config.build().new_agent(), self.0.clone());
        move |order, cx| {
            let url = format!("http://{address}/{order}/{}", cx.idempotency_key());
            agent.run(
                ureq::http::Request::builder()
                    .method(method)
                    .uri(url)
                    .body("")?,
            )?;
            Ok(())
        }
    }
}

struct Service {
    address: String,
    held: Arc<Mutex<HashSet<String>>>,
}

impl Service {
    /// `after_put` is told the path before the answer is sent.
    fn start(after_put: impl Fn(&str) + Send + 'static) -> Result<Self, BoxError> {
        let server = Server::http("127.0.0.1:0")?;
        let service = Self {
            address: server.server_addr().to_string(),
            held: Arc::default(),
        };
        let held = service.held.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                if request.method() == &Method::Put {
                    held.lock().unwrap().insert(request.url().to_owned());
                    after_put(request.url());
                } else {
                    held.lock().unwrap().remove(request.url());
                }
                let _ = request.respond(Response::empty(204));
            }
        });
        Ok(service)
    }

    fn count(&self) -> usize {
        self.held.lock().unwrap().len()
    }
}

fn main() -> Result<(), BoxError> {
    if let [_, folder, stock, payments, order] = &Vec::from_iter(std::env::args())[..] {
        return shop(
            folder.as_ref(),
            &Api(stock.clone()),
            &Api(payments.clone()),
            order.parse()?,
        );
    }
    let (charged, charges) = mpsc::channel();
    let (go_on, may_go_on) = mpsc::channel();
    let stock = Service::start(|_| {})?;
    let payments = Service::start(move |path| {
        if path.starts_with("/2/") && charged.send(()).is_ok() {
            let _ = may_go_on.recv();
        }
    })?;

    let folder = tempfile::tempdir()?;
    let units = UnitFactory::new(Sqlite::open(folder.path().join("shop.db"))?).read_only();
    for order in 1..=3 {
        let mut shop = Command::new(std::env::current_exe()?)
            .arg(folder.path())
            .args([&stock.address, &payments.address, &order.to_string()])
            .spawn()?;
        if order == 2 {
            charges.recv_timeout(Duration::from_secs(120))?;
            shop.kill()?;
            shop.wait()?;
            println!("order 2: killed after the charge, before the commit");
            go_on.send(())?;
        } else if !shop.wait()?.success() {
            return Err("the shop failed".into());
        }
        let count = "SELECT count(*) FROM orders";
        let orders: u32 = units.run(|unit| Ok(unit.query_row(count, [], |row| row.get(0))?))?;
        println!(
            "  orders {orders}, reservations {}, charges {}",
            stock.count(),
            payments.count()
        );
    }
    Ok(())
}
