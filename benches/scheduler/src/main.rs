//! The scheduler beside scheduled-thread-pool, effectum and apalis-sqlite.

mod durable;
mod memory;
mod pending;

/// Every contender with threads gets the scheduler's default number of workers.
const WORKERS: usize = 5;

fn main() {
    if pending::measure_as_child() {
        return;
    }
    memory::rows();
    pending::rows();
    durable::rows();
}
