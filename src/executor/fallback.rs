//! A value that is put to use even when it is dropped.

use std::ops::{Deref, DerefMut};

/// Holds a value until it is taken. If it is dropped first, the value goes to `dropped`.
pub(crate) struct Fallback<T> {
    value: Option<T>,
    dropped: fn(T),
}

impl<T> Fallback<T> {
    pub fn new(value: T, dropped: fn(T)) -> Self {
        Self {
            value: Some(value),
            dropped,
        }
    }

    /// The last use of this value.
    pub fn take(&mut self) -> T {
        self.value.take().expect("taken once")
    }
}

impl<T> Deref for Fallback<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("not yet taken")
    }
}

impl<T> DerefMut for Fallback<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("not yet taken")
    }
}

impl<T> Drop for Fallback<T> {
    fn drop(&mut self) {
        self.value.take().into_iter().for_each(self.dropped);
    }
}
