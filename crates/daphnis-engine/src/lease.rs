//! How long an executor can prove that its session has not expired. Times are on a clock that counts suspend.
//!
//! An acknowledged write shows that the session was alive, not that ZooKeeper's leader heard of the activity: a
//! follower passes that on only every half tick. So a renewal counts, from when it was sent, once another that was
//! sent a tick after its acknowledgement is acknowledged too.

use std::collections::VecDeque;

use daphnis_model::time::{Millis, Monotonic, SECOND};

#[derive(Debug)]
pub struct Lease {
    timeout: Millis,
    /// The session lasts at least `timeout` from here.
    proven: Monotonic,
    /// When each was sent and acknowledged.
    uncounted: VecDeque<(Monotonic, Monotonic)>,
    in_flight: Option<Monotonic>,
    next_renewal: Monotonic,
}

impl Lease {
    /// `connecting` is a time before the session was opened.
    pub fn new(timeout: Millis, connecting: Monotonic) -> Self {
        Self { timeout, proven: connecting, uncounted: VecDeque::new(), in_flight: None, next_renewal: connecting }
    }

    /// The time between the polite signal, the kill, the supervisor's kill and the earliest expiry.
    pub fn margin(&self) -> Millis {
        (self.timeout / 16).min(1250)
    }

    /// From here nothing starts, and what runs gets the polite signal.
    pub fn lapses_at(&self) -> Monotonic {
        self.kills_at() - self.margin()
    }

    pub fn kills_at(&self) -> Monotonic {
        self.supervisor_acts_at() - self.margin()
    }

    pub fn supervisor_acts_at(&self) -> Monotonic {
        self.proven + self.timeout - self.margin()
    }

    /// The session was resumed on a connection that was opened after `time`. ZooKeeper's leader has to agree to that,
    /// so it counts at once.
    pub fn connected(&mut self, time: Monotonic) {
        self.proven = self.proven.max(time);
    }

    /// `None` while one is in flight.
    pub fn next_renewal(&self) -> Option<Monotonic> {
        self.in_flight.is_none().then_some(self.next_renewal)
    }

    pub fn sent(&mut self, now: Monotonic) {
        self.in_flight = Some(now);
    }

    /// While `is_busy`, renewals come more often, so that running attempts survive a longer outage.
    pub fn answered(&mut self, renewed: bool, is_busy: bool, now: Monotonic) {
        let interval = (self.timeout / 8).min(if is_busy { SECOND } else { 2 * SECOND });
        // ZooKeeper's default tick is 2 s, and it grants no session shorter than two ticks.
        let tick = (self.timeout / 4).min(2 * SECOND);
        let Some(sent) = self.in_flight.take() else { return };
        self.next_renewal = now + if renewed { interval } else { interval / 8 };
        if renewed {
            while let Some((earlier, _)) = self.uncounted.pop_front_if(|(_, acknowledged)| *acknowledged + tick <= sent)
            {
                self.proven = self.proven.max(earlier);
            }
            self.uncounted.push_back((sent, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renew(lease: &mut Lease, sent: Millis, acknowledged: Millis) {
        lease.sent(Monotonic(sent));
        lease.answered(true, false, Monotonic(acknowledged));
    }

    #[test]
    fn a_renewal_counts_from_its_sending_once_one_sent_a_tick_later_is_acknowledged() {
        let mut lease = Lease::new(30_000, Monotonic(0));
        renew(&mut lease, 1000, 9000);
        renew(&mut lease, 10_000, 10_001);
        assert_eq!(lease.supervisor_acts_at().0, 28_750);
        renew(&mut lease, 11_000, 11_001);
        assert_eq!((lease.lapses_at().0, lease.kills_at().0, lease.supervisor_acts_at().0), (27_250, 28_500, 29_750));
    }

    #[test]
    fn a_resumed_session_counts_at_once() {
        let mut lease = Lease::new(30_000, Monotonic(0));
        lease.connected(Monotonic(22_000));
        assert_eq!(lease.lapses_at().0, 48_250);
    }

    #[test]
    fn a_failed_renewal_proves_nothing() {
        let mut lease = Lease::new(30_000, Monotonic(0));
        renew(&mut lease, 1000, 1001);
        lease.sent(Monotonic(4000));
        lease.answered(false, false, Monotonic(4001));
        assert_eq!(lease.supervisor_acts_at().0, 28_750);
    }
}
