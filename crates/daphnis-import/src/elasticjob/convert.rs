//! One of ElasticJob's jobs in Daphnis's terms.

use daphnis_model::{
    alert::{AlertEvent, Channel, Format, SecretName, Webhook},
    job::{Overlap, Shards},
    limits::SHARDS_PER_JOB,
    name::Name,
    schedule::Schedule,
    time::{HOUR, Millis, Span, WallTime, Zone},
};

use super::{action, config::Config};
use crate::{Converted, Imported, Options, Remark, comma_list, imported::fingerprint, java};

const STRATEGIES: [&str; 5] = ["", "AVG_ALLOCATION", "ODEVITY", "ROUND_ROBIN", "SINGLE_SHARDING_BALANCE"];

/// The job's channel, if it has one, is added to `imported`.
pub fn convert(config: &Config, options: &Options, imported: &mut Imported) -> Result<Converted, Remark> {
    if let Some((key, problem)) = &config.unresolved {
        return Err(Remark::new(config.get("jobName"), key, problem));
    }
    let mut out = Converted::new(config.get("jobName").trim(), "jobName")?;
    let flag = |key| config.flag(key).map_err(|problem| out.remark(key, problem));
    let (failover, misfire, disabled, is_static) =
        (flag("failover")?, flag("misfire")?, flag("disabled")?, flag("staticSharding")?);
    out.job.failover = (!failover).then_some(false);
    out.job.shards = shards(config).map_err(|(field, problem)| out.remark(field, problem))?;
    out.job.param = Some(config.get("jobParameter")).filter(|param| !param.is_empty()).map(Into::into);
    out.job.description = Some(config.get("description").trim()).filter(|text| !text.is_empty()).map(Into::into);
    out.label("label", config.get("label"));
    action::set(config, options, &mut out)?;
    timing(config, options, &mut out, imported);
    if let Some(schedule) = out.job.schedule.as_ref().filter(|_| misfire) {
        // ElasticJob remembers one fire, so one that waits should give way when the next is due.
        out.job.max_lateness = longest_gap(schedule).filter(|gap| *gap < HOUR).map(Span);
        out.job.overlap = Some(Overlap::Queue);
    }
    if disabled {
        out.mark_as_disabled_at_source();
    }
    if is_static {
        out.lose("staticSharding", "Daphnis moves shards when executors come and go; bind the job with `placement`");
    }
    if let Err(problem) = error_handler(config, &mut out, imported) {
        out.lose("jobErrorHandlerType", problem);
    }
    plugins(config, &mut out);
    config.notes.iter().for_each(|(key, note)| out.note(key, *note));
    out.checked()
}

fn shards(config: &Config) -> Result<Option<Shards>, (&'static str, String)> {
    let count = config.get("shardingTotalCount").trim();
    let count = count.parse().ok().filter(|count| (1..=SHARDS_PER_JOB).contains(count)).ok_or_else(|| {
        ("shardingTotalCount", format!("`{count}` is not a number from 1 to the limit of {SHARDS_PER_JOB}"))
    })?;
    let mut params = vec![String::new(); count as usize];
    for entry in comma_list(config.get("shardingItemParameters")) {
        match java::split(entry, '=')[..] {
            [shard, param] if let Ok(shard) = shard.trim().parse::<usize>() => {
                params.get_mut(shard).into_iter().for_each(|slot| *slot = java::trim(param).into());
            }
            _ => return Err(("shardingItemParameters", format!("`{entry}` is not like 0=north"))),
        }
    }
    let has_params = params.iter().any(|param| !param.is_empty());
    Ok(if has_params { Some(Shards::Params(params)) } else { (count > 1).then_some(Shards::Count(count)) })
}

fn timing(config: &Config, options: &Options, out: &mut Converted, imported: &mut Imported) {
    let schedule = match config.get("cron").trim() {
        "" => return,
        cron => java::schedule(cron).map_err(|problem| ("cron", problem)),
    };
    let zone = match config.get("timeZone").trim() {
        "" => {
            let zone = options.timezone.clone().unwrap_or(Zone::UTC);
            imported.note(format!("jobs with no timeZone get {zone}; if their JVMs had another, give --timezone"));
            Ok(zone)
        }
        id => java::zone(id).map_err(|problem| ("timeZone", problem)),
    };
    match schedule.and_then(|schedule| Ok((schedule, zone?))) {
        Ok((schedule, zone)) => (out.job.schedule, out.job.timezone) = (schedule, Some(zone)),
        Err((field, problem)) => out.lose(field, format!("{problem}. The job gets no schedule")),
    }
}

