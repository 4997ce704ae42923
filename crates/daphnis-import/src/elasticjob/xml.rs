//! Jobs in Spring's XML, with the namespace of ElasticJob 2 or 3.

use std::collections::BTreeMap;

use roxmltree::Node;

use super::config::Config;
use crate::{
    Error, Imported, Options, bare_key, comma_list,
    spring::{self, Document, Placeholders, Profiles},
};

const NAMESPACES: [&str; 2] =
    ["http://www.dangdang.com/schema/ddframe/job", "http://shardingsphere.apache.org/schema/elasticjob"];
const JOB_ELEMENTS: [&str; 4] = ["simple", "dataflow", "script", "job"];

pub fn has_namespace(text: &str) -> bool {
    NAMESPACES.iter().any(|namespace| text.contains(namespace))
}

pub fn read(text: &str, options: &Options, imported: &mut Imported) -> Result<Vec<Config>, Error> {
    let xml = roxmltree::Document::parse(text).map_err(|error| Error(format!("this is not valid XML ({error})")))?;
    let profiles = Profiles::active(&Document::default(), &options.profiles, imported)?;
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
    let mut documents = Vec::new();
    let configurers = named("bean")
        .filter(|bean| bean.attribute("class").is_some_and(|class| class.ends_with("PlaceholderConfigurer")));
    let values = configurers
        .flat_map(Node::descendants)
        .filter_map(|node| node.attribute("value").or(node.text().filter(|_| node.is_text())));
    let lists = named("property-placeholder").filter_map(|node| node.attribute("location"));
    for location in lists.chain(values.filter(|value| value.contains(".properties"))).flat_map(comma_list) {
        documents.extend(spring::read_location(location, options.path.as_deref(), imported)?);
    }
    for resource in named("import").filter_map(|node| node.attribute("resource")).take(10) {
        imported.note(format!("`{resource}` is not read; if it has jobs, import it too"));
    }
    let class_of = |bean: &Node<'_, '_>| {
        Some((bean.attribute("id").or(bean.attribute("name"))?.into(), bean.attribute("class")?.into()))
    };
    let (classes, properties) = (named("bean").filter_map(class_of).collect(), Document::merged(documents.iter()));
    let mut placeholders = Placeholders::new(&properties);
    let is_job = |node: &&Node<'_, '_>| {
        let tag = node.tag_name();
        tag.namespace().is_some_and(|namespace| NAMESPACES.contains(&namespace)) && JOB_ELEMENTS.contains(&tag.name())
    };
    let configs = active.iter().filter(is_job).map(|node| job(*node, &classes, &mut placeholders)).collect();
    placeholders.describe_defaults().into_iter().for_each(|note| imported.note(note));
    Ok(configs)
}

fn job(node: Node<'_, '_>, classes: &BTreeMap<String, String>, placeholders: &mut Placeholders<'_>) -> Config {
    let mut config = Config::default();
    for attribute in node.attributes() {
        let (name, mut value) = (bare_key(attribute.name()), attribute.value());
        let path: &[&str] = match &*name {
            "id" => &["jobName"],
            "class" if node.has_attribute("job-ref") => continue,
            "class" => &["elasticJobClass"],
            "jobref" => {
                // A bean that a scan of packages finds is not in the file, and then the user has to name its class.
                value = classes.get(value).map(|class| &**class).or(node.attribute("class")).unwrap_or_default();
                &["elasticJobClass"]
            }
            "jobtype" => &["elasticJobType"],
            "scriptcommandline" | "streamingprocess" => &["props", &name],
            "tracingref" | "eventtracerdbdatasource" => &["jobExtraConfigurations"],
            "jobexceptionhandler" | "executorservicehandler" => &["jobProperties"],
            _ => &[attribute.name()],
        };
        config.add_resolved(path, value, placeholders);
    }
    if let Some(attribute) = node.attributes().find(|attribute| attribute.value().contains("#{")) {
        let problem = "Spring computes `#{...}` at start-up; write the value, or import from zk://";
        config.unresolved = Some((attribute.name().into(), problem.into()));
    }
    // The schemas of both versions have this default.
    if !node.has_attribute("misfire") {
        config.set("misfire", "true");
    }
    for child in node.children().chain(node.children().flat_map(|child| child.children())) {
        match (child.tag_name().name(), child.attribute("key")) {
            ("prop", Some(key)) => {
                config.add_resolved(&["props", key], child.text().unwrap_or_default().trim(), placeholders)
            }
            ("listener" | "distributed-listener", _) => config.set("jobListenerTypes", "listener"),
            _ => {}
        }
    }
    config
}
