//! Version 1 of the worker protocol. `docs/worker-protocol.md` describes it.

use daphnis_model::{
    Blob,
    name::Name,
    run::{RunId, StopCause},
    time::Millis,
};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const LINE_BYTES: u64 = 1 << 20;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToWorker<'a> {
    Run { id: u64, handler: &'a str, context: &'a Context },
    Cancel { id: u64 },
    Hook { id: u64, hook: &'a str, handler: &'a str, context: &'a Context, of: Option<u64> },
    Job { job: &'a Name, handler: &'a str, enabled: bool },
    Load { job: &'a Name, handler: &'a str },
    Reply { request: u64, error: Option<String> },
    Shutdown,
}

#[derive(Clone, Serialize)]
pub struct Context {
    pub namespace: Name,
    pub job: Name,
    pub run: RunId,
    pub stage: String,
    pub executor: Name,
    pub shard: u32,
    pub shard_count: u32,
    pub shard_param: String,
    pub is_listing: bool,
    pub param: String,
    pub scheduled_at: String,
    pub scheduled_date: String,
    pub previous_scheduled_at: String,
    pub upstream: Option<String>,
    pub attempt: u32,
    pub fence: u64,
    pub checkpoint: Option<Blob>,
    pub grace_ms: Millis,
    pub stop_cause: Option<StopCause>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromWorker {
    Hello {
        protocol: u32,
    },
    Loaded {
        job: Name,
        handler: String,
        error: Option<String>,
    },
    Log {
        id: u64,
        text: String,
    },
    Progress {
        id: u64,
        message: Option<String>,
    },
    Checkpoint {
        id: u64,
        data: Blob,
    },
    Output {
        id: u64,
        text: String,
    },
    Shards {
        id: u64,
        keys: Vec<String>,
    },
    Alarm {
        id: Option<u64>,
        level: Option<String>,
        title: Option<String>,
        message: Option<String>,
    },
    SetSchedule {
        request: u64,
        job: String,
        schedule: String,
    },
    Done {
        id: u64,
        ok: bool,
        message: Option<String>,
        #[serde(default)]
        cancelled: bool,
        #[serde(default)]
        unavailable: bool,
    },
    #[serde(other)]
    Unknown,
}

pub struct Done {
    pub ok: bool,
    pub message: Option<String>,
    /// The worker had seen the cancel, and so has waited for the call's threads.
    pub cancelled: bool,
    /// The worker has no such handler, and so ran none of the job's code.
    pub unavailable: bool,
}
