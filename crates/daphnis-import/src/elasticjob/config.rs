//! ElasticJob's settings, as it stores them or as Spring Boot's `application.yml` has them.

use std::collections::BTreeMap;

use crate::{
    bare_key,
    spring::{Document, Placeholders},
};

/// Spring Boot takes keys in any letter case, with dashes or without, and nested or joined by dots.
#[derive(Default)]
pub struct Config {
    /// By their bare keys. The items of a list are joined by commas.
    settings: BTreeMap<String, String>,
    props: BTreeMap<String, String>,
    /// This setting has a placeholder that cannot be filled in, for this reason.
    pub unresolved: Option<(String, String)>,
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
        self.props.get(&bare_key(key)).map_or("", String::as_str)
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
            [first, rest @ ..] if bare_key(first) == "props" => (&mut self.props, bare_key(&rest.concat())),
            // Version 2 had these beside the other settings.
            ["scriptCommandLine" | "streamingProcess"] => (&mut self.props, bare_key(path[0])),
            ["jobClass"] if text.ends_with(".script.ScriptJob") => return,
            ["jobClass"] => (&mut self.settings, bare_key("elasticJobClass")),
            [first, ..] => (&mut self.settings, bare_key(first)),
            [] => return,
        };
        map.entry(key).and_modify(|list| *list += &format!(",{text}")).or_insert_with(|| text.into());
    }
}

/// Returns the job of a document that ElasticJob has stored, if it is one.
pub fn stored(document: &Document) -> Option<Config> {
    let mut config = Config::default();
    for property in document.properties() {
        config.add(&Vec::from_iter(property.path.iter().map(|part| &**part)), &property.value);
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
                jobs.entry(name).or_default().add_resolved(rest, &property.value, placeholders);
            }
            ("elasticjob", "enabled", []) => all.add_resolved(&["enabled"], &property.value, placeholders),
            ("elasticjob", "tracing", _) => all.set("tracing", "true"),
            _ => {}
        }
    }
    let finish = |(name, mut config): (&str, Config)| {
        // The starter adds its tracing to every job.
        if all.flag("tracing") == Ok(true) {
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
