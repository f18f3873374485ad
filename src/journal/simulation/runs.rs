//! Real runs: each ends wholly done or wholly undone, and as it was reported.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{FAULTS, disk, explore, open, tiny};
use crate::fs::sim::{Disk, Snapshot};
use crate::journal::Journal;
use crate::store::Store;
use crate::transaction::{Outcome, Recovery, Step, Transaction};

const RUNS: u8 = 3;
const STEPS: u8 = 3;
const MODES: [Recovery; 3] = [Recovery::Continue, Recovery::Restart, Recovery::Undo];

/// A run's number, and the step at which it fails, if it has such a step.
type Data = (u8, u8);

/// What happens outside the journal. No crash takes it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deed {
    Did(u8),
    Undid(u8),
    Posted,
    Succeeded,
    Failed,
}

/// Each deed with its run, and with the number of disk calls made before it.
type History = Vec<(u64, u8, Deed)>;

struct World {
    disk: Disk,
    history: Mutex<History>,
}

impl World {
    fn note(&self, run: u8, deed: Deed) {
        self.history.lock().push((self.disk.calls(), run, deed));
    }

    fn transaction(self: &Arc<Self>, journal: Journal, grouped: bool) -> Transaction<Data, u8> {
        let step = |step| {
            let [acts, undoes, posts] = [(); 3].map(|()| self.clone());
            let action = Step::new(step, move |&mut (run, fails_at): &mut Data, _| {
                acts.note(run, Deed::Did(step));
                if step == fails_at {
                    Err("no".into())
                } else {
                    Ok(())
                }
            });
            let undoable = action.undo(move |&mut (run, _), _| {
                undoes.note(run, Deed::Undid(step));
                Ok(())
            });
            undoable.post(move |&mut (run, _), _| {
                posts.note(run, Deed::Posted);
                Ok(())
            })
        };
        let builder = Transaction::builder("t").store(journal);
        let builder = match grouped {
            true => builder.step(step(0)).group((1..STEPS).map(step)),
            false => builder.steps((0..STEPS).map(step)),
        };
        builder.build().unwrap()
    }

    /// One process: it recovers, starts `runs`, and closes. Says whether it left the journal empty.
    fn process(self: &Arc<Self>, grouped: bool, mode: Recovery, runs: &[Data]) -> bool {
        let Ok(journal) = open(&self.disk, tiny()) else {
            return false;
        };
        let transaction = self.transaction(journal.clone(), grouped);
        let recovered = transaction.recover(mode).unwrap_or_default();
        let started = runs.iter().map(|&data| transaction.run(data));
        for report in recovered.into_iter().chain(started) {
            match (report.outcome(), report.data()) {
                (Outcome::Success, Some(data)) => self.note(data.0, Deed::Succeeded),
                (Outcome::Failed | Outcome::Cancelled, Some(data)) => {
                    self.note(data.0, Deed::Failed)
                }
                _ => {}
            }
        }
        journal.spaces().unwrap().is_empty()
    }

    /// Every way to die during `work`: the disk, and the deeds done by then.
    fn deaths(&self, work: impl FnOnce()) -> Vec<(Snapshot, History)> {
        let earlier = self.history.lock().len();
        let ((), moments) = self.disk.record(work);
        let history = self.history.lock();
        let next_changes = moments.iter().skip(1).map(|next| next.calls);
        let mut deaths = Vec::new();
        for (moment, next) in moments.iter().zip(next_changes.chain([u64::MAX])) {
            let before = |calls| earlier + history[earlier..].partition_point(|d| d.0 < calls);
            for done in before(moment.calls)..=before(next) {
                deaths.push((moment.clone(), history[..done].to_vec()));
            }
        }
        deaths
    }

    fn go_back_to(&self, (moment, history): &(Snapshot, History)) {
        self.disk.restore(moment);
        self.history.lock().clone_from(history);
    }

    fn is_whole(&self, run: u8) -> bool {
        let mut stands = BTreeSet::new();
        for &(_, _, deed) in self.history.lock().iter().filter(|deed| deed.1 == run) {
            match deed {
                Deed::Undid(step) => stands.remove(&Deed::Did(step)),
                deed => stands.insert(deed),
            };
        }
        let done = (0..STEPS).map(Deed::Did).chain([Deed::Posted]).collect();
        stands.iter().all(|deed| *deed == Deed::Failed)
            || (stands.is_superset(&done) && !stands.contains(&Deed::Failed))
    }
}

/// A process meets a fault and dies at each moment in turn. The next dies too, while recovering.
fn two_generations(disk: Disk, seed: u64) -> Result<u64, String> {
    let history = Mutex::default();
    let (world, mut rng) = (Arc::new(World { disk, history }), Rng::with_seed(seed));
    let (grouped, mut states) = (rng.bool(), 0);
    let mut runs: Vec<Data> = (0..RUNS).map(|run| (run, rng.u8(..2 * STEPS))).collect();
    for _ in 0..2 {
        if rng.bool() {
            let call = world.disk.calls() + rng.u64(..70);
            world.disk.inject(call, FAULTS[rng.usize(..2)]);
        }
        let (mode, runs) = (MODES[rng.usize(..3)], std::mem::take(&mut runs));
        let deaths = world.deaths(|| _ = world.process(grouped, mode, &runs));
        for death in &deaths {
            world.go_back_to(death);
            world.disk.lose_power(rng.u64(..));
            let emptied = world.process(grouped, MODES[rng.usize(..3)], &[]);
            if !emptied || !(0..RUNS).all(|run| world.is_whole(run)) {
                return Err(format!("emptied: {emptied}, {:?}", world.history.lock()));
            }
            states += 1;
        }
        world.go_back_to(&deaths[rng.usize(..deaths.len())]);
        if rng.bool() {
            world.disk.lose_power(rng.u64(..));
        }
    }
    Ok(states)
}

#[test]
fn every_run_ends_wholly_done_or_wholly_undone() {
    explore("real runs", 10, |seed| two_generations(disk(seed), seed));
}
