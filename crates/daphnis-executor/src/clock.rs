use daphnis_engine::executor::Now;
pub use daphnis_store::steady_time as steady;
use nix::time::{ClockId, clock_gettime};

pub fn now() -> Now {
    // This clock exists on every kernel.
    let wall =
        clock_gettime(ClockId::CLOCK_REALTIME).map_or(0, |time| time.tv_sec() * 1000 + time.tv_nsec() / 1_000_000);
    Now { wall, steady: steady() }
}
