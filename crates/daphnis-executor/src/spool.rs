//! Logs wait in files until a server takes them, so they outlive a server's outage and this process.

use std::{collections::VecDeque, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use daphnis_model::{
    fleet::Server,
    layout::{Key, escape},
};
use daphnis_store::Namespace;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::{
    fs::File,
    io::AsyncWriteExt,
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};

/// Past this, the oldest logs are dropped. Readers see the gap in the offsets.
const SPOOL_BYTES: u64 = 256 << 20;
const SEGMENT_BYTES: u64 = 1 << 20;
/// Chunks on their way to the disk. When it is full, attempts wait to write.
const QUEUED_CHUNKS: usize = 64;
const SEND_INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Spool(mpsc::Sender<Message>);

enum Message {
    Chunk(Vec<u8>),
    /// Answered when all is sent, or sending has failed.
    Flush(oneshot::Sender<()>),
}

struct Segments {
    folder: PathBuf,
    /// Numbers and sizes, oldest first.
    sealed: VecDeque<(u64, u64)>,
    open: Option<(File, u64)>,
    /// The number of the open segment.
    number: u64,
    is_failing: bool,
}

#[derive(Clone)]
struct Courier {
    namespace: Namespace,
    token: String,
    authorities: Vec<reqwest::Certificate>,
    server: Option<(String, reqwest::Client)>,
}

impl Spool {
    pub async fn start(folder: PathBuf, namespace: Namespace, options: &crate::Options) -> Result<Self> {
        let mut sealed = Vec::new();
        let mut entries =
            tokio::fs::read_dir(&folder).await.with_context(|| format!("cannot read {}", folder.display()))?;
        while let Some(entry) = entries.next_entry().await? {
            if let Ok(number) = entry.file_name().to_string_lossy().parse::<u64>() {
                sealed.push((number, entry.metadata().await?.len()));
            }
        }
        sealed.sort_unstable();
        let number = sealed.last().map_or(0, |(number, _)| number + 1);
        let segments = Segments { folder, sealed: sealed.into(), open: None, number, is_failing: false };
        let (sender, messages) = mpsc::channel(QUEUED_CHUNKS);
        let (token, authorities) = (options.log_token.clone(), options.authorities.clone());
        tokio::spawn(run(segments, Courier { namespace, token, authorities, server: None }, messages));
        Ok(Self(sender))
    }

    pub async fn push(&self, chunk: Vec<u8>) {
        _ = self.0.send(Message::Chunk(chunk)).await;
    }

    /// Gives the server a moment to take what is left. The rest goes when this executor next starts.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = timeout(FLUSH_TIMEOUT, async {
            _ = self.0.send(Message::Flush(done)).await;
            flushed.await
        })
        .await;
    }
}

async fn run(mut segments: Segments, mut courier: Courier, mut messages: mpsc::Receiver<Message>) {
    let mut sending: Option<BoxFuture<'static, (u64, Courier, Result<()>)>> = None;
    let mut next_send = Instant::now();
    let mut flush = None;
    let mut is_reported = false;
    let mut batch = Vec::new();
    loop {
        let has_logs = segments.open.is_some() || !segments.sealed.is_empty();
        flush.take_if(|_| !has_logs);
        tokio::select! {
            count = messages.recv_many(&mut batch, QUEUED_CHUNKS) => {
                if count == 0 {
                    return;
                }
                let mut bytes = Vec::new();
                for message in batch.drain(..) {
                    match message {
                        Message::Chunk(chunk) => bytes.extend(chunk),
                        Message::Flush(done) => (flush, next_send) = (Some(done), Instant::now()),
                    }
                }
                segments.append(&bytes).await;
            }
            () = sleep_until(next_send), if has_logs && sending.is_none() => {
                if segments.sealed.is_empty() {
                    segments.seal();
                }
                sending = segments.sealed.front().map(|&(number, _)| {
                    let (mut courier, path) = (courier.clone(), segments.path(number));
                    Box::pin(async move {
                        let result = timeout(SEND_TIMEOUT, courier.deliver(path)).await;
                        (number, courier, result.unwrap_or_else(|_| Err(anyhow!("no answer"))))
                    }) as BoxFuture<'static, _>
                });
            }
            Some((number, returned, result)) = OptionFuture::from(sending.as_mut()) => {
                (sending, courier) = (None, returned);
                if let Err(error) = &result {
                    if !is_reported {
                        tracing::warn!("logs wait on disk until a server takes them: {error:#}");
                    }
                    (flush, next_send) = (None, Instant::now() + RETRY);
                } else {
                    segments.remove_through(number).await;
                    let is_calm = segments.sealed.is_empty() && flush.is_none();
                    next_send = Instant::now() + if is_calm { SEND_INTERVAL } else { Duration::ZERO };
                }
                is_reported = result.is_err();
            }
        }
    }
}

impl Segments {
    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    async fn append(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let result = self.write(bytes).await;
        if let Err(error) = &result
            && !self.is_failing
        {
            tracing::warn!("logs are being lost: cannot write to {}: {error}", self.folder.display());
        }
        self.is_failing = result.is_err();
        // After a failed write the segment may end in half a chunk, so nothing more goes into it.
        if self.is_failing || self.open.as_ref().is_some_and(|(_, size)| *size >= SEGMENT_BYTES) {
            self.seal();
            // An empty file still takes a block.
            while self.sealed.iter().map(|(_, size)| size.max(&4096)).sum::<u64>() > SPOOL_BYTES
                && let Some(&(oldest, _)) = self.sealed.front()
            {
                self.remove_through(oldest).await;
            }
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        let (file, size) = match self.open.take() {
            Some(open) => self.open.insert(open),
            None => self.open.insert((File::create(self.path(self.number)).await?, 0)),
        };
        *size += bytes.len() as u64;
        file.write_all(bytes).await?;
        file.flush().await
    }

    fn seal(&mut self) {
        if let Some((_, size)) = self.open.take() {
            self.sealed.push_back((self.number, size));
            self.number += 1;
        }
    }

    async fn remove_through(&mut self, last: u64) {
        while let Some((number, _)) = self.sealed.pop_front_if(|(number, _)| *number <= last) {
            // One that stays behind is only sent twice.
            _ = tokio::fs::remove_file(self.path(number)).await;
        }
    }
}

impl Courier {
    async fn deliver(&mut self, segment: PathBuf) -> Result<()> {
        // A segment that is gone has nothing left to deliver.
        let Ok(body) = tokio::fs::read(segment).await else { return Ok(()) };
        if let Some(server) = self.server.take()
            && self.post(server, &body).await.is_ok()
        {
            return Ok(());
        }
        let mut result = Err(anyhow!("no server is running"));
        let servers = self.namespace.children(Key::Servers).await?;
        for (Server { url, .. }, _) in self.namespace.get_all(&servers).await?.into_iter().flatten() {
            let client = crate::http_client(&url).tls_certs_merge(self.authorities.clone());
            let client = client.no_proxy().connect_timeout(3 * RETRY).build()?;
            result = self.post((url, client), &body).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn post(&mut self, (url, client): (String, reqwest::Client), body: &[u8]) -> Result<()> {
        let request = client.post(format!("{url}/api/v1/namespaces/{}/logs", escape(&self.namespace.name)));
        request.bearer_auth(&self.token).body(body.to_vec()).send().await?.error_for_status()?;
        self.server = Some((url, client));
        Ok(())
    }
}
