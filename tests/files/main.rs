//! Changes to real files, and the `update_folder` example.

#[path = "../common/mod.rs"]
mod common;

mod changes;
mod kill;
mod overlap;
mod recovery;
mod sandbox;
#[cfg(unix)]
mod unix;
mod update_folder;
#[cfg(windows)]
mod windows;
