//! YAML or JSON as a tree that keeps line numbers and the text of every scalar, so `010` and `no` stay as typed.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{error::Error, json};
use crate::limits::{JOB_FILE_BYTES, JOB_FILE_DEPTH};

/// Aliases can make a file expand to many times its size, so the expanded size is limited.
pub(super) const EXPANDED_BYTES: usize = 4 * JOB_FILE_BYTES;
const NODE_BYTES: usize = 8;
/// The YAML parser keeps all of a text in brackets in memory, at about 300 times its size.
const BRACKETED_YAML_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Element {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// A value is null if it is `~` or `null`, or if nothing follows the colon.
    Null,
    Text(Rc<str>),
    List(Rc<[Element]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub element: Element,
}

impl Element {
    /// Returns the entries of a map. Any other value has none.
    pub(super) fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Returns the entry of a field, whose name may be in any letter case.
    pub(super) fn field(&self, name: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.is(name))
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Returns the size with aliases written out, as the limit on a file counts it.
    pub(super) fn size(&self) -> usize {
        // Aliases can nest deeper than the text may, so recursion could overflow the stack.
        let (mut size, mut waiting) = (0, vec![self]);
        while let Some(element) = waiting.pop() {
            size += NODE_BYTES;
            match &element.value {
                Value::Null => {}
                Value::Text(text) => size += text.len(),
                Value::List(items) => waiting.extend(items.iter()),
                Value::Map(entries) => {
                    size += entries.iter().map(|entry| NODE_BYTES + entry.key.len()).sum::<usize>();
                    waiting.extend(entries.iter().map(|entry| &entry.element));
                }
            }
        }
        size
    }
}

impl Entry {
    pub(super) fn is(&self, field: &str) -> bool {
        self.key.eq_ignore_ascii_case(field)
    }
}

struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    items: Vec<Element>,
    size_before: usize,
}

/// Returns the documents of a YAML stream, or the one value of JSON.
pub fn parse(text: &str) -> Result<Vec<Element>, Error> {
    parse_with_size(text).map(|(documents, _)| documents)
}

/// Returns the documents, and their size with aliases written out.
pub(super) fn parse_with_size(text: &str) -> Result<(Vec<Element>, usize), Error> {
    let Some(inside) = text.trim_start().strip_prefix(['{', '[']) else { return parse_yaml(text) };
    match json::parse(text) {
        Ok(element) => element.map(|element| (element.size(), element)).map(|(size, element)| (vec![element], size)),
        Err(error) if text.len() > BRACKETED_YAML_BYTES => Err(error),
        // YAML can start with a bracket too. Its author would not put the first key in quotes.
        Err(error) => {
            parse_yaml(text).map_err(|of_yaml| if inside.trim_start().starts_with('"') { error } else { of_yaml })
        }
    }
}

fn parse_yaml(text: &str) -> Result<(Vec<Element>, usize), Error> {
    let mut documents = Vec::new();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, (Element, usize)> = HashMap::new();
    let mut size = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(text, error.marker().line(), &error.info()))?;
        let line = span.start.line();
        let (element, anchor, size_before) = match event {
            Event::Scalar { tag: Some(tag), .. } if !tag.is_yaml_core_schema() => {
                return Err(Error::at(line, "a value that starts with ! is a YAML tag; put it in quotes"));
            }
            Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                let null =
                    matches!(style, ScalarStyle::Plain { .. }) && tag.is_none() && ["", "~", "null"].contains(&&*text);
                let size_before = size;
                size += NODE_BYTES + text.len();
                (
                    Element { line, value: if null { Value::Null } else { Value::Text(text.into()) } },
                    anchor,
                    size_before,
                )
            }
            Event::Alias { anchor_id: anchor, .. } => {
                let (element, bytes) =
                    anchors.get(&anchor).ok_or_else(|| Error::at(line, "an alias is inside itself"))?;
                size += bytes;
                (element.clone(), 0, size)
            }
            Event::SequenceStart { anchor_id: anchor, .. } | Event::MappingStart { anchor_id: anchor, .. } => {
                if open.len() == JOB_FILE_DEPTH {
                    return Err(Error::at(line, format!("nesting is over the limit of {JOB_FILE_DEPTH} levels")));
                }
                let is_map = matches!(event, Event::MappingStart { .. });
                open.push(Open { line, anchor, is_map, items: Vec::new(), size_before: size });
                size += NODE_BYTES;
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { line, anchor, is_map, items, size_before }) = open.pop() else { continue };
                let value = if is_map { Value::Map(entries(items)?.into()) } else { Value::List(items.into()) };
                (Element { line, value }, anchor, size_before)
            }
            _ => continue,
        };
        if size > EXPANDED_BYTES {
            return Err(Error::at(line, "with its aliases written out, the file is over the limit of 128 MiB"));
        }
        if anchor != 0 {
            anchors.insert(anchor, (element.clone(), size - size_before));
        }
        open.last_mut().map_or(&mut documents, |parent| &mut parent.items).push(element);
    }
    Ok((documents, size))
}

/// Pairs up keys and values, and folds in `<<` merges.
pub(super) fn entries(items: Vec<Element>) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::with_capacity(items.len() / 2);
    let mut lines: HashMap<Rc<str>, usize> = HashMap::new();
    let mut merged = Vec::new();
    let mut items = items.into_iter();
    while let (Some(Element { line, value }), Some(element)) = (items.next(), items.next()) {
        let Value::Text(key) = value else {
            return Err(Error::at(line, "a key must be text; put it in quotes"));
        };
        if let Some(first) = lines.insert(key.clone(), line) {
            return Err(Error::at(
                line,
                format!("duplicate name `{key}`, first on line {first}; rename or remove one"),
            ));
        }
        match (&*key, &element.value) {
            ("<<", Value::List(maps)) => merged.extend(maps.iter().cloned()),
            ("<<", _) => merged.push(element),
            _ => entries.push(Entry { key, line, element }),
        }
    }
    let mut taken: HashSet<Rc<str>> = lines.into_keys().collect();
    for Element { line, value } in merged {
        let Value::Map(defaults) = value else { return Err(Error::at(line, "`<<` merges maps only")) };
        entries.extend(defaults.iter().filter(|entry| taken.insert(entry.key.clone())).cloned());
    }
    Ok(entries)
}

fn syntax_error(text: &str, line: usize, info: &str) -> Error {
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let value = source.split_once(": ").map_or("", |(_, value)| value.trim_start());
    let has_hard_space = text.lines().skip(line.saturating_sub(2)).take(2).any(|line| line.contains('\u{a0}'));
    let hint = if has_hard_space {
        "here or just above is a no-break space; type a plain one"
    } else if text.lines().any(|line| line.starts_with("```")) {
        "remove the lines of Markdown's code fence, which start with ```"
    } else if text.trim_start().starts_with("//") {
        "JSON has no comments, and those of YAML start with #"
    } else if source.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if value.starts_with(['*', '@', '%', '`']) || value.contains(": ") {
        "put the value in quotes"
    } else {
        "check the indentation and quotes here and just above"
    };
    Error::at(line, format!("this is not valid YAML ({info}); {hint}"))
}
