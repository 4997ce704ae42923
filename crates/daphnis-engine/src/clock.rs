//! Guards the schedule against a wall clock that jumps far ahead.
//!
//! Consuming a fire moves a shard past it for good, so one executor whose clock is a month ahead would silence its
//! jobs for that month. The store's clock, seen in each lease renewal, is the second opinion.

use daphnis_model::time::{MINUTE, Millis, Monotonic, SECOND, WallTime};

/// A clock further ahead of the store's than this is not followed.
pub const TRUSTED_LEAD: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug, Default)]
pub struct ClockGuard {
    /// The store's clock less the monotonic one.
    store_offset: Option<Millis>,
}

impl ClockGuard {
    /// The store's clock read `store_time` between the monotonic times `sent` and `received`.
    pub fn observe(&mut self, store_time: WallTime, sent: Monotonic, received: Monotonic) {
        // A slow round trip says little about when the store looked.
        if self.store_offset.is_none() || received - sent < SECOND {
            self.store_offset = Some(store_time.0 - sent.0.midpoint(received.0));
        }
    }

    /// How far `wall` is ahead of the store's clock.
    pub fn skew(&self, wall: WallTime, monotonic: Monotonic) -> Millis {
        self.store_offset.map_or(0, |offset| wall - WallTime(monotonic.0 + offset))
    }

    /// The time to schedule by.
    pub fn trusted(&self, wall: WallTime, monotonic: Monotonic) -> WallTime {
        let skew = self.skew(wall, monotonic);
        if skew > TRUSTED_LEAD { wall - skew } else { wall }
    }
}
