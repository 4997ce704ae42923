//! Another scheduler's namespace in ZooKeeper. There is no way to write through it.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use zookeeper_client as zk;

use crate::Error;

const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// The ensemble is still running its own jobs, so only this many are read at once.
const JOBS_AT_ONCE: usize = 8;

pub struct Registry {
    client: zk::Client,
    root: String,
}

impl Registry {
    pub async fn open(address: &str, digest: Option<&str>) -> Result<Self, Error> {
        let (hosts, namespace) = address.split_once('/').unwrap_or((address, ""));
        let namespace = namespace.trim_matches('/');
        if address.contains('@') {
            return Err(Error("credentials do not go in the address; set DAPHNIS_IMPORT_DIGEST".into()));
        } else if hosts.is_empty() || namespace.is_empty() {
            return Err(Error("write the address like zk://zk1:2181,zk2:2181/NAMESPACE".into()));
        }
        let mut connector = zk::Client::connector().with_fail_eagerly();
        if let Some(digest) = digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        match tokio::time::timeout(CONNECT_WAIT, connector.connect(hosts)).await {
            Ok(Ok(client)) => Ok(Self { client, root: format!("/{namespace}") }),
            Ok(Err(zk::Error::BadArguments(reason))) => Err(Error(format!("{hosts}: {reason}"))),
            _ => Err(Error(format!("cannot reach ZooKeeper at {hosts}; check the address, and that it is running"))),
        }
    }

    /// What `read` finds for each child of `path`, in order of name.
    pub async fn each_job<T, F: Future<Output = Result<T, Error>>>(
        &self,
        path: &str,
        read: impl FnMut(String) -> F,
    ) -> Result<Vec<T>, Error> {
        let missing = || Error(format!("ZooKeeper has no {}{path}; check the namespace", self.root));
        let names = self.children(path).await?.ok_or_else(missing)?;
        stream::iter(names).map(read).buffered(JOBS_AT_ONCE).try_collect().await
    }

    /// Sorted. `None` if there is no such node.
    pub async fn children(&self, path: &str) -> Result<Option<Vec<String>>, Error> {
        let path = format!("{}{path}", self.root);
        let mut children = found(&path, self.client.list_children(&path).await)?;
        children.iter_mut().for_each(|children| children.sort());
        Ok(children)
    }

    pub async fn text(&self, path: &str) -> Result<Option<String>, Error> {
        let path = format!("{}{path}", self.root);
        let data = found(&path, self.client.get_data(&path).await)?;
        data.map(|(data, _)| String::from_utf8(data).map_err(|_| Error(format!("{path} is not UTF-8 text"))))
            .transpose()
    }
}

fn found<T>(path: &str, answer: Result<T, zk::Error>) -> Result<Option<T>, Error> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(zk::Error::NoNode) => Ok(None),
        Err(zk::Error::NoAuth) => {
            Err(Error(format!("not allowed to read {path}; set DAPHNIS_IMPORT_DIGEST to the registry's user:password")))
        }
        Err(error) => Err(Error(format!("cannot read {path}: {error}"))),
    }
}
