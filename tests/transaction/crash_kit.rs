//! The crash kit, on steps that are right and steps that are subtly wrong.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use holdfast::testing::CrashKit;
use holdfast::transaction::Check;
use holdfast::{Outcome, Recovery, Report, Step, Transaction};

/// Charges, by receipt.
type Bank = Arc<Mutex<BTreeMap<String, u32>>>;
type Receipt = Option<String>;

/// A checkout around the given charge, whose check wants one charge after a success and else none.
fn kit(charge: fn(Bank) -> Step<Receipt>) -> CrashKit<'static, Receipt> {
    CrashKit::new(move || {
        let bank = Bank::default();
        let idle = |id| {
            Step::new(id, |_, _| Ok(()))
                .undo(|_, _| Ok(()))
                .post(|_, _| Ok(()))
        };
        let checkout = Transaction::builder("checkout").steps([
            idle("reserve"),
            charge(bank.clone()),
            idle("ship"),
        ]);
        let check = move |report: &Report<Receipt>| {
            let charged: u32 = bank.lock().unwrap().values().sum();
            assert_eq!(
                charged,
                if report.outcome() == Outcome::Success {
                    30
                } else {
                    0
                }
            );
        };
        (checkout.build().unwrap(), None, check)
    })
}

fn charge_by_key(bank: Bank) -> Step<Receipt> {
    let refunds = bank.clone();
    let charge = Step::new("charge", move |receipt: &mut Receipt, cx| {
        bank.lock()
            .unwrap()
            .insert(receipt.insert(cx.idempotency_key().to_string()).clone(), 30);
        Ok(())
    });
    charge.undo(move |_, cx| {
        refunds
            .lock()
            .unwrap()
            .remove(&cx.idempotency_key().to_string());
        Ok(())
    })
}

#[test]
fn right_steps_pass_every_scenario() {
    let scenarios = kit(charge_by_key).run();
    assert!(scenarios > 400, "{scenarios}");
    assert!(kit(charge_by_key).only_mode(Recovery::Undo).run() < scenarios / 2);
}

#[test]
fn a_step_that_is_not_idempotent_is_caught_and_the_failure_can_be_replayed() {
    fn charge_again(bank: Bank) -> Step<Receipt> {
        let refunds = bank.clone();
        let charge = Step::new("charge", move |_: &mut Receipt, cx| {
            *bank
                .lock()
                .unwrap()
                .entry(cx.idempotency_key().to_string())
                .or_default() += 30;
            Ok(())
        });
        charge.undo(move |_, _| {
            refunds.lock().unwrap().clear();
            Ok(())
        })
    }
    let failure = kit(charge_again).try_run().unwrap_err();
    assert_eq!(failure.point, r#"a crash after the action of "charge""#);
    assert_eq!(failure.replay, "Continue crash@3");
    assert_eq!(
        failure.trace[..5],
        [
            r#"the action of "reserve""#,
            r#"the action of "charge""#,
            r#"-- a crash after the action of "charge""#,
            "-- recovery in mode Continue",
            r#"the action of "charge""#,
        ]
    );
    assert!(failure.problem.contains("left: 60"), "{failure}");
    assert_eq!(
        kit(charge_again)
            .replay(&failure.replay)
            .try_run()
            .unwrap_err()
            .to_string(),
        failure.to_string()
    );
    assert_eq!(kit(charge_by_key).replay(&failure.replay).run(), 1);
    assert!(
        kit(charge_by_key)
            .replay("Continue crash@x")
            .try_run()
            .is_err()
    );
}

#[test]
fn an_undo_that_assumes_its_step_finished_is_caught() {
    fn refund_by_receipt(bank: Bank) -> Step<Receipt> {
        charge_by_key(bank.clone()).undo(move |receipt, _| {
            bank.lock()
                .unwrap()
                .remove(receipt.as_ref().ok_or("no receipt")?);
            Ok(())
        })
    }
    let failure = kit(refund_by_receipt).try_run().unwrap_err();
    assert_eq!(failure.point, r#"a crash before the action of "charge""#);
    assert!(
        failure
            .problem
            .ends_with(r#"the undo of step "charge" failed: no receipt"#),
        "{failure}"
    );
}

#[test]
fn a_fault_that_takes_a_second_crash_to_show_is_caught() {
    fn wrong_the_third_time(bank: Bank) -> Step<Receipt> {
        let (undos, keep) = (Mutex::new(0), bank.clone());
        charge_by_key(bank).undo(move |_, _| {
            let mut undos = undos.lock().unwrap();
            *undos += 1;
            *keep.lock().unwrap() = if *undos == 3 {
                [("fee".into(), 1)].into()
            } else {
                BTreeMap::new()
            };
            Ok(())
        })
    }
    let failure = kit(wrong_the_third_time).try_run().unwrap_err();
    assert_eq!(
        failure
            .point
            .matches(r#"a crash after the undo of "charge""#)
            .count(),
        2,
        "{failure}"
    );
}

#[test]
fn points_of_no_return_and_suspensions_are_played_through() {
    kit(|bank| charge_by_key(bank).point_of_no_return().undo(|_, _| Ok(()))).run();
    kit(|bank| {
        let books = bank.clone();
        let charged = move |_: &mut Receipt, _: &mut holdfast::transaction::Context<Receipt>| {
            Ok(if books.lock().unwrap().is_empty() {
                Check::NotDone
            } else {
                Check::Done
            })
        };
        charge_by_key(bank)
            .point_of_no_return()
            .undo(|_, _| Ok(()))
            .check(charged)
    })
    .run();

    fn ask_first(bank: Bank) -> Step<Receipt> {
        let refunds = bank.clone();
        let ask = Step::new("ask", move |_, cx| {
            match cx.input()? {
                Some(amount) => drop(bank.lock().unwrap().insert("agreed".into(), amount)),
                None => cx.suspend(),
            }
            Ok(())
        });
        ask.undo(move |_, _| {
            refunds.lock().unwrap().clear();
            Ok(())
        })
    }
    assert!(
        kit(ask_first)
            .try_run()
            .unwrap_err()
            .problem
            .contains("when_suspended")
    );
    kit(ask_first)
        .when_suspended(|tx, parked| tx.resume(parked.run_id(), 30))
        .run();
}

#[test]
fn a_step_that_is_wrong_only_when_it_is_retried_is_caught() {
    let kit = CrashKit::new(|| {
        let tax = Step::new("tax", |sum: &mut u32, _| {
            *sum += 20;
            Ok(())
        });
        let tx = Transaction::builder("bill")
            .step(tax.retry(holdfast::Retry::times(1)))
            .build()
            .unwrap();
        (tx, 100, |report: &Report<u32>| {
            assert!(report.data() <= Some(&120))
        })
    });
    assert_eq!(kit.try_run().unwrap_err().replay, "Continue transient@1");
}
