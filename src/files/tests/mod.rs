//! Random changes on the simulated disk, with the journal on the same disk.
//!
//! `HOLDFAST_FILES_STATES` sets how many crash states to try, and `HOLDFAST_SEED` the first
//! scenario. A failure names its scenario.

mod model;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use self::model::{Op, Scenario, World};
use super::name::Own;
use super::{Changes, FileError, FileStep};
use crate::fs::sim::setting;
use crate::fs::sim::{Disk, Fault, Snapshot, SyncSite};
use crate::journal::Journal;
use crate::transaction::{Outcome, Recovery, Step, Transaction};

const MODES: [Recovery; 3] = [Recovery::Continue, Recovery::Undo, Recovery::Restart];

fn states_wanted() -> u64 {
    setting(
        "HOLDFAST_FILES_STATES",
        if cfg!(debug_assertions) {
            4_000
        } else {
            100_000
        },
    )
}

/// A broken promise.
type Verdict = Result<(), String>;

struct Bench {
    disk: Disk,
    root: PathBuf,
    scenario: Scenario,
    /// Whether a later step fails, so that the whole change is undone.
    doomed: bool,
    rng: Rng,
    states: u64,
}

impl Bench {
    fn new(seed: u64) -> Self {
        let (disk, scenario) = (Disk::new(seed), Scenario::random(seed));
        let root = disk.root().join("tree");
        scenario.old.create(&root);
        let (doomed, rng) = (seed % 4 == 3, Rng::with_seed(seed));
        Self {
            disk,
            root,
            scenario,
            doomed,
            rng,
            states: 0,
        }
    }

    fn open(&self) -> Transaction<Changes> {
        let doomed = self.doomed;
        Transaction::builder("change")
            .merge(&super::steps(), FileStep::name, |changes: &mut Changes| {
                changes
            })
            .step(Step::new("later", move |_, _| {
                if doomed { Err("doomed".into()) } else { Ok(()) }
            }))
            .store(Journal::open(self.disk.root().join("state")).unwrap())
            .build()
            .unwrap()
    }

    fn run(&self, transaction: &Transaction<Changes>) -> Outcome {
        transaction.run(self.scenario.changes(&self.root)).outcome()
    }

    /// The tree must be what the outcome says, or without one wholly old or wholly new.
    fn expect(&self, outcome: Option<Outcome>) -> Verdict {
        let (found, Scenario { old, ops, new }) = (World::read(&self.root), &self.scenario);
        match outcome {
            Some(Outcome::Success) if found == *new => Ok(()),
            Some(Outcome::Failed | Outcome::Cancelled) if found == *old => Ok(()),
            None if found == *old || found == *new => Ok(()),
            _ => Err(format!(
                "{outcome:?} after {ops:?}\nfound {found:?}\nold {old:?}\nnew {new:?}"
            )),
        }
    }

    /// Recovers, and gives every moment of that. `told` is an outcome that was already reported.
    fn recover(&mut self, told: Option<Outcome>) -> Result<Vec<Snapshot>, String> {
        let mode = MODES[self.rng.usize(..3)];
        let ((transaction, reports), moments) = self.disk.record(|| {
            let transaction = self.open();
            let reports = transaction.recover(mode).unwrap();
            (transaction, reports)
        });
        drop(transaction);
        self.states += 1;
        let outcome = reports.first().map(|report| report.outcome());
        let explain = |broken| format!("{mode:?} gave {reports:?}: {broken}");
        self.expect(outcome)
            .and_then(|()| self.expect(told.or(outcome)))
            .map_err(explain)?;
        self.disk.lose_power(self.rng.u64(..));
        self.expect(told.or(outcome))
            .map_err(|broken| explain(format!("not durable: {broken}")))?;
        Ok(moments)
    }

    /// While anything is staged or set aside, every changed path must be closed to others.
    fn expect_claimed(&self) -> Verdict {
        let found = World::read(&self.root);
        let mut names = found.0.keys().filter_map(|path| path.file_name());
        let (old, new) = (&self.scenario.old.0, &self.scenario.new.0);
        let changed = old
            .keys()
            .chain(new.keys())
            .find(|path| old.get(*path) != new.get(*path));
        let (true, Some(changed)) = (names.any(|name| Own::of(name) == Some(Own::Slot)), changed)
        else {
            return Ok(());
        };
        let (before, mut probe) = (self.disk.snapshot(), Changes::new());
        probe.copy(self.root.join(changed), self.disk.root().join("probe"));
        let report = super::steps().run(probe);
        self.disk.restore(&before);
        match report
            .errors()
            .first()
            .and_then(|error| error.downcast_ref())
        {
            Some(FileError::Busy { .. }) => Ok(()),
            _ => Err(format!("{changed:?} was not claimed: {report}")),
        }
    }

