//! The breaker and the pool beside their peers.

mod closed;
mod pool;
mod timed;

fn main() {
    closed::rows();
    timed::rows();
    pool::rows();
}
