//! The catalog holds the jobs that an executor follows. A job changes only as a whole, once its definitions have been
//! read.

use daphnis_model::{
    control::Control,
    layout::NodeKey,
    name::{Name, Uid},
    txn::Found,
};
use rustc_hash::FxHashMap;

use crate::{Job, executor::io::Io, loader::Loader};

#[derive(Default)]
pub(super) struct Catalog {
    followed: FxHashMap<Name, Entry>,
    names: FxHashMap<Uid, Name>,
}

#[derive(Default)]
struct Entry {
    job: Option<Box<Job>>,
    staged: Option<Box<Loader>>,
}

impl Catalog {
    pub fn job(&self, name: &Name) -> Option<&Job> {
        self.followed.get(name)?.job.as_deref()
    }

    /// Returns the job, unless a newer version may be on its way. A write based on the old version would be wasted.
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

    /// Returns the job that has been given a list of keys under this id.
    pub fn job_with_list(&self, id: Uid) -> Option<&Job> {
        let has_list =
            |job: &&Job| job.control.triggers.iter().any(|own| own.list.is_some_and(|list| list.given == Some(id)));
        self.followed
            .values()
            .filter_map(|entry| entry.job.as_deref())
            .filter(|job| job.control.has_keys)
            .find(has_list)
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
        for control in
            entry.job.iter().map(|job| &job.control).chain(entry.staged.iter().map(|staged| staged.control()))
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
        if matches!(key, NodeKey::Definition(..)) {
            // A missing definition was pruned, and the watch on the control node will soon report that change.
            let (spec, _) = io.decode(key, found).ok()??;
            entry.staged.as_mut()?.add(key, spec);
        } else {
            let read = io.decode::<Control>(key, found).ok()?;
            let uid = read.as_ref().map(|(control, _)| control.uid);
            let outdated = entry.job.take_if(|job| Some(job.control.uid) != uid).map(|job| job.control.uid);
            for old in outdated.into_iter().chain(entry.staged.take().map(|staged| staged.control().uid)) {
                self.names.remove(&old);
            }
            let Some((control, version)) = read else { return Some(name) };
            self.names.insert(control.uid, name.clone());
            let loader = Loader::new(&name, control, version, entry.job.as_deref());
            loader.missing().for_each(|definition| io.read(definition));
            entry.staged = Some(Box::new(loader));
        }
        match entry.staged.take()?.finish() {
            Ok(job) => entry.job = Some(Box::new(job)),
            Err(unfinished) => entry.staged = Some(unfinished),
        }
        entry.staged.is_none().then_some(name)
    }
}
