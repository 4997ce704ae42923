//! Answers from the checker's accounts what a server would ask its database.

use std::collections::BTreeMap;

use daphnis_engine::plan::{PastRun, PastShard, backfill::Successes};
use daphnis_model::{
    name::Uid,
    run::{RunId, RunKind, Source, State},
};

use super::Checker;

fn past_run(id: RunId) -> PastRun {
    let (param, started_at, shards, upstream) = (None, None, Vec::new(), BTreeMap::new());
    PastRun { id, revision: 0, shard_count: 0, param, started_at, shards, upstream }
}

fn past_shard(shard: u32, state: State, source: Source, output: Option<String>) -> PastShard {
    PastShard {
        shard,
        key: None,
        state,
        source,
        output,
        cause: None,
        stage: None,
        checkpoint: None,
        last_attempt: None,
    }
}

impl Checker {
    pub fn past_runs(&self, job: Uid) -> Vec<PastRun> {
        let mut runs: BTreeMap<RunId, PastRun> = BTreeMap::new();
        for (&(_, id), (facts, state, _)) in self.downstream.held.iter().filter(|((uid, _), _)| *uid == job) {
            let shards = (0..facts.shards).map(|shard| past_shard(shard, *state, facts.source, None)).collect();
            runs.insert(id, PastRun { revision: facts.revision, shard_count: facts.shards, shards, ..past_run(id) });
        }
        for (&(_, id, shard), account) in self.accounts.iter().filter(|(part, _)| part.0 == job) {
            let (run, state) = (runs.entry(id).or_insert(past_run(id)), account.outcome.unwrap_or(State::Queued));
            (run.revision, run.shard_count) = account.shape.max((run.revision, run.shard_count));
            run.started_at = Some(id.at);
            // A rerun begins again at the first stage here, so only a success keeps its output.
            let output = account.output.clone().filter(|_| state == State::Succeeded);
            run.shards.push(PastShard { key: account.key.clone(), ..past_shard(shard, state, account.source, output) });
        }
        // History counts a shard of a fire as queued until it hears of it.
        runs.retain(|id, run| id.kind != RunKind::Scheduled || run.shards.len() as u32 == run.shard_count);
        runs.into_values().filter(|run| run.shard_count > 0).collect()
    }

    pub fn successes(&self, job: Uid) -> Successes {
        let mut successes = Successes::new();
        for run in self.past_runs(job) {
            for shard in run.shards.iter().filter(|shard| shard.state == State::Succeeded) {
                successes.entry((run.id.at, run.shard_count)).or_default().insert(shard.shard);
            }
        }
        successes
    }
}
