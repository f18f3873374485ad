//! Events for a progress bar.

use std::sync::Arc;
use std::time::Duration;

use super::{Phase, RunId};

pub(super) type Listener = Arc<dyn Fn(Progress) + Send + Sync>;

/// Something that has just happened in a step.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Progress {
    /// The run.
    pub run_id: RunId,
    /// The step's id, as text.
    pub step: Arc<str>,
    /// The step's position, from 0.
    pub index: usize,
    /// The number of steps in the transaction.
    pub steps: usize,
    /// The part of the step.
    pub phase: Phase,
    /// What happened.
    pub stage: Stage,
}

/// What a [`Progress`] event tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// An attempt starts.
    Started,
    /// The step called [`Context::progress`](super::Context::progress).
    Advanced {
        /// The work done, in the step's own unit.
        done: u64,
        /// All the work, in that unit.
        total: u64,
    },
    /// The attempt succeeded.
    Finished,
    /// The attempt failed or was stopped.
    Failed,
    /// Another attempt follows after this long.
    Retrying(Duration),
}

impl Progress {
    /// How much of the run stands, from 0 to 1, with every step weighing the same. It falls while
    /// steps are undone.
    pub fn fraction(&self) -> f64 {
        let part = match self.stage {
            Stage::Advanced { done, total } => (done as f64 / total.max(1) as f64).min(1.0),
            Stage::Finished => 1.0,
            Stage::Started | Stage::Failed | Stage::Retrying(_) => 0.0,
        };
        match self.phase {
            Phase::Post => 1.0,
            Phase::Undo => (self.index as f64 + 1.0 - part) / self.steps as f64,
            Phase::Action => (self.index as f64 + part) / self.steps as f64,
            Phase::Check | Phase::Record => self.index as f64 / self.steps as f64,
        }
    }
}

/// Reports a step's progress from any thread. See [`Context::reporter`](super::Context::reporter).
#[derive(Clone)]
pub struct Reporter {
    pub(super) event: Progress,
    pub(super) listeners: [Option<Listener>; 2],
}

impl Reporter {
    /// Tells the listeners that `done` of `total` is done.
    pub fn progress(&self, done: u64, total: u64) {
        self.tell(Stage::Advanced { done, total });
    }

    pub(super) fn tell(&self, stage: Stage) {
        for listener in self.listeners.iter().flatten() {
            // A broken progress bar is no reason to fail the work. The panic hook has reported it.
            let _ = crate::error::catch(|| {
                listener(Progress {
                    stage,
                    ..self.event.clone()
                })
            });
        }
    }
}

impl std::fmt::Debug for Reporter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reporter")
            .field("step", &self.event.step)
            .finish_non_exhaustive()
    }
}
