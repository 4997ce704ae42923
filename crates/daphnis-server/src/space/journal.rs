//! Moves the journal into history. A batch is deleted only once history has it on disk.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use daphnis_model::{journal::Event, layout::Key, txn::Op};
use daphnis_store::Namespace;
use futures_util::future::join_all;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::history::History;

/// Lets batches gather, so that many share one write to the disk, and a burst of fires has the processor to itself.
const GATHER: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_secs(1);
/// After a long outage, readers get what history has so far rather than wait for it all.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
const BATCHES_PER_READ: usize = 64;

/// Stops when it is dropped.
pub struct Mover(mpsc::Sender<oneshot::Sender<()>>);

impl Mover {
    pub fn start(store: Namespace, history: History) -> Self {
        let (sender, waiting) = mpsc::channel(1024);
        tokio::spawn(run(store, history, waiting));
        Self(sender)
    }

    /// Returns whether history now has all that the journal held.
    pub async fn catch_up(&self) -> bool {
        let (done, moved) = oneshot::channel();
        let moving = async {
            _ = self.0.send(done).await;
            moved.await
        };
        matches!(tokio::time::timeout(CATCH_UP_WAIT, moving).await, Ok(Ok(())))
    }
}

async fn run(store: Namespace, history: History, mut waiting: mpsc::Receiver<oneshot::Sender<()>>) {
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let _watch = store.watch(&Key::Journal, move |_| notify.notify_one());
    let mut unreadable = BTreeSet::new();
    let mut is_failing = false;
    let mut pause = GATHER;
    loop {
        let mut readers = Vec::new();
        tokio::select! {
            count = waiting.recv_many(&mut readers, 1024) => if count == 0 {
                return;
            },
            () = changed.notified() => {
                _ = tokio::time::timeout(pause, waiting.recv_many(&mut readers, 1024)).await;
            }
        }
        let result = move_all(&store, &history, &mut unreadable).await;
        if let Err(error) = &result {
            if !is_failing {
                tracing::warn!("the journal of `{}` waits in the store: {error:#}", store.name);
            }
            changed.notify_one();
        }
        is_failing = result.is_err();
        readers.into_iter().filter(|_| !is_failing).for_each(|reader| _ = reader.send(()));
        pause = if is_failing { RETRY } else { GATHER };
    }
}

async fn move_all(store: &Namespace, history: &History, unreadable: &mut BTreeSet<Key>) -> Result<()> {
    let mut batches = store.children(Key::Journal).await?;
    batches.retain(|batch| !unreadable.contains(batch));
    batches.sort_unstable();
    for keys in batches.chunks(BATCHES_PER_READ) {
        let (mut events, mut deletes) = (Vec::new(), Vec::new());
        for (key, found) in keys.iter().zip(store.read(keys).await?) {
            match found.decode::<Vec<Event>>() {
                Ok(Some((batch, _))) => {
                    events.extend(batch);
                    deletes.push(Op::Delete(key.clone(), None));
                }
                // Another server has moved it.
                Ok(None) => {}
                Err(error) => {
                    tracing::error!("{} is left in the store, as it cannot be read: {error}", store.path(key));
                    unreadable.insert(key.clone());
                }
            }
        }
        history.ingest(&store.name, &events).await?;
        // A batch whose deletion is in doubt is listed again after the reconnect, and does no harm twice.
        join_all(deletes.into_iter().map(|delete| store.commit(vec![delete].into()))).await;
    }
    Ok(())
}