    /// Crashes at every moment of a run, with and without power loss, and again in recovery.
    fn crash_everywhere(&mut self) -> Verdict {
        let transaction = self.open();
        let (outcome, moments) = self.disk.record(|| self.run(&transaction));
        drop(transaction);
        assert_eq!(
            outcome,
            if self.doomed {
                Outcome::Failed
            } else {
                Outcome::Success
            }
        );
        for (index, moment) in moments.iter().enumerate() {
            let told = (index + 1 == moments.len()).then_some(outcome);
            for power_fails in [false, true] {
                self.disk.restore(moment);
                if power_fails {
                    self.disk.lose_power(self.rng.u64(..));
                }
                self.expect_claimed()?;
                let again = self.recover(told)?;
                self.disk.restore(&again[self.rng.usize(..again.len())]);
                self.disk.lose_power(self.rng.u64(..));
                self.recover(told)?;
            }
        }
        Ok(())
    }

    /// Has each call of a run in turn meet the fault.
    fn fail_everywhere(&mut self, fault: Fault) -> Verdict {
        let start = self.disk.snapshot();
        for call in 0.. {
            self.disk.restore(&start);
            let transaction = self.open();
            self.disk.inject(self.disk.calls() + call, fault);
            let told = Some(self.run(&transaction)).filter(|outcome| *outcome != Outcome::Stuck);
            let (was_past_the_end, end) = (self.disk.clear_faults(), self.disk.snapshot());
            drop(transaction);
            self.disk.restore(&end);
            let at_call = |broken| format!("{fault:?} at call {call}: {broken}");
            if told.is_some() {
                self.expect(told).map_err(at_call)?;
            } else if fault == Fault::Full {
                return Err(at_call(
                    "a full disk must not keep a run from ending".into(),
                ));
            }
            if self.rng.bool() {
                self.disk.lose_power(self.rng.u64(..));
            }
            self.recover(told).map_err(at_call)?;
            if was_past_the_end {
                break;
            }
        }
        Ok(())
    }
}

/// Tries scenario after scenario, until this share of the crash states has been seen.
fn campaign(what: &str, share: u64, try_one: impl Fn(&mut Bench) -> Verdict) {
    let wanted = states_wanted() / share;
    let (first, mut states) = (setting("HOLDFAST_SEED", 0), 0);
    for seed in first.. {
        let mut bench = Bench::new(seed);
        try_one(&mut bench).unwrap_or_else(|broken| panic!("HOLDFAST_SEED={seed}: {broken}"));
        states += bench.states;
        if states >= wanted {
            return println!(
                "files, {what}: {states} crash states in {} scenarios",
                seed - first + 1
            );
        }
    }
}

#[test]
fn any_list_of_changes_does_what_it_would_do_one_at_a_time_or_is_refused_whole() {
    let (transaction, mut refused) = (super::steps(), 0);
    for seed in 0..states_wanted() / 8 {
        let mut bench = Bench::new(seed);
        let Scenario { ops, new, .. } = &mut bench.scenario;
        let mut expected = Outcome::Success;
        let extra = Op::random(&mut bench.rng);
        if seed % 3 == 1 && new.after(&extra).is_none() {
            ops.push(extra);
            (expected, refused) = (Outcome::Failed, refused + 1);
        }
        let report = transaction.run(bench.scenario.changes(&bench.root));
        assert_eq!(
            report.outcome(),
            expected,
            "{seed}: {report}\n{:?}",
            bench.scenario
        );
        bench
            .expect(Some(expected))
            .unwrap_or_else(|broken| panic!("{seed}: {broken}"));
    }
    assert!(refused > 0);
}

#[test]
fn power_loss_at_any_moment_leaves_the_old_tree_or_the_new_one() {
    campaign("power loss", 2, Bench::crash_everywhere);
}

#[test]
fn a_failure_of_any_call_leaves_the_old_tree_or_the_new_one() {
    campaign("failed calls", 4, |bench| {
        bench.fail_everywhere(Fault::Error)
    });
}

#[test]
fn a_disk_that_fills_at_any_call_leaves_the_old_tree_or_the_new_one() {
    campaign("full disk", 4, |bench| bench.fail_everywhere(Fault::Full));
}

#[test]
fn leaving_out_any_one_sync_breaks_a_promise() {
    let mut sites = BTreeSet::<SyncSite>::new();
    for bench in (0..12).map(Bench::new) {
        bench.run(&bench.open());
        sites.extend(bench.disk.sync_sites());
    }
    sites.retain(|site| Path::new(site.file()).parent() == Some("src/files".as_ref()));
    assert_eq!(sites.len(), 10, "{sites:?}");
    let mut sound = BTreeSet::new();
    for site in sites {
        let breaks = |seed, skipped| {
            let mut bench = Bench::new(seed);
            bench.disk.skip_sync(skipped);
            bench.crash_everywhere().is_err()
        };
        let seed = (0..60).find(|seed| breaks(*seed, Some(site)));
        let seed = seed.unwrap_or_else(|| panic!("nothing needs the sync at {site}"));
        println!("files: without the sync at {site}, scenario {seed} fails");
        assert!(!sound.insert(seed) || !breaks(seed, None));
    }
}
