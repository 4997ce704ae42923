//! What an executor and a keeper say to each other, as lines of JSON.

use daphnis_model::time::{Millis, Monotonic};
use serde::{Deserialize, Serialize};

use super::tree::ProcessId;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// With the lease's end, on the monotonic clock.
    Spawn(Spawn, Monotonic),
    Lease(Monotonic),
    Terminate,
    Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spawn {
    pub argv: Vec<String>,
    /// Added to the fork server's own.
    pub env: Vec<(String, String)>,
    /// An absolute path, which is followed at each start.
    pub workdir: String,
    /// The program that a one-command shell script runs. If that is missing, none of the job's code can have run.
    pub script_program: Option<String>,
    pub account: Option<Account>,
    pub stdin: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A new keeper's first word.
    Born(ProcessId),
    /// The id of the main process, which is also that of the tree's session.
    Started(i32),
    /// The tree is being killed, and what is left of it may not be signalled.
    Unkillable,
    /// The main process has ended, and others have not.
    Lingering(Status),
    /// No process of the tree is left.
    Gone(Status),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Status {
    Exited(i32),
    Signalled(i32),
    NotStarted(String),
    /// The shell exited with this status, because the script's program could not be started.
    ProgramMissing(i32, String),
    LeaseEnded,
    /// From the fork server, once it has killed what the keeper left.
    KeeperDied,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = daphnis_model::encode(message);
    line.push(b'\n');
    line
}
