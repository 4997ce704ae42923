//! Group commit puts all transactions that are ready into one `multi`, with one journal node for all of their events.

use rustc_hash::FxHashMap;
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use daphnis_model::{
    encode,
    layout::NodeKey,
    limits::WRITE_BYTES,
    name::Uid,
    txn::{Life, Op, Rejection, Txn},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot};

use crate::{Store, WriteError, new_uid, op_bytes};

/// A batch is smaller than the largest write, to leave room for the journal node's own path and access list.
const BATCH_BYTES: usize = WRITE_BYTES - (8 << 10);

/// The queue needs no bound of its own: each writer has at most one write outstanding for each thing that it owns.
#[derive(Clone)]
pub(crate) struct Batcher {
    root: Arc<str>,
    queue: mpsc::UnboundedSender<Pending>,
}

struct Pending {
    ops: Vec<Op<String>>,
    /// This holds the events as a JSON array without its closing bracket, or nothing if there are none.
    events: Vec<u8>,
    bytes: usize,
    reply: oneshot::Sender<Result<(), Rejection>>,
}

struct Writer {
    store: Arc<dyn Store>,
    root: Arc<str>,
    uid: Uid,
    /// The writer numbers its batches itself, because ZooKeeper's counter for sequential nodes has only 32 bits.
    batches: AtomicU64,
}

impl Batcher {
    pub fn start(store: Arc<dyn Store>, root: Arc<str>) -> Self {
        let (queue, pending) = mpsc::unbounded_channel();
        tokio::spawn(Writer { store, root: root.clone(), uid: new_uid(), batches: AtomicU64::new(0) }.run(pending));
        Self { root, queue }
    }

    pub fn commit(&self, txn: Txn) -> impl Future<Output = Result<(), Rejection>> + Send + use<> {
        let ops: Vec<_> = txn.ops.into_iter().map(|op| op.map(|key| key.path_below(&self.root))).collect();
        let mut events = if txn.events.is_empty() { Vec::new() } else { encode(&txn.events) };
        events.pop();
        let bytes = ops.iter().map(op_bytes).sum::<usize>() + events.len() + 1;
        let (reply, answer) = oneshot::channel();
        // If the writer is gone, `reply` is dropped here, and the answer then says that the store is closed.
        _ = self.queue.send(Pending { ops, events, bytes, reply });
        async { answer.await.unwrap_or_else(|_| Err(Rejection::Unknown("the store is closed".into()))) }
    }
}

impl Writer {
    async fn run(self, mut queue: mpsc::UnboundedReceiver<Pending>) {
        let mut next = None;
        while let Some(first) = if next.is_some() { next.take() } else { queue.recv().await } {
            let mut bytes = first.bytes;
            let mut batch = vec![first];
            while let Ok(pending) = queue.try_recv() {
                bytes += pending.bytes;
                if bytes > BATCH_BYTES {
                    next = Some(pending);
                    break;
                }
                batch.push(pending);
            }
            let mut sending = FuturesUnordered::from_iter([self.send(batch)]);
            while let Some(mut rest) = sending.next().await {
                // The store reports only the first conflict of a write. The rest is sent again in two halves, because
                // otherwise a batch full of conflicts would take quadratic work.
                let half = rest.split_off(rest.len() / 2);
                sending
                    .extend([rest, half].into_iter().filter(|batch| !batch.is_empty()).map(|batch| self.send(batch)));
            }
        }
    }

    /// Writes the batch. Returns the transactions that may have failed only because of another one in the same batch.
    async fn send(&self, mut batch: Vec<Pending>) -> Vec<Pending> {
        let (ops, owners) = self.merge(&batch);
        let result = match self.store.write(&ops).await {
            Ok(_) => Ok(()),
            Err(WriteError::Conflict(index)) if index < owners.len() => {
                let failed = &ops[index];
                let key =
                    failed.node().strip_prefix(&*self.root).and_then(NodeKey::from_path).unwrap_or(NodeKey::Journal);
                let mut culprits = vec![batch.remove(owners[index])];
                if matches!(failed, Op::Check(..)) {
                    culprits.extend(batch.extract_if(owners[index].., |pending| pending.ops.contains(failed)));
                }
                answer(culprits, &Err(Rejection::Conflict(key)));
                return batch;
            }
            Err(WriteError::Refused(_)) if batch.len() > 1 => return batch,
            Err(WriteError::Unknown(reason)) => Err(Rejection::Unknown(reason)),
            Err(WriteError::Refused(reason)) => Err(Rejection::Refused(reason)),
            Err(WriteError::Conflict(_)) => Err(Rejection::Refused("the journal cannot be written".into())),
        };
        answer(batch, &result);
        Vec::new()
    }

    /// Returns the operations of a batch without repeated checks, and the transaction that each operation came from.
    fn merge(&self, batch: &[Pending]) -> (Vec<Op<String>>, Vec<usize>) {
        let (mut ops, mut owners) = (Vec::new(), Vec::new());
        let mut checked = FxHashMap::default();
        for (owner, pending) in batch.iter().enumerate() {
            for op in &pending.ops {
                match op {
                    Op::Check(path, version) if checked.insert(path, version) == Some(version) => continue,
                    Op::Check(..) => {}
                    write => _ = checked.remove(write.node()),
                }
                ops.push(op.clone());
                owners.push(owner);
            }
        }
        let events: Vec<&[u8]> = batch.iter().filter_map(|pending| pending.events.get(1..)).collect();
        if !events.is_empty() {
            let data = [b"[", &events.join(&b',')[..], b"]"].concat();
            let key = NodeKey::Batch(self.uid, self.batches.fetch_add(1, Relaxed), data.len() as u32);
            ops.push(Op::Create(key.path_below(&self.root), data, Life::Lasting));
        }
        (ops, owners)
    }
}

fn answer(batch: Vec<Pending>, result: &Result<(), Rejection>) {
    for pending in batch {
        // The caller may have stopped waiting.
        _ = pending.reply.send(result.clone());
    }
}
