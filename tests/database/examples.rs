//! The examples, run as their users run them.

fn lines_of(name: &str) -> Vec<String> {
    let output = std::process::Command::new(crate::common::example(name))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_repositories_change_together_or_not_at_all() {
    let expected = [
        "receipt sent for order 1",
        "the payment of order 1 is captured",
        "rolled back: order 2 is not open",
        "the payment of order 2 is pending",
    ];
    assert_eq!(lines_of("repositories"), expected);
}

#[test]
fn the_killed_checkout_is_undone_in_both_services() {
    let expected = [
        "order 1: Success",
        "  orders 1, reservations 1, charges 1",
        "order 2: killed after the charge, before the commit",
        "  orders 1, reservations 2, charges 2",
        "recovered order 2: Cancelled",
        "order 3: Success",
        "  orders 2, reservations 2, charges 2",
    ];
    assert_eq!(lines_of("checkout_saga"), expected);
}
