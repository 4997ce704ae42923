//! The nodes of the embedded store, with ZooKeeper's rules for changing them.

use std::collections::BTreeMap;

use daphnis_model::txn::{Found, Life, Op, Version};

use crate::Read;

#[derive(Clone)]
pub(super) struct Node {
    pub data: Vec<u8>,
    pub version: Version,
    /// An ephemeral node belongs to this session. Other nodes have `None`.
    pub owner: Option<u64>,
}

/// A change consists of the path that changed and the node that was there before.
pub(super) type Change = (String, Option<Node>);

#[derive(Default)]
pub(super) struct Tree {
    /// The key is the path of the parent and then the name of the node.
    nodes: BTreeMap<(String, String), Node>,
    last_number: u32,
}

fn key(path: &str) -> (String, String) {
    // The root's key must differ from that of any of its children.
    let (parent, name) = path.rsplit_once('/').unwrap_or(("/", ""));
    (parent.into(), name.into())
}

impl Tree {
    pub fn get(&self, path: &str) -> Option<&Node> {
        self.nodes.get(&key(path))
    }

    pub fn put(&mut self, path: &str, node: Option<Node>) -> Option<Node> {
        match node {
            Some(node) => self.nodes.insert(key(path), node),
            None => self.nodes.remove(&key(path)),
        }
    }

    fn children(&self, path: &str) -> impl Iterator<Item = &String> {
        let from = self.nodes.range((path.to_owned(), String::new())..);
        from.take_while(move |((parent, _), _)| parent == path).map(|((_, name), _)| name)
    }

    pub fn read(&self, read: &Read) -> Found<String> {
        match read {
            Read::Data(path) => self.get(path).map(|node| Found::Data(node.data.clone(), node.version)),
            Read::Children(path) => self.get(path).map(|_| Found::Children(self.children(path).cloned().collect())),
        }
        .unwrap_or(Found::Missing)
    }

    pub fn ephemerals(&self, session: u64) -> Vec<String> {
        let owned = self.nodes.iter().filter(|(_, node)| node.owner == Some(session));
        owned.map(|((parent, name), _)| format!("{parent}/{name}")).collect()
    }

    /// Applies all of `ops` or none of them. The error is the index of the operation that was in conflict.
    pub fn apply(&mut self, ops: &[Op<String>], session: u64) -> Result<Vec<Change>, usize> {
        let mut changes = Vec::new();
        for (index, op) in ops.iter().enumerate() {
            if self.apply_one(op, session, &mut changes).is_none() {
                self.undo(changes);
                return Err(index);
            }
        }
        Ok(changes)
    }

    pub fn undo(&mut self, changes: Vec<Change>) {
        for (path, before) in changes.into_iter().rev() {
            self.put(&path, before);
        }
    }

    fn apply_one(&mut self, op: &Op<String>, session: u64, changes: &mut Vec<Change>) -> Option<()> {
        let at = |path, version: &Option<Version>| {
            self.get(path).filter(|node| version.is_none_or(|version| version == node.version))
        };
        let (path, node) = match op {
            Op::Check(path, version) => return at(path, version).map(|_| ()),
            Op::Set(path, data, version) => {
                let old = at(path, version)?;
                (
                    path.clone(),
                    Some(Node { data: data.clone(), version: old.version.wrapping_add(1), owner: old.owner }),
                )
            }
            Op::Delete(path, version) => {
                at(path, version).filter(|_| self.children(path).next().is_none()).map(|_| (path.clone(), None))?
            }
            Op::Create(path, data, life) => {
                self.get(&key(path).0)?;
                let mut path = path.clone();
                if *life == Life::Numbered {
                    self.last_number += 1;
                    path += &format!("{:010}", self.last_number);
                }
                let node = Node { data: data.clone(), version: 0, owner: (*life != Life::Lasting).then_some(session) };
                self.get(&path).is_none().then_some((path, Some(node)))?
            }
        };
        let before = self.put(&path, node);
        changes.push((path, before));
        Some(())
    }
}
