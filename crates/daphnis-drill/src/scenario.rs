//! What each scenario does to the fleet.

use std::fmt;

use clap::ValueEnum;
use daphnis_model::time::{MINUTE, Millis, SECOND, Span};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scenario {
    /// An executor's process is killed. Its supervisor frees its shards at once
    ExecutorCrash,
    /// Every process of a host dies. Its shards move when its session expires
    HostLoss,
    /// The same, to the host of the leader
    LeaderLoss,
    /// An executor that has just taken over shards crashes too
    SecondFailover,
    /// An executor is frozen, and its attempts are not
    Freeze,
    /// An executor is cut off from ZooKeeper for longer than its session lasts
    Partition,
    /// An executor is cut off for longer than a job's outage_tolerance. Its shards move only after that
    LongPartition,
    /// An executor's data folder becomes unusable. Its work goes to the others, and no run fails
    UnhealthyHost,
    /// Every Daphnis process of a host is killed at once, as by `pkill -9 daphnis`
    AllProcessesKilled,
    /// ZooKeeper's replies to writes of shard records are lost
    LostReplies,
    /// A job is force-stopped while a dead host's shards have no owner
    ForceStopDuringFailover,
    /// Each executor in turn is drained and started again
    RollingRestart,
    /// The server is killed, and an executor crashes while it is down
    ServerOutage,
    /// An executor crashes whose jobs are handlers, on threads of a resident worker
    Handlers,
    /// A host dies that runs shards of a service and holds a seat of a pool. The seat moves with its shard
    SeatsAndServices,
    /// ZooKeeper's leader is killed
    ZookeeperLeaderKill,
    /// ZooKeeper's leader hangs
    ZookeeperLeaderHang,
    /// A ZooKeeper follower is cut off from its leader, with an executor that can reach no other server
    ZookeeperFollowerCut,
    /// Each ZooKeeper server in turn is restarted
    ZookeeperRollingRestart,
    /// Every ZooKeeper server is killed and restarted
    ZookeeperRestart,
    /// All of ZooKeeper is down for 20 s. No attempt ends
    ZookeeperOutage,
    /// All of ZooKeeper is down for 3 minutes. Tolerant attempts go on, and nothing runs twice. Not in the default set
    ZookeeperLongOutage,
    /// A seeded mix of these faults, overlapping, for --duration. Not in the default set
    Random,
}

pub const SHORT_OUTAGE: Span = Span(20 * SECOND);

pub const LONG_OUTAGE: Span = Span(3 * MINUTE);

/// What the long job tolerates in a partition, in session timeouts.
pub const PARTITION_TOLERANCE: Millis = 3;

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

impl Scenario {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub fn description(self) -> String {
        self.to_possible_value().and_then(|value| Some(value.get_help()?.to_string())).unwrap_or_default()
    }

    pub fn harms_zookeeper(self) -> bool {
        self.to_string().starts_with("zookeeper")
    }

    /// The others take minutes.
    pub fn is_default(self) -> bool {
        !matches!(self, Self::ZookeeperLongOutage | Self::Random)
    }

    /// The `outage_tolerance` of the long job.
    pub(crate) fn tolerance(self, session_timeout: Span) -> Option<Span> {
        match self {
            Self::LongPartition => Some(Span(PARTITION_TOLERANCE * session_timeout.0)),
            Self::ZookeeperLongOutage => Some(Span(5 * LONG_OUTAGE.0)),
            _ => None,
        }
    }

    /// The default, unless the scenario has to wait for a session to expire.
    pub fn session_timeout(self) -> Span {
        use Scenario::*;
        let expires = [
            HostLoss,
            LeaderLoss,
            Freeze,
            Partition,
            LongPartition,
            AllProcessesKilled,
            ForceStopDuringFailover,
            SeatsAndServices,
            ZookeeperFollowerCut,
            Random,
        ];
        Span(if expires.contains(&self) { 6 } else { 30 } * SECOND)
    }

    pub(crate) fn executors(self) -> u32 {
        if self == Self::Random { 5 } else { 3 }
    }

    /// What the two jobs run, as YAML. `binary` is a quoted path.
    pub(crate) fn actions(self, binary: &str) -> (String, String) {
        if self == Self::Handlers {
            let handler = |name| format!("handler: {{worker: [{binary}, witness, worker], name: {name}}}");
            return (format!("param: 100ms, {}", handler("work")), format!("param: never, {}", handler("deaf")));
        }
        let hook = r#"'"$WITNESS" witness note hook "$DAPHNIS_STOP_CAUSE"'"#;
        let long = format!("command: [{binary}, witness, work, never, deaf], hooks: {{post_force_stop: {hook}}}");
        (format!("command: [{binary}, witness, work, 100ms]"), long)
    }
}
