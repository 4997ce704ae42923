//! One connection to one ZooKeeper server.
//!
//! By default the client reconnects with a backoff that has no upper limit, and gives up a session that ZooKeeper still
//! holds. So a client is used only until its connection is lost, and `session` resumes the session with a new client.

use std::{cell::Cell, future::poll_fn, pin::pin, time::Duration};

use daphnis_model::time::Monotonic;
use futures_util::{FutureExt, future::Either};
use spawns_core::{Spawn, Task};
use tokio::sync::{oneshot, watch};
use zookeeper_client as zk;

use super::{Tls, ZooKeeperOptions};
use crate::Error;

/// A silent connection is replaced after this long at most. The client itself waits 12 s at the default session
/// timeout, which would spend most of the lease on a hung server.
const SILENCE: Duration = Duration::from_secs(4);

pub(super) struct Connection {
    pub client: zk::Client,
    /// The connection goes to the server at this address.
    pub address: String,
    /// This time was taken before ZooKeeper's leader accepted the session on this connection.
    pub opened_at: Monotonic,
    _in_use: oneshot::Sender<()>,
}

/// Captures the background task that the client starts through the `spawns` crate.
#[derive(Default)]
struct Catcher(Cell<Option<Task>>);

impl Spawn for Catcher {
    fn spawn(&self, task: Task) {
        self.0.set(Some(task));
    }
}

impl Connection {
    /// Tries once to connect to the server. The connection opens a new session, unless the caller gives one to resume.
    pub async fn open(
        options: &ZooKeeperOptions,
        address: &str,
        session: Option<&zk::SessionInfo>,
    ) -> Result<Self, Error> {
        if *options.transport.is_cut.borrow() {
            return Err(options.unreachable());
        }
        let mut connector = zk::Client::connector()
            .with_session_timeout(options.session_timeout)
            .with_connection_timeout(SILENCE.min(options.session_timeout * 2 / 5))
            .with_fail_eagerly();
        if let Some(session) = session {
            connector = connector.with_session(session.clone());
        }
        for credentials in options.secret.credentials() {
            connector = connector.with_auth("digest", credentials.as_bytes());
        }
        if let Some((user, password)) = options.transport.sasl.clone() {
            connector = connector.with_sasl(zk::SaslOptions::digest_md5(user, password));
        }
        let mut connecting = pin!(match options.transport.tls.as_ref().map(Tls::options) {
            None => Either::Left(connector.connect(address)),
            Some(Ok(tls)) => Either::Right(connector.with_tls(tls).secure_connect(address)),
            Some(Err(error)) => return Err(Error::Unusable(format!("the certificates for ZooKeeper: {error}"))),
        });
        let (opened_at, mut task) = (daphnis_clock::monotonic(), None);
        let connected = poll_fn(|context| {
            let catcher = Catcher::default();
            let _scope = spawns_core::enter(&catcher);
            let progress = connecting.as_mut().poll(context);
            task = task.take().or(catcher.0.take());
            progress
        });
        let client = connected.await.map_err(|error| match error {
            zk::Error::BadArguments(reason) => {
                Error::Unusable(format!("--zookeeper {}: {reason}; write it like zk1:2181,zk2:2181", options.hosts))
            }
            zk::Error::AuthFailed if options.transport.sasl.is_some() => {
                Error::Unusable("ZooKeeper refused the SASL user; check --zookeeper-sasl-user and its password".into())
            }
            zk::Error::AuthFailed | zk::Error::SessionExpired => error.into(),
            _ => options.unreachable(),
        })?;
        let task = task.ok_or_else(|| Error::Unusable("the ZooKeeper client started no task".into()))?;
        let (in_use, unused) = oneshot::channel();
        tokio::spawn(run_until_disconnected(
            task,
            client.state_watcher(),
            unused,
            options.transport.is_cut.subscribe(),
        ));
        Ok(Self { client, address: address.into(), opened_at, _in_use: in_use })
    }

    /// Waits for the answer to a request, and fails if the connection is lost. The request alone would then wait for
    /// ever.
    pub async fn answer<T, E: From<zk::Error>>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        tokio::select! {
            biased;
            answer = request => answer,
            _ = lost(self.client.state_watcher()) => Err(zk::Error::ConnectionLoss.into()),
        }
    }
}

/// Returns the first state in which the client is not connected.
pub(super) async fn lost(mut state: zk::StateWatcher) -> zk::SessionState {
    let mut current = state.state();
    while current == zk::SessionState::SyncConnected {
        current = state.changed().await;
    }
    current
}

async fn run_until_disconnected(
    task: Task,
    state: zk::StateWatcher,
    unused: oneshot::Receiver<()>,
    mut is_cut: watch::Receiver<bool>,
) {
    let mut task = Box::into_pin(task.future);
    let mut disconnected = pin!(lost(state).fuse());
    loop {
        tokio::select! {
            biased;
            zk::SessionState::Disconnected = &mut disconnected => break,
            Ok(()) = is_cut.changed() => {}
            () = &mut task => return,
        }
        // During a cut the task is not polled, so it sends and receives nothing.
        _ = is_cut.wait_for(|is_cut| !is_cut).await;
    }
    // The task is no longer polled, so it cannot reconnect and take the session back. The task is kept until the
    // connection is unused, because a request panics if the task is gone.
    _ = unused.await;
}
