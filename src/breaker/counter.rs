//! A counter that threads add to without sharing a cache line.

use std::cell::Cell;

use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use crate::sync::{process_wide, thread_local};

const STRIPES: usize = 16;

thread_local! {
    /// Out of range until the thread first counts.
    static MINE: Cell<usize> = const { Cell::new(STRIPES) };
}

#[derive(Default)]
#[repr(align(64))]
struct Stripe(AtomicU64);

#[derive(Default)]
pub(super) struct Counter([Stripe; STRIPES]);

impl Counter {
    #[inline]
    pub fn add_one(&self) {
        let stripe = self.0.get(MINE.with(Cell::get));
        let stripe = stripe.unwrap_or_else(|| self.choose_stripe());
        stripe.0.fetch_add(1, Ordering::Relaxed);
    }

    #[cold]
    fn choose_stripe(&self) -> &Stripe {
        let threads = process_wide!(AtomicUsize = AtomicUsize::new(0));
        let index = threads.fetch_add(1, Ordering::Relaxed) % STRIPES;
        MINE.with(|mine| mine.set(index));
        &self.0[index]
    }

    pub fn total(&self) -> u64 {
        let read = |stripe: &Stripe| stripe.0.load(Ordering::Relaxed);
        self.0.iter().map(read).sum()
    }
}
