//! One of Saturn's jobs in Daphnis's terms.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    job::{CatchUp, Command, Convention, EnvValue, LabelValues, Shards},
    limits::{JOB_BYTES, PARAM_BYTES, SHARDS_PER_JOB},
    time::{MINUTE, Millis, SECOND, Span},
};

use super::{
    config::{Config, text},
    parameters::{self, Placeholders},
    pause,
};
use crate::{Converted, Options, Remark, comma_list, java};

pub const DEFAULT_ZONE: &str = "Asia/Shanghai";
/// The command of a job whose shards each have their own, in `shards`.
pub const OWN_COMMAND: &str = r#"eval "$DAPHNIS_SHARD_PARAM""#;
/// The executors' label that stands for Saturn's container deployment id.
pub const DEPLOYMENT: &str = "deployment";
/// Labels that start with this keep a field as Saturn had it.
pub const ORIGINAL: &str = "saturn.";
/// Without `rerun` a missed fire is dropped. This leaves time for a failover.
pub const NO_RERUN: Span = Span(MINUTE);

const PARAMETERS: &str = "shardingItemParameters";

/// Says how to move a message job. Saturn's executor was the consumer, so the job's own code cannot run as it is.
fn message_job(config: &Config) -> String {
    let shards = config.sharding_total_count.map(|count| format!(" and `shards: {count}`")).unwrap_or_default();
    format!(
        "Daphnis has no queue client. Write a job with `service: true`{shards}, whose command or handler reads the \
         queue in a loop and handles each message. Daphnis keeps one running for each shard"
    )
}

/// Fails if there is no job to be made of it.
pub fn convert(config: &Config, options: &Options) -> Result<Converted, Remark> {
    let mut out = Converted::new(text(&config.job_name), "jobName")?;
    let (is_java, is_passive) = match text(&config.job_type).to_uppercase().as_str() {
        "JAVA_JOB" => (true, false),
        "SHELL_JOB" => (false, false),
        "PASSIVE_JAVA_JOB" => (true, true),
        "PASSIVE_SHELL_JOB" => (false, true),
        "" if text(&config.job_class).is_empty() => return Err(out.remark("jobType", "it is missing")),
        // Jobs from before there were types.
        "" => (!text(&config.job_class).contains("script"), false),
        "MSG_JOB" | "VSHELL" => return Err(out.remark("jobType", message_job(config))),
        other => return Err(out.remark("jobType", format!("`{other}` is not one of Saturn's job types"))),
    };
    let is_local = config.local_mode == Some(true);
    // With no report there are no markers, by which Saturn would see a lost shard or a missed fire.
    let reports = config.enabled_report != Some(false);
    out.job.failover = (!is_local && (config.failover == Some(false) || !reports)).then_some(false);
    out.job.param = config.job_parameter.clone().filter(|param| !param.is_empty());
    let values = shard_values(config, is_local).map_err(|(field, problem)| out.remark(field, problem))?;
    if is_java {
        java_action(config, &values, options, &mut out)?;
    } else {
        shell_action(config, &values, &mut out)?;
    }
    upstream(config, &mut out);
    timing(config, is_passive, &mut out);
    if !is_passive {
        match reports && config.rerun == Some(true) {
            true => out.job.catch_up = Some(CatchUp::Latest),
            false => out.job.max_lateness = Some(NO_RERUN),
        }
    }
    placement(config, is_local, &mut out);
    details(config, is_java, &mut out);
    out.checked()
}

