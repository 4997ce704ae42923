//! One job at a time, in both directions, as Saturn's REST API needs.

use std::collections::BTreeSet;

use daphnis_model::{
    job::{Command, Convention, EnvValue, JobSpec, Shards},
    name::Name,
    time::{SECOND, Span},
};
use serde_json::{Map, Value};

use super::{
    Config,
    convert::{DEPLOYMENT, NO_RERUN, ORIGINAL, OWN_COMMAND, convert},
    parameters, pause,
};
use crate::{Converted, Options, Remark};

const NEVER: &str = "0 0 0 1 1 ? 2099";
/// These are not the job's own, or not part of its definition.
const NOT_KEPT: [&str; 5] = ["jobName", "enabled", "upStream", "downStream", "description"];

/// A disabled job, or the reason why there is none. `downStream` is left to the caller, as it edits other jobs.
///
/// What [`from_job`] could not tell from the job is kept in labels.
pub fn to_job(config: &Config, options: &Options) -> Result<Converted, Remark> {
    let mut out = convert(config, options)?;
    let derived = derive(&out.name, &out.job);
    for key in Config::KEYS.iter().filter(|key| !NOT_KEPT.contains(key)) {
        if let Some(given) = config.get(key).filter(|given| derived.get(key).as_ref() != Some(given)) {
            out.job.labels.insert(format!("{ORIGINAL}{key}"), given);
        }
    }
    out.checked()
}

/// Every field is given. `downStream` is empty, and `enabled` is the job's own, for the caller to fill in.
///
/// Of a job that [`to_job`] made, this is the config that it was made of. Of others it is as much as Saturn can say.
pub fn from_job(name: &Name, job: &JobSpec) -> Config {
    let derived = derive(name, job);
    let meaning = |config: &Config| {
        let mut job = with_own_schedule(convert(config, &Options::default()).ok()?, config, job).job;
        job.labels.retain(|key, _| !key.starts_with(ORIGINAL));
        Some(job)
    };
    let originals: Vec<_> =
        job.labels.iter().filter_map(|(key, text)| Some((key.strip_prefix(ORIGINAL)?, text))).collect();
    let Some(expected) = originals.first().and_then(|_| meaning(&derived)) else { return derived };
    // A label is out of date if the job has been edited to mean something else.
    let restored = |config: &Config, originals: &[(&str, &String)]| {
        let mut config = config.clone();
        originals.iter().try_for_each(|(key, text)| config.set(key, text)).ok()?;
        (meaning(&config)? == expected).then_some(config)
    };
    restored(&derived, &originals).unwrap_or_else(|| {
        originals.chunks(1).fold(derived, |config, original| restored(&config, original).unwrap_or(config))
    })
}

/// `job` with the fields that `changes` gives. What they do not bear on stays, also what Saturn has no field for.
pub fn edit_job(name: &Name, job: &JobSpec, changes: Config, options: &Options) -> Result<Converted, Remark> {
    let config = from_job(name, job);
    let converted = |config: &Config| to_job(config, options).map(|out| with_own_schedule(out, config, job));
    let before = converted(&config)?;
    let mut after = converted(&config.with(Config { job_name: None, ..changes }))?;
    let json = |job: &JobSpec| serde_json::to_value(job).unwrap_or_default();
    let edited = carry(Some(json(job)), Some(&json(&before.job)), Some(&json(&after.job))).unwrap_or_default();
    after.job = serde_json::from_value(edited).map_err(|error| after.remark("", error.to_string()))?;
    after.losses.retain(|loss| !before.losses.contains(loss));
    after.checked()
}

/// A job may have a schedule, such as `@daily`, that Saturn would not accept.
fn with_own_schedule(mut out: Converted, config: &Config, job: &JobSpec) -> Converted {
    if job.schedule.is_some() && config.cron == job.schedule.as_ref().map(ToString::to_string) {
        out.job.schedule.clone_from(&job.schedule);
    }
    out
}

/// Makes in `own` the changes that lead from `before` to `after`.
fn carry(own: Option<Value>, before: Option<&Value>, after: Option<&Value>) -> Option<Value> {
    match own {
        _ if before == after => own,
        Some(Value::Object(mut own)) if before.into_iter().chain(after).all(Value::is_object) => {
            let keys: BTreeSet<_> =
                before.into_iter().chain(after).filter_map(Value::as_object).flat_map(Map::keys).collect();
            for key in keys {
                let [before, after] = [before, after].map(|side| side.and_then(|side| side.get(key)));
                if let Some(value) = carry(own.remove(key), before, after) {
                    own.insert(key.clone(), value);
                }
            }
            (!own.is_empty()).then_some(own.into())
        }
        _ => after.cloned(),
    }
}

