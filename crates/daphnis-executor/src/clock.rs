use daphnis_engine::node::Now;
use daphnis_model::time::Millis;
use nix::time::{ClockId, clock_gettime};

fn read(clock: ClockId) -> Millis {
    // Both clocks exist on every kernel that can run this. At the end of time, every lease has lapsed.
    clock_gettime(clock).map_or(Millis::MAX / 2, |time| time.tv_sec() * 1000 + time.tv_nsec() / 1_000_000)
}

/// The same in every process of the host. It never steps, and it counts suspend.
pub fn steady() -> Millis {
    read(ClockId::CLOCK_BOOTTIME)
}

pub fn now() -> Now {
    Now { wall: read(ClockId::CLOCK_REALTIME), steady: steady() }
}
