//! Reads and writes one namespace of a store, with typed keys in place of paths.

use std::{sync::Arc, time::Duration};

use daphnis_model::{
    control::Retired,
    decode, encode,
    layout::{LATER_FOLDERS, NodeKey, namespace_at},
    level::{Format, Level},
    limits::READ_BYTES,
    name::{Name, escape},
    txn::{Found, Life, Op, Rejection, Txn, Version},
};
use serde::de::DeserializeOwned;

use crate::{
    Error, FIRST_GENERATION, Read, Secret, Store, Watch, WriteError, Written, batch::Batcher, generation, reads::Reader,
};

const READ_RETRY: Duration = Duration::from_millis(100);
/// ZooKeeper needs about this much memory for each node, in addition to the node's data.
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
    reader: Reader,
}

impl Namespace {
    pub async fn list(store: &dyn Store) -> Result<Vec<Name>, Error> {
        let children = store.read(&[Read::Children(String::new())]).await?.into_iter().flat_map(Found::into_children);
        Ok(children.filter_map(|child| namespace_at(&child)).collect())
    }

    /// Returns the namespace, or `None` if it does not exist.
    pub async fn find(store: &Arc<dyn Store>, name: &Name) -> Result<Option<Self>, Error> {
        let root: Arc<str> = format!("/{}", escape(name)).into();
        let Some(Found::Data(data, _)) = store.read(&[Read::Data(root.to_string())]).await?.pop() else {
            return Ok(None);
        };
        check_format(&data)?;
        let batcher = Batcher::start(store.clone(), root.clone());
        Ok(Some(Self { name: name.clone(), store: store.clone(), root, batcher, reader: Reader::start(store.clone()) }))
    }

    /// Returns the namespace, and creates it first if it is missing.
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

    /// Estimates how much of the store's memory the journal uses.
    pub async fn journal_bytes(&self) -> Result<u64, Error> {
        let size = |key: NodeKey| if let NodeKey::Batch(.., bytes) = key { u64::from(bytes) + NODE_BYTES } else { 0 };
        Ok(self.children(NodeKey::Journal).await?.into_iter().map(size).sum())
    }

    /// Returns the namespace's own secret. `given` is either that secret or the cluster's secret.
    pub async fn secret(&self, given: &Secret) -> Result<Secret, Error> {
        // Only the cluster's secret may read the generation. A namespace's own secret does not need the generation.
        let generation = match given.namespace() {
            Some(_) => FIRST_GENERATION,
            None => generation::generation(&*self.store, &self.name).await?,
        };
        let other = || Error::Unusable(format!("the secret is not for namespace `{}`", self.name));
        given.for_namespace(&self.name, generation).ok_or_else(other)
    }

    /// Deletes the namespace and invalidates its secret in one write. The namespace must have no job and no executor.
    pub async fn remove(&self) -> Result<(), Error> {
        let mut level: Vec<NodeKey> = NodeKey::skeleton().map(|(key, _)| key).collect();
        let single = [NodeKey::Retired, NodeKey::Calendars, NodeKey::Pools, NodeKey::ApplyLock];
        level.extend(self.existing(LATER_FOLDERS.into_iter().map(|(key, _)| key).chain(single).collect()).await?);
        let mut paths = Vec::new();
        while !level.is_empty() {
            // `Controls` and `Members` are deleted without their children, so the write fails if a job or an executor
            // exists.
            let is_emptied = |key: &&NodeKey| key.is_folder() && !matches!(key, NodeKey::Controls | NodeKey::Members);
            let folders: Vec<NodeKey> = level.iter().filter(is_emptied).cloned().collect();
            paths.extend(level.iter().map(|key| self.path(key)));
            level = self.read(&folders).await?.into_iter().flat_map(Found::into_children).collect();
        }
        let mut ops: Vec<_> = paths.into_iter().rev().map(|path| Op::Delete(path, None)).collect();
        ops.extend(generation::change(&*self.store, &self.name, |stored| stored + 1).await?);
        if let Some((retired, _)) = self.get::<Retired>(NodeKey::Retired).await? {
            let (path, data) = (generation::retired_path(&self.name), encode(&retired));
            ops.push(match self.inherited_retired().await? {
                Some(_) => Op::Set(path, data, None),
                None => Op::Create(path, data, Life::Lasting),
            });
        }
        self.store.write(&ops).await.map(drop).map_err(|error| match error {
            WriteError::Conflict(_) => Error::Unavailable("the namespace changed meanwhile; try again".into()),
            other => Error::Unavailable(other.to_string()),
        })
    }

    /// Returns the last revisions of deleted jobs, and the version of their node if the namespace has one yet.
    ///
    /// Until its own first deletion, a namespace uses those of the deleted namespace that had its name. So a stale page
    /// of that namespace cannot match a job of this one.
    pub async fn retired(&self) -> Result<(Retired, Option<Version>), Error> {
        Ok(match self.get(NodeKey::Retired).await? {
            Some((retired, version)) => (retired, Some(version)),
            None => (self.inherited_retired().await?.unwrap_or_default(), None),
        })
    }

    async fn inherited_retired(&self) -> Result<Option<Retired>, Error> {
        let path = generation::retired_path(&self.name);
        let Some(Found::Data(data, _)) = self.store.read(&[Read::Data(path.clone())]).await?.pop() else {
            return Ok(None);
        };
        decode(&data).map(Some).map_err(|error| Error::Unusable(format!("cannot read {path}: {error}")))
    }

    pub fn path(&self, key: &NodeKey) -> String {
        key.path_below(&self.root)
    }

    /// Reads `keys`, in groups that are small enough that no reply can be too large. If the connection is lost, the
    /// read waits for a new one for as long as the session lasts.
    pub async fn read(&self, mut keys: &[NodeKey]) -> Result<Vec<Found>, Error> {
        let mut found = Vec::with_capacity(keys.len());
        while !keys.is_empty() {
            let (some, rest) = keys.split_at(NodeKey::fitting(keys, READ_BYTES));
            found.extend(self.read_at_once(some).await?);
            keys = rest;
        }
        Ok(found)
    }

    async fn read_at_once(&self, keys: &[NodeKey]) -> Result<Vec<Found>, Error> {
        let read =
            |key: &NodeKey| if key.is_folder() { Read::Children(self.path(key)) } else { Read::Data(self.path(key)) };
        let bytes = keys.iter().map(NodeKey::most_bytes).sum();
        let answers = loop {
            match self.reader.read(keys.iter().map(read).collect(), bytes).await {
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
        let decode = |(key, found): (&NodeKey, Found)| found.decode().map_err(|error| self.unreadable(key, &error));
        keys.iter().zip(self.read(keys).await?).map(decode).collect()
    }

    pub(crate) fn unreadable(&self, key: &NodeKey, error: &dyn std::error::Error) -> Error {
        Error::Unusable(format!("cannot read {}: {error}", self.path(key)))
    }

    /// Returns those of `keys` that exist.
    pub async fn existing(&self, keys: Vec<NodeKey>) -> Result<Vec<NodeKey>, Error> {
        // A folder is read as a plain node here, because it may have very many children.
        let reads: Vec<Read> = keys.iter().map(|key| Read::Data(self.path(key))).collect();
        let found = keys.into_iter().zip(self.store.read(&reads).await?);
        Ok(found.filter(|(_, found)| *found != Found::Missing).map(|(key, _)| key).collect())
    }

    /// Sends `txn` together with any other transactions that are ready. The transaction is queued at once, even if the
    /// caller never awaits the answer.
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
