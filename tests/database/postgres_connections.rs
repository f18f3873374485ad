//! Reaching PostgreSQL, and losing it.

use std::net::TcpListener;
use std::sync::mpsc::channel;
use std::time::Duration;

use holdfast::UnitFactory;
use holdfast::postgres::Postgres;
use holdfast::postgres::driver::{NoTls, Socket, tls::MakeTlsConnect};
use holdfast::unit_of_work::{ConnectionSource, DatabaseErrorKind as Kind};

use crate::backend::{Fixture, NONE, insert, kind};
use crate::common::next;
use crate::server::{PASSWORD, Proxy, Server};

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

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_lost_during_commit_is_an_unknown_outcome_and_is_not_retried() {
    let (db, proxy) = (Fixture::<Postgres>::new(), Proxy::new(Server::shared()));
    let units = UnitFactory::new(Postgres::connect(proxy.url(&db.url)).unwrap());
    let (commits, mut attempts) = (proxy.intercept("; COMMIT"), 0);
    let lost = units.run(|unit| {
        attempts += 1;
        insert(unit, 1)
    });
    assert_eq!(
        (kind(&*lost.unwrap_err()), attempts),
        (Kind::OutcomeUnknown, 1)
    );
    next(&commits).deliver();
    db.sql("LOCK items");
    assert_eq!(db.items(), [1]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_known_to_be_lost_before_commit_is_a_plain_failure() {
    let (db, proxy) = (Fixture::<Postgres>::new(), Proxy::new(Server::shared()));
    let units = UnitFactory::new(Postgres::connect(proxy.url(&db.url)).unwrap());
    let mut unit = units.begin().unwrap();
    insert(&mut unit, 1).unwrap();
    proxy.cut();
    insert(&mut unit, 2).unwrap_err();
    assert_eq!(unit.commit().unwrap_err().kind(), Kind::Unavailable);
    assert_eq!(db.items(), NONE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_exhausted_pool_says_so() {
    let url = Server::shared().database();
    let pool = Postgres::builder(url)
        .max_connections(1)
        .timeout(Duration::from_secs(5));
    let units = UnitFactory::new(pool.connect().unwrap());
    let _held = units.begin().unwrap();
    let error = units.begin().unwrap_err();
    assert_eq!(error.kind(), Kind::Unavailable);
    assert!(error.to_string().contains("max_connections"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_new_connection_asks_the_source_again() {
    let (url, (ask, asked)) = (Server::shared().database(), channel());
    let source = ConnectionSource::from_fn(move || Ok(ask.send(()).map(|()| url.clone())?));
    let database = Postgres::connect(source).unwrap();
    let _two = [
        database.connection().unwrap(),
        database.connection().unwrap(),
    ];
    assert_eq!(asked.try_iter().count(), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_users_tls_connector_is_used_and_required_tls_never_falls_back() {
    #[derive(Clone)]
    struct Connector(std::sync::mpsc::Sender<String>);
    impl MakeTlsConnect<Socket> for Connector {
        type Stream = <NoTls as MakeTlsConnect<Socket>>::Stream;
        type TlsConnect = NoTls;
        type Error = std::fmt::Error;

        fn make_tls_connect(&mut self, domain: &str) -> Result<NoTls, Self::Error> {
            self.0
                .send(domain.to_owned())
                .map(|()| NoTls)
                .or(Err(std::fmt::Error))
        }
    }
    let (tell, domains) = channel();
    let url = Server::shared().url("postgres?sslmode=require");
    let error = Postgres::builder(url)
        .tls(Connector(tell))
        .connect()
        .unwrap_err();
    assert!(error.to_string().contains("TLS"), "{error}");
    assert_eq!(next(&domains), "127.0.0.1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refusal_names_its_cause_and_nothing_shows_the_password() {
    let good = Server::shared().url("postgres");
    for (url, cause) in [
        (
            good.replace(PASSWORD, &PASSWORD.repeat(2)),
            "password authentication failed",
        ),
        (Server::shared().url("absent"), "\"absent\" does not exist"),
    ] {
        let error = Postgres::connect(url).unwrap_err();
        assert_eq!(error.kind(), Kind::Configuration);
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!format!("{error:?}").contains(PASSWORD));
    }
    let (builder, database) = (Postgres::builder(&good), Postgres::connect(&good).unwrap());
    let units = UnitFactory::new(database.clone());
    let shown = format!(
        "{:?}",
        (
            builder,
            database.connection(),
            &database,
            units.begin(),
            &units
        )
    );
    assert!(!shown.contains(PASSWORD), "{shown}");
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let builder = Postgres::builder(format!("postgres://app:{PASSWORD}@{address}/shop"));
    let error = builder
        .timeout(Duration::from_millis(100))
        .connect()
        .unwrap_err();
    assert_eq!(error.kind(), Kind::Unavailable);
    assert!(error.to_string().contains(&address.to_string()), "{error}");
    assert!(!format!("{error:?}").contains(PASSWORD));
}

#[test]
fn a_bad_connection_string_is_explained_without_any_part_of_its_password() {
    // Should one get as far as connecting, it reaches only this test's own listener.
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = own.local_addr().unwrap().port();
    for (text, cause) in [
        ("host=HERE port=many password=XYZZY", "`port`"),
        ("host=HERE port=PORT colour=red", "`colour`"),
        ("host=HERE port=PORT password=my XYZZY=1", "unknown option"),
        (
            "host=HERE port=PORT password=my own XYZZY",
            "unexpected character",
        ),
        ("host=HERE port=PORT password='XYZZY", "unterminated"),
        (
            "host=HERE port=PORT dbname= password=XYZZY",
            "runs into the password",
        ),
        (
            "port=PORT user=app;Password=XYZZY",
            "runs into the password",
        ),
        ("Host=HERE;Password=XYZZY", "unknown option"),
        ("port=PORT user=app password=XYZZY", "no host"),
        (
            "postgress://app:XYZZY@HERE:PORT/shop?sslmode=require",
            "unknown option",
        ),
        (
            "postgres://app:XYZZY@HERE:PORT/shop?sslrootcert=ca.pem",
            "`sslrootcert`",
        ),
        ("postgres://app:XYZZY@HERE:PORT/XYZZY@HERE/shop", "%40"),
        ("postgres://HERE:PORT/shop?password=a@HERE:PORT", "%40"),
    ] {
        let text = text
            .replace("HERE", "127.0.0.1")
            .replace("PORT", &port.to_string());
        let error = Postgres::connect(&text).unwrap_err();
        assert_eq!(error.kind(), Kind::Configuration, "{text}");
        assert!(error.to_string().contains(cause), "{text}: {error}");
        assert!(!format!("{error:?}").contains('X'), "{error:?}");
    }
}