fn derive(name: &Name, job: &JobSpec) -> Config {
    // A job whose cron was "never" still says what to do about a missed fire.
    let is_passive = job.schedule.is_none() && job.max_lateness.is_none() && job.catch_up.is_none();
    let kind = if job.handler.is_some() { "JAVA_JOB" } else { "SHELL_JOB" };
    let cron = job.schedule.as_ref().map_or(if is_passive { "" } else { NEVER }.into(), ToString::to_string);
    let (pause_period_date, pause_period_time) = pause::periods(&job.blackout);
    let is_strict = !job.placement.require.is_empty();
    let rule = if is_strict { &job.placement.require } else { &job.placement.prefer };
    let listed = |label, mark| {
        rule.get(label).into_iter().flat_map(|values| &values.0).map(move |value| format!("{mark}{value}"))
    };
    let seconds = |limit: Option<Span>| Some(limit.map_or(0, |limit| ((limit.0 + SECOND - 1) / SECOND) as i32));
    let label = |key: &str| Some(job.labels.get(key).cloned().unwrap_or_default());
    let upstream = job.after.iter().flat_map(|after| &after.jobs).map(|name| &**name);
    Config {
        job_name: Some(name.to_string()),
        job_type: Some(if is_passive { format!("PASSIVE_{kind}") } else { kind.into() }),
        job_class: Some(job.handler.as_ref().map(|handler| handler.name.clone()).unwrap_or_default()),
        description: Some(job.description.clone().unwrap_or_default()),
        cron: Some(cron),
        time_zone: Some(job.zone().to_string()),
        sharding_total_count: Some(job.shard_count().unwrap_or(1) as i32),
        sharding_item_parameters: Some(item_parameters(job)),
        job_parameter: Some(job.param.clone().unwrap_or_default()),
        enabled: Some(job.enabled != Some(false)),
        timeout_seconds: seconds(job.timeout),
        timeout4_alarm_seconds: seconds(job.alerts.slower_than),
        disable_timeout_seconds: Some(0),
        pause_period_date: Some(pause_period_date),
        pause_period_time: Some(pause_period_time),
        prefer_list: Some(listed("name", "").chain(listed(DEPLOYMENT, "@")).collect::<Vec<_>>().join(",")),
        use_disprefer_list: Some(!is_strict),
        local_mode: Some(job.shard_count().is_none()),
        load_level: Some(job.placement.load.unwrap_or(1) as i32),
        failover: Some(job.fails_over()),
        rerun: Some(!is_passive && job.max_lateness() > NO_RERUN),
        enabled_report: Some(true),
        show_normal_log: Some(false),
        process_count_interval_seconds: Some(300),
        groups: label("groups"),
        up_stream: Some(upstream.collect::<Vec<_>>().join(",")),
        down_stream: Some(String::new()),
        job_degree: Some(job.labels.get("degree").and_then(|degree| degree.parse().ok()).unwrap_or(0)),
        queue_name: Some(String::new()),
        channel_name: Some(String::new()),
        use_serial: Some(false),
        job_mode: Some(String::new()),
        custom_context: Some(String::new()),
        dependencies: label("dependencies"),
    }
}

fn item_parameters(job: &JobSpec) -> String {
    let value = |shard| match (&job.command, &job.shards, job.env.get(Convention::SATURN_SHARD_PARAM)) {
        (Some(Command::Shell(script)), Some(Shards::Params(_)), _) if script == OWN_COMMAND => {
            parameters::escaped(job.shard_param(shard).unwrap_or_default())
        }
        (Some(Command::Shell(script)), ..) => parameters::escaped(script),
        (Some(Command::Direct(words)), ..) => {
            parameters::escaped(&words.iter().map(|word| crate::java::quoted(word)).collect::<Vec<_>>().join(" "))
        }
        (None, Some(Shards::EachExecutor), Some(EnvValue::Text(value))) => value.clone(),
        (None, ..) if job.handler.is_some() => job.shard_param(shard).unwrap_or_default().into(),
        // Saturn has no word for a request or for stages.
        (None, ..) => ":".into(),
    };
    match job.shard_count() {
        None => format!("*={}", parameters::written(&value(0))),
        Some(count) => (0..count)
            .map(|shard| format!("{shard}={}", parameters::written(&value(shard))))
            .collect::<Vec<_>>()
            .join(","),
    }
}
