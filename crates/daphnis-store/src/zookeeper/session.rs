//! Keeps a session alive across connections. Only ZooKeeper can say that a session has expired: after an outage of any
//! length, a restarted ensemble still holds every session for another timeout.

use std::{sync::Arc, time::Duration};

use daphnis_model::time::Monotonic;
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{sleep, timeout},
};
use zookeeper_client as zk;

use super::{
    ROOT, ZooKeeperOptions, addresses,
    connection::{Connection, lost},
    progress::Seen,
};
use crate::Error;

/// When no server could be reached, the next round of tries starts after this pause.
const RETRY: Duration = Duration::from_millis(200);
const CLOSE_WAIT: Duration = Duration::from_secs(2);

enum State {
    Connected(Arc<Connection>),
    Reconnecting,
    Ended,
}

/// The session ends when this value is dropped.
pub(super) struct Session {
    state: watch::Sender<State>,
    keeper: AbortHandle,
    pub seen: Seen,
}

/// Gives out a session's connections, without keeping the session open.
#[derive(Clone)]
pub(super) struct Connections(watch::Receiver<State>);

impl Session {
    pub fn start(options: ZooKeeperOptions, connection: Connection) -> Self {
        let state = watch::Sender::new(State::Connected(Arc::new(connection)));
        let seen = Seen::default();
        Self { keeper: tokio::spawn(keep(options, state.clone(), seen.clone())).abort_handle(), state, seen }
    }

    pub fn connections(&self) -> Connections {
        Connections(self.state.subscribe())
    }

    pub fn connected_at(&self) -> Option<Monotonic> {
        if let State::Connected(connection) = &*self.state.borrow() { Some(connection.opened_at) } else { None }
    }

    pub async fn ended(&self) {
        _ = self.state.subscribe().wait_for(|state| matches!(state, State::Ended)).await;
    }

    /// Ends the session. The client closes the session when its last clone is dropped. If ZooKeeper is unreachable, the
    /// session expires instead.
    pub async fn close(&self) {
        self.keeper.abort();
        let State::Connected(connection) = self.state.send_replace(State::Ended) else { return };
        let state = connection.client.state_watcher();
        drop(connection);
        _ = timeout(CLOSE_WAIT, lost(state)).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.keeper.abort();
        self.state.send_replace(State::Ended);
    }
}

impl Connections {
    /// Returns the current connection, and waits if there is none at the moment.
    pub async fn current(&mut self) -> Result<Arc<Connection>, Error> {
        let is_settled = |state: &State| match state {
            State::Connected(connection) => connection.client.state() == zk::SessionState::SyncConnected,
            State::Reconnecting => false,
            State::Ended => true,
        };
        match self.0.wait_for(is_settled).await.as_deref() {
            Ok(State::Connected(connection)) => Ok(connection.clone()),
            _ => Err(Error::Ended),
        }
    }
}

async fn keep(options: ZooKeeperOptions, state: watch::Sender<State>, seen: Seen) {
    // `close` may run while this task reconnects. A closed session must stay closed, so `Ended` is never replaced.
    let set = |new| state.send_modify(|state| *state = if matches!(state, State::Ended) { State::Ended } else { new });
    loop {
        let (client_state, session, granted, address) = match &*state.borrow() {
            State::Connected(connection) => {
                let Connection { client, address, .. } = &**connection;
                (client.state_watcher(), client.session().clone(), client.session_timeout(), address.clone())
            }
            _ => return,
        };
        if lost(client_state).await.is_terminated() {
            return set(State::Ended);
        }
        set(State::Reconnecting);
        tracing::warn!("lost the connection to ZooKeeper; trying its servers");
        let patience = if options.outlasts_outages { Duration::MAX } else { granted };
        match timeout(patience, resume(&options, &session, &address, &seen)).await {
            Ok(Ok(connection)) => {
                tracing::info!("connected to ZooKeeper again");
                set(State::Connected(Arc::new(connection)));
            }
            _ => return set(State::Ended),
        }
    }
}

/// Keeps trying to resume the session on a new connection. Fails only if ZooKeeper refuses the session, or has gone
/// back in time.
async fn resume(
    options: &ZooKeeperOptions,
    session: &zk::SessionInfo,
    failed: &str,
    seen: &Seen,
) -> Result<Connection, Error> {
    loop {
        let mut addresses = addresses::resolve(&options.hosts, options.transport.tls.is_some()).await;
        // The server that just failed is tried last. If it hangs, trying it would cost several seconds again.
        addresses.sort_by_key(|address| address == failed);
        for address in addresses {
            let resumed = async {
                let connection = Connection::open(options, &address, Some(session)).await?;
                // The sync is needed because this server may lag behind the last one, and because a write whose reply
                // was lost may still be on its way.
                connection.answer(connection.client.sync(ROOT)).await?;
                seen.check(&connection).await?;
                Ok(connection)
            };
            match resumed.await {
                Err(Error::Unavailable(_)) => {}
                result => return result,
            }
        }
        sleep(RETRY).await;
    }
}
