//! ElasticJob's settings, as it stores them or as Spring Boot's `application.yml` has them.

use std::collections::BTreeMap;

use super::action;
use crate::{
    bare_key, comma_list,
    spring::{Document, Placeholders},
};

/// These are the bare keys of the settings of versions 2 and 3, with those that only the XML or only ZooKeeper has.
const SETTINGS: &str = "jobname elasticjobclass elasticjobtype jobtype cron timezone shardingtotalcount \
    shardingitemparameters jobparameter monitorexecution monitorport failover misfire maxtimediffseconds maxwaitmillis \
    reconcileintervalminutes jobshardingstrategytype jobshardingstrategyclass jobexecutorservicehandlertype \
    jobexecutorthreadpoolsizeprovidertype joberrorhandlertype joblistenertypes jobextraconfigurations jobproperties \
    jobbootstrapbeanname registrycenterref description disabled overwrite label staticsharding";
const PROPS: [&str; 2] = [action::SCRIPT, action::STREAMING];
const PROP_GROUPS: [&str; 4] = ["http", "email", "dingtalk", "wechat"];
/// Spring Boot leaves one of these unset if the file has a map or a list there.
const TEXTS: [&str; 3] = ["jobparameter", "shardingitemparameters", "cron"];

/// Spring Boot takes keys in any letter case, with dashes or without, and nested or joined by dots.
#[derive(Default)]
pub struct Config {
    /// By their bare keys. The items of a list are joined by commas.
    settings: BTreeMap<String, String>,
    /// ElasticJob finds one of these only by its exact key.
    props: BTreeMap<String, String>,
    /// This setting has a placeholder that cannot be filled in, for this reason.
    pub unresolved: Option<(String, String)>,
    /// These keys need a note, each with this text.
    pub notes: BTreeMap<String, &'static str>,
    /// In XML, the job is this bean.
    pub bean: Option<String>,
    /// The XML gives that bean properties or constructor arguments.
    pub is_configured_bean: bool,
}

impl Config {
    /// Empty if it is not set.
    pub fn get(&self, key: &str) -> &str {
        self.settings.get(&bare_key(key)).map_or("", String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.settings.insert(bare_key(key), value.into());
    }

    pub fn prop(&self, key: &str) -> &str {
        self.props.get(key).map_or("", String::as_str)
    }

    /// One that is missing is false, whatever the default of ElasticJob's builder.
    pub fn flag(&self, key: &str) -> Result<bool, String> {
        match self.get(key).trim().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" | "" => Ok(false),
            other => Err(format!("`{other}` is neither true nor false")),
        }
    }

    /// Adds a value of Spring's configuration.
    pub fn add_resolved(&mut self, path: &[&str], text: &str, placeholders: &mut Placeholders<'_>) {
        // These are secrets, which usually come from the environment. They never reach the job file.
        const UNUSED: [&str; 6] = ["password", "username", "secret", "webhook", "host", "port"];
        let key = path.join(".");
        match placeholders.resolve(text) {
            Ok(value) => self.add(path, &value),
            Err(_) if UNUSED.iter().any(|end| key.ends_with(end)) => self.add(path, text),
            Err(problem) => {
                self.add(path, text);
                self.unresolved.get_or_insert((key, problem));
            }
        }
    }

    fn add(&mut self, path: &[&str], text: &str) {
        let (map, key) = match path {
            _ if text.is_empty() => return,
            [first, rest @ ..] if bare_key(first) == "props" => (&mut self.props, rest.join(".")),
            ["jobClass"] if text.ends_with(".script.ScriptJob") => return,
            ["jobClass"] => (&mut self.settings, bare_key("elasticJobClass")),
            [first, ..] => (&mut self.settings, bare_key(first)),
            [] => return,
        };
        let is_known = SETTINGS.split(' ').chain(PROPS).any(|known| known == key)
            || key.split_once('.').is_some_and(|(group, _)| PROP_GROUPS.contains(&group));
        if !is_known {
            self.notes.insert(path.join("."), "this key is not known, so it is left out; check its spelling");
        }
        map.entry(key).and_modify(|list| *list += &format!(",{text}")).or_insert_with(|| text.into());
    }
}

