//! What differs between two definitions of a job or a channel.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::JobSpec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct FieldChange {
    /// Like `retry.times`.
    pub field: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// Returns what differs between two revisions. Their copies of the calendar differ under the name `calendar`.
pub fn diff_jobs(old: &JobSpec, new: &JobSpec) -> Vec<FieldChange> {
    let mut changes = diff(&old.as_written(), &new.as_written());
    if let (Some(old), Some(new)) =
        (&old.calendar_days, new.calendar_days.as_ref().filter(|_| old.calendar == new.calendar))
    {
        let days = diff(old, new).into_iter();
        changes.extend(days.map(|change| FieldChange { field: format!("calendar.{}", change.field), ..change }));
    }
    changes
}

pub fn diff<T: Serialize>(old: &T, new: &T) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare("", serde_json::to_value(old).ok().as_ref(), serde_json::to_value(new).ok().as_ref(), &mut changes);
    changes
}

fn compare(field: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<FieldChange>) {
    if old == new {
        return;
    }
    let sides = || old.into_iter().chain(new);
    if sides().all(Value::is_object) {
        let keys: BTreeSet<&String> = sides().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        for key in keys {
            let inner = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
            compare(&inner, old.and_then(|old| old.get(key)), new.and_then(|new| new.get(key)), changes);
        }
    } else if let (Some(Value::Array(old)), Some(Value::Array(new)), "stages") = (old, new, field) {
        for index in 0..old.len().max(new.len()) {
            compare(&format!("{field}[{index}]"), old.get(index), new.get(index), changes);
        }
    } else {
        changes.push(FieldChange { field: field.into(), old: old.cloned(), new: new.cloned() });
    }
}
