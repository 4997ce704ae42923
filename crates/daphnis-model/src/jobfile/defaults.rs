//! The `defaults` of a document: checking them once, and merging them into each job's tree.

use std::{borrow::Cow, collections::HashSet};

use serde::Deserialize;

use super::{
    ACTIONS,
    mistakes::{self, Mistake, Typed},
    repair::{LEFT_TO_JOBS, placeholder},
    tree::{Element, Entry, Value},
};
use crate::job::{Fault, JobSpec};

#[derive(Default)]
pub struct Defaults {
    /// Bad values are already replaced or removed here, so that no job reports them again.
    fields: Vec<Entry>,
    /// The faults that the defaults have by themselves. Each has its mistake until that is due to be reported.
    faults: Vec<(Fault, Option<Mistake>)>,
    /// The mistakes that are due to be reported.
    pub mistakes: Vec<Mistake>,
    /// Nothing is known of what the defaults would give, so a job cannot be blamed for what it lacks.
    pub is_unreadable: bool,
}

impl Defaults {
    pub fn read(Entry { line, element, .. }: &Entry, has_jobs: bool) -> Self {
        let Typed { value, tree, mistakes, .. } = mistakes::read::<JobSpec>(element, *line, true);
        let mut defaults = Self { mistakes, is_unreadable: value.is_none(), ..Self::default() };
        if defaults.is_unreadable {
            defaults.fields.extend(["command", "retry"].into_iter().filter_map(|key| placeholder_field(key, *line)));
            return defaults;
        }
        // A fault of one field alone is a mistake whatever the jobs say.
        for field in tree.entries().iter().filter(|field| !field.element.is_null()) {
            let found = faults_of(vec![field.clone()], field.line);
            if found.iter().any(|(fault, _)| fault.field.is_empty()) {
                // The field is too large for any job, and each job would report another size.
                defaults.fields.extend(placeholder_field(&field.key, field.line));
            } else {
                defaults.fields.push(field.clone());
            }
            for (fault, mistake) in found {
                defaults.mistakes.push(Mistake { field: field.key.to_ascii_lowercase(), ..mistake });
                defaults.faults.push((fault, None));
            }
        }
        defaults.find_conflicts(*line, has_jobs);
        for field in &mut defaults.fields {
            if let Value::Map(entries) = &mut field.element.value {
                *entries = entries.iter().filter(|entry| entry.element.line != LEFT_TO_JOBS).cloned().collect();
            }
        }
        defaults
    }

    /// Finds the faults between fields. Each job may settle them, so they wait for a job that does not.
    fn find_conflicts(&mut self, line: usize, has_jobs: bool) {
        let (actions, settings): (Vec<_>, Vec<_>) = self.fields.iter().cloned().partition(is_action);
        // No job gets two actions without a fault of its own, so each is checked apart from the others.
        for action in actions.into_iter().map(Some).chain([None]) {
            for (fault, mistake) in faults_of(settings.iter().cloned().chain(action).collect(), line) {
                if !self.faults.iter().any(|(known, _)| *known == fault) {
                    self.mistakes.extend((!has_jobs).then(|| mistake.clone()));
                    self.faults.push((fault, has_jobs.then_some(mistake)));
                }
            }
        }
    }

    /// Returns whether the fault of a job is one of the defaults, which then report it once.
    pub fn take_blame(&mut self, fault: &Fault, job: &Element) -> bool {
        let Some((_, mistake)) = self.faults.iter_mut().find(|(known, _)| known == fault) else { return false };
        if job.field(fault.field).is_some_and(|own| !is_merged(own)) {
            return false;
        }
        self.mistakes.extend(mistake.take());
        true
    }

