//! Jobs in Spring's XML, with the namespace of ElasticJob 2 or 3.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::config::{Config, prop_of_version_2};
use crate::{
    Error, Imported, Options, Remark, bare_key, comma_list,
    spring::{self, Document, Placeholders, Profiles},
};

const NAMESPACES: [&str; 2] =
    ["http://www.dangdang.com/schema/ddframe/job", "http://shardingsphere.apache.org/schema/elasticjob"];
const JOB_ELEMENTS: [&str; 4] = ["simple", "dataflow", "script", "job"];
/// A bean of one of these classes schedules a job without the namespace.
const SCHEDULERS: [&str; 4] = [".SpringJobScheduler", ".JobScheduler", ".ScheduleJobBootstrap", ".OneOffJobBootstrap"];

pub fn has_namespace(text: &str) -> bool {
    NAMESPACES.iter().any(|namespace| text.contains(namespace))
}

pub fn read(text: &str, options: &Options, imported: &mut Imported) -> Result<Vec<Config>, Error> {
    let xml = roxmltree::Document::parse(text).map_err(|error| Error(format!("this is not valid XML ({error})")))?;
    let profiles = Profiles::active(&[], &options.profiles, imported)?;
    let (mut active, mut waiting) = (Vec::new(), vec![xml.root_element()]);
    while let Some(node) = waiting.pop() {
        if let Some(conditions) = node.attribute("profile").filter(|_| node.tag_name().name() == "beans") {
            imported.note(profiles.describe());
            // Here a space or a semicolon also separates names, unless there is an operator.
            let separators: &[char] = if conditions.contains(['&', '|']) { &[] } else { &[' ', ';'] };
            if !profiles.matches(&conditions.replace(separators, ","))? {
                continue;
            }
        }
        waiting.extend(node.children().filter(Node::is_element).rev());
        active.push(node);
    }
    let named = |name: &'static str| active.iter().filter(move |node| node.tag_name().name() == name);
    let has_class = |node: &Node<'_, '_>, end: &str| node.attribute("class").is_some_and(|class| class.ends_with(end));
    let configurers = active
        .iter()
        .filter(|node| node.tag_name().name() == "property-placeholder" || has_class(node, "PlaceholderConfigurer"));
    let mut configurers = Vec::from_iter(configurers);
    configurers.sort_by_key(|node| node.attribute("order").and_then(|order| order.parse().ok()).unwrap_or(i32::MAX));
    let documents =
        configurers.iter().map(|node| configured(**node, options, imported)).collect::<Result<Vec<_>, _>>()?;
    for resource in named("import").filter_map(|node| node.attribute("resource")).take(10) {
        imported.note(format!("`{resource}` is not read; if it has jobs, import it too"));
    }
    let beans =
        named("bean").filter_map(|bean| Some((bean.attribute("id").or(bean.attribute("name"))?, *bean))).collect();
    // A placeholder is gone once a configurer has filled it in, so the first one wins.
    let properties = Document::merged(documents.iter().rev());
    let mut placeholders = Placeholders::of_xml(&properties, documents.first().unwrap_or(&properties));
    let mut configs = Vec::new();
    for node in &active {
        let (name, is_ours) =
            (node.tag_name().name(), node.tag_name().namespace().is_some_and(|uri| NAMESPACES.contains(&uri)));
        if is_ours && JOB_ELEMENTS.contains(&name) {
            configs.push(job(*node, &beans, &mut placeholders));
        } else if (is_ours && ["bean", "job-scanner"].contains(&name))
            || SCHEDULERS.iter().any(|end| has_class(node, end))
        {
            let problem = "the jobs that this element defines are not read; import from zk://";
            imported.losses.push(Remark::new("", node.attribute("id").unwrap_or(name), problem));
        }
    }
    placeholders.describe_defaults().into_iter().for_each(|note| imported.note(note));
    Ok(configs)
}

/// Returns the properties of one configurer. Those of its files override those that it holds itself.
fn configured(configurer: Node<'_, '_>, options: &Options, imported: &mut Imported) -> Result<Document, Error> {
    let mut own = Document::default();
    props(configurer).for_each(|(key, value)| own.set(key, &value));
    let values =
        configurer.descendants().filter_map(|node| node.attribute("value").or(node.text().filter(|_| node.is_text())));
    let lists =
        configurer.attribute("location").into_iter().chain(values.filter(|value| value.contains(".properties")));
    let mut documents = vec![own];
    for location in lists.flat_map(comma_list) {
        documents.extend(spring::read_location(location, options.path.as_deref(), imported)?);
    }
    Ok(Document::merged(documents.iter()))
}

/// Returns the key and the text of each `<prop>` inside a node. A comment splits a text into several nodes.
fn props<'a>(node: Node<'a, '_>) -> impl Iterator<Item = (&'a str, String)> {
    node.descendants().filter(|node| node.tag_name().name() == "prop").filter_map(|prop| {
        let text: String = prop.children().filter(Node::is_text).filter_map(|piece| piece.text()).collect();
        Some((prop.attribute("key")?, text.trim().into()))
    })
}

fn job(node: Node<'_, '_>, beans: &BTreeMap<&str, Node<'_, '_>>, placeholders: &mut Placeholders<'_>) -> Config {
    let mut config = Config::default();
    let bean = node.attribute("job-ref").and_then(|name| beans.get(name));
    for attribute in node.attributes() {
        let (name, mut value) = (bare_key(attribute.name()), attribute.value());
        let path: &[&str] = match &*name {
            "id" => &["jobName"],
            "class" if node.has_attribute("job-ref") => continue,
            "class" => &["elasticJobClass"],
            "jobref" => {
                // A bean that a scan of packages finds is not in the file, and then the user has to name its class.
                config.bean = Some(value.into());
                value = bean.and_then(|bean| bean.attribute("class")).or(node.attribute("class")).unwrap_or_default();
                &["elasticJobClass"]
            }
            "jobtype" => &["elasticJobType"],
            _ if let Some(prop) = prop_of_version_2(&name) => &["props", prop],
            "tracingref" | "eventtracerdbdatasource" => &["jobExtraConfigurations"],
            "jobexceptionhandler" | "executorservicehandler" => &["jobProperties"],
            _ => &[attribute.name()],
        };
        config.add_resolved(path, value, placeholders);
    }
    props(node).for_each(|(key, value)| config.add_resolved(&["props", key], &value, placeholders));
    let mut values =
        node.attributes().map(|attribute| (attribute.name(), attribute.value().to_owned())).chain(props(node));
    if let Some((key, _)) = values.find(|(_, value)| value.contains("#{")) {
        let problem = "Spring computes `#{...}` at start-up; write the value, or import from zk://";
        config.unresolved = Some((key.into(), problem.into()));
    }
    let is_setting = |child: Node<'_, '_>| ["property", "constructor-arg"].contains(&child.tag_name().name());
    config.is_configured_bean = bean.is_some_and(|bean| bean.children().any(is_setting));
    // The schemas of both versions have this default.
    if !node.has_attribute("misfire") {
        config.set("misfire", "true");
    }
    if node.children().any(|child| ["listener", "distributed-listener"].contains(&child.tag_name().name())) {
        config.set("jobListenerTypes", "listener");
    }
    config
}
