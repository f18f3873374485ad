//! Connections, pooled by r2d2 and opened by whoever needs one.
//!
//! r2d2 pools slots that may be empty. Opening on the caller's thread gives the caller the real
//! error at once, and a broken connection leaves a slot that wakes the next waiter.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::{DatabaseError, DatabaseErrorKind};

/// A connection that can tell whether it is fit to use again.
pub(crate) trait Reusable: Send + 'static {
    fn is_reusable(&self) -> bool;
}

/// How many connections there may be, and how long anything waits for one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub connections: u32,
    pub timeout: Duration,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        connections: 10,
        timeout: Duration::from_secs(10),
    };

    /// Refuses limits that cannot work, and shortens the timeout to what both databases accept.
    pub fn checked(mut self) -> Result<Self, DatabaseError> {
        if !(1..=10_000).contains(&self.connections) {
            let message = format!(
                "max_connections must be 1 to 10000, not {}",
                self.connections
            );
            return Err(DatabaseError::configuration(message));
        }
        if self.timeout < Duration::from_millis(1) {
            return Err(DatabaseError::configuration(
                "the timeout must be at least 1 ms",
            ));
        }
        self.timeout = self.timeout.min(Duration::from_millis(i32::MAX as u64));
        Ok(self)
    }
}

pub(crate) struct Pool<C: Reusable>(r2d2::Pool<Slots<C>>);

/// A connection that goes back to its pool when dropped.
pub(crate) struct Pooled<C: Reusable>(r2d2::PooledConnection<Slots<C>>);

impl<C: Reusable> Pool<C> {
    pub fn new(limits: Limits) -> Self {
        let pool = r2d2::Pool::builder()
            .max_size(limits.connections)
            .min_idle(Some(0))
            .connection_timeout(limits.timeout)
            .test_on_check_out(false);
        Self(pool.build_unchecked(Slots(PhantomData)))
    }

    /// An idle connection, or else a new one from `open`.
    pub fn get(
        &self,
        open: impl FnOnce() -> Result<C, DatabaseError>,
    ) -> Result<Pooled<C>, DatabaseError> {
        let mut slot = self.0.get().map_err(|_| {
            let (size, timeout) = (self.0.max_size(), self.0.connection_timeout());
            let message = format!(
                "all {size} connections stayed in use for {timeout:?}; \
                 end units sooner, or raise max_connections"
            );
            DatabaseError::new(DatabaseErrorKind::Unavailable, message)
        })?;
        if slot.is_none() {
            *slot = Some(open()?);
        }
        Ok(Pooled(slot))
    }
}

impl<C: Reusable> Deref for Pooled<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.0.as_ref().expect("a slot is filled before it is lent")
    }
}

impl<C: Reusable> DerefMut for Pooled<C> {
    fn deref_mut(&mut self) -> &mut C {
        self.0.as_mut().expect("a slot is filled before it is lent")
    }
}

struct Slots<C>(PhantomData<fn() -> C>);

impl<C: Reusable> r2d2::ManageConnection for Slots<C> {
    type Connection = Option<C>;
    type Error = Infallible;

    fn connect(&self) -> Result<Option<C>, Infallible> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Option<C>) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, slot: &mut Option<C>) -> bool {
        slot.take_if(|connection| !connection.is_reusable());
        false
    }
}
