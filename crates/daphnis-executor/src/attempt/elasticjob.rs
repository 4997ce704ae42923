//! `convention: elasticjob`: the sharding context that ElasticJob gives its script and HTTP jobs.

use daphnis_engine::executor::Launch;
use daphnis_model::job::Command;
use daphnis_process::Spawn;
use serde::Serialize;

use crate::attempt::Services;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Context<'a> {
    job_name: &'a str,
    task_id: String,
    sharding_total_count: u32,
    job_parameter: &'a str,
    sharding_item: u32,
    #[serde(skip_serializing_if = "str::is_empty")]
    sharding_parameter: &'a str,
}

/// The context is the last argument, which a shell's script knows as `$1`.
pub fn adapt(spawn: &mut Spawn, command: &Command, services: &Services, launch: &Launch) {
    if let Command::Shell(_) = command {
        spawn.argv.push("sh".into());
    }
    spawn.argv.push(context(services, launch, |c| matches!(c, '\u{2028}' | '\u{2029}')));
}

pub fn header(services: &Services, launch: &Launch) -> (String, String) {
    ("shardingContext".into(), context(services, launch, |c| c > '~'))
}

/// The context is formatted exactly as Gson formats it, because scripts parse the text with `sed` and `cut`.
fn context(services: &Services, launch: &Launch, also_escaped: fn(char) -> bool) -> String {
    let context = Context {
        job_name: &launch.job,
        task_id: format!("{}@-@{}@-@READY@-@{}@-@{}", launch.job, launch.shard, services.executor, std::process::id()),
        sharding_total_count: launch.shard_count,
        job_parameter: &launch.param,
        sharding_item: launch.shard,
        sharding_parameter: &launch.shard_param,
    };
    let mut text = String::new();
    for c in serde_json::to_string(&context).unwrap_or_default().chars() {
        if "<>&='".contains(c) || also_escaped(c) {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(c);
        }
    }
    text
}
