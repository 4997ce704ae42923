//! Reads configuration as Spring does: from several documents and files, by profile, and with placeholders.

mod document;
mod placeholders;
mod profiles;

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use daphnis_model::limits::JOB_FILE_BYTES;
pub use document::{Document, parse};
pub use placeholders::Placeholders;
pub use profiles::Profiles;

use crate::{Error, Imported, Options, Remark, decode};

/// A later one overrides an earlier one.
const ENDINGS: [&str; 3] = ["yaml", "yml", "properties"];
const BASE_NAME: &str = "application";

/// Returns the properties that are in force. `own` are the documents of the file that the user has named.
pub fn environment(own: Vec<Document>, options: &Options, imported: &mut Imported) -> Result<Document, Error> {
    let stem = options.path.as_deref().and_then(Path::file_stem).and_then(|stem| stem.to_str()).unwrap_or_default();
    // The file of a profile holds only what differs from the base file.
    let own_profile = stem.strip_prefix("application-").map(|profile| vec![profile.to_owned()]);
    let path = options.path.as_deref().filter(|_| stem == BASE_NAME || own_profile.is_some());
    let path = path.filter(|path| path.extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known)));
    let given = own_profile.filter(|_| options.profiles.is_empty()).unwrap_or(options.profiles.clone());
    let mut documents = match path {
        Some(path) => [read_beside(path, "bootstrap", imported)?, read_beside(path, BASE_NAME, imported)?].concat(),
        None => own,
    };
    let always = Document::merged(documents.iter().filter(|document| !document.has_condition()));
    let profiles = Profiles::active(&always, &given, imported)?;
    for (path, profile) in path.iter().flat_map(|path| profiles.names().map(move |profile| (path, profile))) {
        let found = read_beside(path, &format!("{BASE_NAME}-{profile}"), imported)?;
        if found.is_empty() && given.iter().any(|name| name == profile) {
            imported.note(format!("there is no file for the profile `{profile}`; check its spelling and letter case"));
        }
        documents.extend(found);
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
    let merged = Document::merged(active.into_iter());
    if merged.get("spring.config.import").is_some() {
        let problem = "what it names is not read, and may change the jobs; to be sure, import from zk://";
        imported.losses.push(Remark::new("", "spring.config.import", problem));
    }
    Ok(merged)
}

fn read_beside(path: &Path, stem: &str, imported: &mut Imported) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    let names = ["", "config/"].into_iter().flat_map(|folder| ENDINGS.map(|ending| format!("{folder}{stem}.{ending}")));
    for file in names.map(|name| path.with_file_name(name)) {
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
