//! Guards the schedule against a wall clock that jumps far ahead.
//!
//! A shard never goes back to a fire that it has consumed. So one executor whose clock is a month ahead would keep its
//! jobs from running for that month. To detect this, the executor compares its clock with the store's clock, which it
//! sees in each lease renewal.

use daphnis_model::time::{MINUTE, Millis, Monotonic, SECOND, WallTime};

/// A clock further ahead of the store's than this is not followed.
pub const TRUSTED_LEAD: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: WallTime,
    /// This clock never jumps, and it keeps counting while the host is suspended.
    pub monotonic: Monotonic,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ClockGuard {
    /// This is the store's clock minus the monotonic clock.
    store_offset: Option<Millis>,
}

impl ClockGuard {
    /// Records that the store's clock read `store_time` between the monotonic times `sent` and `received`.
    pub fn observe(&mut self, store_time: WallTime, sent: Monotonic, received: Monotonic) {
        // A slow round trip says little about when the store read its clock.
        if self.store_offset.is_none() || received - sent < SECOND {
            self.store_offset = Some(store_time.0 - sent.0.midpoint(received.0));
        }
    }

    /// Returns how far `wall` is ahead of the store's clock.
    pub fn skew(&self, wall: WallTime, monotonic: Monotonic) -> Millis {
        self.store_offset.map_or(0, |offset| wall - WallTime(monotonic.0 + offset))
    }

    /// Returns the time to schedule by. This is `wall`, unless `wall` is too far ahead of the store's clock.
    pub fn trusted(&self, wall: WallTime, monotonic: Monotonic) -> WallTime {
        let skew = self.skew(wall, monotonic);
        if skew > TRUSTED_LEAD { wall - skew } else { wall }
    }
}
