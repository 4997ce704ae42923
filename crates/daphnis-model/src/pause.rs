//! A pause holds every new start of some jobs, until an operator resumes them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{is_default, job::JobSpec, name::Name, selector::Selector, time::WallTime};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// A namespace has at most one pause for each selector. The empty selector pauses all jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selector: Selector,
    /// An edit has taken the selector's labels from these jobs. They stay paused, so that no `apply` undoes a pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: BTreeSet<Name>,
    pub reason: String,
    pub by: String,
    pub at: WallTime,
}

impl Pause {
    pub fn holds(&self, job: &Name, spec: &JobSpec) -> bool {
        self.selector.matches(&spec.labels) || self.kept.contains(job)
    }
}