/// Each shard's entry, or the only one in local mode.
fn shard_values(config: &Config, is_local: bool) -> Result<Vec<&str>, (&'static str, String)> {
    let entries =
        parameters::entries(text(&config.sharding_item_parameters)).map_err(|problem| (PARAMETERS, problem))?;
    if is_local {
        let value = entries.into_iter().rfind(|(key, _)| *key == "*").map(|(_, value)| vec![value]);
        return value.ok_or((PARAMETERS, "local mode needs an entry `*=`".into()));
    }
    if config.sharding_total_count.is_none() && entries.iter().any(|(key, _)| *key != "0") {
        return Err(("shardingTotalCount", "it is missing, and there are entries for several shards".into()));
    }
    let count = config.sharding_total_count.unwrap_or(1);
    if !(1..=SHARDS_PER_JOB as i32).contains(&count) {
        return Err(("shardingTotalCount", format!("{count} is not from 1 to the limit of {SHARDS_PER_JOB}")));
    }
    let values: BTreeMap<i32, &str> =
        entries.into_iter().filter_map(|(key, value)| Some((key.parse().ok()?, value))).collect();
    let missing = |shard| (PARAMETERS, format!("shard {shard} has no entry; add one, or lower shardingTotalCount"));
    (0..count).map(|shard| values.get(&shard).copied().ok_or_else(|| missing(shard))).collect()
}

/// The worker does the substitution and the escapes, so the values stay as they are.
fn java_action(config: &Config, values: &[&str], options: &Options, out: &mut Converted) -> Result<(), Remark> {
    let class = text(&config.job_class);
    if class.is_empty() {
        return Err(out.remark("jobClass", "a Java job needs one"));
    }
    out.job.shards = match values {
        [value] if config.local_mode == Some(true) => {
            out.job.convention = Some(Convention::Saturn);
            out.job.env.insert(Convention::SATURN_SHARD_PARAM.into(), EnvValue::Text(value.to_string()));
            Some(Shards::EachExecutor)
        }
        _ if values.iter().all(|value| value.is_empty()) => count(values.len()),
        _ => Some(Shards::Params(values.iter().map(ToString::to_string).collect())),
    };
    out.job.handler = Some(java::handler("java -jar daphnis-worker.jar saturn", class, &out.job, options));
    Ok(())
}

/// `{name}` is replaced here and now: at run time it would let `trigger --param` write the command.
fn shell_action(config: &Config, values: &[&str], out: &mut Converted) -> Result<(), Remark> {
    let placeholders = Placeholders::new(config.job_parameter.as_deref().unwrap_or_default());
    let (mut scripts, mut was_substituted, mut bytes) = (BTreeMap::new(), false, 0);
    for value in values.iter().collect::<BTreeSet<_>>() {
        let script = placeholders.substitute(value).map_err(|problem| out.remark("jobParameter", problem))?;
        was_substituted |= script != *value;
        bytes += script.len();
        if bytes > JOB_BYTES {
            return Err(out.remark(PARAMETERS, "the commands are over the limit of 256 KiB"));
        }
        scripts.insert(value, parameters::unescaped(&script));
    }
    if was_substituted {
        out.label(&format!("{ORIGINAL}{PARAMETERS}"), text(&config.sharding_item_parameters));
    }
    let scripts: Vec<&String> = values.iter().filter_map(|value| scripts.get(value)).collect();
    let (shards, script) = match &scripts[..] {
        [script] if config.local_mode == Some(true) => (Some(Shards::EachExecutor), script.as_str()),
        [first, rest @ ..] if rest.iter().all(|script| script == first) => (count(scripts.len()), first.as_str()),
        _ if scripts.iter().any(|script| script.len() > PARAM_BYTES) => {
            return Err(out.remark(PARAMETERS, "a shard's own command is over the limit of 4 KiB; move it to a script"));
        }
        _ => (Some(Shards::Params(scripts.iter().map(ToString::to_string).collect())), OWN_COMMAND),
    };
    out.job.shards = shards;
    out.job.command = Some(Command::Shell(script.into()));
    out.job.convention = Some(Convention::Saturn);
    Ok(())
}

fn count(shards: usize) -> Option<Shards> {
    (shards > 1).then_some(Shards::Count(shards as u32))
}

