//! Fills in `${name}` and `${name:default}`.

use std::collections::BTreeSet;

use daphnis_model::limits::{JOB_BYTES, JOB_FILE_BYTES};

use super::document::{Document, maven_problem};

const DEPTH: usize = 32;
/// Each placeholder counts as this many bytes, so that empty values also reach the limit.
const PLACEHOLDER_COST: usize = 64;

pub struct Placeholders<'a> {
    properties: &'a Document,
    /// This is set for XML. It holds what the first configurer knows, which also fills in every default.
    first_configurer: Option<&'a Document>,
    /// These names have no value in the files, so their defaults were used. The real environment may have had one.
    pub defaulted: BTreeSet<String>,
    /// Placeholders can multiply a text, so the work for one import is limited.
    budget: usize,
}

/// Returns the position of the first `wanted` that is outside any braces.
fn find_outside_braces(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0;
    text.find(|c| {
        let is_found = depth == 0 && c == wanted;
        depth += i32::from(c == '{') - i32::from(c == '}');
        is_found
    })
}

impl<'a> Placeholders<'a> {
    pub fn new(properties: &'a Document) -> Self {
        Self { properties, first_configurer: None, defaulted: BTreeSet::new(), budget: 2 * JOB_FILE_BYTES }
    }

    pub fn of_xml(properties: &'a Document, first_configurer: &'a Document) -> Self {
        Self { first_configurer: Some(first_configurer), ..Self::new(properties) }
    }

    /// Only Spring Boot finds a key in another spelling, and only for a name in lower case with dashes.
    fn find(&self, name: &str, has_default: bool) -> Option<&'a str> {
        match self.first_configurer {
            Some(first) if has_default => first.get_exact(name),
            None if !name.contains(|c: char| c.is_uppercase() || c == '_') => self.properties.get(name),
            _ => self.properties.get_exact(name),
        }
    }

    pub fn resolve(&mut self, text: &str) -> Result<String, String> {
        self.resolve_at(text, 0)
    }

    fn resolve_at(&mut self, mut rest: &str, depth: usize) -> Result<String, String> {
        if let Some(problem) = maven_problem(rest) {
            return Err(problem);
        } else if depth > DEPTH {
            return Err(format!("a placeholder refers to itself, or is nested past the limit of {DEPTH}"));
        }
        let (mut resolved, too_large) =
            (String::new(), || "with its placeholders filled in, it is too large".to_owned());
        self.budget = self.budget.checked_sub(rest.len() + PLACEHOLDER_COST).ok_or_else(too_large)?;
        while let Some((before, after)) = rest.split_once("${")
            && let Some(end) = find_outside_braces(after, '}')
        {
            let inner = &after[..end];
            let (name, default) =
                find_outside_braces(inner, ':').map_or((inner, None), |at| (&inner[..at], Some(&inner[at + 1..])));
            let name = self.resolve_at(name, depth + 1)?;
            let value = match (self.find(&name, default.is_some()), default) {
                (Some(value), _) => value,
                (None, Some(default)) => {
                    self.defaulted.insert(name);
                    default
                }
                (None, None) => {
                    return Err(format!(
                        "Spring fills in `${{{name}}}` at start-up; write the value, or import from zk://"
                    ));
                }
            };
            resolved = resolved + before + &self.resolve_at(value, depth + 1)?;
            rest = &after[end + 1..];
            if resolved.len() > JOB_BYTES {
                return Err(too_large());
            }
        }
        Ok(resolved + rest)
    }

    /// Says which defaults were used. It leaves out their values, which may be secrets.
    pub fn describe_defaults(&self) -> Option<String> {
        let names = Vec::from_iter(self.defaulted.iter().map(|name| &**name)).join(", ");
        (!names.is_empty())
            .then(|| format!("the defaults of {names} are used; check that the environment sets no other values"))
    }
}
