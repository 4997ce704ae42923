//! What the store holds about `max_parallel` and pools.
//!
//! A shard that needs a seat stores a [`Ticket`] together with its record. The leader marks the ticket as granted, and
//! never takes that back. Only the write that changes the record deletes the ticket. So the seat stays with the record
//! whichever executor has it, and no crash can separate the two.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::SeatHolder,
    is_default,
    limits::SEATS_PER_POOL,
    name::{Name, Uid},
    time::WallTime,
};

/// The number of seats in each pool.
pub type Pools = BTreeMap<Name, u32>;

/// Why a pool cannot have this many seats, if it cannot.
pub fn pool_fault(seats: u32) -> Option<String> {
    (!(1..=SEATS_PER_POOL).contains(&seats)).then(|| format!("a pool has from 1 to {SEATS_PER_POOL} seats"))
}

/// Names the node of a ticket. No two tickets of a record have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TicketId {
    pub job: Uid,
    pub record_index: u32,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// With no pool, the seat is one of the job's `max_parallel`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<Name>,
    pub since: WallTime,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_granted: bool,
    /// This lets `why` name the holders of seats. Its key is cut short, to keep tickets small.
    pub holder: SeatHolder,
}

/// What a record knows of one of its tickets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<Name>,
    pub number: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_held: bool,
}
