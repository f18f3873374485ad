//! The outbox example, against a server on loopback.

use std::process::{Command, Stdio};

use crate::common::{PATIENCE, example};

#[test]
fn the_outbox_refuses_a_mistyped_address_before_it_touches_a_message() {
    let folder = tempfile::tempdir().unwrap();
    for url in ["127.0.0.1:1", "http://127.0.0.1:1/a b"] {
        let mut outbox = Command::new(example("outbox"));
        let output = outbox.arg(folder.path()).args([url, "hello"]).output();
        assert_eq!(output.unwrap().status.code(), Some(2));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_outbox_delivers_every_message_in_order_through_an_outage_and_kills() {
    let (folder, server) = (
        tempfile::tempdir().unwrap(),
        tiny_http::Server::http("127.0.0.1:0"),
    );
    let server = server.unwrap();
    let start = |messages: &[&str]| {
        let mut command = Command::new(example("outbox"));
        command
            .arg(folder.path())
            .arg(format!("http://{}/", server.server_addr()));
        command.args(messages).env("NO_PROXY", "127.0.0.1");
        command.stdout(Stdio::piped()).spawn().unwrap()
    };
    let receive = || {
        let mut request = server.recv_timeout(PATIENCE).unwrap().expect("a request");
        let text = std::io::read_to_string(request.as_reader()).unwrap();
        let key = request
            .headers()
            .iter()
            .find(|it| it.field.equiv("Idempotency-Key"));
        (text, key.unwrap().value.to_string(), request)
    };
    let answer = |expected: &str, status: u16| {
        let (text, key, request) = receive();
        assert_eq!(text, expected);
        request.respond(tiny_http::Response::empty(status)).unwrap();
        key
    };

    // More failures than the job has attempts, and then a kill in the middle of a request.
    let mut first = start(&["one", "bad", "two"]);
    (0..5).for_each(|_| drop(answer("one", 503)));
    let (_, key, _unanswered) = receive();
    first.kill().and_then(|()| first.wait()).unwrap();

    let second = start(&["three"]);
    assert_eq!(answer("one", 200), key);
    for (text, status) in [("bad", 422), ("two", 200), ("three", 200)] {
        answer(text, status);
    }
    let output = second.wait_with_output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && printed.contains("kept \"bad\""),
        "{printed}"
    );
    assert_eq!(printed.matches("delivered").count(), 3);
}
