//! The names that the library fixes, used as a newcomer would.

use std::io;

fn reserve(_order: u64) -> io::Result<()> {
    Ok(())
}

fn charge(order: u64, key: &str) -> io::Result<String> {
    Ok(format!(
        "{order} paid under a key of {} characters",
        key.len()
    ))
}

fn refund(_key: &str) -> io::Result<()> {
    Ok(())
}

#[test]
fn closures_infer_their_types_and_the_four_outcomes_are_all_there_are()
-> Result<(), holdfast::BoxError> {
    use holdfast::{Journal, Outcome, Recovery, Step, Transaction};

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Order {
        id: u64,
        receipt: Option<String>,
    }
    fn shared<T: Clone + Send + Sync>(value: T) -> T {
        value
    }

    let folder = tempfile::tempdir()?;
    let journal = shared(Journal::open(folder.path())?);
    let hold = Step::new("reserve", |order: &mut Order, _cx| Ok(reserve(order.id)?));
    let pay = Step::new("charge", |order: &mut Order, cx| {
        order.receipt = Some(charge(order.id, &cx.idempotency_key().to_string())?);
        Ok(())
    });
    let pay = pay
        .undo(|_order, cx| Ok(refund(&cx.idempotency_key().to_string())?))
        .post(|order, _cx| Ok(reserve(order.id)?));
    let checkout = shared(
        Transaction::builder("checkout")
            .step(hold)
            .step(pay)
            .store(journal.clone())
            .build()?,
    );

    assert!(checkout.recover(Recovery::Continue)?.is_empty());
    let report = checkout.run(Order {
        id: 7,
        receipt: None,
    });
    match report.outcome() {
        Outcome::Success => {}
        Outcome::Cancelled | Outcome::Failed | Outcome::Stuck => panic!("{report}"),
    }
    assert_eq!(
        report.into_result()?.receipt.unwrap(),
        "7 paid under a key of 36 characters"
    );
    Ok(())
}
