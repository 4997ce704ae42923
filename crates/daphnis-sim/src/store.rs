//! A model of ZooKeeper's data: one log of changes, which each session sees up to some point.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    layout::NodeKey,
    txn::{Found, Life, Op, Version},
};

/// A position in the log.
pub type Zxid = usize;

type Node = Option<(Vec<u8>, Version)>;

#[derive(Default)]
pub struct Store {
    /// Every state that each node has had, oldest first.
    history: BTreeMap<NodeKey, Vec<(Zxid, Node)>>,
    children: BTreeMap<NodeKey, BTreeSet<NodeKey>>,
    /// The nodes that each write changed.
    pub log: Vec<Vec<NodeKey>>,
    pub ignores_record_versions: bool,
}

impl Store {
    pub fn new() -> Self {
        let mut store = Self::default();
        let skeleton: Vec<Op> =
            NodeKey::skeleton().map(|(key, data)| Op::Create(key, data.into(), Life::Lasting)).collect();
        _ = store.write(&skeleton);
        store
    }

    pub fn latest(&self) -> Zxid {
        self.log.len()
    }

    fn node(&self, key: &NodeKey, at: Zxid) -> Option<&(Vec<u8>, Version)> {
        self.history.get(key)?.iter().rev().find(|(zxid, _)| *zxid <= at)?.1.as_ref()
    }

    pub fn read(&self, key: &NodeKey, at: Zxid) -> Found {
        match self.node(key, at) {
            None => Found::Missing,
            Some(_) if key.is_folder() => {
                let ever = self.children.get(key).into_iter().flatten();
                Found::Children(ever.filter(|child| self.node(child, at).is_some()).cloned().collect())
            }
            Some((data, version)) => Found::Data(data.clone(), *version),
        }
    }

    pub fn now(&self, key: &NodeKey) -> Found {
        self.read(key, self.latest())
    }

    pub fn keys(&self) -> impl Iterator<Item = &NodeKey> {
        self.history.keys().filter(|key| self.node(key, self.latest()).is_some())
    }

    /// Applies all of `ops`, or none and returns the node in conflict.
    pub fn write(&mut self, ops: &[Op]) -> Result<(), NodeKey> {
        let mut changes: BTreeMap<&NodeKey, Node> = BTreeMap::new();
        for op in ops {
            let version_of = |key: &NodeKey| match changes.get(key) {
                Some(node) => node.as_ref().map(|node| node.1),
                None => self.node(key, self.latest()).map(|node| node.1),
            };
            let (key, current) = (op.node(), version_of(op.node()));
            let is_unchecked = self.ignores_record_versions && matches!(key, NodeKey::Record(..));
            let is_at = |expected: &Option<Version>| {
                current.is_some() && (is_unchecked || expected.is_none() || *expected == current)
            };
            let is_childless = || self.children.get(key).into_iter().flatten().all(|child| version_of(child).is_none());
            let node = match op {
                Op::Check(_, version) if is_at(version) => continue,
                Op::Set(_, data, version) if is_at(version) => current.map(|version| (data.clone(), version + 1)),
                Op::Delete(_, version) if is_at(version) && is_childless() => None,
                Op::Create(_, data, _)
                    if current.is_none() && key.parent().is_none_or(|parent| version_of(&parent).is_some()) =>
                {
                    Some((data.clone(), 0))
                }
                _ => return Err(key.clone()),
            };
            changes.insert(key, node);
        }
        self.log.push(changes.keys().copied().cloned().collect());
        for (key, node) in changes {
            let states = self.history.entry(key.clone()).or_default();
            if let Some(parent) = key.parent().filter(|_| states.is_empty()) {
                self.children.entry(parent).or_default().insert(key.clone());
            }
            states.push((self.log.len(), node));
        }
        Ok(())
    }
}
