//! Puts a job together from its control node and the definitions that the node names.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_model::{control::Control, job::JobSpec, layout::NodeKey, name::Name, txn::Version};

use crate::Job;

/// A job whose control node has been read. The caller reads what is [`missing`](Self::missing), in its own way.
pub struct Loader {
    name: Name,
    control: Control,
    version: Version,
    definitions: BTreeMap<u32, Arc<JobSpec>>,
}

impl Loader {
    /// A revision never changes, so the definitions of `known`, an earlier view of the job, are not read again.
    pub fn new(name: &Name, control: Control, version: Version, known: Option<&Job>) -> Self {
        let known = known.filter(|job| job.control.uid == control.uid);
        let definition = |revision| Some((revision, known?.definition(revision)?.clone()));
        let definitions = control.revisions().into_iter().filter_map(definition).collect();
        Self { name: name.clone(), control, version, definitions }
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub fn missing(&self) -> impl Iterator<Item = NodeKey> {
        let revisions =
            self.control.revisions().into_iter().filter(|revision| !self.definitions.contains_key(revision));
        revisions.map(|revision| NodeKey::Definition(self.control.uid, revision))
    }

    /// Ignores a definition of another job, such as a deleted one that had the same name.
    pub fn add(&mut self, key: &NodeKey, spec: Arc<JobSpec>) {
        if let NodeKey::Definition(uid, revision) = *key
            && uid == self.control.uid
        {
            self.definitions.insert(revision, spec);
        }
    }

    /// Gives the loader back while a definition is missing. If the store no longer has that definition, the job has
    /// changed since its control node was read, and the caller has to start again.
    pub fn finish(mut self) -> Result<Job, Box<Self>> {
        let revisions = self.control.revisions();
        if self.missing().next().is_none()
            && let Some(spec) = self.definitions.remove(&self.control.current.revision)
        {
            self.definitions.retain(|revision, _| revisions.contains(revision));
            return Ok(Job {
                name: self.name,
                control: self.control,
                version: self.version,
                spec,
                older: self.definitions,
            });
        }
        Err(Box::new(self))
    }
}
