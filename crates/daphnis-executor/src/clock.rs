//! Both clocks at once, as the engine takes them.

pub use daphnis_clock::{monotonic, wall};
use daphnis_engine::executor::Now;

pub fn now() -> Now {
    Now { wall: wall(), monotonic: monotonic() }
}
