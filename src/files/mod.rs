//! Crash-safe changes to files and folders.
