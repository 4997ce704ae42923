//! A TCP link that can be cut, or made to lose replies.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{AbortHandle, JoinSet},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkState {
    Open,
    /// Nothing passes and nothing is closed, as in a partition. What was sent meanwhile arrives afterwards.
    Cut,
    /// Connections are ended at once, so that a client turns to another server.
    Closed,
    /// After one in `every` requests that have `about` in them, the connection ends in place of the reply.
    LosingReplies {
        about: &'static str,
        every: u32,
    },
}

pub struct Link {
    pub address: SocketAddr,
    state: watch::Sender<LinkState>,
    counts: Arc<Counts>,
    task: AbortHandle,
}

#[derive(Default)]
struct Counts {
    matching: AtomicU32,
    lost: AtomicU32,
}

impl Link {
    pub async fn to(target: String) -> Result<Self> {
        Self::on(Ipv4Addr::LOCALHOST.into(), target, Duration::ZERO).await
    }

    /// A link accepts where its target would refuse, which robs a client of its own retries. So the link retries
    /// instead, for `patience`.
    pub(crate) async fn on(host: IpAddr, target: String, patience: Duration) -> Result<Self> {
        let listener = TcpListener::bind((host, 0)).await?;
        let (address, state, counts) =
            (listener.local_addr()?, watch::Sender::new(LinkState::Open), Arc::<Counts>::default());
        let (states, shared) = (state.subscribe(), counts.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, target.clone(), patience, states.clone(), shared.clone()));
            }
        });
        Ok(Self { address, state, counts, task: task.abort_handle() })
    }

    pub fn set(&self, state: LinkState) {
        self.state.send_replace(state);
    }

    pub fn lost_replies(&self) -> u32 {
        self.counts.lost.load(Relaxed)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    mut client: TcpStream,
    target: String,
    patience: Duration,
    mut state: watch::Receiver<LinkState>,
    counts: Arc<Counts>,
) -> Result<()> {
    if *state.wait_for(|state| *state != LinkState::Cut).await? == LinkState::Closed {
        return Ok(());
    }
    let mut closing = state.clone();
    let deadline = Instant::now() + patience;
    let mut server = loop {
        match TcpStream::connect(&target).await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(50)).await,
            result => break result?,
        }
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let is_doomed = AtomicBool::new(false);
    let on_request = |bytes: &[u8], state| {
        if let LinkState::LosingReplies { about, every } = state
            && bytes.windows(about.len()).any(|window| window == about.as_bytes())
            && counts.matching.fetch_add(1, Relaxed).is_multiple_of(every)
        {
            is_doomed.store(true, Relaxed);
        }
        true
    };
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        result = copy(from_client, to_server, state.clone(), on_request) => result?,
        result = copy(from_server, to_client, state.clone(), |_, _| !is_doomed.load(Relaxed)) => result?,
        _ = closing.wait_for(|state| *state == LinkState::Closed) => {}
    }
    // Clients report a reset otherwise than an orderly close, so both are used.
    if is_doomed.load(Relaxed) && counts.lost.fetch_add(1, Relaxed).is_multiple_of(2) {
        client.set_zero_linger()?;
    }
    Ok(())
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<LinkState>,
    passes: impl Fn(&[u8], LinkState) -> bool,
) -> Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        let state = *state.wait_for(|state| *state != LinkState::Cut).await?;
        if count == 0 || !passes(&buffer[..count], state) {
            return Ok(());
        }
        to.write_all(&buffer[..count]).await?;
    }
}