/// Among the first fires after a fixed time, so that the same job always imports the same.
fn longest_gap(schedule: &Schedule) -> Option<Millis> {
    let fires: Vec<_> = schedule.fires(&Zone::UTC, WallTime(0)).take(100).collect();
    fires.windows(2).map(|pair| pair[1] - pair[0]).max()
}

fn error_handler(config: &Config, out: &mut Converted, imported: &mut Imported) -> Result<(), String> {
    let channel = match config.get("jobErrorHandlerType").trim().to_uppercase().as_str() {
        "" | "LOG" | "THROW" | "IGNORE" => return Ok(()),
        "EMAIL" => {
            if !config.prop("email.bcc").is_empty() {
                out.lose("email.bcc", "a channel has no hidden recipients; add a second channel for them");
            }
            let addresses = ["email.to", "email.cc"].into_iter().flat_map(|key| comma_list(config.prop(key)));
            imported.mail_channel(addresses.map(Into::into).collect())?
        }
        "DINGTALK" => {
            if !config.prop("dingtalk.keyword").is_empty() {
                out.lose("dingtalk.keyword", "alerts do not carry it; have the robot accept them in another way");
            }
            robot(config, "dingtalk", Format::DingTalk, out, imported)?
        }
        "WECHAT" => robot(config, "wechat", Format::WeCom, out, imported)?,
        other => return Err(format!("`{other}` is your own handler; use `alerts` instead")),
    };
    out.job.alerts.notify = vec![channel];
    out.job.alerts.events = Some(vec![AlertEvent::Failed, AlertEvent::TimedOut]);
    Ok(())
}

/// Whoever has a robot's URL can post to it, so the job file only names a secret.
fn robot(
    config: &Config,
    prefix: &str,
    format: Format,
    out: &mut Converted,
    imported: &mut Imported,
) -> Result<Name, String> {
    let (webhook, key) = (format!("{prefix}.webhook"), format!("{prefix}.secret"));
    if config.prop(&webhook).is_empty() {
        return Err(format!("{webhook} is missing"));
    }
    let name: Name = format!("{prefix}-{}", fingerprint(&[config.prop(&webhook)])).parse()?;
    let mut secret = |prop: &str, file: Name| {
        out.note(prop, format!("put its value in the file `{file}`, in the namespace's folder of --secrets-dir"));
        file
    };
    let webhook = Some(Webhook::Secret { secret: secret(&webhook, name.clone()) });
    let is_signed = format == Format::DingTalk && !config.prop(&key).is_empty();
    let sign =
        if is_signed { Some(SecretName { secret: secret(&key, format!("{name}-sign").parse()?) }) } else { None };
    imported.file.channels.insert(name.clone(), Channel { webhook, format: Some(format), sign, ..Channel::default() });
    Ok(name)
}

fn plugins(config: &Config, out: &mut Converted) {
    if !config.get("jobListenerTypes").is_empty() {
        out.lose(
            "jobListenerTypes",
            "listeners are not run; move their work to `stages`, or to a job that comes `after`",
        );
    }
    if !config.get("jobExtraConfigurations").is_empty() {
        out.lose("jobExtraConfigurations", "the tracing tables are not written; Daphnis keeps a history of its own");
    }
    let strategy = config.get("jobShardingStrategyType").trim();
    if !STRATEGIES.contains(&strategy.to_uppercase().as_str()) {
        out.lose("jobShardingStrategyType", format!("`{strategy}` is your own strategy; use `placement` instead"));
    }
    // Version 2 names classes.
    for key in ["jobProperties", "jobShardingStrategyClass"] {
        for class in comma_list(config.get(key)).filter(|class| !class.starts_with("com.dangdang.")) {
            out.lose(key, format!("your own `{class}` is not called"));
        }
    }
    for key in ["jobExecutorServiceHandlerType", "jobExecutorThreadPoolSizeProviderType"] {
        let pool = config.get(key).trim().to_uppercase();
        if !["", "CPU"].contains(&pool.as_str()) && out.job.shard_count() != Some(1) {
            out.lose(key, format!("with `{pool}` shards took turns, and in Daphnis they run side by side"));
        }
    }
}
