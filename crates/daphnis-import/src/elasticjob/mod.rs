//! ElasticJob's jobs, from its files or from its ZooKeeper.

mod action;
mod config;
mod convert;
mod xml;

use config::Config;
use futures_util::future::try_join_all;

use crate::{Error, Imported, Options, Registry, Remark, spring};

/// A job in the registry, with the switches that its config does not show.
struct Registered {
    name: String,
    /// The class, `SCRIPT` or `HTTP`.
    kind: String,
    config: String,
    servers: usize,
    disabled_servers: Vec<String>,
    disabled_shards: Vec<String>,
}

fn is_xml(text: &str) -> bool {
    text.trim_start().starts_with('<')
}

pub fn is_config(text: &str) -> bool {
    if is_xml(text) {
        return xml::has_namespace(text);
    }
    let has_jobs = |document: &spring::Document| {
        config::stored(document).is_some()
            || !config::of_spring_boot(document, &mut spring::Placeholders::new(&Default::default())).is_empty()
    };
    // Most files that are asked about are job files, which need not be parsed twice.
    let text_only = text.to_lowercase().replace(['-', '_'], "");
    (text_only.contains("jobname") || text_only.contains("elasticjob"))
        && spring::parse("", text).is_ok_and(|documents| documents.iter().any(has_jobs))
}

fn configs(name: &str, text: &str, options: &Options, imported: &mut Imported) -> Result<Vec<Config>, Error> {
    if is_xml(text) {
        return xml::read(text, options, imported);
    }
    let documents = spring::parse(name, text)?;
    let stored: Vec<Config> = documents.iter().filter_map(config::stored).collect();
    let properties = spring::environment(documents, options, imported)?;
    let mut placeholders = spring::Placeholders::new(&properties);
    let configs = config::of_spring_boot(&properties, &mut placeholders);
    placeholders.describe_defaults().into_iter().for_each(|note| imported.note(note));
    // Beside the starter's jobs, a `jobName` is a property of the application's own.
    Ok(if configs.is_empty() { stored } else { configs })
}

pub fn read_file(name: &str, text: &str, options: &Options) -> Result<Imported, Error> {
    let mut imported = Imported::default();
    let configs = configs(name, text, options, &mut imported)?;
    if configs.is_empty() {
        let notes: String = imported.losses.iter().chain(&imported.notes).map(|note| format!("\n{note}")).collect();
        return Err(Error(format!(
            "expected a job's config with `jobName`, Spring Boot's `elasticjob.jobs`, or jobs in Spring's XML{notes}"
        )));
    } else if options.class.is_some() && configs.len() > 1 {
        return Err(Error("--class is for a file of one job; name the class of each of these in the file".into()));
    }
    for config in configs {
        let converted = convert::convert(&config, options, &mut imported);
        imported.add(converted)?;
    }
    Ok(imported)
}

pub async fn read_live(registry: &Registry, options: &Options) -> Result<Imported, Error> {
    let mut imported = Imported::default();
    for job in registry.each_job("", |name| registered(registry, name)).await?.into_iter().flatten() {
        let converted = job.config().and_then(|config| convert::convert(&config, options, &mut imported));
        imported.add(converted.map(|mut out| {
            match &job.disabled_servers[..] {
                // ElasticJob copies `disabled` to each server at start-up, and the console switches only those.
                [] if job.servers > 0 => out.job.labels.retain(|key, _| key != "was"),
                [] => {}
                all if all.len() == job.servers => out.mark_as_disabled_at_source(),
                some => out.lose(
                    "servers",
                    format!("it is disabled on {}; say where it runs with `placement`", some.join(", ")),
                ),
            }
            if !job.disabled_shards.is_empty() {
                let shards = job.disabled_shards.join(", ");
                out.lose("sharding", format!("Daphnis runs every shard, also those that were disabled: {shards}"));
            }
            out
        }))?;
    }
    Ok(imported)
}

/// `None` for a node that is not a job.
async fn registered(registry: &Registry, name: String) -> Result<Option<Registered>, Error> {
    let Some(config) = registry.text(&format!("/{name}/config")).await? else { return Ok(None) };
    let kind = registry.text(&format!("/{name}")).await?.unwrap_or_default();
    let servers = switches(registry, &format!("/{name}/servers"), "").await?;
    let shards = switches(registry, &format!("/{name}/sharding"), "/disabled").await?;
    Ok(Some(Registered {
        name,
        kind,
        config,
        servers: servers.len(),
        disabled_servers: servers.into_iter().filter(|(_, state)| state == "DISABLED").map(|(host, _)| host).collect(),
        disabled_shards: shards.into_iter().map(|(shard, _)| shard).collect(),
    }))
}

/// Each child of `path` that has the node `below`, with that node's text.
async fn switches(registry: &Registry, path: &str, below: &str) -> Result<Vec<(String, String)>, Error> {
    let children = registry.children(path).await?.unwrap_or_default();
    let paths: Vec<_> = children.iter().map(|child| format!("{path}/{child}{below}")).collect();
    let states = try_join_all(paths.iter().map(|path| registry.text(path))).await?;
    Ok(children.into_iter().zip(states).filter_map(|(child, state)| Some((child, state?))).collect())
}

impl Registered {
    fn config(&self) -> Result<Config, Remark> {
        let unreadable = |problem| Remark::new(&self.name, "config", problem);
        let config = spring::parse("", &self.config)
            .map_err(|Error(problem)| unreadable(problem))?
            .last()
            .and_then(config::stored);
        let mut config = config.ok_or_else(|| unreadable("it has no jobName".into()))?;
        // No class's name is in capitals alone.
        let is_type = !self.kind.contains(|c: char| c.is_lowercase() || c == '.');
        // Version 2 has the class in the config too, and a class of its own for scripts.
        if config.get("jobType").is_empty() {
            config.set(if is_type { "elasticJobType" } else { "elasticJobClass" }, &self.kind);
        }
        Ok(config)
    }
}
