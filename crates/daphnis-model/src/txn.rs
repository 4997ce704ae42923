//! Reads and atomic writes of the coordination store, as data. `P` is a `Key`, or a path.

use crate::{journal::Event, layout::NodeKey};

/// A version counts the writes of a node, and is 0 when the node is created.
pub type Version = i32;

/// An operation with no `Version` accepts any version of the node.
#[derive(Clone, Debug, PartialEq)]
pub enum Op<P = NodeKey> {
    Check(P, Option<Version>),
    Create(P, Vec<u8>, Life),
    Set(P, Vec<u8>, Option<Version>),
    Delete(P, Option<Version>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Lasting,
    /// The node is deleted when the session that created it ends.
    Ephemeral,
    /// The node is ephemeral, and the store appends a rising number of ten digits to its name.
    Numbered,
}

impl<P> Op<P> {
    /// Replaces the node if it is at `version`. If `version` is `None`, creates the node.
    pub fn put(node: P, data: Vec<u8>, version: Option<Version>) -> Self {
        if version.is_some() { Self::Set(node, data, version) } else { Self::Create(node, data, Life::Lasting) }
    }

    pub fn node(&self) -> &P {
        let (Self::Check(node, _) | Self::Create(node, ..) | Self::Set(node, ..) | Self::Delete(node, _)) = self;
        node
    }

    pub fn data(&self) -> &[u8] {
        match self {
            Self::Create(_, data, _) | Self::Set(_, data, _) => data,
            Self::Check(..) | Self::Delete(..) => &[],
        }
    }

    pub fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Op<Q> {
        match self {
            Self::Check(node, version) => Op::Check(convert(node), version),
            Self::Create(node, data, life) => Op::Create(convert(node), data, life),
            Self::Set(node, data, version) => Op::Set(convert(node), data, version),
            Self::Delete(node, version) => Op::Delete(convert(node), version),
        }
    }
}

/// Either the whole transaction is stored, or none of it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Txn {
    pub ops: Vec<Op>,
    pub events: Vec<Event>,
}

impl From<Vec<Op>> for Txn {
    fn from(ops: Vec<Op>) -> Self {
        Self { ops, events: Vec::new() }
    }
}

/// Why a transaction is not known to have been stored.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    /// This node was not as expected. Nothing was stored.
    #[error("{} changed meanwhile", .0.path())]
    Conflict(NodeKey),
    /// Nothing was stored, and trying again soon will not help.
    #[error("{0}")]
    Refused(String),
    /// The transaction may or may not have been stored. The caller has to read to find out.
    #[error("{0}")]
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Found<P = NodeKey> {
    Missing,
    Data(Vec<u8>, Version),
    Children(Vec<P>),
}

impl<P> Found<P> {
    pub fn into_children(self) -> Vec<P> {
        match self {
            Self::Children(children) => children,
            Self::Missing | Self::Data(..) => Vec::new(),
        }
    }

    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<Option<(T, Version)>, serde_json::Error> {
        match self {
            Self::Data(data, version) => Ok(Some((crate::decode(data)?, *version))),
            Self::Missing | Self::Children(_) => Ok(None),
        }
    }
}
