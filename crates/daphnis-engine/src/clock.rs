//! Guards the schedule against a wall clock that jumps far ahead.
//!
//! Consuming a fire moves a shard past it for good, so one executor whose clock is a month ahead would silence its
//! jobs for that month. The store's clock, seen in each lease renewal, is the second opinion.

use daphnis_model::time::{MINUTE, Millis, SECOND};

/// A clock further ahead of the store's than this is not followed.
pub const TRUSTED_LEAD: Millis = 5 * MINUTE;

#[derive(Clone, Copy, Debug, Default)]
pub struct ClockGuard {
    /// The store's clock less the steady one.
    store_offset: Option<Millis>,
}

impl ClockGuard {
    /// The store's clock read `store_time` between the steady times `sent` and `received`.
    pub fn observe(&mut self, store_time: Millis, sent: Millis, received: Millis) {
        // A slow round trip says little about when the store looked.
        if self.store_offset.is_none() || received - sent < SECOND {
            self.store_offset = Some(store_time - sent.midpoint(received));
        }
    }

    /// How far `wall` is ahead of the store's clock.
    pub fn skew(&self, wall: Millis, steady: Millis) -> Millis {
        self.store_offset.map_or(0, |offset| wall - (steady + offset))
    }

    /// The time to schedule by.
    pub fn trusted(&self, wall: Millis, steady: Millis) -> Millis {
        let skew = self.skew(wall, steady);
        if skew > TRUSTED_LEAD { wall - skew } else { wall }
    }
}
