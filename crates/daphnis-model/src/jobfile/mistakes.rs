//! Finds every mistake in one definition. Serde stops at the first, so the tree is repaired there and typed again.

use serde::de::DeserializeOwned;

use super::{
    ACTIONS,
    error::{Error, Kind},
    repair,
    tree::{Element, Value},
};
use crate::{
    job::{Fault, JobSpec},
    limits::JOB_FILE_BYTES,
    name::Name,
};

/// A definition is typed at most this often, and has at most this many faults looked up. Both are more than a reader
/// reports, so that the first mistakes by line are among those found.
const ROUNDS: usize = 256;

#[derive(Clone)]
pub struct Mistake {
    pub line: usize,
    /// The keys that lead to the value, joined by dots.
    pub field: String,
    pub message: String,
}

impl Mistake {
    /// Finds the line of a fault in `job`, which starts at `line`.
    pub fn of_fault(Fault { field, message }: Fault, job: &Element, line: usize) -> Self {
        let line = job.field(field).map_or(line, |entry| named_line(&entry.element, &message).unwrap_or(entry.line));
        Self { line, field: field.into(), message }
    }
}

/// Returns the line of the stage or key that a fault quotes first, because the fault itself has only a field.
fn named_line(field: &Element, message: &str) -> Option<usize> {
    let name = message.split('`').nth(1)?;
    let Value::List(stages) = &field.value else {
        return field.entries().iter().find(|entry| *entry.key == *name).map(|entry| entry.line);
    };
    let names = stages.iter().filter_map(|stage| stage.field("name"));
    let mut named = names.filter(|entry| matches!(&entry.element.value, Value::Text(text) if **text == *name));
    named.nth(usize::from(message.starts_with("two stages"))).map(|entry| entry.line)
}

pub fn faults(job: &JobSpec, name: &Name) -> impl Iterator<Item = Fault> + use<> {
    job.faults(name).into_iter().take(ROUNDS)
}

pub struct Typed<T> {
    /// With mistakes, the value holds placeholders and only serves to find more. It is `None` if repairs did not help.
    pub value: Option<T>,
    /// The tree that gave `value`.
    pub tree: Element,
    pub mistakes: Vec<Mistake>,
    /// These fields may have been misspelt, so their faults may only follow from that.
    pub misspelt: Vec<&'static str>,
}

/// Types a definition that starts at `line`. If it is partial, the maps directly in it may lack required keys.
pub fn read<T: DeserializeOwned>(element: &Element, line: usize, is_partial: bool) -> Typed<T> {
    let mut search = Search { tree: element.clone(), line, is_partial, unsure_maps: Vec::new(), misspelt: Vec::new() };
    let mut mistakes = Vec::new();
    let mut rounds = None;
    let value = loop {
        let error = match T::deserialize(&search.tree) {
            Ok(value) => break Some(value),
            Err(error) => error,
        };
        let is_hopeless = error.path.is_empty() && matches!(error.kind, Kind::BadValue);
        // A definition far over the size of any valid one gets fewer rounds, which keeps the time linear.
        let left = rounds.get_or_insert_with(|| (JOB_FILE_BYTES / element.size()).clamp(8, ROUNDS));
        *left -= 1;
        if *left == 0 && mistakes.is_empty() {
            // A definition must never be dropped without a word.
            mistakes.push(search.mistake(&error));
            break None;
        }
        mistakes.extend(search.repair(&error));
        if is_hopeless || *left == 0 {
            break None;
        }
    };
    Typed { value, tree: search.tree, mistakes, misspelt: search.misspelt }
}

struct Search {
    tree: Element,
    line: usize,
    is_partial: bool,
    /// These maps had a key that resembles no known one, so it may have been meant as whatever they lack.
    unsure_maps: Vec<Box<[usize]>>,
    /// These fields may have been misspelt, so what they inherit may look incomplete.
    misspelt: Vec<&'static str>,
}

impl Search {
    fn mistake(&self, error: &Error) -> Mistake {
        let keys: Vec<&str> = error.keys.iter().rev().map(String::as_str).collect();
        Mistake { line: error.line.unwrap_or(self.line), field: keys.join("."), message: error.message.clone() }
    }

    /// Repairs the tree, and returns the mistake unless it only follows from an earlier one.
    fn repair(&mut self, error: &Error) -> Option<Mistake> {
        let mut mistake = self.mistake(error);
        let (path, key) = (&*error.path, error.keys.first().map_or("", String::as_str));
        let mut follows = repair::is_placeholder(&self.tree, path);
        match error.kind {
            Kind::BadValue => {
                follows |= self.unsure_maps.contains(&error.path);
                // A removal moves the later elements, so their paths would be taken for those of the earlier ones.
                self.unsure_maps.retain(|map| !map.starts_with(path));
                repair::replace(&mut self.tree, path, error.keys.get(1).map_or("", String::as_str));
            }
            Kind::UnknownKey { likely, known } => {
                let (position, map) = path.split_last()?;
                match likely {
                    None => self.unsure_maps.push(map.into()),
                    Some(field) if map.is_empty() && ACTIONS.contains(&field) => self.misspelt.extend(ACTIONS),
                    Some(field) if map.is_empty() => self.misspelt.push(field),
                    Some(_) => {}
                }
                repair::remove_unknown(&mut self.tree, map, key, *position, likely, known);
            }
            Kind::MissingKey(missing) => {
                let is_field = path.len() == 1;
                follows |= self.unsure_maps.contains(&error.path)
                    || (is_field && self.misspelt.iter().any(|field| field.eq_ignore_ascii_case(key)));
                let is_left_to_jobs = self.is_partial && is_field && !follows;
                follows |= is_left_to_jobs;
                repair::add(&mut self.tree, path, key, missing, is_left_to_jobs);
            }
            Kind::RepeatedKey(repeated) => {
                mistake.line = repair::remove_second(&mut self.tree, path, repeated).unwrap_or(mistake.line);
            }
        }
        (!follows).then_some(mistake)
    }
}
