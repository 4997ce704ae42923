//! The two clocks that Daphnis reads. The engine reads neither, and is given their times as arguments.

#[cfg(feature = "testing")]
pub mod testing;

use std::time::SystemTime;

use daphnis_model::time::{Monotonic, WallTime};
use nix::time::{ClockId, clock_gettime};

pub fn wall() -> WallTime {
    #[cfg(feature = "testing")]
    if let Some((wall, _)) = testing::now() {
        return wall;
    }
    WallTime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
}

/// This clock is the same in every process of the host.
pub fn monotonic() -> Monotonic {
    #[cfg(feature = "testing")]
    if let Some((_, monotonic)) = testing::now() {
        return monotonic;
    }
    // This clock exists on every kernel that can run Daphnis. Should reading it fail, every lease counts as lapsed.
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME);
    Monotonic(time.map_or(i64::MAX / 2, |time| time.tv_sec() * 1000 + time.tv_nsec() / 1_000_000))
}
