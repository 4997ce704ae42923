//! Moves shards that wait for a slot to executors that have a free one.
//!
//! An executor publishes only whether it is full, and only once that has lasted. So a short burst costs no write and
//! moves nothing.

use std::collections::BTreeMap;

use daphnis_model::{
    fleet::MemberId,
    time::{Millis, Monotonic, SECOND},
};

use super::{catalog::Catalog, io::Io, peers::Peers, profile::Profile, slots::Slots};
use crate::eligibility::Fleet;

const INTERVAL: Millis = SECOND;
/// Nobody else knows how fast an executor gets through its work. So it is first offered a shard for each of its slots, and
/// each further offer is twice as large while it is not full, up to this many times.
const DOUBLINGS: u32 = 5;

#[derive(Default)]
pub(super) struct SlotMoves {
    pub next_check: Option<Monotonic>,
    /// The last check has found shards that wait, and they have not been offered to others yet.
    is_offer_due: bool,
    /// This many offers in a row have found an executor for some shard.
    offers: u32,
}

impl SlotMoves {
    /// Publishes whether the executor is full. Returns the fleet when it is time to [offer](Self::offer) shards to it.
    pub fn check<'a>(
        &mut self,
        slots: &Slots,
        profile: &mut Profile,
        peers: &'a mut Peers,
        now: Monotonic,
        io: &mut Io,
    ) -> Option<&'a Fleet> {
        let is_outdated = profile.member().is_full != slots.is_full();
        if !is_outdated && !slots.has_queue() {
            *self = Self::default();
        } else if now >= *self.next_check.get_or_insert(now + INTERVAL) {
            *self = Self { next_check: Some(now + INTERVAL), is_offer_due: slots.has_queue(), ..*self };
            if is_outdated {
                profile.change().is_full = slots.is_full();
            }
            if self.is_offer_due && peers.view(now).is_none() {
                peers.refresh(io);
            }
        }
        peers.view(now).filter(|_| std::mem::take(&mut self.is_offer_due))
    }

    /// Asks the leader to move some of the shards that wait.
    pub fn offer(&mut self, slots: &Slots, fleet: &Fleet, catalog: &Catalog, me: &MemberId, profile: &mut Profile) {
        let (others, earlier) = (fleet.with_free_slots().filter(|(id, _)| *id != me), std::mem::take(&mut self.offers));
        let mut room: BTreeMap<&MemberId, u32> =
            others.map(|(id, member)| (id, member.slots.saturating_mul(1 << earlier.min(DOUBLINGS)))).collect();
        for (name, mut record_indexes) in slots.waiting() {
            room.retain(|_, left| *left > 0);
            if room.is_empty() {
                return;
            }
            let mut targets = catalog.job(name).map(|job| fleet.move_targets(job)).unwrap_or_default();
            // Several full executors would otherwise all choose the same target first.
            let first = targets.partition_point(|id| *id < me);
            targets.rotate_left(first);
            for target in targets {
                let Some(left) = room.get_mut(target) else { continue };
                for record_index in record_indexes.by_ref().take(*left as usize) {
                    profile.set_move(&(name.clone(), record_index), Some(target.name.clone()));
                    (*left, self.offers) = (*left - 1, earlier.saturating_add(1));
                }
            }
        }
    }
}
