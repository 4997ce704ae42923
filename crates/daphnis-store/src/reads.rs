//! Sends the reads that are ready at the same moment as one request. A request costs ZooKeeper far more than a node.

use std::sync::Arc;

use daphnis_model::{limits::READ_BYTES, txn::Found};
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Read, Store};

type Answers = Result<Vec<Found<String>>, Error>;

#[derive(Clone)]
pub(crate) struct Reader(mpsc::UnboundedSender<Pending>);

struct Pending {
    reads: Vec<Read>,
    /// The answers are no larger than this.
    bytes: usize,
    reply: oneshot::Sender<Answers>,
}

impl Reader {
    pub fn start(store: Arc<dyn Store>) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Pending>();
        tokio::spawn(async move {
            let mut ready = Vec::new();
            while queue.recv_many(&mut ready, usize::MAX).await > 0 {
                let mut ready = ready.drain(..).peekable();
                while let Some(first) = ready.next() {
                    let (mut bytes, mut group) = (first.bytes, vec![first]);
                    while let Some(next) = ready.next_if(|next| bytes + next.bytes <= READ_BYTES) {
                        bytes += next.bytes;
                        group.push(next);
                    }
                    // No group waits for another, so a read is never slower than it would be alone.
                    tokio::spawn(send(store.clone(), group));
                }
            }
        });
        Self(sender)
    }

    pub async fn read(&self, reads: Vec<Read>, bytes: usize) -> Answers {
        let (reply, answers) = oneshot::channel();
        _ = self.0.send(Pending { reads, bytes, reply });
        answers.await.unwrap_or(Err(Error::Ended))
    }
}

async fn send(store: Arc<dyn Store>, mut group: Vec<Pending>) {
    let counts: Vec<usize> = group.iter().map(|pending| pending.reads.len()).collect();
    let reads: Vec<Read> = group.iter_mut().flat_map(|pending| pending.reads.drain(..)).collect();
    let abandoned = async {
        for pending in &mut group {
            pending.reply.closed().await;
        }
    };
    // During an outage a read waits, and it must not keep the session open once nobody wants it.
    let mut answers = tokio::select! {
        answers = store.read(&reads) => answers.map(Vec::into_iter),
        () = abandoned => return,
    };
    for (pending, count) in group.into_iter().zip(counts) {
        let own = answers.as_mut().map(|answers| answers.take(count).collect()).map_err(|error| error.clone());
        _ = pending.reply.send(own);
    }
}
