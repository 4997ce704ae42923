//! One namespace of a store, by typed keys.

use std::{sync::Arc, time::Duration};

use daphnis_model::{
    decode,
    layout::{NodeKey, escape, unescape},
    level::{Format, Level},
    limits::READ_BYTES,
    name::Name,
    txn::{Found, Life, Op, Rejection, Txn, Version},
};
use serde::de::DeserializeOwned;

use crate::{Error, Read, Store, Watch, WriteError, Written, batch::Batcher};

const READ_RETRY: Duration = Duration::from_millis(100);
/// About what a node costs ZooKeeper beside its data.
const NODE_BYTES: u64 = 1024;

/// Refuses the data of the root, or of a namespace's node, if it is not at a level that this build understands.
pub(crate) fn check_format(data: &[u8]) -> Result<(), Error> {
    match decode(data) {
        Ok(Format { level }) if level <= Level::OWN => Ok(()),
        Ok(Format { level }) => Err(Error::Unusable(format!(
            "the store has format {level}, and this version of Daphnis reads up to format {}; upgrade Daphnis",
            Level::OWN
        ))),
        Err(_) => Err(Error::Unusable("the store holds data that Daphnis did not write".into())),
    }
}

#[derive(Clone)]
pub struct Namespace {
    pub name: Name,
    pub store: Arc<dyn Store>,
    root: Arc<str>,
    batcher: Batcher,
}

impl Namespace {
    pub async fn list(store: &dyn Store) -> Result<Vec<Name>, Error> {
        let children = store.read(&[Read::Children(String::new())]).await?.into_iter().flat_map(Found::into_children);
        Ok(children.filter_map(|child| unescape(&child)).collect())
    }

    /// `None` if there is no such namespace.
    pub async fn find(store: &Arc<dyn Store>, name: &Name) -> Result<Option<Self>, Error> {
        let root: Arc<str> = format!("/{}", escape(name)).into();
        let Some(Found::Data(data, _)) = store.read(&[Read::Data(root.to_string())]).await?.pop() else {
            return Ok(None);
        };
        check_format(&data)?;
        let batcher = Batcher::start(store.clone(), root.clone());
        Ok(Some(Self { name: name.clone(), store: store.clone(), root, batcher }))
    }

    /// Creates the namespace if it is missing.
    pub async fn open(store: &Arc<dyn Store>, name: &Name) -> Result<Self, Error> {
        loop {
            if let Some(namespace) = Self::find(store, name).await? {
                return Ok(namespace);
            }
            let root = format!("/{}", escape(name));
            let nodes = NodeKey::skeleton().map(|(key, data)| (format!("{root}{}", key.path()), data.to_vec()));
            match store
                .write(&nodes.map(|(path, data)| Op::Create(path, data, Life::Lasting)).collect::<Vec<_>>())
                .await
            {
                Ok(_) | Err(WriteError::Conflict(_)) => {}
                Err(WriteError::Unknown(reason)) => return Err(Error::Unavailable(reason)),
                Err(WriteError::Refused(reason)) => return Err(Error::Unusable(reason)),
            }
        }
    }

    /// What the journal takes of the store's memory.
    pub async fn journal_bytes(&self) -> Result<u64, Error> {
        let size = |key: NodeKey| if let NodeKey::Batch(.., bytes) = key { u64::from(bytes) + NODE_BYTES } else { 0 };
        Ok(self.children(NodeKey::Journal).await?.into_iter().map(size).sum())
    }

    /// Deletes the namespace, all at once. It must have no job and no executor, and so only a few nodes.
    pub async fn remove(&self) -> Result<(), Error> {
        let mut level: Vec<NodeKey> = NodeKey::skeleton().map(|(key, _)| key).collect();
        let mut paths = Vec::new();
        while !level.is_empty() {
            // These two are deleted without what may be in them, so a job or an executor makes the write fail.
            let is_emptied = |key: &&NodeKey| key.is_folder() && !matches!(key, NodeKey::Controls | NodeKey::Members);
            let folders: Vec<NodeKey> = level.iter().filter(is_emptied).cloned().collect();
            paths.extend(level.iter().map(|key| self.path(key)));
            level = self.read(&folders).await?.into_iter().flat_map(Found::into_children).collect();
        }
        let deletes: Vec<_> = paths.into_iter().rev().map(|path| Op::Delete(path, None)).collect();
        self.store.write(&deletes).await.map(drop).map_err(|error| match error {
            WriteError::Conflict(_) => Error::Unavailable("the namespace changed meanwhile; try again".into()),
            other => Error::Unavailable(other.to_string()),
        })
    }

