//! The store of `daphnis up`: a tree in memory, written to one file before any change is seen or acknowledged.

mod file;
mod tree;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use daphnis_model::txn::{Found, Op};
use file::File;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, watch};
use tree::Tree;

use crate::{Connector, Error, Read, Store, Watch, WriteError, Written, check_size, namespace::check_format};

/// Sessions here never expire. This timeout only sets how soon the supervisor decides that the process is frozen.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Ephemeral nodes are never written to the file, so none is left after a crash.
#[derive(Clone)]
pub struct Embedded(Arc<Mutex<Shared>>);

struct Shared {
    file: File,
    tree: Tree,
    watchers: Vec<Watcher>,
    last_session: u64,
}

struct Watcher {
    path: String,
    recursive: bool,
    changes: mpsc::UnboundedSender<String>,
}

struct Session {
    store: Embedded,
    id: u64,
    closed: watch::Sender<bool>,
}

impl Embedded {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unusable = |error| Error::Unusable(format!("cannot open {}: {error}", path.display()));
        let (file, tree) = File::open(path).map_err(unusable)?;
        check_format(tree.get("").map_or(&[], |root| &root.data))?;
        Ok(Self(Arc::new(Mutex::new(Shared { file, tree, watchers: Vec::new(), last_session: 0 }))))
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock()
    }

    /// Runs `work` under the lock. The lock is held during disk writes, so it is never taken on the runtime's own
    /// threads.
    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Shared) -> T + Send + 'static) -> Result<T, Error> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || work(&mut store.lock())).await.map_err(|_| Error::Ended)
    }
}

impl Shared {
    fn write(&mut self, ops: &[Op<String>], session: u64) -> Result<(), WriteError> {
        let changes = self.tree.apply(ops, session).map_err(WriteError::Conflict)?;
        let lasting = changes
            .iter()
            .filter(|(path, before)| before.iter().chain(self.tree.get(path)).any(|node| node.owner.is_none()));
        // A lease is renewed in an ephemeral node, so running attempts do not depend on the disk.
        if let Err(problem) = self.file.save(&self.tree, lasting.map(|(path, _)| path.clone()).collect()) {
            self.tree.undo(changes);
            return Err(WriteError::Refused(problem));
        }
        self.watchers.retain(|Watcher { path: watched, recursive, changes: sender }| {
            let mut reported = changes.iter().filter_map(|(path, before)| {
                let below = path.strip_prefix(watched).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
                if *recursive || below.is_empty() {
                    return Some(path);
                }
                let came_or_went = before.is_none() || self.tree.get(path).is_none();
                (came_or_went && below.rfind('/') == Some(0)).then_some(watched)
            });
            !sender.is_closed() && reported.all(|path| sender.send(path.clone()).is_ok())
        });
        Ok(())
    }
}

#[async_trait]
impl Connector for Embedded {
    async fn connect(&self) -> Result<Arc<dyn Store>, Error> {
        let id = self.with(|shared| {
            shared.last_session += 1;
            shared.last_session
        });
        Ok(Arc::new(Session { store: self.clone(), id: id.await?, closed: watch::Sender::new(false) }))
    }
}

impl Session {
    fn check_open(&self) -> Result<(), Error> {
        if *self.closed.borrow() { Err(Error::Ended) } else { Ok(()) }
    }
}

#[async_trait]
impl Store for Session {
    async fn read(&self, reads: &[Read]) -> Result<Vec<Found<String>>, Error> {
        self.check_open()?;
        let reads = reads.to_vec();
        self.store.with(move |shared| reads.iter().map(|read| shared.tree.read(read)).collect()).await
    }

    async fn write(&self, ops: &[Op<String>]) -> Result<Written, WriteError> {
        let unknown = |error: Error| WriteError::Unknown(error.to_string());
        check_size(ops)?;
        self.check_open().map_err(unknown)?;
        let sets = ops.iter().any(|op| matches!(op, Op::Set(..)));
        let (ops, session) = (ops.to_vec(), self.id);
        self.store.with(move |shared| shared.write(&ops, session)).await.map_err(unknown)??;
        Ok(Written { time: sets.then(daphnis_clock::wall) })
    }

    fn watch(&self, path: String, recursive: bool, changed: Box<dyn Fn(&str) + Send + Sync>) -> Watch {
        let (changes, mut received) = mpsc::unbounded_channel();
        let (store, watcher) = (self.store.clone(), Watcher { path: path.clone(), recursive, changes });
        let task = tokio::spawn(async move {
            if store.with(|shared| shared.watchers.push(watcher)).await.is_ok() {
                changed(&path);
            }
            drop(store);
            while let Some(path) = received.recv().await {
                changed(&path);
            }
        });
        Watch(task.abort_handle())
    }

    fn session_timeout(&self) -> Duration {
        SESSION_TIMEOUT
    }

    async fn ended(&self) {
        _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    async fn close(&self) {
        self.closed.send_replace(true);
        let session = self.id;
        // Deleting ephemeral nodes does not touch the disk, so it cannot fail.
        _ = self
            .store
            .with(move |shared| {
                let deletes: Vec<_> =
                    shared.tree.ephemerals(session).into_iter().map(|path| Op::Delete(path, None)).collect();
                shared.write(&deletes, session)
            })
            .await;
    }
}
