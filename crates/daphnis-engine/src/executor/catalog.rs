//! The jobs that a node follows. A job changes only as a whole, once its definitions have been read.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_model::{
    control::Control,
    job::JobSpec,
    layout::NodeKey,
    name::{Name, Uid},
    txn::{Found, Version},
};

use super::io::Io;
use crate::Job;

#[derive(Default)]
pub(super) struct Catalog {
    followed: BTreeMap<Name, Entry>,
    names: BTreeMap<Uid, Name>,
}

#[derive(Default)]
struct Entry {
    job: Option<Box<Job>>,
    staged: Option<Box<Staged>>,
}

struct Staged {
    control: Control,
    version: Version,
    definitions: BTreeMap<u32, Arc<JobSpec>>,
}

impl Catalog {
    pub fn job(&self, name: &Name) -> Option<&Job> {
        self.followed.get(name)?.job.as_deref()
    }

    /// The job, unless a newer version may be on its way: a write based on it would be wasted.
    pub fn fresh(&self, name: &Name, io: &Io) -> Option<&Job> {
        self.job(name).filter(|_| !self.is_loading(name, io))
    }

    pub fn is_loading(&self, name: &Name, io: &Io) -> bool {
        self.followed.get(name).is_some_and(|entry| entry.staged.is_some())
            || io.is_reading(&NodeKey::Control(name.clone()))
    }

    pub fn name(&self, uid: Uid) -> Option<&Name> {
        self.names.get(&uid)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.followed.keys()
    }

    pub fn follows(&self, name: &Name) -> bool {
        self.followed.contains_key(name)
    }

    pub fn follow(&mut self, name: &Name, io: &mut Io) {
        if !self.follows(name) {
            self.followed.insert(name.clone(), Entry::default());
            io.read(NodeKey::Control(name.clone()));
        }
    }

    pub fn forget(&mut self, name: &Name) {
        let Some(entry) = self.followed.remove(name) else { return };
        for control in entry.job.iter().map(|job| &job.control).chain(entry.staged.iter().map(|staged| &staged.control))
        {
            self.names.remove(&control.uid);
        }
    }

    /// Returns the name of a job that is now up to date.
    pub fn on_read(&mut self, key: &NodeKey, found: &Found, io: &mut Io) -> Option<Name> {
        let name = match key {
            NodeKey::Control(name) => name.clone(),
            NodeKey::Definition(uid, _) => self.names.get(uid)?.clone(),
            _ => return None,
        };
        let entry = self.followed.get_mut(&name)?;
        if let NodeKey::Definition(uid, revision) = key {
            // One that is missing was pruned, and the watch on the control node is about to say so.
            let (spec, _) = io.decode(key, found).ok()??;
            entry.staged.as_mut().filter(|staged| staged.control.uid == *uid)?.definitions.insert(*revision, spec);
        } else {
            let read = io.decode::<Control>(key, found).ok()?;
            let uid = read.as_ref().map(|(control, _)| control.uid);
            let staged = entry.staged.take();
            let outdated = entry.job.take_if(|job| Some(job.control.uid) != uid).map(|job| job.control.uid);
            for old in outdated.into_iter().chain(staged.iter().map(|staged| staged.control.uid)) {
                self.names.remove(&old);
            }
            let Some((control, version)) = read else { return Some(name) };
            self.names.insert(control.uid, name.clone());
            let mut definitions = staged
                .filter(|staged| Some(staged.control.uid) == uid)
                .map(|staged| staged.definitions)
                .unwrap_or_default();
            if let Some(job) = &entry.job {
                definitions.extend(job.older.clone());
                definitions.insert(job.control.current.revision, job.spec.clone());
            }
            for revision in control.revisions().into_iter().filter(|revision| !definitions.contains_key(revision)) {
                io.read(NodeKey::Definition(control.uid, revision));
            }
            entry.staged = Some(Box::new(Staged { control, version, definitions }));
        }
        let Staged { control, version, definitions } = entry.staged.as_deref()?;
        let job = Job::assemble(&name, control, *version, |revision| definitions.get(&revision).cloned())?;
        (entry.job, entry.staged) = (Some(Box::new(job)), None);
        Some(name)
    }
}
