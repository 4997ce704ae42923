//! When an attempt of a vanished executor may be taken over.
//!
//! The holder kills the attempt no later than its lease extension after the end of its session. A successor sees the
//! session's end only afterwards, so it is safe once it has waited that long on its own monotonic clock.

use daphnis_model::{
    fleet::MemberId,
    record::{Attempt, Wait},
    time::{MINUTE, Millis, Monotonic},
};

use crate::clock::Now;

/// What is left of the wait is stored this often, so that a later owner of the shard does not start from the beginning.
const STORE_EVERY: Millis = MINUTE;
/// Two hosts' clocks run at the same rate to within one part in this many.
const CLOCK_ACCURACY: Millis = 1000;

/// One shard's wait for one attempt.
pub(crate) struct Countdown {
    holder: MemberId,
    fence: u64,
    /// The wait ends at this monotonic time.
    ends_at: Monotonic,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Takeover {
    Now,
    /// The caller has to check again at this monotonic time or, with `None`, when the record changes.
    Later(Option<Monotonic>),
    /// The caller has to write this wait into the record, and then check again.
    Store(Wait),
}

pub(crate) fn decide(attempt: &Attempt, countdown: &mut Option<Countdown>, now: Now) -> Takeover {
    if !attempt.may_outlive_holder() {
        return Takeover::Now;
    }
    countdown.take_if(|known| (&known.holder, known.fence) != (&attempt.holder, attempt.fence));
    let whole = attempt.lease_extension + attempt.lease_extension / CLOCK_ACCURACY;
    let Countdown { ends_at, .. } = *countdown.get_or_insert_with(|| Countdown {
        holder: attempt.holder.clone(),
        fence: attempt.fence,
        ends_at: now.monotonic + attempt.wait.map_or(whole, |wait| wait.left),
    });
    let left = (ends_at - now.monotonic).max(0);
    match attempt.wait {
        Some(_) if attempt.unkillable => Takeover::Later(None),
        Some(_) if left == 0 => Takeover::Now,
        Some(stored) if stored.left - left < STORE_EVERY => {
            Takeover::Later(Some(ends_at.min(ends_at - stored.left + STORE_EVERY)))
        }
        _ => Takeover::Store(Wait { left, until: now.wall + left }),
    }
}

#[cfg(test)]
mod tests {
    use daphnis_model::{
        name::{Name, Uid},
        time::WallTime,
    };

    use super::*;

    fn attempt(lease_extension: Millis) -> Attempt {
        let holder = MemberId { sequence: 1, name: Name::default_namespace(), incarnation: Uid(1) };
        Attempt { lease_extension, ..Attempt::new(holder, 1, WallTime(0)) }
    }

    /// Acts as one owner from `start` until `end`. Returns the time at which that owner took over, if it did.
    fn wait(attempt: &mut Attempt, start: Millis, end: Millis) -> Option<Millis> {
        let (mut countdown, mut monotonic) = (None, Monotonic(start));
        while monotonic.0 < end {
            match decide(attempt, &mut countdown, Now { wall: WallTime(-monotonic.0), monotonic }) {
                Takeover::Now => return Some(monotonic.0),
                Takeover::Later(at) => monotonic = at?,
                Takeover::Store(wait) => attempt.wait = Some(wait),
            }
        }
        None
    }

    #[test]
    fn the_wait_is_the_lease_extension_and_a_little_more() {
        assert_eq!(wait(&mut attempt(0), 5, MINUTE), Some(5));
        assert_eq!(wait(&mut attempt(10 * MINUTE), 0, 20 * MINUTE), Some(10 * MINUTE + 600));
    }

    #[test]
    fn a_later_owner_waits_only_for_what_is_left() {
        let mut attempt = attempt(10 * MINUTE);
        assert_eq!(wait(&mut attempt, 0, 7 * MINUTE + 30_000), None);
        assert_eq!(wait(&mut attempt, 0, 20 * MINUTE), Some(3 * MINUTE + 600));
    }

    #[test]
    fn an_unkillable_attempt_is_waited_for_until_it_is_confirmed_gone() {
        let mut attempt = Attempt { unkillable: true, ..attempt(0) };
        assert_eq!(wait(&mut attempt, 0, Millis::MAX), None);
        attempt.confirm_gone();
        assert_eq!(wait(&mut attempt, 0, MINUTE), Some(0));
    }
}
