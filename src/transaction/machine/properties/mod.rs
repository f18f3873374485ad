//! Seeded property tests of the machine. `CASES=n` runs more than CI does.

mod invariants;
mod model;

use std::time::Duration;

use fastrand::Rng;

use super::{Plan, State, Traits};
use crate::{Recovery, Retry, text};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("CASES").map_or(5_000, |cases| cases.parse().unwrap())
}

fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

fn any_mode(rng: &mut Rng) -> Recovery {
    [Recovery::Continue, Recovery::Restart, Recovery::Undo][rng.usize(..3)]
}

/// Up to seven steps with random flags, and no groups or checks.
fn any_plan(rng: &mut Rng) -> Plan {
    let count = rng.usize(..8);
    let step = |index| {
        let no_return = one_in(rng, 12);
        Traits {
            has_undo: !one_in(rng, 5),
            has_post: rng.bool(),
            has_check: false,
            undo_on_recover: !no_return && one_in(rng, 3),
            not_run_on_recovered: one_in(rng, 8),
            no_return,
            group: index..index + 1,
            retry: [(); 3].map(|()| Retry::times(rng.u32(..2)).fixed(Duration::ZERO)),
        }
    };
    let steps = (0..count).map(step).collect();
    Plan {
        steps,
        durable: true,
        most_deaths: rng.u32(1..4),
        most_moves: 3,
        undo_unless_committed: false,
    }
}

/// The state as the next process would read it.
fn through_store(state: &State, plan: &Plan) -> State {
    let read: State = text::decode(&text::own(state)).unwrap();
    assert_eq!(read, *state);
    assert!(
        read.reach().is_some_and(|reach| reach <= plan.steps.len()),
        "{state:?}"
    );
    read
}
