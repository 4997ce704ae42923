//! Changes a tree so that it can be typed past a mistake.
//!
//! Where the absence of a value would be a fault of its own, such as "there is nothing to run", a valid placeholder
//! takes its place. Each change follows a reported mistake or serves a check only, so no placeholder is ever applied.

use std::rc::Rc;

use super::{
    ACTIONS,
    tree::{self, Element, Entry, Value},
};

/// No element of a file is on this line, so it marks a placeholder.
const PLACEHOLDER: usize = 0;
/// This line marks a placeholder for a key that `defaults` leaves to the jobs, which must not inherit it.
pub const LEFT_TO_JOBS: usize = usize::MAX;

/// A map that knows the first key of a group needs one key of that group.
const ALTERNATIVES: [&[&str]; 6] =
    [&ACTIONS, &["webhook", "email"], &["dates", "times"], &["times"], &["all", "any"], &["also"]];

/// Returns a valid value for `key` in the map under `parent`, unless the key can be left out with no further fault.
pub fn placeholder(parent: &str, key: &str) -> Option<Element> {
    let yaml = match (&*parent.to_ascii_lowercase(), &*key.to_ascii_lowercase()) {
        ("env" | "labels" | "headers" | "require" | "prefer", _) => "(unreadable)",
        ("blackout", "times") => "00:00..01:00",
        (_, "command" | "from" | "worker" | "name" | "file" | "secret" | "hidden" | "after") => "(unreadable)",
        (_, "all" | "any" | "notify") => "[(unreadable)]",
        (_, "handler") => "{worker: x, name: x}",
        (_, "http") => "{url: 'http://example.invalid'}",
        (_, "stages") => "[{name: x, command: x}]",
        (_, "url" | "webhook") => "http://example.invalid",
        (_, "email") => "x@example.invalid",
        (_, "format") => "dingtalk",
        (_, "retry") => "{times: 1}",
        (_, "times") => "1",
        (_, "dates") => "01-01..01-02",
        (_, "also") => "[2000-01-01]",
        (_, "isolation") => "job",
        (_, "schedule") => "'@daily'",
        _ => return None,
    };
    Some(Element { line: PLACEHOLDER, value: tree::parse(yaml).ok()?.pop()?.value })
}

/// Returns the placeholder for a key of the map at `path`.
fn placeholder_at(path: &[usize], parent: &str, key: &str) -> Option<Element> {
    match path.last() {
        // Stages need names that differ, and the faults of a stage quote its name.
        Some(position) if parent.eq_ignore_ascii_case("stages") && key.eq_ignore_ascii_case("name") => {
            Some(Element { line: PLACEHOLDER, value: Value::Text(format!("#{}", position + 1).into()) })
        }
        _ => placeholder(parent, key),
    }
}

/// Returns whether the element at `path` is a placeholder, or is inside one.
pub fn is_placeholder(tree: &Element, path: &[usize]) -> bool {
    let Some((position, rest)) = path.split_first() else { return false };
    let child = match &tree.value {
        Value::List(items) => items.get(*position),
        _ => tree.entries().get(*position).map(|entry| &entry.element),
    };
    child.is_some_and(|child| child.line == PLACEHOLDER || is_placeholder(child, rest))
}

/// Aliases share their elements, so each list and map on the way is copied before it is changed.
fn at<'a>(tree: &'a mut Element, path: &[usize]) -> Option<&'a mut Element> {
    path.iter().try_fold(tree, |element, position| match &mut element.value {
        Value::List(items) => Rc::make_mut(items).get_mut(*position),
        Value::Map(entries) => Rc::make_mut(entries).get_mut(*position).map(|entry| &mut entry.element),
        _ => None,
    })
}

fn edit_map<T>(tree: &mut Element, path: &[usize], edit: impl FnOnce(&mut Vec<Entry>) -> Option<T>) -> Option<T> {
    let map = at(tree, path)?;
    let mut entries = map.entries().to_vec();
    let result = edit(&mut entries);
    map.value = Value::Map(entries.into());
    result
}

/// Replaces or removes the bad value at `path`. The nearest map around it is under the key `parent`.
pub fn replace(tree: &mut Element, path: &[usize], parent: &str) -> Option<()> {
    let (&position, outer) = path.split_last()?;
    if let Value::List(items) = &mut at(tree, outer)?.value {
        if items.len() == 1 {
            // An empty list is often a fault of its own.
            return replace(tree, outer, parent);
        }
        *items = [items.get(..position)?, items.get(position + 1..)?].concat().into();
        return Some(());
    }
    edit_map(tree, outer, |entries| {
        let entry = entries.get_mut(position)?;
        match placeholder_at(outer, parent, &entry.key).filter(|_| entry.element.line != PLACEHOLDER) {
            Some(element) => entry.element = element,
            None => drop(entries.remove(position)),
        }
        Some(())
    })
}

/// Removes an unknown key from the map at `path`, and adds the key that it may have been meant as.
pub fn remove_unknown(
    tree: &mut Element,
    path: &[usize],
    parent: &str,
    position: usize,
    likely: Option<&'static str>,
    known: &[&str],
) -> Option<()> {
    let group = ALTERNATIVES
        .into_iter()
        .find(|group| known.contains(&group[0]) && likely.is_none_or(|likely| group.contains(&likely)));
    let wanted = group.unwrap_or(likely.as_slice());
    edit_map(tree, path, |entries| {
        let line = entries.get(position)?.line;
        entries.remove(position);
        let key = *wanted.first()?;
        if !entries.iter().any(|entry| !entry.element.is_null() && wanted.iter().any(|key| entry.is(key))) {
            let element = placeholder_at(path, parent, key)?;
            entries.retain(|entry| !entry.is(key));
            entries.push(Entry { key: key.into(), line, element });
        }
        Some(())
    })
}

/// Adds a missing key to the map at `path`.
pub fn add(tree: &mut Element, path: &[usize], parent: &str, key: &str, is_left_to_jobs: bool) -> Option<()> {
    let Some(mut element) = placeholder_at(path, parent, key) else {
        // With no placeholder for the key, the whole map has to go.
        return replace(tree, path, "");
    };
    if is_left_to_jobs {
        element.line = LEFT_TO_JOBS;
    }
    let line = at(tree, path)?.line;
    edit_map(tree, path, |entries| {
        entries.push(Entry { key: key.into(), line, element });
        Some(())
    })
}

/// Removes the second spelling of a key from the map at `path`, and returns its line.
pub fn remove_second(tree: &mut Element, path: &[usize], key: &str) -> Option<usize> {
    edit_map(tree, path, |entries| {
        let (position, _) = entries.iter().enumerate().filter(|(_, entry)| entry.is(key)).nth(1)?;
        Some(entries.remove(position).line)
    })
}
