//! Standing between a transaction and its steps' code, for the crash kit.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use super::{Builder, Check, Context, Phase, Transaction};
use crate::BoxError;

/// Where a call is made.
pub(crate) struct Site<'a> {
    pub step: &'a str,
    pub phase: Phase,
    /// The engine takes an error from here to mean that nothing irreversible happened.
    pub trusts_errors: bool,
    pub is_retried: bool,
}

impl<D: Send + 'static, I: PartialEq + Debug + Send + Sync + 'static> Transaction<D, I> {
    /// This definition with `around` making every call, and nothing that waits: no backoff and no
    /// breaker.
    pub(crate) fn intercept<F>(&self, around: F) -> Builder<D, I>
    where
        F: Fn(Site, &mut dyn FnMut() -> Result<Check, BoxError>) -> Result<Check, BoxError>
            + Send
            + Sync
            + 'static,
    {
        let (mut builder, around) = (self.to_builder(), Arc::new(around));
        for ((step, id), traits) in builder
            .steps
            .iter_mut()
            .zip(&*self.engine.ids)
            .zip(&self.engine.plan.steps)
        {
            let trusts_errors = traits.no_return && !traits.has_check;
            *step = step.wrap(step.id.clone(), |phase, body| {
                let is_retried = traits.retry[phase.slot()].allows(1);
                let (around, id) = (around.clone(), id.clone());
                Arc::new(move |data: &mut D, cx: &mut Context<D, I>| {
                    around(
                        Site {
                            step: &id,
                            phase,
                            trusts_errors,
                            is_retried,
                        },
                        &mut || body(data, cx),
                    )
                })
            });
            step.settings.breaker = None;
            step.settings.traits.retry = traits.retry.map(|retry| retry.fixed(Duration::ZERO));
        }
        builder
    }
}
