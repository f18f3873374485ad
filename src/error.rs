//! Users' errors and panics, as every part sees them.

use std::any::Any;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Any error. Actions and jobs return it, so `?` works on every error type.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// A panic in an action or a job, caught and turned into an error.
#[derive(Debug, Clone, thiserror::Error)]
#[error("panicked: {message}")]
pub struct Panic {
    message: String,
}

impl Panic {
    /// The text given to `panic!`.
    pub fn message(&self) -> &str {
        &self.message
    }

    fn from_payload(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
        Self {
            message: text.unwrap_or("(no message)").to_owned(),
        }
    }
}

/// Calls user code, so that its panic cannot unwind through the library.
pub(crate) fn catch<T>(user_code: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(user_code)).map_err(|payload| {
        let panic = Panic::from_payload(&*payload);
        // The payload's `Drop` is user code too.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
        panic
    })
}

/// Marks an error as one that no retry can cure. Reports give back `error` itself.
///
/// ```
/// fn charge(card: &str) -> Result<(), holdfast::BoxError> {
///     if card.is_empty() {
///         return Err(holdfast::permanent("no card number"));
///     }
///     Ok(())
/// }
/// assert_eq!(charge("").unwrap_err().to_string(), "no card number");
/// ```
pub fn permanent(error: impl Into<BoxError>) -> BoxError {
    Box::new(Marked {
        permanent: true,
        ..Marked::from(error.into())
    })
}

/// Marks an action's error as having changed nothing, so that the step's own undo is left out.
///
/// The undo still runs if an earlier attempt of the step may have had an effect. The mark combines
/// with [`permanent`] in either order.
///
/// ```
/// let error = holdfast::permanent(holdfast::nothing_happened("out of stock"));
/// assert_eq!(error.to_string(), "out of stock");
/// ```
pub fn nothing_happened(error: impl Into<BoxError>) -> BoxError {
    Box::new(Marked {
        nothing_happened: true,
        ..Marked::from(error.into())
    })
}

/// A user's error with its marks taken off. `Marked::from` accepts an unmarked error too.
#[derive(Debug)]
pub(crate) struct Marked {
    pub error: BoxError,
    pub permanent: bool,
    pub nothing_happened: bool,
}

impl Marked {
    /// Whether [`permanent`] made this error.
    pub fn is_permanent(error: &(dyn Error + 'static)) -> bool {
        error.downcast_ref().is_some_and(|it: &Self| it.permanent)
    }
}

impl From<BoxError> for Marked {
    fn from(error: BoxError) -> Self {
        match error.downcast::<Self>() {
            Ok(marked) => *marked,
            Err(error) => Self {
                error,
                permanent: false,
                nothing_happened: false,
            },
        }
    }
}

impl std::fmt::Display for Marked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.error.fmt(f)
    }
}

impl Error for Marked {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}

/// An error and its sources, with a limit in case they form a cycle.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source()).take(32)
}

/// An error's message, followed by what its sources add. Many errors say little by themselves.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let add = |message: String, more: String| {
        if message.contains(&more) {
            message
        } else {
            format!("{message}: {more}")
        }
    };
    chain(error)
        .map(ToString::to_string)
        .reduce(add)
        .unwrap_or_default()
}

/// An error's message for a record: whole if short, else cut, so that errors cannot fill a store.
pub(crate) fn summary(error: &BoxError) -> String {
    const MOST_CHARS: usize = 500;
    let mut text = catch(|| describe(&**error)).unwrap_or_else(|panic| panic.to_string());
    if let Some((cut, _)) = text.char_indices().nth(MOST_CHARS) {
        text.truncate(cut);
        text.push('…');
    }
    text
}
