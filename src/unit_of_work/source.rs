//! Where a connection string comes from.

use std::env::VarError;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

use super::{DatabaseError, DatabaseErrorKind};
use crate::BoxError;
use crate::error::catch;

/// Where a connection string comes from. A string or a path converts into one.
///
/// `Debug` shows where the string is kept, never the string.
///
/// ```
/// use holdfast::unit_of_work::ConnectionSource;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("settings.ron");
/// std::fs::write(&path, r#"(connection_strings: { "orders": "orders.db" })"#)?;
/// assert_eq!(ConnectionSource::settings(&path, "orders").resolve()?, "orders.db");
/// # Ok::<(), holdfast::BoxError>(())
/// ```
#[derive(Clone)]
pub struct ConnectionSource(Source);

#[derive(Clone)]
enum Source {
    Text(String),
    Path(PathBuf),
    Closure(Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>),
    Variable(String),
    Settings(PathBuf, String),
}

impl ConnectionSource {
    /// Asks a closure. PostgreSQL asks again for every new connection, so passwords can rotate.
    pub fn from_fn(get: impl Fn() -> Result<String, BoxError> + Send + Sync + 'static) -> Self {
        Self(Source::Closure(Arc::new(get)))
    }

    /// Reads an environment variable.
    pub fn env(variable: impl Into<String>) -> Self {
        Self(Source::Variable(variable.into()))
    }

    /// Reads one entry of the `connection_strings` map in a RON file, whose other fields are ignored.
    pub fn settings(file: impl Into<PathBuf>, entry: impl Into<String>) -> Self {
        let file = file.into();
        // The file is read again later, perhaps from another working directory.
        let file = std::path::absolute(&file).unwrap_or(file);
        Self(Source::Settings(file, entry.into()))
    }

    /// The connection string as it is now. An empty one is an error.
    pub fn resolve(&self) -> Result<String, DatabaseError> {
        let found = match &self.0 {
            Source::Text(text) => Ok(text.clone()),
            Source::Path(path) => path.to_str().map(str::to_owned).ok_or(NOT_UNICODE.into()),
            Source::Closure(get) => catch(|| get()).unwrap_or_else(|panic| Err(panic.into())),
            Source::Variable(name) => std::env::var(name).map_err(|error| match error {
                VarError::NotPresent => "it is not set".into(),
                VarError::NotUnicode(_) => NOT_UNICODE.into(),
            }),
            Source::Settings(file, entry) => read_entry(file, entry),
        };
        let cause = match found {
            Ok(text) if text.trim().is_empty() => "it is empty".into(),
            Ok(text) => return Ok(text),
            Err(cause) => cause,
        };
        let doing = format_args!("cannot get a connection string from {}", self.0);
        Err(DatabaseError::caused(
            DatabaseErrorKind::Configuration,
            doing,
            cause,
        ))
    }
}

const NOT_UNICODE: &str = "it is not valid Unicode";

fn read_entry(file: &Path, entry: &str) -> Result<String, BoxError> {
    let text = String::from_utf8(crate::fs::read(file)?)
        .map_err(|_| "the file is not UTF-8; save it as that")?;
    // RON's own message may quote the file, and so a password.
    let Settings(entries) =
        ron::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            let ron::error::Position { line, col } = error.span.start;
            format!(
                "the file does not fit at line {line}, column {col}; it should look like \
             (connection_strings: {{ {entry:?}: \"...\" }}), with each backslash doubled"
            )
        })?;
    let mut matching = entries.iter().filter(|(name, _)| name == entry);
    match (matching.next(), matching.next()) {
        (Some((_, text)), None) => Ok(text.clone()),
        (Some(_), Some(_)) => Err("the entry is there twice; remove one".into()),
        (None, _) => {
            let names: Vec<_> = entries.iter().map(|(name, _)| name).collect();
            Err(format!("there is no such entry, only {names:?}").into())
        }
    }
}

/// The connection strings of a struct of any name, which a derived type would not accept.
struct Settings(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Settings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Self, A::Error> {
        #[derive(serde::Deserialize)]
        struct Fields {
            connection_strings: Entries,
        }
        let fields = Fields::deserialize(MapAccessDeserializer::new(fields))?;
        Ok(Self(fields.connection_strings.0))
    }
}

/// A map's entries, keeping the duplicates that a map type would drop in silence.
struct Entries(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of names to connection strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str("the given string"),
            Self::Path(_) => f.write_str("the given path"),
            Self::Closure(_) => f.write_str("the given closure"),
            Self::Variable(name) => write!(f, "the environment variable {name:?}"),
            Self::Settings(file, entry) => write!(f, "the entry {entry:?} of {file:?}"),
        }
    }
}

impl fmt::Debug for ConnectionSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConnectionSource({})", self.0)
    }
}

macro_rules! sources {
    ($variant:ident: $($from:ty),*) => {$(
        impl From<$from> for ConnectionSource {
            fn from(value: $from) -> Self {
                Self(Source::$variant(value.into()))
            }
        }
    )*};
}
sources!(Text: &str, &String, String);
sources!(Path: &Path, &PathBuf, PathBuf);