    /// Returns words to add to a fault in a field that the job's own lines do not show.
    pub fn note(&self, field: &str, job: &Element) -> &'static str {
        let is_inherited = job.field(field).is_none() && self.fields.iter().any(|default| default.is(field));
        if is_inherited { " (this field comes from `defaults`)" } else { "" }
    }

    /// Returns the job with what it inherits. Inherited keys get the job's lines, because the job is what needs a change
    /// if they do not suit it.
    pub fn apply<'a>(&self, job: &'a Element, line: usize) -> Cow<'a, Element> {
        if self.fields.is_empty() || !matches!(job.value, Value::Null | Value::Map(_)) {
            return Cow::Borrowed(job);
        }
        let has_action = job.entries().iter().any(is_action);
        let is_service = job.field("service").or(self.fields.iter().find(|field| field.is("service")));
        let is_service = is_service.is_some_and(|field| bool::deserialize(&field.element).unwrap_or(false));
        let mut fields = job.entries().to_vec();
        for default in &self.fields {
            match fields.iter_mut().find(|own| own.is(&default.key)) {
                Some(own) if is_merged(own) => own.element.value = merge(own, default.element.entries()),
                // A null stays, and is typed as a field that is left out.
                Some(_) => {}
                None if has_action && is_action(default) => {}
                // A time limit that suits the other jobs would restart a service again and again.
                None if is_service && default.is("timeout") => {}
                None => {
                    let mut field = Entry { line, ..default.clone() };
                    if let Value::Map(entries) = &mut field.element.value {
                        *entries = entries.iter().map(|entry| Entry { line, ..entry.clone() }).collect();
                    }
                    fields.push(field);
                }
            }
        }
        Cow::Owned(Element { line: job.line, value: Value::Map(fields.into()) })
    }
}

fn is_action(field: &Entry) -> bool {
    let is_empty = matches!(&field.element.value, Value::List(stages) if stages.is_empty() && field.is("stages"));
    !field.element.is_null() && !is_empty && ACTIONS.iter().any(|action| field.is(action))
}

/// The keys of `after` exclude each other, so that map is replaced whole.
fn is_merged(field: &Entry) -> bool {
    matches!(field.element.value, Value::Map(_)) && !field.is("after")
}

fn merge(own: &Entry, defaults: &[Entry]) -> Value {
    let is_case_sensitive = own.is("env") || own.is("labels");
    let key = |entry: &Entry| if is_case_sensitive { entry.key.clone() } else { entry.key.to_ascii_lowercase().into() };
    let own_keys: HashSet<_> = own.element.entries().iter().map(key).collect();
    let default_keys: HashSet<_> = defaults.iter().map(key).collect();
    // A null that removes nothing stays, so that `env: {A: }` is refused as it is with no defaults.
    let kept =
        own.element.entries().iter().filter(|entry| !(entry.element.is_null() && default_keys.contains(&key(entry))));
    let inherited = defaults.iter().filter(|entry| !own_keys.contains(&key(entry)));
    Value::Map(kept.cloned().chain(inherited.map(|entry| Entry { line: own.line, ..entry.clone() })).collect())
}

fn placeholder_field(key: &str, line: usize) -> Option<Entry> {
    Some(Entry { key: key.into(), line, element: placeholder("", key)? })
}

/// Returns the faults of a job with these fields. It gets an action, a schedule and a count of retries, which jobs may
/// bring themselves.
fn faults_of(mut fields: Vec<Entry>, line: usize) -> Vec<(Fault, Mistake)> {
    if !fields.iter().any(is_action) {
        fields.extend(placeholder_field("command", line));
    }
    if !fields.iter().any(|field| field.is("schedule")) {
        fields.extend(placeholder_field("schedule", line));
    }
    let tree = Element { line, value: Value::Map(fields.into()) };
    let (Ok(mut job), Ok(name)) = (JobSpec::deserialize(&tree), "(defaults)".parse()) else { return Vec::new() };
    job.retry.iter_mut().for_each(|retry| retry.times = retry.times.or(Some(1)));
    mistakes::faults(&job, &name).map(|fault| (fault.clone(), Mistake::of_fault(fault, &tree, line))).collect()
}
