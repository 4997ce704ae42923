//! Logs wait in files until a server takes them, so they outlive a server's outage and this process.
//!
//! When the spool is full, the job with the most in it pays. While a server takes logs, that job's output waits for
//! room. While none does, that job's oldest logs are dropped, and readers see the gap in the offsets.

mod segments;
mod uploader;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use daphnis_model::name::Uid;
use futures_util::future::{BoxFuture, OptionFuture};
use segments::Segments;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use uploader::Uploader;

use crate::join::CurrentSession;

/// Chunks on their way to the disk. When it is full, attempts wait to write.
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
    /// The jobs whose output has to wait.
    paused: watch::Receiver<BTreeSet<Uid>>,
}

enum Message {
    Chunk(Uid, Vec<u8>),
    /// Answered when all is sent, or sending has failed.
    Flush(oneshot::Sender<()>),
}

impl Spool {
    pub fn start(folder: PathBuf, session: CurrentSession, options: &crate::Options) -> Result<Self> {
        let segments = Segments::open(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let ((sender, messages), (pauses, paused)) = (mpsc::channel(QUEUED_CHUNKS), watch::channel(BTreeSet::new()));
        tokio::spawn(run(segments, Uploader::new(session, options), messages, pauses));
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
        _ = self.messages.send(Message::Chunk(job, chunk)).await;
    }

    /// Gives the server a moment to take what is left. The rest goes when this executor next starts.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = timeout(FLUSH_TIMEOUT, async {
            _ = self.messages.send(Message::Flush(done)).await;
            flushed.await
        })
        .await;
    }
}

async fn run(
    mut segments: Segments,
    mut uploader: Uploader,
    mut messages: mpsc::Receiver<Message>,
    paused: watch::Sender<BTreeSet<Uid>>,
) {
    let mut sending: Option<BoxFuture<'static, (u64, Uploader, Result<()>)>> = None;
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
                            let result = uploader.deliver(&body).await;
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
