//! Lets a test control the clocks of its own thread.

use std::cell::Cell;

use daphnis_model::time::{Millis, Monotonic, WallTime};
use tokio::time::Instant;

thread_local! {
    /// An instant of Tokio's clock, and what the two clocks read at that instant.
    static ORIGIN: Cell<Option<(Instant, WallTime, Monotonic)>> = const { Cell::new(None) };
}

/// From now on, both clocks of this thread advance with Tokio's, and the wall clock starts at `wall`.
pub fn start_at(wall: WallTime) {
    ORIGIN.set(Some((Instant::now(), wall, Monotonic(0))));
}

/// Moves each clock, and leaves Tokio's as it is. A suspend moves both; setting the time moves only the wall clock.
pub fn step(wall_by: Millis, monotonic_by: Millis) {
    ORIGIN.set(ORIGIN.get().map(|(instant, wall, monotonic)| (instant, wall + wall_by, monotonic + monotonic_by)));
}

pub(crate) fn now() -> Option<(WallTime, Monotonic)> {
    let (instant, wall, monotonic) = ORIGIN.get()?;
    let elapsed = instant.elapsed().as_millis() as Millis;
    Some((wall + elapsed, monotonic + elapsed))
}
