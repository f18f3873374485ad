//! Users' values as compact RON, proven to read back.

mod echo;
mod tape;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::catch;

/// Why a value could not be turned into RON, or back.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// The value's `Serialize` failed, or it is nested too deeply.
    #[error("the data cannot be written as RON: {0}")]
    Write(String),
    /// The value can be written, but reading it back after a crash would fail.
    #[error(
        "the data can be written as RON but not read back, so it was not stored \
         (look for flattened or untagged fields, or deep nesting): {0}"
    )]
    ReadBack(String),
    /// Stored text does not fit the type that was asked for.
    #[error("the stored data does not fit its type: {0}")]
    Read(String),
}

/// Runs RON over a user's `Serialize` or `Deserialize`, which may panic as well as fail.
fn guarded<T, E: ToString>(call: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    catch(call)
        .map_err(|panic| panic.to_string())?
        .map_err(|error| error.to_string())
}

/// The value as RON with every string escaped, which is slow.
pub(crate) fn write_escaped<T: Serialize + ?Sized>(value: &T) -> Result<String, DataError> {
    guarded(|| ron::to_string(value)).map_err(DataError::Write)
}

/// The value as RON, with no proof that it reads back. Strings stand as they are, unless one has a
/// control character. RON never escapes those in a `char`.
pub(crate) fn write<T: Serialize + ?Sized>(value: &T) -> Result<String, DataError> {
    let compact = ron::ser::PrettyConfig::new()
        .separator("")
        .compact_arrays(true)
        .compact_structs(true)
        .compact_maps(true);
    let mut text = String::with_capacity(256);
    guarded(|| ron::ser::to_writer_pretty(&mut text, value, compact.escape_strings(false)))
        .map_err(DataError::Write)?;
    // With no early exit, the compiler checks many bytes at a time.
    let has_controls = text
        .bytes()
        .fold(false, |found, byte| found | byte.is_ascii_control());
    if has_controls {
        write_escaped(value)
    } else {
        Ok(text)
    }
}

/// One of the library's own values as RON. They are plain data, which RON always writes.
pub(crate) fn own(value: &impl Serialize) -> Arc<str> {
    write(value)
        .expect("the library's own values are plain data")
        .into()
}

/// Proves that `text` reads back as a `T`. It is quicker given the value that it was written from.
pub(crate) fn prove<T: Serialize + DeserializeOwned>(
    value: Option<&T>,
    text: &str,
) -> Result<(), DataError> {
    // The echo gives errors that RON would not, and a `Deserialize` that unwraps must survive them.
    let value = value.filter(|_| cfg!(panic = "unwind"));
    if value.is_some_and(|value| matches!(catch(|| echo::echoes(value, text.len())), Ok(true))) {
        return Ok(());
    }
    guarded(|| ron::from_str::<T>(text).map(drop)).map_err(DataError::ReadBack)
}

/// The value as RON that is known to read back.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Arc<str>, DataError> {
    let text = write(value)?;
    prove(Some(value), &text)?;
    Ok(text.into())
}

pub(crate) fn decode<T: DeserializeOwned>(text: &str) -> Result<T, DataError> {
    guarded(|| ron::from_str(text)).map_err(DataError::Read)
}

/// For `skip_serializing_if`: records leave out what is at its default.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
