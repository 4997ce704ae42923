//! The store on ZooKeeper, under `/daphnis`.

mod access;
mod scratch;
mod watch;

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use access::Access;
use async_trait::async_trait;
use daphnis_model::{
    limits::WRITE_BYTES,
    name::Name,
    txn::{Found, Life, Op},
};
use futures_util::future::Either;
pub use scratch::ScratchRoot;
use zookeeper_client as zk;

use crate::{Connector, Error, Read, Secret, Store, Watch, WriteError, Written, check_size};

const ROOT: &str = "/daphnis";
/// A silent connection is given up for another after this long at most. The client's own 12 s, at the default
/// session timeout, would spend most of the lease on a hung server.
const SILENCE: Duration = Duration::from_secs(4);
const CONNECT_WAIT: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ZooKeeperOptions {
    /// `host:port`, separated by commas, and perhaps a chroot after the last.
    pub hosts: String,
    pub secret: Secret,
    pub session_timeout: Duration,
    /// The only namespace that will be used. Its access lists are verified on connecting.
    pub namespace: Option<Name>,
    pub transport: Transport,
}

/// What the ensemble itself asks of its clients.
#[derive(Clone, Default)]
pub struct Transport {
    pub tls: Option<Tls>,
    /// A user and a password, for DIGEST-MD5.
    pub sasl: Option<(String, String)>,
}

/// All in PEM.
#[derive(Clone)]
pub struct Tls {
    pub authority: String,
    /// A certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    fn options(&self) -> Result<zk::TlsOptions, zk::Error> {
        let options = zk::TlsOptions::new().with_pem_ca(&self.authority)?;
        match &self.identity {
            Some((certificate, key)) => options.with_pem_identity(certificate, key),
            None => Ok(options),
        }
    }
}

/// Taken out to close the session, which ends when the last clone of the client is dropped.
type SharedClient = Arc<Mutex<Option<zk::Client>>>;

struct ZooKeeper {
    client: SharedClient,
    state: zk::StateWatcher,
    session_timeout: Duration,
    access: Access,
    /// Counts the writes whose outcome is unknown, and how many of them a `sync` has followed.
    unknown_writes: AtomicU64,
    synced_writes: AtomicU64,
}

impl ZooKeeperOptions {
    fn unreachable(&self) -> Error {
        let hosts = &self.hosts;
        let hint = match self.transport {
            Transport { tls: Some(_), .. } => ", that the port is its TLS one, the certificates,",
            Transport { sasl: Some(_), .. } => ", the SASL user and password,",
            Transport { .. } => ",",
        };
        Error::Unavailable(format!("cannot reach ZooKeeper at {hosts}; check --zookeeper{hint} and that it is running"))
    }

    /// Locks every node with the secret's first key alone, which ends a rotation. Returns how many there are.
    pub async fn relock(&self) -> Result<usize, Error> {
        if self.secret.namespace().is_some() {
            return Err(Error::Unusable("this needs the cluster's secret, not a namespace's".into()));
        }
        Access::new(&self.secret).relock(&self.open_session().await?).await
    }

    async fn open_session(&self) -> Result<zk::Client, Error> {
        let mut connector = zk::Client::connector()
            .with_session_timeout(self.session_timeout)
            .with_connection_timeout(SILENCE.min(self.session_timeout * 2 / 5))
            .with_fail_eagerly();
        for credentials in self.secret.credentials() {
            connector = connector.with_auth("digest", credentials.as_bytes());
        }
        if let Some((user, password)) = self.transport.sasl.clone() {
            connector = connector.with_sasl(zk::SaslOptions::digest_md5(user, password));
        }
        let connecting = match self.transport.tls.as_ref().map(Tls::options) {
            None => Either::Left(connector.connect(&self.hosts)),
            Some(Ok(tls)) => Either::Right(connector.with_tls(tls).secure_connect(&self.hosts)),
            Some(Err(error)) => return Err(Error::Unusable(format!("the certificates for ZooKeeper: {error}"))),
        };
        match tokio::time::timeout(CONNECT_WAIT, connecting).await {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(zk::Error::BadArguments(reason))) => {
                Err(Error::Unusable(format!("--zookeeper {}: {reason}; write it like zk1:2181,zk2:2181", self.hosts)))
            }
            Ok(Err(zk::Error::AuthFailed)) if self.transport.sasl.is_some() => Err(Error::Unusable(
                "ZooKeeper refused the SASL user; check --zookeeper-sasl-user and its password".into(),
            )),
            Ok(Err(error @ zk::Error::AuthFailed)) => Err(read_error(error)),
            Ok(Err(_)) | Err(_) => Err(self.unreachable()),
        }
    }
}

#[async_trait]
impl Connector for ZooKeeperOptions {
    async fn connect(&self) -> Result<Arc<dyn Store>, Error> {
        let client = self.open_session().await?;
        let access = tokio::time::timeout(CONNECT_WAIT, Access::establish(&client, self))
            .await
            .map_err(|_| self.unreachable())??;
        tokio::spawn(report_outages(client.state_watcher()));
        Ok(Arc::new(ZooKeeper {
            state: client.state_watcher(),
            session_timeout: client.session_timeout(),
            client: Arc::new(Mutex::new(Some(client))),
            access,
            unknown_writes: AtomicU64::new(0),
            synced_writes: AtomicU64::new(0),
        }))
    }
}

async fn report_outages(mut state: zk::StateWatcher) {
    loop {
        match state.changed().await {
            zk::SessionState::Disconnected => tracing::warn!("lost the connection to ZooKeeper; trying its servers"),
            zk::SessionState::SyncConnected => tracing::info!("connected to ZooKeeper again"),
            state if state.is_terminated() => return,
            _ => {}
        }
    }
}

