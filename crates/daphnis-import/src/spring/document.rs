//! One document of YAML or of a `.properties` file, as a flat list of properties.

use std::collections::BTreeMap;

use daphnis_model::jobfile::tree::{self, Element, Value};
use java_properties::{LineContent, PropertiesIter};

use crate::{Error, bare_key};

/// Spring takes keys in any letter case, with dashes or without, and nested or joined by dots.
#[derive(Clone, Default)]
pub struct Document {
    properties: BTreeMap<Vec<String>, Property>,
    /// The values by their keys as typed, because most placeholders find only their own spelling.
    exact: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Property {
    /// The parts of the key, as they were typed.
    pub path: Vec<String>,
    /// The items of a list are joined by commas.
    pub value: String,
    pub is_list: bool,
}

/// A job's name is the key of a map, where Spring keeps letter case and dashes.
fn canonical(path: &[String]) -> Vec<String> {
    let mut key: Vec<String> = path.iter().map(|part| bare_key(part)).collect();
    if let ([root, jobs, name, ..], Some(typed)) = (&mut key[..], path.get(2))
        && (&**root, &**jobs) == ("elasticjob", "jobs")
    {
        name.clone_from(typed);
    }
    key
}

/// Splits a key such as `a.b[c.d][0]`. Brackets keep a dot in a part, and the number of a list's item is dropped.
fn parts(key: &str) -> impl Iterator<Item = String> {
    let pieces = key.split('[').enumerate().flat_map(|(index, piece)| {
        let (bracketed, rest) = if index == 0 { ("", piece) } else { piece.split_once(']').unwrap_or(("", piece)) };
        Some(bracketed).filter(|part| part.parse::<u32>().is_err()).into_iter().chain(rest.split('.'))
    });
    pieces.filter(|part| !part.is_empty()).map(String::from)
}

impl Document {
    pub fn merged<'a>(documents: impl Iterator<Item = &'a Self>) -> Self {
        documents.fold(Self::default(), |mut merged, document| {
            merged.properties.extend(document.properties.clone());
            merged.exact.extend(document.exact.clone());
            merged
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(&canonical(&Vec::from_iter(parts(key)))).map(|property| &*property.value)
    }

    pub(super) fn get_exact(&self, key: &str) -> Option<&str> {
        self.exact.get(&Vec::from_iter(parts(key)).join(".")).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.add(&Vec::from_iter(parts(key)), value, is_numbered(key));
    }

    pub fn properties(&self) -> impl Iterator<Item = &Property> {
        self.properties.values()
    }

    /// Spring Boot had `spring.profiles` for this until version 2.4.
    pub(super) fn condition(&self) -> Option<&str> {
        self.get("spring.config.activate.on-profile").or(self.get("spring.profiles"))
    }

    pub(super) fn has_condition(&self) -> bool {
        self.condition().or(self.get("spring.config.activate.on-cloud-platform")).is_some()
    }

    fn add(&mut self, path: &[String], value: &str, is_item: bool) {
        if !is_item {
            self.exact.insert(path.join("."), value.into());
        }
        match self.properties.get_mut(&canonical(path)).filter(|_| is_item) {
            Some(list) => list.value += &format!(",{value}"),
            None => {
                _ = self
                    .properties
                    .insert(canonical(path), Property { path: path.into(), value: value.into(), is_list: is_item })
            }
        }
    }

    fn flatten(&mut self, element: &Element, path: &mut Vec<String>, is_item: bool) {
        match &element.value {
            // An empty value overrides that of an earlier document.
            Value::Null if !is_item => self.add(path, "", false),
            Value::Null => {}
            Value::Text(text) => self.add(path, text, is_item),
            Value::List(items) => items.iter().for_each(|item| self.flatten(item, path, true)),
            Value::Map(entries) => {
                for entry in entries.iter() {
                    let depth = path.len();
                    path.extend(parts(&entry.key));
                    self.flatten(&entry.element, path, is_item || is_numbered(&entry.key));
                    path.truncate(depth);
                }
            }
        }
    }
}

fn is_numbered(key: &str) -> bool {
    key.strip_suffix(']').and_then(|key| key.rsplit_once('[')).is_some_and(|(_, index)| index.parse::<u32>().is_ok())
}

/// Reads YAML, JSON or properties. Each item of a list at the top is a document of its own.
pub fn parse(name: &str, text: &str) -> Result<Vec<Document>, Error> {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', '!']));
    let has_equals_sign =
        first.and_then(|line| line.split_once('=')).is_some_and(|(key, _)| !key.trim().contains([':', ' ', '{']));
    if has_equals_sign || name.to_lowercase().ends_with(".properties") {
        return parse_properties(text);
    }
    let elements = tree::parse(text).map_err(|error| {
        let line = error.line.unwrap_or(1);
        let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let value = source.split_once(": ").map_or("", |(_, value)| value.trim());
        Error(format!("line {line}: {}", maven_problem(value).unwrap_or(error.message)))
    })?;
    let mut documents = Vec::new();
    for element in &elements {
        for element in if let Value::List(items) = &element.value { &items[..] } else { std::slice::from_ref(element) }
        {
            let mut document = Document::default();
            document.flatten(element, &mut Vec::new(), false);
            documents.push(document);
        }
    }
    Ok(documents)
}

fn parse_properties(text: &str) -> Result<Vec<Document>, Error> {
    let (mut documents, mut document) = (Vec::new(), Document::default());
    let text = with_whole_surrogates(text);
    let lines = Vec::from_iter(text.lines());
    // Spring takes a separator that stands next to a comment for a part of that comment.
    let is_separator = |index: usize| match lines.get(index).map(|line| line.trim_end()) {
        Some(line @ ("#---" | "!---")) => [index.wrapping_sub(1), index + 1]
            .iter()
            .filter_map(|next| lines.get(*next))
            .all(|next| !next.starts_with(&line[..1])),
        _ => false,
    };
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| Error(error.to_string()))?;
        match line.content() {
            LineContent::KVPair(key, value) => document.set(key, value),
            _ if is_separator(line.line_number().wrapping_sub(1)) => documents.push(std::mem::take(&mut document)),
            LineContent::Comment(_) => {}
        }
    }
    documents.push(document);
    Ok(documents)
}

/// Java escapes an emoji as two halves, like `\ud83d\ude00`, and the parser refuses each half.
fn with_whole_surrogates(mut rest: &str) -> String {
    let mut joined = String::with_capacity(rest.len());
    while let Some(at) = rest.find('\\') {
        let half = |from: usize| u16::from_str_radix(rest.get(from..from + 6)?.strip_prefix("\\u")?, 16).ok();
        let pair = half(at).zip(half(at + 6)).and_then(|(high, low)| char::decode_utf16([high, low]).next()?.ok());
        let pair = pair.filter(|whole| whole.len_utf16() == 2);
        let end = at + if pair.is_some() { 12 } else { 1 + usize::from(rest[at + 1..].starts_with('\\')) };
        joined += &rest[..if pair.is_some() { at } else { end }];
        joined.extend(pair);
        rest = &rest[end..];
    }
    joined + rest
}

/// Says what is wrong with a value such as `@profiles.active@`.
pub(super) fn maven_problem(value: &str) -> Option<String> {
    let name = value.strip_prefix('@')?.split_once('@')?.0;
    (!name.is_empty() && !name.contains(' '))
        .then(|| format!("Maven fills in `@{name}@` in the build; import the built copy in target/classes"))
}
