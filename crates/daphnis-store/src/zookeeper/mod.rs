//! The store on ZooKeeper, under `/daphnis`.

mod access;
mod addresses;
mod connection;
mod progress;
mod scratch;
mod session;
mod watch;

use std::{sync::Arc, time::Duration};

use access::Access;
use async_trait::async_trait;
use connection::Connection;
use daphnis_model::{
    limits::WRITE_BYTES,
    name::Name,
    time::{Monotonic, WallTime},
    txn::{Found, Life, Op},
};
pub use scratch::ScratchRoot;
use session::Session;
use zookeeper_client as zk;

use crate::{Connector, Error, Read, Secret, Sighting, Store, Watch, WriteError, Written, check_size, op_bytes};

const ROOT: &str = "/daphnis";
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// ZooKeeper keeps its last 500 transactions in its heap, in several copies, however large they are. So a large write
/// is followed by enough empty writes to bring the average size down to this number.
const AVERAGE_WRITE_BYTES: usize = 96 << 10;

#[derive(Clone)]
pub struct ZooKeeperOptions {
    /// The servers are written as `host:port`, separated by commas. A chroot may follow the last one.
    pub hosts: String,
    pub secret: Secret,
    pub session_timeout: Duration,
    /// If this is true, the store keeps trying to resume the session however long ZooKeeper is unreachable. Otherwise
    /// the session is given up after its timeout, and the requests that wait for it fail.
    pub outlasts_outages: bool,
    /// If this is set, only this namespace will be used. Its access lists are verified when the store connects.
    pub namespace: Option<Name>,
    pub transport: Transport,
}

/// Says how connections are made, with the security settings that the ensemble requires of its clients.
#[derive(Clone, Default)]
pub struct Transport {
    pub tls: Option<Tls>,
    /// These are the user and the password for DIGEST-MD5.
    pub sasl: Option<(String, String)>,
    /// While this is true, no connection sends or receives anything.
    pub is_cut: tokio::sync::watch::Sender<bool>,
}

/// All certificates and keys here are in PEM format.
#[derive(Clone)]
pub struct Tls {
    pub authority: String,
    /// These are the client's certificate and its key.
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

struct ZooKeeper {
    session: Session,
    session_timeout: Duration,
    access: Access,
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

    /// Locks every node with only the secret's first key, which ends a rotation. Returns the number of nodes.
    pub async fn relock(&self) -> Result<usize, Error> {
        if self.secret.namespace().is_some() {
            return Err(Error::Unusable("this needs the cluster's secret, not a namespace's".into()));
        }
        let connection = self.open_session().await?;
        connection.answer(Access::new(&self.secret).relock(&connection.client)).await
    }

    /// Tries each server once to open a session. This function writes nothing.
    async fn open_session(&self) -> Result<Connection, Error> {
        for address in addresses::resolve(&self.hosts, self.transport.tls.is_some()).await {
            match self.open_if_recent(&address).await {
                Err(Error::Unavailable(_) | Error::Ended) => {}
                result => return result,
            }
        }
        Err(self.unreachable())
    }

    /// Daphnis needs persistent watches and multi-reads, which both came with ZooKeeper 3.6.
    async fn open_if_recent(&self, address: &str) -> Result<Connection, Error> {
        let connection = Connection::open(self, address, None).await?;
        let mut probe = connection.client.new_multi_reader();
        probe.add_get_data(ROOT)?;
        match connection.answer(probe.commit()).await {
            Ok(_) => Ok(connection),
            Err(zk::Error::Unimplemented) => Err(Error::Unusable(format!(
                "the ZooKeeper server at {address} is too old: Daphnis needs version 3.6 or later; \
                 upgrade it, or run a newer ensemble beside it"
            ))),
            Err(error) => Err(error.into()),
        }
    }
}

#[async_trait]
impl Connector for ZooKeeperOptions {
    async fn connect(&self) -> Result<Arc<dyn Store>, Error> {
        let connection = self.open_session().await?;
        let access = tokio::time::timeout(CONNECT_WAIT, connection.answer(Access::establish(&connection.client, self)));
        let access = access.await.map_err(|_| self.unreachable())??;
        let session_timeout = connection.client.session_timeout();
        Ok(Arc::new(ZooKeeper { session: Session::start(self.clone(), connection), session_timeout, access }))
    }

