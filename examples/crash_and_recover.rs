//! Crashes halfway through a transaction, and recovers it, printing each call.
//!
//! `cargo run --example crash_and_recover [continue|restart|undo]`

use std::path::Path;
use std::process::Command;

use holdfast::transaction::Context;
use holdfast::{BoxError, Journal, Recovery, Step, Transaction};

/// The data is the list of what has been booked.
fn trip(state: &Path, crash_in: &'static str) -> Result<Transaction<Vec<String>>, BoxError> {
    let book = move |booked: &mut Vec<String>, cx: &mut Context<Vec<String>>| {
        println!("  book {} (so far: {booked:?})", cx.step_id());
        if *cx.step_id() == crash_in {
            std::process::abort();
        }
        booked.push(cx.step_id().to_string());
        Ok(())
    };
    let steps = ["flight", "hotel", "car"].map(|id| {
        Step::new(id, book)
            .undo(move |booked, _cx| {
                println!("  cancel {id}");
                booked.retain(|item| item != id);
                Ok(())
            })
            .post(move |_booked, _cx| {
                println!("  confirm {id}");
                Ok(())
            })
    });
    Ok(Transaction::builder("trip")
        .steps(steps)
        .store(Journal::open(state)?)
        .build()?)
}

fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mode = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["continue"] => Recovery::Continue,
        ["restart"] => Recovery::Restart,
        ["undo"] => Recovery::Undo,
        ["--crash", state] => {
            return Ok(trip(state.as_ref(), "hotel")?
                .run(Vec::new())
                .into_result()
                .map(drop)?);
        }
        _ => return Err("usage: crash_and_recover [continue|restart|undo]".into()),
    };
    let state = tempfile::tempdir()?;

    println!("A first process starts the run:");
    let status = Command::new(std::env::current_exe()?)
        .arg("--crash")
        .arg(state.path())
        .status()?;
    println!("It died ({status}). A second recovers in mode {mode:?}:");
    for report in trip(state.path(), "")?.recover(mode)? {
        println!("{report}");
    }
    Ok(())
}