/// Version 2 had these two props beside the other settings.
pub fn prop_of_version_2(key: &str) -> Option<&'static str> {
    match &*bare_key(key) {
        "scriptcommandline" => Some(action::SCRIPT),
        "streamingprocess" => Some(action::STREAMING),
        _ => None,
    }
}

/// Recognises a word or a number that Spring's YAML reader changes if it has no quotes, such as `on`, `010` or `12:30`.
fn changes_without_quotes(text: &str) -> bool {
    let is_number =
        text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_digit() || ".:_".contains(c));
    ["on", "off", "yes", "no"].contains(&&*text.to_lowercase())
        || (is_number && !text.parse::<f64>().is_ok_and(|number| number.to_string() == text))
}

/// Returns the job of a document that ElasticJob has stored, if it is one.
pub fn stored(document: &Document) -> Option<Config> {
    let mut config = Config::default();
    for property in document.properties() {
        let path = Vec::from_iter(property.path.iter().map(|part| &**part));
        match prop_of_version_2(&path.concat()) {
            Some(prop) => config.add(&["props", prop], &property.value),
            None => config.add(&path, &property.value),
        }
    }
    config.settings.contains_key("jobname").then_some(config)
}

/// Returns the jobs below `elasticjob.jobs`.
pub fn of_spring_boot(properties: &Document, placeholders: &mut Placeholders<'_>) -> Vec<Config> {
    let (mut jobs, mut all) = (BTreeMap::<&str, Config>::new(), Config::default());
    for property in properties.properties() {
        let path = Vec::from_iter(property.path.iter().map(|part| &**part));
        let [root, section, rest @ ..] = &path[..] else { continue };
        match (&*bare_key(root), &*bare_key(section), rest) {
            ("elasticjob", "jobs", [name, rest @ ..]) => {
                let (config, key) = (jobs.entry(name).or_default(), rest.first().copied().unwrap_or_default());
                if TEXTS.contains(&&*bare_key(key)) && (property.is_list || rest.len() > 1) {
                    let problem = "Spring ignores a map or a list here; put the value in quotes, or remove it";
                    config.unresolved = Some((key.into(), problem.into()));
                } else if ["jobparameter", "shardingtotalcount"].contains(&&*bare_key(key))
                    && changes_without_quotes(&property.value)
                {
                    let note = "it is kept as typed. In YAML with no quotes, Spring has given the job another value";
                    config.notes.insert(key.into(), note);
                }
                config.add_resolved(rest, &property.value, placeholders);
            }
            ("elasticjob", "enabled", []) => all.add_resolved(&["enabled"], &property.value, placeholders),
            ("elasticjob", "tracing", _) => all.set("tracing", "true"),
            _ => {}
        }
    }
    let finish = |(name, mut config): (&str, Config)| {
        if all.flag("tracing") == Ok(true) && is_traced(properties, name) {
            config.set("jobExtraConfigurations", "tracing");
        }
        // The starter works only if this is missing or says `true`.
        if !["", "true"].contains(&&*all.get("enabled").trim().to_lowercase()) {
            config.set("disabled", "true");
        }
        config.set("jobName", name);
        Config { unresolved: config.unresolved.take().or(all.unresolved.clone()), ..config }
    };
    jobs.into_iter().map(finish).collect()
}

fn is_traced(properties: &Document, job: &str) -> bool {
    let setting = |key| properties.get(&format!("elasticjob.tracing.{key}")).unwrap_or_default();
    let lists = |key| comma_list(setting(key)).any(|name| name == job);
    !setting("type").eq_ignore_ascii_case("none")
        && !lists("exclude-job-names")
        && (setting("include-job-names").is_empty() || lists("include-job-names"))
}