fn client_of(shared: &SharedClient) -> Option<zk::Client> {
    shared.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

fn read_error(error: zk::Error) -> Error {
    match error {
        zk::Error::SessionExpired | zk::Error::ClientClosed => Error::Ended,
        zk::Error::NoAuth | zk::Error::AuthFailed => Error::Unusable(
            "ZooKeeper refused the secret: it is not the one that this cluster was set up with; \
             check DAPHNIS_SECRET or --secret-file"
                .into(),
        ),
        zk::Error::BadArguments(_) | zk::Error::Unimplemented => Error::Unusable(format!("ZooKeeper: {error}")),
        _ => Error::Unavailable(format!("ZooKeeper does not answer: {error}")),
    }
}

/// Counts a write as unknown unless it is disarmed, so that a caller who stops waiting is covered too.
struct Doubt<'a>(Option<&'a AtomicU64>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.0.inspect(|unknown_writes| _ = unknown_writes.fetch_add(1, SeqCst));
    }
}

#[async_trait]
impl Store for ZooKeeper {
    async fn read(&self, reads: &[Read]) -> Result<Vec<Found<String>>, Error> {
        let client = client_of(&self.client).ok_or(Error::Ended)?;
        let unknown_writes = self.unknown_writes.load(SeqCst);
        if self.synced_writes.load(SeqCst) < unknown_writes {
            client.sync(ROOT).await.map_err(read_error)?;
            self.synced_writes.fetch_max(unknown_writes, SeqCst);
        }
        let mut found = Vec::with_capacity(reads.len());
        while found.len() < reads.len() {
            let mut reader = client.new_multi_reader();
            let mut bytes = 0;
            for read in &reads[found.len()..] {
                let (Read::Data(path) | Read::Children(path)) = read;
                bytes += path.len() + 64;
                match read {
                    _ if bytes > WRITE_BYTES => break,
                    Read::Data(_) => reader.add_get_data(&format!("{ROOT}{path}")),
                    Read::Children(_) => reader.add_get_children(&format!("{ROOT}{path}")),
                }
                .map_err(read_error)?;
            }
            for result in reader.commit().await.map_err(read_error)? {
                found.push(match result {
                    zk::MultiReadResult::Data { data, stat } => Found::Data(data, stat.version),
                    zk::MultiReadResult::Children { children } => Found::Children(children),
                    zk::MultiReadResult::Error { err: zk::Error::NoNode } => Found::Missing,
                    zk::MultiReadResult::Error { err } => return Err(read_error(err)),
                    other => return Err(Error::Unusable(format!("ZooKeeper answered a read with {other:?}"))),
                });
            }
        }
        Ok(found)
    }

    async fn write(&self, ops: &[Op<String>]) -> Result<Written, WriteError> {
        check_size(ops)?;
        let client = client_of(&self.client).ok_or_else(|| WriteError::Unknown(Error::Ended.to_string()))?;
        let mut writer = client.new_multi_writer();
        for op in ops {
            let path = format!("{ROOT}{}", op.node());
            match op {
                Op::Check(_, version) => writer.add_check_version(&path, version.unwrap_or(-1)),
                Op::Set(_, data, version) => writer.add_set_data(&path, data, *version),
                Op::Delete(_, version) => writer.add_delete(&path, *version),
                Op::Create(node, data, life) => {
                    let mode = match life {
                        Life::Lasting => zk::CreateMode::Persistent,
                        Life::Ephemeral => zk::CreateMode::Ephemeral,
                        Life::Numbered => zk::CreateMode::EphemeralSequential,
                    };
                    writer.add_create(&path, data, &mode.with_acls(zk::Acls::new(&self.access.list_for(node))))
                }
            }
            .map_err(|error| WriteError::Refused(format!("{path}: {error}")))?;
        }
        let mut doubt = Doubt(Some(&self.unknown_writes));
        let result = match writer.commit().await {
            Ok(results) => Ok(Written {
                time: results.iter().find_map(|result| match result {
                    zk::MultiWriteResult::SetData { stat } => Some(stat.mtime),
                    _ => None,
                }),
            }),
            Err(zk::MultiWriteError::OperationFailed { index, source }) => Err(match source {
                zk::Error::NoNode | zk::Error::NodeExists | zk::Error::BadVersion | zk::Error::NotEmpty => {
                    WriteError::Conflict(index)
                }
                other => WriteError::Refused(format!("ZooKeeper refused a write: {other}")),
            }),
            // A reset or silent connection is not reported as `ConnectionLoss`, so every such error is doubted.
            Err(zk::MultiWriteError::RequestFailed { source }) => {
                return Err(WriteError::Unknown(format!("ZooKeeper did not confirm a write: {source}")));
            }
        };
        doubt.0 = None;
        result
    }

    fn watch(&self, path: String, recursive: bool, changed: Box<dyn Fn(&str) + Send + Sync>) -> Watch {
        Watch(tokio::spawn(watch::keep(self.client.clone(), path, recursive, changed)).abort_handle())
    }

    async fn verify(&self, namespace: &str) -> Result<(), Error> {
        self.access.verify_namespace(&client_of(&self.client).ok_or(Error::Ended)?, namespace).await
    }

    fn session_timeout(&self) -> Duration {
        self.session_timeout
    }

    async fn ended(&self) {
        let mut state = self.state.clone();
        while !state.state().is_terminated() {
            state.changed().await;
        }
    }

    async fn close(&self) {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).take();
        // Unreachable, the session simply expires.
        _ = tokio::time::timeout(CLOSE_WAIT, self.ended()).await;
    }
}