fn upstream(config: &Config, out: &mut Converted) {
    let mut jobs = BTreeSet::new();
    for name in comma_list(text(&config.up_stream)) {
        match name.parse() {
            Ok(name) => _ = jobs.insert(name),
            Err(problem) => out.lose("upStream", problem),
        }
    }
    out.job.after = super::after(jobs);
}

fn timing(config: &Config, is_passive: bool, out: &mut Converted) {
    match java::zone(Some(text(&config.time_zone)).filter(|zone| !zone.is_empty()).unwrap_or(DEFAULT_ZONE)) {
        Ok(zone) => out.job.timezone = Some(zone),
        Err(problem) => out.lose("timeZone", format!("{problem}. The job gets no schedule")),
    }
    match java::schedule(text(&config.cron)) {
        _ if is_passive => {}
        Ok(schedule) => out.job.schedule = schedule.filter(|_| out.job.timezone.is_some()),
        Err(problem) => out.lose("cron", format!("{problem}. The job gets no schedule")),
    }
    out.job.blackout = pause::blackouts(config, out);
    if let Some(first) = out.job.blackout.first().filter(|_| is_passive) {
        let field = if first.times.is_some() { "pausePeriodTime" } else { "pausePeriodDate" };
        out.lose(field, "a blackout skips scheduled fires only, not runs that an upstream job starts");
    }
    let limit = |seconds: Option<i32>| {
        seconds.filter(|seconds| *seconds > 0).map(|seconds| Span(Millis::from(seconds) * SECOND))
    };
    out.job.timeout = limit(config.timeout_seconds);
    out.job.alerts.slower_than = limit(config.timeout4_alarm_seconds);
    if limit(config.disable_timeout_seconds).is_some() {
        out.lose("disableTimeoutSeconds", "Daphnis has no alert for a job that stays disabled");
    }
}

fn placement(config: &Config, is_local: bool, out: &mut Converted) {
    let listed = || comma_list(text(&config.prefer_list));
    let names: Vec<String> = listed().filter(|name| !name.starts_with('@')).map(Into::into).collect();
    let deployments: Vec<String> = listed().filter_map(|name| name.strip_prefix('@')).map(Into::into).collect();
    let wanted = match (names.is_empty(), deployments.is_empty()) {
        (true, true) => None,
        (true, false) => {
            out.note("preferList", format!("start its executors with --label {DEPLOYMENT}={}", deployments[0]));
            Some((DEPLOYMENT, deployments))
        }
        (false, has_only_names) => {
            if !has_only_names {
                out.lose("preferList", "only the names are kept; give them and the containers a label in common");
            }
            Some(("name", names))
        }
    };
    let placement = &mut out.job.placement;
    let is_strict = is_local || config.use_disprefer_list == Some(false);
    let rule = if is_strict { &mut placement.require } else { &mut placement.prefer };
    rule.extend(wanted.map(|(label, values)| (label.into(), LabelValues(values))));
    let load = config.load_level.unwrap_or(1);
    let weight = load.clamp(1, 1_000_000);
    placement.load = (weight > 1).then_some(weight.unsigned_abs());
    if weight != load {
        out.lose("loadLevel", format!("a load runs from 1 to 1000000, so {load} becomes {weight}"));
    }
}

fn details(config: &Config, is_java: bool, out: &mut Converted) {
    out.job.description = Some(text(&config.description)).filter(|text| !text.is_empty()).map(Into::into);
    out.label("groups", &comma_list(text(&config.groups)).collect::<Vec<_>>().join(","));
    out.label("dependencies", text(&config.dependencies));
    if let Some(degree) = config.job_degree.filter(|degree| *degree != 0) {
        out.label("degree", &degree.to_string());
    }
    // Shell jobs never saw these two.
    if is_java && !["", "{}", "null"].contains(&text(&config.custom_context)) {
        out.lose("customContext", "getCustomContext() is empty in Daphnis; put the values in `param` or `env`");
    }
    if is_java && !text(&config.queue_name).is_empty() {
        out.lose("queueName", "getQueueName() is null in Daphnis");
    }
}
