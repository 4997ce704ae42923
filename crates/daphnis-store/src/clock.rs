//! The clock by which sessions and leases are measured.

use daphnis_model::time::Millis;
use nix::time::{ClockId, clock_gettime};

/// The same in every process of the host. It never steps, and it counts suspend.
pub fn steady_time() -> Millis {
    // This clock exists on every kernel that can run Daphnis. At the end of time, every lease has lapsed.
    clock_gettime(ClockId::CLOCK_BOOTTIME)
        .map_or(Millis::MAX / 2, |time| time.tv_sec() * 1000 + time.tv_nsec() / 1_000_000)
}
