//! The fetcher example, over real sockets.

fn transcript() -> String {
    let output = std::process::Command::new(crate::common::example("fetcher"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_fetcher_falls_back_on_its_cache_until_the_server_heals() {
    let expected = r#"server: Healthy
        tea: fresh {"price":100}
        unicorn: nothing (http status: 404)
        unicorn: nothing (http status: 404)
        server: Slow
        tea: cached {"price":100} (a call through breaker "prices" timed out
        breaker "prices" went from closed to open
        tea: cached {"price":100} (a call through breaker "prices" timed out
        tea: cached {"price":100} (breaker "prices" is open
        server: Failing
        breaker "prices" went from open to half-open
        breaker "prices" went from half-open to open
        tea: cached {"price":100} (http status: 500)
        tea: cached {"price":100} (breaker "prices" is open
        server: Healthy
        breaker "prices" went from open to half-open
        tea: fresh {"price":106}
        breaker "prices" went from half-open to closed
        tea: fresh {"price":107}
        the server saw 8 requests, and was spared 2"#;
    let matches = |said: &str| {
        let mut lines = said.lines().zip(expected.lines());
        said.lines().count() == expected.lines().count()
            && lines.all(|(line, start)| line.trim().starts_with(start.trim()))
    };
    // Its timeouts are in real time, so a stall of the machine can change one transcript.
    let mut said = String::new();
    let matched = (0..3).any(|_| {
        said = transcript();
        matches(&said)
    });
    assert!(matched, "{said}");
}
