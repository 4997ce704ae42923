//! An executor and its supervisor talk over this link. The signals that both obey are also handled here.

use std::{os::fd::AsFd, path::PathBuf};

use anyhow::{Context, Result};
use daphnis_model::{
    name::Uid,
    time::{Millis, Monotonic},
};
use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{UnixStream, unix::OwnedReadHalf},
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The executor sends this before it registers, so that the supervisor knows of a node whose creation was never
    /// confirmed.
    Joining(Uid),
    /// If no later report arrives by this monotonic time, the supervisor treats the executor as frozen.
    Deadline(Monotonic),
    RecoveryFile(PathBuf),
    /// For a drill, the supervisor kills everything, tells the store nothing, and starts no executor for this long.
    LoseHost(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shutdown {
    Drain,
    Quit,
}

/// Sends lines of JSON without ever waiting for the other side.
pub struct Sender<T>(mpsc::UnboundedSender<T>);

pub type Reporter = Sender<Report>;

pub struct Receiver(Lines<BufReader<OwnedReadHalf>>);

pub fn open<T: Serialize + Send + 'static>(socket: std::os::unix::net::UnixStream) -> Result<(Sender<T>, Receiver)> {
    socket.set_nonblocking(true)?;
    let (reader, mut writer) = UnixStream::from_std(socket)?.into_split();
    let (sender, mut queue) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(line) = queue.recv().await.map(|message| daphnis_model::encode(&message)) {
            writer.write_all(&[&line[..], b"\n"].concat()).await?;
        }
        std::io::Result::Ok(())
    });
    Ok((Sender(sender), Receiver(BufReader::new(reader).lines())))
}

impl<T> Sender<T> {
    pub fn send(&self, message: T) {
        // An error is ignored here, because the reading side notices when the other process is gone.
        _ = self.0.send(message);
    }
}

impl Receiver {
    /// Returns `None` once the other side is gone. Unknown messages are skipped, because a restarted executor may be of
    /// a later version.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            if let Ok(message) = daphnis_model::decode(self.0.next_line().await.ok()??.as_bytes()) {
                return Some(message);
            }
        }
    }
}

/// The first SIGTERM or SIGINT drains, and the next one quits. SIGHUP only drains, because a terminal that closes may
/// send it twice.
pub struct Signals {
    sources: [Signal; 2],
    hangup: Option<Signal>,
    is_draining: bool,
}

impl Signals {
    pub fn new() -> Result<Self> {
        let sources = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let hangup = (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { sources, hangup, is_draining: false })
    }

    pub async fn next(&mut self) -> Shutdown {
        let [terminate, interrupt] = &mut self.sources;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => return Shutdown::Drain,
        }
        if std::mem::replace(&mut self.is_draining, true) { Shutdown::Quit } else { Shutdown::Drain }
    }
}

/// Returns whether this process ignores SIGHUP. It does under `nohup`, whose user wants it to outlive the terminal.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & 1 << (nix::libc::SIGHUP - 1) != 0)
}

/// This is the executor's end of the link.
pub struct Link {
    reporter: Reporter,
    shutdowns: Option<Receiver>,
    /// These signals are counted apart from the supervisor's shutdown requests, so that a signal sent to both processes
    /// counts once.
    signals: Signals,
}

impl Link {
    pub fn open() -> Result<Self> {
        let socket = std::io::stdin().as_fd().try_clone_to_owned()?.into();
        let (reporter, shutdowns) = open(socket).context("there is no supervisor")?;
        Ok(Self { reporter, shutdowns: Some(shutdowns), signals: Signals::new()? })
    }

    pub fn reporter(&self) -> Reporter {
        Sender(self.reporter.0.clone())
    }

    pub async fn next_shutdown(&mut self) -> Shutdown {
        let Some(shutdowns) = &mut self.shutdowns else { return self.signals.next().await };
        tokio::select! {
            shutdown = self.signals.next() => shutdown,
            shutdown = shutdowns.next() => shutdown.unwrap_or_else(|| {
                tracing::error!("the supervisor is gone; ending all attempts");
                self.shutdowns = None;
                Shutdown::Quit
            }),
        }
    }
}
