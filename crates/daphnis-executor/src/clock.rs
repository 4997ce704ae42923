//! Reads the wall clock and the monotonic clock together, because the engine takes both.

pub use daphnis_clock::{monotonic, wall};
use daphnis_engine::clock::Now;

pub fn now() -> Now {
    Now { wall: wall(), monotonic: monotonic() }
}