    fn cut_off(&self, length: Duration) {
        let is_cut = self.transport.is_cut.clone();
        is_cut.send_replace(true);
        tokio::spawn(async move {
            tokio::time::sleep(length).await;
            is_cut.send_replace(false);
        });
    }
}

impl From<zk::Error> for Error {
    fn from(error: zk::Error) -> Self {
        match error {
            zk::Error::SessionExpired | zk::Error::ClientClosed => Error::Ended,
            zk::Error::NoAuth | zk::Error::AuthFailed => Error::Unusable(
                "ZooKeeper refused the secret: it is not the one that this cluster was set up with, or its namespace \
                 has been deleted since; check DAPHNIS_SECRET or --secret-file"
                    .into(),
            ),
            zk::Error::BadArguments(_) | zk::Error::Unimplemented => Error::Unusable(format!("ZooKeeper: {error}")),
            _ => Error::Unavailable(format!("ZooKeeper does not answer: {error}")),
        }
    }
}

#[async_trait]
impl Store for ZooKeeper {
    async fn read(&self, reads: &[Read]) -> Result<Vec<Found<String>>, Error> {
        let connection = self.session.connections().current().await?;
        let mut found = Vec::with_capacity(reads.len());
        while found.len() < reads.len() {
            let mut reader = connection.client.new_multi_reader();
            let mut bytes = 0;
            for read in &reads[found.len()..] {
                let (Read::Data(path) | Read::Children(path)) = read;
                bytes += path.len() + 64;
                match read {
                    _ if bytes > WRITE_BYTES => break,
                    Read::Data(_) => reader.add_get_data(&format!("{ROOT}{path}")),
                    Read::Children(_) => reader.add_get_children(&format!("{ROOT}{path}")),
                }?;
            }
            for result in connection.answer(reader.commit()).await? {
                found.push(match result {
                    zk::MultiReadResult::Data { data, stat } => Found::Data(data, stat.version),
                    zk::MultiReadResult::Children { children } => Found::Children(children),
                    zk::MultiReadResult::Error { err: zk::Error::NoNode } => Found::Missing,
                    zk::MultiReadResult::Error { err } => return Err(err.into()),
                    other => return Err(Error::Unusable(format!("ZooKeeper answered a read with {other:?}"))),
                });
            }
        }
        Ok(found)
    }

    async fn write(&self, ops: &[Op<String>]) -> Result<Written, WriteError> {
        check_size(ops)?;
        let connection = self.session.connections().current().await;
        let connection = connection.map_err(|error| WriteError::Unknown(error.to_string()))?;
        // A new namespace is created by one write that starts with its root. The generation is read first, because the
        // namespace is locked with the secret of that generation.
        if let Some(Op::Create(path, ..)) = ops.first() {
            let read = connection.answer(self.access.read_generation(&connection.client, path));
            read.await.map_err(|error| WriteError::Unknown(error.to_string()))?;
        }
        let mut writer = connection.client.new_multi_writer();
        for op in ops {
            let path = [ROOT, op.node()].concat();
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
        let written = writer.commit();
        for _ in 0..ops.iter().map(op_bytes).sum::<usize>() / AVERAGE_WRITE_BYTES {
            let mut filler = connection.client.new_multi_writer();
            // The request is sent at once, and it counts as a transaction whether or not the check succeeds.
            _ = filler.add_check_version(ROOT, -1).map(|()| drop(filler.commit()));
        }
        match connection.answer(written).await {
            Ok(results) => Ok(Written {
                time: results.iter().find_map(|result| match result {
                    zk::MultiWriteResult::SetData { stat } => Some(WallTime(stat.mtime)),
                    _ => None,
                }),
            }),
            Err(zk::MultiWriteError::OperationFailed { index, source }) => Err(match source {
                zk::Error::NoNode | zk::Error::NodeExists | zk::Error::BadVersion | zk::Error::NotEmpty => {
                    WriteError::Conflict(index)
                }
                other => WriteError::Refused(format!("ZooKeeper refused a write: {other}")),
            }),
            // The client does not report a reset or silent connection as `ConnectionLoss`. So after any failed request,
            // the outcome of the write is unknown.
            Err(zk::MultiWriteError::RequestFailed { source }) => {
                Err(WriteError::Unknown(format!("ZooKeeper did not confirm a write: {source}")))
            }
        }
    }

    fn watch(&self, path: String, recursive: bool, changed: Box<dyn Fn(&str) + Send + Sync>) -> Watch {
        Watch(tokio::spawn(watch::keep(self.session.connections(), path, recursive, changed)).abort_handle())
    }

    async fn verify(&self, namespace: &str) -> Result<(), Error> {
        let connection = self.session.connections().current().await?;
        connection.answer(self.access.verify_namespace(&connection.client, namespace)).await
    }

    async fn read_progress(&self, path: &str, is_certain: bool) -> Result<Sighting, Error> {
        let connection = self.session.connections().current().await?;
        if is_certain {
            connection.answer(connection.client.sync(ROOT)).await?;
        }
        self.session.seen.read(&connection, path).await
    }

    fn session_timeout(&self) -> Duration {
        self.session_timeout
    }

    fn connected_at(&self) -> Option<Monotonic> {
        self.session.connected_at()
    }

    async fn ended(&self) {
        self.session.ended().await;
    }

    async fn close(&self) {
        self.session.close().await;
    }
}
