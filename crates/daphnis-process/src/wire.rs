//! An executor and a keeper send these messages to each other, as lines of JSON.

use daphnis_model::{record::Usage, size::Size, time::Monotonic};
use serde::{Deserialize, Serialize};

use crate::tree::ProcessId;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Starts a tree. The second field is the end of the lease, on the monotonic clock.
    Spawn(Spawn, Monotonic),
    Lease(Monotonic),
    Terminate,
    Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spawn {
    pub argv: Vec<String>,
    /// These variables are added to the fork server's own environment.
    pub env: Vec<(String, String)>,
    /// This path is absolute, and is resolved again at each start.
    pub workdir: String,
    /// A one-command shell script runs this program. If the program is missing, none of the job's code can have run.
    pub script_program: Option<String>,
    pub account: Option<Account>,
    pub stdin: Option<String>,
    /// The standard output goes to this named pipe, apart from the standard error.
    pub stdout: Option<String>,
    /// The tree is killed if its processes together use more memory than this.
    pub memory: Option<Size>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A new keeper sends this as its first message.
    Born(ProcessId),
    /// The tree has started. The number is the id of the main process, and also of the tree's session.
    Started(i32),
    /// The tree is being killed, and what is left of it may not be signalled.
    Unkillable,
    /// The main process has ended, and others have not.
    Lingering(Status),
    /// The tree has used this much. `Gone` follows.
    Used(Usage),
    /// No process of the tree is left. The status is that of the main process, unless the keeper killed the tree unasked.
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
    OutOfMemory(Size),
    /// The fork server sends this once it has killed what the dead keeper left.
    KeeperDied,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = daphnis_model::encode(message);
    line.push(b'\n');
    line
}
