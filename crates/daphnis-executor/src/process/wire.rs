//! What an executor and a keeper say to each other, as lines of JSON.

use daphnis_model::time::Millis;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// With the lease's end, on the steady clock.
    Spawn(Spawn, Millis),
    Lease(Millis),
    Terminate,
    Kill,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spawn {
    pub argv: Vec<String>,
    /// Added to the nursery's own.
    pub env: Vec<(String, String)>,
    pub workdir: Option<String>,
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
    /// A new keeper's first word: its process id.
    Born(i32),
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
    LeaseEnded,
    /// From the nursery, once it has killed what the keeper left.
    KeeperDied,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = daphnis_model::encode(message);
    line.push(b'\n');
    line
}
