//! ElasticJob's settings, as it stores them or as Spring Boot's `application.yml` has them.

use std::collections::BTreeMap;

use daphnis_model::jobfile::tree::{self, Element, Value};

use crate::{Error, bare_key};

/// Spring Boot takes keys in any letter case, with dashes or without, and nested or joined by dots.
#[derive(Default)]
pub struct Config {
    /// By their bare keys. The items of a list are joined by commas.
    settings: BTreeMap<String, String>,
    props: BTreeMap<String, String>,
    /// Spring replaces `${name}` in values.
    pub is_spring: bool,
}

/// A scalar, and the keys that lead to it.
type Leaf<'a> = (Vec<&'a str>, &'a str);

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

    fn add(&mut self, path: &[&str], text: &str) {
        let (map, key) = match path {
            [first, rest @ ..] if bare_key(first) == "props" => (&mut self.props, bare_key(&rest.concat())),
            // Version 2 had these beside the other settings.
            ["scriptCommandLine" | "streamingProcess"] => (&mut self.props, bare_key(path[0])),
            ["jobClass"] if text.ends_with(".script.ScriptJob") => return,
            ["jobClass"] => (&mut self.settings, bare_key("elasticJobClass")),
            // Spring may number the items of a list, as in `jobListenerTypes[0]`.
            [first, ..] => (&mut self.settings, bare_key(first).trim_end_matches(char::is_numeric).into()),
            [] => return,
        };
        map.entry(key).and_modify(|list| *list += &format!(",{text}")).or_insert_with(|| text.into());
    }
}

/// The jobs of a file, or the one of a `config` node.
pub fn parse(text: &str) -> Result<Vec<Config>, Error> {
    let documents =
        tree::parse(text).map_err(|error| Error(format!("line {}: {}", error.line.unwrap_or(1), error.message)))?;
    let mut configs = Vec::new();
    for document in &documents {
        for element in
            if let Value::List(nodes) = &document.value { &nodes[..] } else { std::slice::from_ref(document) }
        {
            let mut leaves = Vec::new();
            flatten(element, &mut Vec::new(), &mut leaves);
            let (mut stored, mut spring) = (Config::default(), BTreeMap::<&str, Config>::new());
            for (path, text) in &leaves {
                match &path[..] {
                    [root, jobs, name, rest @ ..] if bare_key(root) == "elasticjob" && bare_key(jobs) == "jobs" => {
                        spring.entry(name).or_default().add(rest, text);
                    }
                    path => stored.add(path, text),
                }
            }
            let is_traced = leaves.iter().any(|(path, _)| path.starts_with(&["elasticjob", "tracing"]));
            configs.extend(Some(stored).filter(|config| config.settings.contains_key("jobname")));
            for (name, mut config) in spring {
                // The starter adds its tracing to every job.
                if is_traced {
                    config.set("jobExtraConfigurations", "tracing");
                }
                config.set("jobName", name);
                configs.push(Config { is_spring: true, ..config });
            }
        }
    }
    Ok(configs)
}

fn flatten<'a>(element: &'a Element, path: &mut Vec<&'a str>, leaves: &mut Vec<Leaf<'a>>) {
    match &element.value {
        Value::Null => {}
        Value::Text(text) => leaves.push((path.clone(), text)),
        Value::List(items) => items.iter().for_each(|item| flatten(item, path, leaves)),
        Value::Map(entries) => {
            for entry in entries.iter() {
                let depth = path.len();
                // Spring's way to keep a dot in a key.
                match entry.key.strip_prefix('[').and_then(|key| key.strip_suffix(']')) {
                    Some(key) => path.push(key),
                    None => path.extend(entry.key.split('.')),
                }
                flatten(&entry.element, path, leaves);
                path.truncate(depth);
            }
        }
    }
}
