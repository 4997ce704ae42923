//! The state of one simulated host: its executor, and the processes of its attempts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use daphnis_engine::{
    executor::{Halt, Input, StateMachine},
    recovery::Unreleased,
};
use daphnis_model::{
    fleet::{Member, MemberId},
    layout::NodeKey,
    level::Level,
    logs::AttemptId,
    name::{Name, Uid},
    time::{Millis, SECOND, WallTime},
};
use fastrand::Rng;

use crate::store::Zxid;

pub const ZONES: [&str; 2] = ["a", "b"];

pub struct Host {
    pub name: Name,
    pub member: Member,
    pub skew: Millis,
    pub cut_until: WallTime,
    pub frozen_until: WallTime,
    /// The session that the store holds for this name, and when it last heard of it.
    pub session: Option<(MemberId, WallTime)>,
    pub life: Option<Executor>,
    /// What the present executor process keeps on the disk.
    pub kept: Unreleased,
    /// Dead executor processes kept these notes on the disk. The notes stay until they have reached the store.
    pub inherited: Vec<Unreleased>,
    /// The job whose program is missing here.
    pub lacks: Option<Name>,
    pub is_unhealthy: bool,
}

/// One executor process.
pub struct Executor {
    pub me: MemberId,
    /// This id distinguishes the process from the host's other processes.
    pub pid: u64,
    pub machine: StateMachine,
    pub inbox: Vec<Input>,
    /// The executor's session has ended, and it has no new one yet.
    pub is_rejoining: bool,
    pub watches: BTreeSet<NodeKey>,
    pub view: Zxid,
    /// These two times keep requests, and replies, from overtaking each other.
    pub last_request: WallTime,
    pub last_reply: WallTime,
    pub wake: WallTime,
    pub deadlines: (WallTime, WallTime),
    pub processes: BTreeMap<AttemptId, Process>,
}

pub struct Process {
    pub has_hook: bool,
    pub lease_extension: Millis,
    /// Only a listing has these.
    pub unfinished_keys: Option<Arc<BTreeSet<Uid>>>,
    /// The ladder has started, so the process's own end no longer counts.
    pub halt: Option<Halt>,
}

impl Host {
    pub fn new(index: usize, rng: &mut Rng) -> Self {
        let member = Member {
            labels: [("zone".into(), ZONES[index % 2].into())].into(),
            slots: [1, 2, 64][rng.usize(..3)],
            failover_slots: 64,
            level: Level::OWN,
            ..Member::default()
        };
        let name = format!("host{index}").parse().unwrap_or_else(|_| Name::default_namespace());
        Self {
            name,
            member,
            skew: rng.i64(-3..=3) * rng.i64(0..SECOND),
            cut_until: WallTime(0),
            frozen_until: WallTime(0),
            session: None,
            life: None,
            kept: Unreleased::default(),
            inherited: Vec::new(),
            lacks: None,
            is_unhealthy: false,
        }
    }

    pub fn owns(&self, key: &NodeKey) -> bool {
        self.life.as_ref().is_some_and(|life| {
            *key == NodeKey::Member(life.me.clone()) || *key == NodeKey::NameHold(self.name.clone())
        })
    }
}

impl Executor {
    pub fn new(me: MemberId, pid: u64, machine: StateMachine, view: Zxid) -> Self {
        Self {
            me,
            pid,
            machine,
            inbox: Vec::new(),
            is_rejoining: false,
            watches: BTreeSet::new(),
            view,
            last_request: WallTime(0),
            last_reply: WallTime(0),
            wake: WallTime::MAX,
            deadlines: Default::default(),
            processes: BTreeMap::new(),
        }
    }

    pub fn watches(&self, key: &NodeKey) -> bool {
        std::iter::successors(Some(key.clone()), NodeKey::parent).any(|key| self.watches.contains(&key))
    }
}
