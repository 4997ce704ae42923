//! Logs wait in files until a server takes them, so they outlive a server's outage and this process.
//!
//! When the spool is full, the job with the most logs in it is limited. While a server takes logs, that job's output
//! waits for room. While no server does, that job's oldest logs are dropped, and readers see the gap in the offsets.

mod segments;
mod uploader;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use axum::body::Bytes;
use daphnis_model::name::Uid;
use futures_util::future::{BoxFuture, OptionFuture};
use segments::Segments;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use uploader::Upload;
pub use uploader::Uploader;

/// This many chunks may be queued for the disk. When the queue is full, attempts wait to write.
const QUEUED_CHUNKS: usize = 64;
const SEND_INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
/// A server that has taken nothing for this long no longer holds up any job's output.
const SERVER_SILENCE: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const WAITING_PULSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Spool {
    messages: mpsc::Sender<Message>,
    /// The output of these jobs has to wait.
    paused: watch::Receiver<BTreeSet<Uid>>,
}

enum Message {
    Chunk(Uid, Bytes),
    /// The spool answers when everything is sent, or when sending has failed.
    Flush(oneshot::Sender<()>),
}

impl Spool {
    pub fn start(folder: PathBuf, uploader: impl Upload) -> Result<Self> {
        let segments = Segments::open(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let ((sender, messages), (pauses, paused)) = (mpsc::channel(QUEUED_CHUNKS), watch::channel(BTreeSet::new()));
        tokio::spawn(run(segments, uploader, messages, pauses));
        Ok(Self { messages: sender, paused })
    }

    /// Calls `pulse` now and then while it waits, as a job that is made to wait has not stalled.
    pub async fn wait_for_room(&self, job: Uid, pulse: impl Fn()) {
        while self.paused.borrow().contains(&job) {
            pulse();
            _ = timeout(WAITING_PULSE, self.paused.clone().wait_for(|paused| !paused.contains(&job))).await;
        }
    }

    pub async fn push(&self, job: Uid, chunk: Vec<u8>) {
        _ = self.messages.send(Message::Chunk(job, chunk.into())).await;
    }

    /// Gives the server a moment to take the remaining logs. The rest is sent when this executor next starts.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = timeout(FLUSH_TIMEOUT, async {
            _ = self.messages.send(Message::Flush(done)).await;
            flushed.await
        })
        .await;
    }
}

async fn run<U: Upload>(
    mut segments: Segments,
    mut uploader: U,
    mut messages: mpsc::Receiver<Message>,
    paused: watch::Sender<BTreeSet<Uid>>,
) {
    let mut sending: Option<BoxFuture<'static, (u64, U, Result<()>)>> = None;
    let (mut next_send, mut sent_at) = (Instant::now(), Instant::now());
    let (mut flush, mut is_failing) = (None, false);
    let mut batch = Vec::new();
    loop {
        flush.take_if(|_| segments.is_empty());
        let is_server_taking = !is_failing && (sending.is_none() || sent_at.elapsed() < SERVER_SILENCE);
        segments.make_room(is_server_taking).await;
        let noisy = if is_server_taking { segments.jobs_over_limit() } else { BTreeSet::new() };
        let is_any_paused = !noisy.is_empty();
        paused.send_if_modified(|paused| std::mem::replace(paused, noisy) != *paused);
        tokio::select! {
            count = messages.recv_many(&mut batch, QUEUED_CHUNKS) => {
                if count == 0 {
                    return;
                }
                let mut chunks = Vec::new();
                for message in batch.drain(..) {
                    match message {
                        Message::Chunk(job, chunk) => chunks.push((job, chunk)),
                        Message::Flush(done) => (flush, next_send) = (Some(done), Instant::now()),
                    }
                }
                segments.append(chunks).await;
            }
            () = sleep_until(next_send), if !segments.is_empty() && sending.is_none() => {
                match segments.read_next().await {
                    Some((number, body)) => {
                        let mut uploader = uploader.clone();
                        sent_at = Instant::now();
                        sending = Some(Box::pin(async move {
                            let result = uploader.deliver(body).await;
                            (number, uploader, result)
                        }));
                    }
                    None => (flush, next_send) = (None, Instant::now() + RETRY),
                }
            }
            Some((number, returned, result)) = OptionFuture::from(sending.as_mut()) => {
                (sending, uploader) = (None, returned);
                if let Err(error) = &result {
                    if !is_failing {
                        tracing::warn!("logs wait on disk until a server takes them: {error:#}");
                    }
                    (flush, next_send) = (None, Instant::now() + RETRY);
                } else {
                    segments.remove(number).await;
                    let is_calm = !segments.has_backlog() && flush.is_none();
                    next_send = Instant::now() + if is_calm { SEND_INTERVAL } else { Duration::ZERO };
                }
                is_failing = result.is_err();
            }
            () = sleep(RETRY), if is_any_paused => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: Uid = Uid(1);

    /// This fake server refuses a number of requests, and then passes on what it receives.
    #[derive(Clone)]
    struct Server {
        refusals: u32,
        received: mpsc::UnboundedSender<Bytes>,
    }

    impl Upload for Server {
        async fn deliver(&mut self, body: Bytes) -> Result<()> {
            if self.refusals > 0 {
                self.refusals -= 1;
                anyhow::bail!("the server is down");
            }
            Ok(self.received.send(body)?)
        }
    }

    fn start(folder: &tempfile::TempDir, refusals: u32) -> (Spool, mpsc::UnboundedReceiver<Bytes>) {
        let (received, bodies) = mpsc::unbounded_channel();
        (Spool::start(folder.path().into(), Server { refusals, received }).unwrap(), bodies)
    }

    async fn receive(bodies: &mut mpsc::UnboundedReceiver<Bytes>, length: usize) -> Vec<u8> {
        let mut all = Vec::new();
        while all.len() < length {
            all.extend(timeout(Duration::from_secs(600), bodies.recv()).await.unwrap().unwrap());
        }
        all
    }

    #[tokio::test(start_paused = true)]
    async fn logs_arrive_whole_and_in_order_once_the_server_is_back() {
        let folder = tempfile::tempdir().unwrap();
        let (spool, mut bodies) = start(&folder, 30);
        for byte in 0..20 {
            spool.push(JOB, vec![byte]).await;
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(receive(&mut bodies, 20).await, Vec::from_iter(0..20));
        spool.flush().await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_executor_sends_what_no_server_took_from_the_last() {
        let folder = tempfile::tempdir().unwrap();
        let (spool, _) = start(&folder, u32::MAX);
        spool.push(JOB, b"before".into()).await;
        spool.flush().await;
        drop(spool);
        let (spool, mut bodies) = start(&folder, 0);
        spool.push(JOB, b" after".into()).await;
        assert_eq!(receive(&mut bodies, 12).await, b"before after");
    }
}
