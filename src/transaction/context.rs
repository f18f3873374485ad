//! What a step can see and ask for.

use std::any::Any;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::machine::{Ask, Woken};
use super::run::Run;
use super::{Error, IdempotencyKey, Reporter, RunId};
use crate::{StopToken, clock, text};

/// A step's view of its run.
///
/// What an action asks for is applied when it returns: an error beats a cancel, a cancel beats a
/// move or a suspension, and of those the last wins. An undo, a post or a check cannot steer the
/// run, so their requests are ignored.
pub struct Context<'a, D, I = &'static str> {
    pub(super) run: &'a mut Run,
    pub(super) id: &'a I,
    /// A step's position, or the text of an id that no step has.
    pub(super) find: &'a dyn Fn(&I) -> Result<usize, String>,
    /// Finds this step's data inside the whole run's.
    pub(super) lift: &'a dyn Fn(&mut dyn Any) -> &mut D,
    pub(super) merged: bool,
}

/// Gives a closure the signature of [`Context::lift`], which inference cannot find.
pub(super) fn lift<D, F: Fn(&mut dyn Any) -> &mut D>(closure: F) -> F {
    closure
}

impl<D, I> Context<'_, D, I> {
    /// This step's id.
    pub fn step_id(&self) -> &I {
        self.id
    }

    /// The run's id.
    pub fn run_id(&self) -> &RunId {
        self.run.id()
    }

    /// When the run first started, by the transaction's clock.
    pub fn started_at(&self) -> SystemTime {
        clock::from_micros(self.run.origin.started)
    }

    /// Whether the run was picked up by recovery, so that this code may have run before.
    pub fn is_recovered(&self) -> bool {
        self.run.state().recovered
    }

    /// Whether the run has been cancelled, by a step or from outside.
    pub fn is_cancelled(&self) -> bool {
        self.run.is_cancelled()
    }

    /// Which attempt this is, from 1. A crash is not an attempt.
    pub fn attempt(&self) -> u32 {
        self.run.state().attempts.saturating_add(1)
    }

    /// A key by which another system can recognise a repeat of this step.
    pub fn idempotency_key(&self) -> IdempotencyKey {
        let step = self.run.call.step;
        IdempotencyKey::new(
            self.run.origin.nonce,
            step,
            self.run.state().generation_of(step),
        )
    }

    /// Undoes this step and all before it. Past the point of no return it does nothing.
    pub fn cancel(&mut self) {
        self.run.call.asked = Some(Ok(Ask::Cancel));
    }

    /// Undoes the steps from this one back to `id`, and goes on from `id`.
    pub fn go_back(&mut self, id: I) {
        self.ask((self.find)(&id).map(Ask::Back).map_err(Error::UnknownStep));
    }

    /// Goes on at `id`. The steps in between get no action, undo or post.
    pub fn go_forward(&mut self, id: I) {
        self.ask(
            (self.find)(&id)
                .map(Ask::Forward)
                .map_err(Error::UnknownStep),
        );
    }

    /// Parks the run in its store until [`Transaction::resume`](super::Transaction::resume), which
    /// runs this action again with an [`input`](Self::input).
    ///
    /// The caller gets a stuck report whose status is `Suspended`.
    pub fn suspend(&mut self) {
        self.suspend_for(Duration::MAX);
    }

    /// Like [`suspend`](Self::suspend), but after this long the action runs again with no input,
    /// and sees [`deadline_passed`](Self::deadline_passed).
    pub fn suspend_for(&mut self, wait: Duration) {
        let engine = self.run.engine();
        let until = engine.now().saturating_add(clock::micros(wait));
        self.ask(if engine.plan.can_pause() {
            Ok(Ask::Suspend(until))
        } else {
            Err(Error::CannotSuspend)
        });
    }

    /// The input that ended this step's suspension.
    pub fn input<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        match &self.run.state().woken {
            Some(Woken::Input(input)) => Ok(Some(text::decode(input)?)),
            Some(Woken::Deadline) | None => Ok(None),
        }
    }

    /// Whether this step's suspension ended because its time ran out.
    pub fn deadline_passed(&self) -> bool {
        self.run.state().woken == Some(Woken::Deadline)
    }

    /// A token that is stopped when this code's work is no longer wanted: on a cancel from outside
    /// (for an action), a timeout or a lost claim. Pass it to other threads.
    pub fn stop_token(&self) -> StopToken {
        self.run.stop_token().clone()
    }

    /// An error if the [`stop_token`](Self::stop_token) is stopped or the transaction is shutting
    /// down. Return it with `?`: it counts as neither a failure nor success.
    pub fn stop_if_asked(&self) -> Result<(), Error> {
        if self.run.should_stop() {
            Err(Error::Stopped)
        } else {
            Ok(())
        }
    }

    /// Records the data now, so that after a crash this step starts again from it. Then does as
    /// [`stop_if_asked`](Self::stop_if_asked). It waits for the store on the calling thread.
    pub fn checkpoint(&mut self, data: &D) -> Result<(), Error>
    where
        D: Serialize + DeserializeOwned,
    {
        let (lift, merged) = (self.lift, self.merged);
        self.run.checkpoint(|storage, recorded| {
            let own = text::write(data)?;
            if !merged {
                return Ok(own);
            }
            // The step has borrowed its part, so the rest can be reached only in the record.
            let mut whole = (storage.codec.read)(recorded)?;
            *lift(&mut *whole) = text::decode(&own)?;
            (storage.codec.write)(&*whole)
        })?;
        self.stop_if_asked()
    }

    /// Tells progress listeners that `done` of `total` is done, in any unit.
    pub fn progress(&self, done: u64, total: u64) {
        self.reporter().progress(done, total);
    }

    /// Does as [`progress`](Self::progress), from any thread.
    pub fn reporter(&self) -> Reporter {
        self.run.reporter()
    }

    /// Gives the run something to hold that is not stored, such as a connection. It holds one value
    /// of each type, and drops them before its report. A recovered or resumed run starts with none.
    pub fn set_resource<T: Any + Send>(&mut self, resource: T) {
        self.take_resource::<T>();
        self.run.resources.push(Box::new(resource));
    }

    /// The run's resource of this type.
    pub fn resource<T: Any + Send>(&mut self) -> Option<&mut T> {
        self.run
            .resources
            .iter_mut()
            .find_map(|resource| resource.downcast_mut())
    }

    /// Takes the resource of this type from the run.
    pub fn take_resource<T: Any + Send>(&mut self) -> Option<T> {
        let index = self
            .run
            .resources
            .iter()
            .position(|resource| resource.is::<T>())?;
        self.run
            .resources
            .remove(index)
            .downcast()
            .ok()
            .map(|resource| *resource)
    }

    /// For a trait's default undo: nothing was taken back, so the step keeps its idempotency key.
    pub(crate) fn has_no_undo(&mut self) -> Result<(), crate::BoxError> {
        self.run.call.no_undo = true;
        Ok(())
    }

    /// In an undo: whether the run goes forward again afterwards.
    pub(crate) fn will_resume(&self) -> bool {
        self.run.state().will_resume()
    }

    /// In an undo: whether the action is not known to have finished, so that the data may lack
    /// what it set.
    pub(crate) fn is_partial(&self) -> bool {
        self.run.state().is_partial(self.run.call.step)
    }

    pub(crate) fn has_timeout(&self) -> bool {
        let call = &self.run.call;
        self.run.engine().settings[call.step].timeouts[call.phase.slot()].is_some()
    }

    /// The [location](crate::store::Store::location) of the run's store.
    pub(crate) fn store_location(&self) -> Option<&str> {
        self.run.engine().storage.as_ref()?.shelf.store.location()
    }

    fn ask(&mut self, ask: Result<Ask, Error>) {
        if !matches!(self.run.call.asked, Some(Ok(Ask::Cancel))) {
            self.run.call.asked = Some(ask);
        }
    }
}

impl<D, I: std::fmt::Debug> std::fmt::Debug for Context<'_, D, I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("run_id", self.run_id())
            .field("step_id", self.id)
            .finish_non_exhaustive()
    }
}
