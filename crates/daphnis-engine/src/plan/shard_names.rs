//! Finds the shards that a user means by a number, a key or a parameter.

use std::collections::BTreeMap;

use daphnis_model::api::ShardName;

use super::PastRun;
use crate::{Job, Refusal};

/// Returns the numbers of these shards of a job whose shards are fixed.
pub fn in_job(job: &Job, names: &[ShardName]) -> Result<Vec<u32>, Refusal> {
    let roster = &job.control.current.roster;
    let hosts = (0..).zip(roster.hosts()).map(|(shard, host)| (shard, &**host));
    let params = (0..roster.len()).filter_map(|shard| Some((shard, job.spec.shard_param(shard)?)));
    resolve(names, hosts.chain(params), |number| number < roster.len())
}

/// If a run has keys that are digits, then digits are never taken for a shard's number. A key that was mistyped would
/// otherwise name some other key.
pub fn in_run(run: &PastRun, names: &[ShardName]) -> Result<Vec<u32>, Refusal> {
    let keys = || run.shards.iter().filter_map(|shard| Some((shard.shard, shard.key.as_deref()?)));
    if run.is_listed() && keys().any(|(_, key)| key.bytes().all(|byte| byte.is_ascii_digit())) {
        let as_keys: Vec<_> = names.iter().map(|name| ShardName::Text(name.to_string())).collect();
        return resolve(&as_keys, keys(), |_| false);
    }
    resolve(names, keys(), |number| number < run.shard_count)
}

/// A number that names no shard is left for the caller to refuse.
fn resolve<'a>(
    names: &[ShardName],
    params: impl Iterator<Item = (u32, &'a str)>,
    is_shard: impl Fn(u32) -> bool,
) -> Result<Vec<u32>, Refusal> {
    let (mut by_param, mut numbers) = (BTreeMap::<&str, Vec<u32>>::new(), Vec::new());
    params.filter(|_| !names.is_empty()).for_each(|(shard, param)| by_param.entry(param).or_default().push(shard));
    for name in names {
        match (name.number(), by_param.get(&*name.to_string())) {
            (Some(number), _) if is_shard(number) => numbers.push(number),
            (_, Some(shards)) => numbers.extend(shards),
            (Some(number), None) => numbers.push(number),
            (None, None) => return Err(Refusal::NoSuchKey { key: name.to_string() }),
        }
    }
    numbers.sort_unstable();
    numbers.dedup();
    Ok(numbers)
}
