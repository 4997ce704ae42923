//! Reads the results of a run's upstream runs from the store, and gives them to an attempt as JSON.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use daphnis_model::{
    cause::Reason,
    chain::{ShardResult, UpstreamRun, UpstreamRuns},
    encode,
    layout::NodeKey,
    name::Name,
    run::RunId,
};
use daphnis_process::Account;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::{
    scratch::{Scratch, ScratchFolder},
    session::CurrentSession,
};

/// The shards of a run start at about the same time, so the last few lists serve almost all attempts.
const REMEMBERED: usize = 4;
const RETRY: Duration = Duration::from_millis(100);

#[derive(Serialize)]
struct Entry<'a> {
    job: &'a Name,
    run: RunId,
    param: &'a str,
    shard: u32,
    shard_param: &'a str,
    output: &'a str,
}

#[derive(Clone)]
pub struct List {
    pub json: Bytes,
    pub has_outputs: bool,
}

type Loaded = Arc<OnceCell<Result<List, Reason>>>;

pub struct Upstream {
    session: CurrentSession,
    recent: Mutex<VecDeque<(UpstreamRuns, Loaded)>>,
}

impl Upstream {
    pub fn new(session: CurrentSession) -> Self {
        Self { session, recent: Mutex::default() }
    }

    /// Returns `None` if the results are not known. While the store is away, this waits.
    pub async fn list(&self, runs: Option<&UpstreamRuns>) -> Result<Option<List>, Reason> {
        let Some(runs) = runs.filter(|runs| runs.values().all(UpstreamRun::is_complete)) else { return Ok(None) };
        let loaded = {
            let mut recent = self.recent.lock();
            let known = recent.iter().position(|(other, _)| other == runs).and_then(|index| recent.remove(index));
            let entry = known.unwrap_or_else(|| (runs.clone(), Loaded::default()));
            recent.truncate(REMEMBERED - 1);
            recent.push_front(entry.clone());
            entry.1
        };
        loaded.get_or_init(|| self.load(runs)).await.clone().map(Some)
    }

    async fn load(&self, runs: &UpstreamRuns) -> Result<List, Reason> {
        let mut results = Vec::new();
        for (job, run) in runs {
            results.push((job, run, self.results_of(job, run).await?));
        }
        let blank = ShardResult::default();
        let mut entries = Vec::new();
        for (job, run, results) in &results {
            let of = |shard| results.get(&shard).unwrap_or(&blank);
            let param = &of(0).param;
            entries.extend((0..run.shards).map(|shard| {
                let ShardResult { shard_param, output, .. } = of(shard);
                Entry { job, run: run.run, param, shard, shard_param, output }
            }));
        }
        Ok(List { json: encode(&entries).into(), has_outputs: entries.iter().any(|entry| !entry.output.is_empty()) })
    }

    async fn results_of(&self, job: &Name, run: &UpstreamRun) -> Result<BTreeMap<u32, ShardResult>, Reason> {
        if run.is_too_large() {
            return Err(Reason::UpstreamTooLarge { job: job.clone() });
        }
        let pages =
            run.outputs.iter().flat_map(|outputs| (0..outputs.pages).map(|page| NodeKey::Outputs(outputs.id, page)));
        let (keys, unavailable): (Vec<NodeKey>, _) =
            (pages.collect(), || Reason::UpstreamUnavailable { job: job.clone() });
        let found = loop {
            match self.session.namespace().read(&keys).await {
                Ok(found) => break found,
                Err(daphnis_store::Error::Unusable(_)) => return Err(unavailable()),
                // The session has ended, and the executor is about to begin another.
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        };
        let mut results = BTreeMap::new();
        for page in found {
            let (page, _) = page.decode::<Vec<ShardResult>>().ok().flatten().ok_or_else(unavailable)?;
            results.extend(page.into_iter().map(|result| (result.shard, result)));
        }
        Ok(results)
    }
}

/// The file behind `DAPHNIS_UPSTREAM`. It has a folder of its own, which is removed when this value is dropped.
pub struct UpstreamFile {
    pub path: PathBuf,
    _folder: ScratchFolder,
}

impl UpstreamFile {
    /// If the results are not known, the path leads to no file. A job that reads them then fails, and any other runs.
    pub async fn create(scratch: &Scratch, account: Option<&Account>, list: Option<&List>) -> anyhow::Result<Self> {
        let create = async {
            let folder = scratch.new_folder(account)?;
            let path =
                folder.path().join(if list.is_some() { "upstream.json" } else { "the-upstream-results-are-not-known" });
            if let Some(List { json, .. }) = list {
                tokio::fs::write(&path, json).await?;
            }
            folder.hand_over(&Vec::from_iter(list.map(|_| &*path)))?;
            std::io::Result::Ok(Self { path, _folder: folder })
        };
        create.await.context("cannot create the file of upstream results")
    }
}
