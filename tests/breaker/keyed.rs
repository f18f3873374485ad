//! One breaker for each key.

use holdfast::Breaker;
use holdfast::BreakerState::{Closed, Open};
use holdfast::breaker::KeyedBreakers;
use holdfast::testing::ManualClock;

use crate::{RESET, fail, succeed};

fn hosts(capacity: usize) -> (KeyedBreakers, ManualClock) {
    let clock = ManualClock::new();
    let builder = Breaker::builder("hosts").clock(clock.clone());
    (builder.build_keyed(capacity).unwrap(), clock)
}

fn keys(hosts: &KeyedBreakers) -> Vec<String> {
    hosts.all().into_iter().map(|(key, _)| key).collect()
}

#[test]
fn each_key_has_a_circuit_of_its_own() {
    let (hosts, _) = hosts(10);
    for key in ["a", "b", "a"] {
        fail(&hosts.get(key)).unwrap_err();
    }
    assert_eq!(
        (hosts.get("a").state(), hosts.get("b").state()),
        (Open, Closed)
    );
    assert_eq!(hosts.get("a").name(), "hosts/a");
}

#[test]
fn the_key_used_longest_ago_is_forgotten_first() {
    let (hosts, _) = hosts(3);
    for key in ["a", "b", "c", "a", "d"] {
        hosts.get(key);
    }
    assert_eq!(keys(&hosts), ["a", "c", "d"]);
}

#[test]
fn a_flood_of_keys_stays_within_the_capacity_and_spares_what_is_open_or_in_use() {
    let (hosts, clock) = hosts(100);
    let flood = || (0..10_000).for_each(|key| drop(succeed(&hosts.get(&key.to_string()))));
    let kept = || ["open", "in use"].map(|key| keys(&hosts).iter().any(|kept| kept == key));
    hosts.get("open").force(Open);
    let permit = hosts.get("in use").permit().unwrap();
    flood();
    assert!(hosts.all().len() <= 100);
    assert_eq!(kept(), [true, true]);

    permit.success();
    clock.advance(RESET);
    flood();
    assert_eq!(kept(), [false, false]);
}

#[test]
fn the_capacity_holds_even_when_every_circuit_is_open() {
    let (hosts, _) = hosts(1);
    ["a", "b", "c"]
        .into_iter()
        .for_each(|key| hosts.get(key).hold_open());
    assert_eq!(keys(&hosts), ["c"]);
}
