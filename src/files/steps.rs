//! A change as the steps of a transaction.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::changes::{Changes, Request};
use super::claim::Claim;
use super::compare::keep_what_is_equal;
use super::crew::Watch;
use super::error::{FileError, Result};
use super::locate::locate;
use super::name::ChangeId;
use super::plan::{self, OWNER, Plan};
use super::swap::Swap;
use super::tree::Tree;
use super::{stage, tidy};
use crate::transaction::{self, Builder, Context, Step, Transaction};
use crate::{BoxError, Retry, StopToken};

/// The steps of a change, in order. Nothing at the changed paths moves before `SetAside`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FileStep {
    /// Finds the real paths.
    Locate,
    /// Claims them, and works out what differs. Its progress counts the bytes compared.
    Plan,
    /// Writes and syncs all that is new. Its progress counts the bytes written.
    Stage,
    /// Sets aside all that is replaced, removed or renamed.
    SetAside,
    /// Puts the new entries in place. Its post deletes the old ones and gives up the claim.
    PutIn,
}

impl FileStep {
    /// A name such as `"files: stage"`, for merging into a transaction whose ids are strings.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Locate => "files: locate",
            Self::Plan => "files: plan",
            Self::Stage => "files: stage",
            Self::SetAside => "files: set aside",
            Self::PutIn => "files: put in",
        }
    }
}

/// A transaction that makes [`Changes`]. Give it a store, or nothing can clean up after a crash.
///
/// See the [module](super) for an example.
pub fn transaction(name: &str) -> Builder<Changes, FileStep> {
    let at_once = Retry::times(2).fixed(Duration::ZERO);
    Transaction::builder(name)
        .step(Step::new(FileStep::Locate, |changes: &mut Changes, _| {
            Ok(changes.locate()?)
        }))
        .step(Step::new(FileStep::Plan, make_plan).undo(|changes, _| Ok(changes.claim.release()?)))
        .step(Step::new(FileStep::Stage, stage).undo(|changes, _| Ok(changes.unstage()?)))
        .step(
            Step::new(FileStep::SetAside, |changes: &mut Changes, _| {
                Ok(changes.swap().set_aside()?)
            })
            .undo(|changes, _| Ok(changes.swap().put_back()?)),
        )
        .step(
            Step::new(FileStep::PutIn, |changes: &mut Changes, _| {
                Ok(changes.put_in()?)
            })
            .undo(|changes, _| Ok(changes.swap().withdraw()?))
            .post(|changes, _| Ok(changes.finish()?))
            .retry_post(at_once),
        )
}

/// The steps of [`transaction()`], to merge into another.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let config = folder.path().join("app.conf");
/// use holdfast::files::{self, Changes, FileStep};
/// use holdfast::{Outcome, Step, Transaction};
///
/// struct Upgrade {
///     files: Changes,
/// }
///
/// let upgrade = Transaction::builder("upgrade")
///     .merge(&files::steps(), FileStep::name, |upgrade: &mut Upgrade| &mut upgrade.files)
///     .step(Step::new("restart", |_, _| Err("the service does not start".into())))
///     .build()?;
///
/// let mut files = Changes::new();
/// files.write(&config, "port = 80");
/// assert_eq!(upgrade.run(Upgrade { files }).outcome(), Outcome::Failed);
/// assert!(!config.exists());
/// # Ok::<(), holdfast::BoxError>(())
/// ```
pub fn steps() -> Transaction<Changes, FileStep> {
    transaction("files")
        .build()
        .expect("the name and the ids are good")
}

type Cx<'a> = Context<'a, Changes, FileStep>;
type StepResult<T> = std::result::Result<T, BoxError>;

fn watched(cx: &mut Cx, work: impl FnOnce(&mut Watch) -> Result<()>) -> StepResult<()> {
    let stop = StopToken::new();
    stop.follow(&cx.stop_token());
    let progress = &mut |done, total| {
        cx.progress(done, total);
        // A shutdown does not show on the step's token.
        if cx.stop_if_asked().is_err() {
            stop.stop();
        }
    };
    match work(&mut Watch {
        stop: &stop,
        progress,
    }) {
        Err(FileError::Stopped) => Err(transaction::Error::Stopped.into()),
        other => Ok(other?),
    }
}

/// Claims the paths. Until then, others were free to alter where they lead, so it looks again.
fn claim(changes: &mut Changes, cx: &mut Cx) -> StepResult<Vec<Request>> {
    const MOST_TRIES: usize = 5;
    for _ in 0..MOST_TRIES {
        changes.claim.acquire()?;
        let (requests, scope) = locate(&changes.requests)?;
        if scope == changes.claim.scope {
            return Ok(requests);
        }
        changes.claim.release()?;
        changes.claim.scope = scope;
        cx.checkpoint(changes)?;
    }
    let path = changes.requests[0].0.to_path_buf();
    Err(FileError::Changed { path }.into())
}

fn make_plan(changes: &mut Changes, cx: &mut Cx) -> StepResult<()> {
    let mut tree = Tree::default();
    for request in claim(changes, cx)? {
        tree.apply(request)?;
    }
    watched(cx, |watch| keep_what_is_equal(&mut tree, watch))?;
    let (plan, recipe) = plan::make(tree, &changes.claim.id)?;
    (changes.plan, changes.recipe) = (plan, Some(recipe));
    Ok(())
}

fn stage(changes: &mut Changes, cx: &mut Cx) -> StepResult<()> {
    // The recipe does not outlast an attempt, so another attempt starts from the sources.
    if changes.recipe.is_none() {
        changes.unstage()?;
        let recorded = changes.plan.clone();
        make_plan(changes, cx)?;
        // A checkpoint forgives deaths, so a needless one could let a crash repeat for ever.
        if changes.plan != recorded {
            cx.checkpoint(changes)?;
        }
    }
    let recipe = changes.recipe.take().unwrap_or_default();
    watched(cx, |watch| stage::stage(&changes.plan, recipe, watch))
}

impl Changes {
    fn locate(&mut self) -> Result<()> {
        let (id, (_, scope)) = (ChangeId::new(), locate(&self.requests)?);
        (self.claim, self.plan) = (Claim { id, scope }, Plan::default());
        Ok(())
    }

    fn swap(&self) -> Swap<'_> {
        Swap {
            plan: &self.plan,
            claim: &self.claim,
        }
    }

    fn unstage(&self) -> Result<()> {
        let before = self
            .plan
            .modes
            .iter()
            .filter_map(|folder| folder.before.as_ref());
        tidy::tidy(&self.plan, &self.claim.id, before)
    }

    fn put_in(&self) -> Result<()> {
        self.swap().put_in()?;
        // Folders stay open to their owner while an undo or the tidying may have to work in them.
        let mut after = self.plan.modes.iter().map(|folder| &folder.after);
        after.try_for_each(|(path, mode)| tidy::set_mode(path, mode | OWNER))
    }

    fn finish(&self) -> Result<()> {
        // A post may run again, and by then the folders may belong to a later change. Its slots
        // have other names.
        let claimed = self.claim.missing_marker()?.is_none();
        let after = self.plan.modes.iter().map(|folder| &folder.after);
        tidy::tidy(&self.plan, &self.claim.id, after.filter(|_| claimed))?;
        self.claim.release()
    }
}
