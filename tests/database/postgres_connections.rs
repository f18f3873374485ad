//! Reaching PostgreSQL, and losing it.

use holdfast::postgres::Postgres;
use holdfast::unit_of_work::{DatabaseErrorKind as Kind, UnitFactory};

use crate::server::{Proxy, Server};

#[test]
#[ignore = "needs PostgreSQL"]
fn dead_pooled_connections_are_replaced_after_a_restart() {
    let server = Server::new();
    let proxy = Proxy::new(&server);
    let units = UnitFactory::new(Postgres::connect(proxy.url(&server.database())).unwrap());
    let fill_the_pool = || (0..10).map(|_| units.begin().unwrap()).collect::<Vec<_>>();
    fill_the_pool();
    server.restart();
    fill_the_pool();
    server.crash();
    assert_eq!(units.begin().unwrap_err().kind(), Kind::Unavailable);
    server.start();
    fill_the_pool();
    proxy.cut();
    assert_eq!(
        units
            .run(|unit| Ok(unit.execute("SELECT 1", &[])?))
            .unwrap(),
        1
    );
}
