//! What a call knows of its date, its previous fire and its upstream runs.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Deserializer};

use crate::context::lock;

/// One shard of a run that this run comes `after`. A string is empty when there is none.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
pub struct UpstreamShard {
    pub job: String,
    pub run: String,
    pub param: String,
    pub shard: u32,
    pub shard_param: String,
    pub output: String,
}

/// The context cannot give a value, because the executor is too old or the upstream results are not known.
#[derive(Clone, Debug, PartialEq)]
pub struct ContextError(pub String);

/// The outer `None` of a key means that the executor did not send it, as one of version 0.1.0 does not.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Chain {
    pub scheduled_date: Option<Date>,
    /// This is not in [`crate::Facts`], because programs may name every field of that.
    pub is_listing: bool,
    #[serde(deserialize_with = "time_or_empty")]
    pub previous_scheduled_at: Option<Option<Timestamp>>,
    #[serde(rename = "upstream", deserialize_with = "path_or_null")]
    upstream_file: Option<Option<PathBuf>>,
    #[serde(skip)]
    upstream: Arc<Upstream>,
}

#[derive(Default)]
struct Upstream {
    shards: OnceLock<Vec<UpstreamShard>>,
    /// The file can be large, so threads that ask at the same time wait for one read.
    reading: Mutex<()>,
}

impl Chain {
    pub fn scheduled_date(&self) -> Result<Date, ContextError> {
        self.scheduled_date.ok_or_else(|| too_old("scheduled_date"))
    }

    pub fn previous_scheduled_at(&self) -> Result<Option<Timestamp>, ContextError> {
        self.previous_scheduled_at.ok_or_else(|| too_old("previous_scheduled_at"))
    }

    pub fn upstream(&self) -> Result<&[UpstreamShard], ContextError> {
        let _reading = lock(&self.upstream.reading);
        if let Some(shards) = self.upstream.shards.get() {
            return Ok(shards);
        }
        let file = self.upstream_file.as_ref().ok_or_else(|| too_old("upstream"))?;
        let shards = file.as_deref().map(read).transpose()?.unwrap_or_default();
        Ok(self.upstream.shards.get_or_init(|| shards))
    }

    /// A unit test has no file, so it gives the shards themselves.
    pub fn set_upstream(&mut self, shards: Vec<UpstreamShard>) {
        self.upstream = Arc::new(Upstream { shards: shards.into(), reading: Mutex::default() });
    }
}

fn too_old(key: &str) -> ContextError {
    ContextError(format!("the executor is too old to give `{key}`; upgrade it"))
}

fn read(path: &Path) -> Result<Vec<UpstreamShard>, ContextError> {
    let parse = || -> std::io::Result<_> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
    parse().map_err(|error| {
        ContextError(format!("the upstream results are not known: cannot read {}: {error}", path.display()))
    })
}

fn time_or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<Timestamp>>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose().map(Some)
}

/// Serde alone would read null as it reads a missing key, and the two mean different things.
fn path_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<PathBuf>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

impl fmt::Display for ContextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ContextError {}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::Incoming;

    /// The keys go through a whole `run`, because its tag and its flattened context change how Serde reads them.
    fn given(keys: Value) -> Chain {
        let mut context = json!({
            "namespace": "ns", "job": "report", "run": "r1", "stage": "", "executor": "e1", "shard": 0,
            "shard_count": 1, "shard_param": "", "param": "", "attempt": 1, "fence": u64::MAX,
            "scheduled_at": "2027-01-31T18:30:00Z", "checkpoint": null, "grace_ms": 1000, "stop_cause": null,
        });
        context.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let line = json!({"type": "run", "id": 1, "handler": "report", "context": context}).to_string();
        let Incoming::Run { context, .. } = serde_json::from_str(&line).unwrap() else { panic!("not a run") };
        assert_eq!(context.facts.fence, u64::MAX);
        context.chain
    }

    fn entry(shard: u32) -> Value {
        json!({"job": "settle", "run": "r0", "param": "", "shard": shard, "shard_param": "北", "output": "42", "x": 1})
    }

    #[test]
    fn the_date_and_the_previous_fire_are_the_executors() {
        let chain = given(json!({"scheduled_date": "2027-02-01", "previous_scheduled_at": "2027-01-29T18:30:00Z"}));
        assert_eq!(chain.scheduled_date().unwrap().to_string(), "2027-02-01");
        assert_eq!(chain.previous_scheduled_at().unwrap().unwrap().to_string(), "2027-01-29T18:30:00Z");
    }

    #[test]
    fn empty_and_null_mean_that_there_is_none() {
        let chain = given(json!({"previous_scheduled_at": "", "upstream": null}));
        assert_eq!(chain.previous_scheduled_at(), Ok(None));
        assert_eq!(chain.upstream().unwrap(), []);
    }

    #[test]
    fn a_missing_key_means_that_the_executor_is_too_old() {
        let chain = given(json!({}));
        for error in [chain.scheduled_date().err(), chain.previous_scheduled_at().err(), chain.upstream().err()] {
            assert!(error.unwrap().0.contains("the executor is too old"));
        }
    }

    #[test]
    fn the_file_is_read_once_on_first_use() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("upstream.json");
        let chain = given(json!({"upstream": path}));
        assert!(chain.upstream().unwrap_err().0.contains("the upstream results are not known"));
        std::fs::write(&path, Value::from_iter((0..30_000).map(entry)).to_string()).unwrap();
        let last = &chain.upstream().unwrap()[29_999];
        assert_eq!((&*last.job, last.shard, &*last.shard_param, &*last.output), ("settle", 29_999, "北", "42"));
        std::fs::remove_file(&path).unwrap();
        assert_eq!(chain.upstream().unwrap().len(), 30_000);
    }

    #[test]
    fn a_malformed_file_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cut_short = format!("[{}", entry(0));
        let wrong_type = format!("[{}]", entry(0)).replace(r#""42""#, "42");
        for text in ["", "null", "{}", "[{}]", "[] []", &cut_short, &wrong_type] {
            std::fs::write(&file, text).unwrap();
            let error = given(json!({"upstream": file.path()})).upstream().unwrap_err();
            assert!(error.0.contains("the upstream results are not known"), "{text}: {error}");
        }
    }
}
