//! Paths as records hold them, and the names that a change gives to its own entries.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path that can be stored even if it is not UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub(super) struct StoredPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
enum Spelling {
    Text(String),
    Raw(OsString),
}

impl From<StoredPath> for Spelling {
    fn from(path: StoredPath) -> Self {
        let text = path.0.into_os_string().into_string();
        text.map_or_else(Self::Raw, Self::Text)
    }
}

impl From<Spelling> for StoredPath {
    fn from(spelling: Spelling) -> Self {
        match spelling {
            Spelling::Text(text) => Self(text.into()),
            Spelling::Raw(raw) => Self(raw.into()),
        }
    }
}

impl From<&Path> for StoredPath {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl std::ops::Deref for StoredPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// The folder that holds `path`. A root holds itself.
pub(super) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Whether `path` ends in a separator, as only a folder's may.
pub(super) fn names_a_folder(path: &Path) -> bool {
    let last = path.as_os_str().as_encoded_bytes().last();
    last.is_some_and(|&byte| std::path::is_separator(byte.into()))
}

/// The same for any two names that a file system may take for one, because it ignores case.
pub(super) fn folded(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}

const PREFIX: &str = ".holdfast-";
const ID_LEN: usize = 32;

/// Tells one change's entries from another's. Their names are short, whatever they stand for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct ChangeId(String);

impl ChangeId {
    pub fn new() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    pub fn marker(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{PREFIX}{}.lock", self.0))
    }

    pub fn slot(&self, folder: &Path, number: usize) -> PathBuf {
        folder.join(format!("{PREFIX}{}-{number}", self.0))
    }
}

/// The name for a slot that could not be deleted, which anyone may delete later.
pub(super) fn trash(slot: &Path) -> PathBuf {
    let mut path = slot.as_os_str().to_owned();
    path.push(".trash");
    path.into()
}

/// An entry that some change made for its own use.
#[derive(PartialEq, Eq)]
pub(super) enum Own {
    Marker,
    Slot,
    Trash,
}

impl Own {
    pub fn of(name: &OsStr) -> Option<Self> {
        let name = name.to_str()?.strip_prefix(PREFIX)?;
        let (id, rest) = name.split_at_checked(ID_LEN)?;
        let is_slot = |rest: &str| {
            rest.strip_prefix('-')
                .is_some_and(|n| n.parse::<u64>().is_ok())
        };
        match rest {
            _ if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) => None,
            ".lock" => Some(Self::Marker),
            _ if rest.strip_suffix(".trash").is_some_and(is_slot) => Some(Self::Trash),
            _ => is_slot(rest).then_some(Self::Slot),
        }
    }
}
