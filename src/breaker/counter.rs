//! A counter that threads add to without sharing a cache line.
//!
//! A locked addition would be most of a closed call's cost. So the first threads to count each own
//! one stripe of every counter until they end, and add to it with a plain load and store. Any
//! others are guests, spread over the stripes.

use std::cell::{Cell, OnceCell};

use crate::sync::atomic::{AtomicU16, AtomicU64, Ordering};
use crate::sync::{process_wide, thread_local};

const STRIPES: usize = u16::BITS as usize;

#[derive(Clone, Copy)]
enum Role {
    Undecided,
    Owner(u8),
    Guest(u8),
}

/// Gives a thread's stripe back when the thread ends.
struct Lease(u8);

thread_local! {
    // Apart from the lease, because a value with no destructor is quicker to reach.
    static ROLE: Cell<Role> = const { Cell::new(Role::Undecided) };
    static LEASE: OnceCell<Lease> = const { OnceCell::new() };
}

/// One bit for each stripe that has an owner.
fn owned() -> &'static AtomicU16 {
    process_wide!(AtomicU16 = AtomicU16::new(0))
}

#[derive(Default)]
#[repr(align(64))]
struct Stripe {
    by_owner: AtomicU64,
    by_guests: AtomicU64,
}

#[derive(Default)]
pub(super) struct Counter([Stripe; STRIPES]);

impl Counter {
    #[inline(always)]
    pub fn add_one(&self) {
        let stripe = |index: u8| &self.0[usize::from(index) % STRIPES];
        match ROLE.with(Cell::get) {
            Role::Owner(index) => {
                let count = &stripe(index).by_owner;
                count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
            }
            Role::Guest(index) => _ = stripe(index).by_guests.fetch_add(1, Ordering::Relaxed),
            Role::Undecided => self.add_first(),
        }
    }

    #[cold]
    fn add_first(&self) {
        let leased = LEASE.try_with(|held| Lease::take().map(|lease| held.get_or_init(|| lease).0));
        let guest = || Role::Guest(fastrand::u8(..));
        ROLE.with(|role| role.set(leased.ok().flatten().map_or_else(guest, Role::Owner)));
        self.add_one();
    }

    pub fn total(&self) -> u64 {
        let counts = self
            .0
            .iter()
            .flat_map(|stripe| [&stripe.by_owner, &stripe.by_guests]);
        counts.map(|count| count.load(Ordering::Relaxed)).sum()
    }
}

impl Lease {
    fn take() -> Option<Self> {
        let set_lowest_clear = |bits: u16| Some(bits | bits.checked_add(1)?);
        let before = owned().fetch_update(Ordering::Acquire, Ordering::Relaxed, set_lowest_clear);
        Some(Self(before.ok()?.trailing_ones() as u8))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Other destructors of this thread may still count.
        let _ = ROLE.try_with(|role| role.set(Role::Guest(self.0)));
        owned().fetch_and(!(1 << self.0), Ordering::Release);
    }
}