    pub fn path(&self, key: &NodeKey) -> String {
        format!("{}{}", self.root, key.path())
    }

    /// Waits out a lost connection, for as long as the session lasts. It asks for as many keys at a time as cannot
    /// make too large a reply.
    pub async fn read(&self, mut keys: &[NodeKey]) -> Result<Vec<Found>, Error> {
        let mut found = Vec::with_capacity(keys.len());
        while !keys.is_empty() {
            let mut bytes = 0;
            let fitting = keys.iter().take_while(|key| {
                bytes += key.most_bytes();
                bytes <= READ_BYTES
            });
            let (some, rest) = keys.split_at(fitting.count().max(1));
            found.extend(self.read_at_once(some).await?);
            keys = rest;
        }
        Ok(found)
    }

    async fn read_at_once(&self, keys: &[NodeKey]) -> Result<Vec<Found>, Error> {
        let read =
            |key: &NodeKey| if key.is_folder() { Read::Children(self.path(key)) } else { Read::Data(self.path(key)) };
        let reads: Vec<Read> = keys.iter().map(read).collect();
        let answers = loop {
            match self.store.read(&reads).await {
                Err(Error::Unavailable(_)) => tokio::time::sleep(READ_RETRY).await,
                answers => break answers?,
            }
        };
        let typed = keys.iter().zip(answers).map(|(key, found)| match found {
            Found::Missing => Found::Missing,
            Found::Data(data, version) => Found::Data(data, version),
            Found::Children(names) => Found::Children(names.iter().filter_map(|name| key.child(name)).collect()),
        });
        Ok(typed.collect())
    }

    pub async fn children(&self, folder: NodeKey) -> Result<Vec<NodeKey>, Error> {
        Ok(self.read(&[folder]).await?.into_iter().flat_map(Found::into_children).collect())
    }

    pub async fn get<T: DeserializeOwned>(&self, key: NodeKey) -> Result<Option<(T, Version)>, Error> {
        Ok(self.get_all(&[key]).await?.pop().flatten())
    }

    pub async fn get_all<T: DeserializeOwned>(&self, keys: &[NodeKey]) -> Result<Vec<Option<(T, Version)>>, Error> {
        let decode = |(key, found): (&NodeKey, Found)| {
            found.decode().map_err(|error| Error::Unusable(format!("cannot read {}: {error}", self.path(key))))
        };
        keys.iter().zip(self.read(keys).await?).map(decode).collect()
    }

    /// Sends `txn` with whatever else is ready. It is queued at once, whether or not the answer is awaited.
    pub fn commit(&self, txn: Txn) -> impl Future<Output = Result<(), Rejection>> + Send + use<> {
        self.batcher.commit(txn)
    }

    /// Sends `ops` on their own, ahead of any batch.
    pub async fn write_now(&self, ops: Vec<Op>) -> Result<Written, Rejection> {
        let paths: Vec<_> = ops.iter().cloned().map(|op| op.map(|key| self.path(&key))).collect();
        self.store.write(&paths).await.map_err(|error| match error {
            WriteError::Conflict(index) if index < ops.len() => Rejection::Conflict(ops[index].node().clone()),
            WriteError::Refused(reason) => Rejection::Refused(reason),
            other => Rejection::Unknown(other.to_string()),
        })
    }

    /// See [`Store::watch`]. The watch of a folder covers all that is below it.
    pub fn watch(&self, key: &NodeKey, changed: impl Fn(NodeKey) + Send + Sync + 'static) -> Watch {
        let root = self.root.clone();
        let typed =
            move |path: &str| path.strip_prefix(&*root).and_then(NodeKey::from_path).into_iter().for_each(&changed);
        self.store.watch(self.path(key), key.is_folder(), Box::new(typed))
    }
}
