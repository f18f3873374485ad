//! Which errors are the dependency's failure.

use std::any::Any;
use std::error::Error;
use std::sync::Arc;

use crate::BoxError;
use crate::error::{Marked, catch, chain};

/// What the outcome of a call says about the dependency.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CountAs {
    /// It works, even if its answer was an error such as "not found".
    Success,
    /// It does not work.
    Failure,
    /// Nothing either way: no count changes.
    Nothing,
}

/// An error, in whichever forms it can be had.
#[derive(Clone, Copy)]
struct Seen<'a> {
    value: Option<&'a dyn Any>,
    error: Option<&'a (dyn Error + 'static)>,
}

type Rule = Arc<dyn Fn(Seen<'_>) -> Option<CountAs> + Send + Sync>;

/// The first rule for an error's type decides. An error with no rule is a failure.
#[derive(Clone, Default)]
pub(super) struct Classifier(Vec<Rule>);

impl Classifier {
    pub fn add_for_error<E: Error + 'static>(
        &mut self,
        rule: impl Fn(&E) -> CountAs + Send + Sync + 'static,
    ) {
        self.0.push(Arc::new(move |seen| {
            let direct = seen.value.and_then(<dyn Any>::downcast_ref);
            let boxed = || chain(seen.error?).find_map(|error| unmarked(error).downcast_ref());
            direct.or_else(boxed).map(&rule)
        }));
    }

    pub fn add_for_value<E: 'static>(
        &mut self,
        rule: impl Fn(&E) -> CountAs + Send + Sync + 'static,
    ) {
        self.0
            .push(Arc::new(move |seen| seen.value?.downcast_ref().map(&rule)));
    }

    #[inline]
    pub fn result<T, E: 'static>(&self, result: &Result<T, E>) -> CountAs {
        match result {
            Ok(_) => CountAs::Success,
            Err(error) => self.value(error),
        }
    }

    pub fn value(&self, value: &dyn Any) -> CountAs {
        let (value, error) = (Some(value), unboxed(value));
        self.decide(Seen { value, error })
    }

    pub fn error(&self, error: &(dyn Error + 'static)) -> CountAs {
        let (value, error) = (None, Some(error));
        self.decide(Seen { value, error })
    }

    fn decide(&self, seen: Seen<'_>) -> CountAs {
        let decided = catch(|| self.0.iter().find_map(|rule| rule(seen)));
        decided.ok().flatten().unwrap_or(CountAs::Failure)
    }
}

/// Whether this is a [`BoxError`] made by [`permanent`](crate::permanent).
pub(super) fn is_permanent(value: &dyn Any) -> bool {
    unboxed(value).is_some_and(Marked::is_permanent)
}

fn unboxed(value: &dyn Any) -> Option<&(dyn Error + 'static)> {
    match value.downcast_ref::<BoxError>() {
        Some(error) => Some(&**error),
        None => value.downcast_ref::<Box<dyn Error>>().map(|error| &**error),
    }
}

fn unmarked<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    match error.downcast_ref::<Marked>() {
        Some(marked) => &*marked.error,
        None => error,
    }
}
