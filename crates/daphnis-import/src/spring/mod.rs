//! Reads configuration as Spring does: from several documents and files, by profile, and with placeholders.

mod document;
mod placeholders;
mod profiles;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::{Path, PathBuf},
};

use daphnis_model::limits::JOB_FILE_BYTES;
pub use document::{Document, Property, parse};
pub use placeholders::Placeholders;
pub use profiles::Profiles;

use crate::{Error, Imported, Options, Remark, bare_key, comma_list, decode};

/// A later one overrides an earlier one.
const ENDINGS: [&str; 3] = ["yaml", "yml", "properties"];
const BASE_NAME: &str = "application";
const BOOTSTRAP: &str = "bootstrap";
/// The keys below these make Spring read properties from somewhere else, which can override those of the files.
const OTHER_SOURCES: [&str; 6] = [
    "spring.config.import",
    "spring.cloud.config",
    "spring.cloud.nacos.config",
    "spring.cloud.consul.config",
    "spring.cloud.zookeeper.config",
    "apollo.bootstrap",
];

/// Returns the properties that are in force. `own` are the documents of the file that the user has named.
pub fn environment(own: Vec<Document>, options: &Options, imported: &mut Imported) -> Result<Document, Error> {
    let stem = options.path.as_deref().and_then(Path::file_stem).and_then(|stem| stem.to_str()).unwrap_or_default();
    // The file of a profile holds only what differs from the base file.
    let own_profile = stem.strip_prefix("application-").map(|profile| vec![profile.to_owned()]);
    let path = options.path.as_deref().filter(|_| stem == BASE_NAME || own_profile.is_some());
    let path = path.filter(|path| path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known)));
    let given = own_profile.filter(|_| options.profiles.is_empty()).unwrap_or(options.profiles.clone());
    let (bootstrap, mut base) = match path {
        Some(path) => (read_beside(path, BOOTSTRAP, imported)?, read_beside(path, BASE_NAME, imported)?),
        None => (Vec::new(), own),
    };
    let profiles = Profiles::active(&[&bootstrap[..], &base].concat(), &given, imported)?;
    // Before Spring Boot 2.4, the document of a profile won wherever it stood, and the last profile won among those.
    base.sort_by_key(|document| {
        Some(profiles.names().position(|name| Some(name) == document.get("spring.profiles")))
            .filter(|_| document.get("spring.profiles").is_some())
    });
    let (mut documents, mut has_file) = (Vec::new(), BTreeSet::new());
    for (stem, own) in [(BOOTSTRAP, bootstrap), (BASE_NAME, base)] {
        documents.extend(own);
        for (path, profile) in path.iter().flat_map(|path| profiles.names().map(move |profile| (path, profile))) {
            let found = read_beside(path, &format!("{stem}-{profile}"), imported)?;
            has_file.extend((!found.is_empty()).then_some(profile));
            documents.extend(found);
        }
    }
    for profile in given.iter().filter(|profile| path.is_some() && !has_file.contains(profile.as_str())) {
        imported.note(format!("there is no file for the profile `{profile}`; check its spelling and letter case"));
    }
    let mut active = Vec::new();
    for document in &documents {
        if document.get("spring.config.activate.on-cloud-platform").is_some() {
            imported.losses.push(Remark::new("", "on-cloud-platform", "a document with this condition is not read"));
        } else if document.condition().map_or(Ok(true), |condition| profiles.matches(condition))? {
            active.push(document);
        }
    }
    if path.is_some() || documents.iter().any(Document::has_condition) {
        imported.note(profiles.describe());
    }
    let includes = active.iter().filter_map(|document| document.get(profiles::INCLUDE)).flat_map(comma_list);
    if let Some(name) =
        includes.filter(|name| !name.contains('$')).find(|name| profiles.names().all(|active| active != *name))
    {
        let problem = format!("an active profile includes `{name}`, which is not followed; name both with --profile");
        imported.losses.push(Remark::new("", profiles::INCLUDE, problem));
    }
    let merged = Document::merged(active.into_iter());
    for source in OTHER_SOURCES.into_iter().filter(|source| is_used(&merged, source)) {
        let problem = "what it names is not read, and may change the jobs; to be sure, import from zk://";
        imported.losses.push(Remark::new("", source, problem));
    }
    Ok(merged)
}

fn is_used(properties: &Document, source: &str) -> bool {
    let prefix = Vec::from_iter(source.split('.'));
    let is_below = |property: &Property| {
        property.path.iter().map(|part| bare_key(part)).take(prefix.len()).eq(prefix.iter().copied())
    };
    properties.properties().any(is_below) && properties.get(&format!("{source}.enabled")) != Some("false")
}

fn read_beside(path: &Path, stem: &str, imported: &mut Imported) -> Result<Vec<Document>, Error> {
    let folder = path.parent().unwrap_or(path);
    let root = folder.parent().filter(|_| folder.ends_with("config")).unwrap_or(folder);
    let mut documents = Vec::new();
    let names = ["", "config/"].into_iter().flat_map(|folder| ENDINGS.map(|ending| format!("{folder}{stem}.{ending}")));
    for file in names.map(|name| root.join(name)) {
        if file.is_file() {
            documents.extend(read_file(&file)?);
            if file != path {
                imported.note(format!("{} is read too, as Spring would", file.display()));
            }
        }
    }
    Ok(documents)
}

fn read_file(file: &Path) -> Result<Vec<Document>, Error> {
    let read = || {
        let mut bytes = Vec::new();
        let opened = std::fs::File::open(file).map(|file| file.take(JOB_FILE_BYTES as u64 + 1));
        if opened.and_then(|mut file| file.read_to_end(&mut bytes)).map_err(|error| Error(error.to_string()))?
            > JOB_FILE_BYTES
        {
            return Err(Error("the file is over the limit of 32 MiB".into()));
        }
        parse(&file.to_string_lossy(), &decode(&bytes)?)
    };
    read().map_err(|error| Error(format!("{}: {error}", file.display())))
}

/// Reads a location such as `classpath:conf/*.properties`. The class path is looked for from the folder of `beside` up.
pub fn read_location(location: &str, beside: Option<&Path>, imported: &mut Imported) -> Result<Vec<Document>, Error> {
    const FOLDERS_UP: usize = 4;
    let relative = Path::new(location.rsplit(':').next().unwrap_or_default().trim_start_matches('/'));
    let pattern = relative.file_name().unwrap_or_default().to_string_lossy();
    let fits = |name: &str| match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    };
    let files_in = |root: &Path| -> Option<BTreeMap<String, PathBuf>> {
        let entries = root.join(relative.parent()?).read_dir().ok()?.flatten();
        let named = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
        Some(BTreeMap::from_iter(named.filter(|(name, path)| fits(name) && path.is_file())))
            .filter(|found| !found.is_empty())
    };
    // An upload has no folder, and so can name no file of the machine that reads it.
    let beside = beside.and_then(|beside| std::path::absolute(beside).ok());
    let Some(files) = beside.iter().flat_map(|beside| beside.ancestors().skip(1).take(FOLDERS_UP)).find_map(files_in)
    else {
        let problem = format!("`{location}` is not found, and its values may change the jobs");
        imported.losses.push(Remark::new("", "property-placeholder", problem));
        return Ok(Vec::new());
    };
    let mut documents = Vec::new();
    for file in files.values() {
        imported.note(format!("{} is read too, as Spring would", file.display()));
        documents.extend(read_file(file)?);
    }
    Ok(documents)
}
