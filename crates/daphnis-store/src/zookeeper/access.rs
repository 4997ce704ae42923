//! Access lists. Whoever can write a job can run code on the fleet, so no node is ever open to all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use daphnis_model::{
    encode,
    layout::{NodeKey, escape, unescape},
    level::Format,
};
use futures_util::future::try_join_all;
use zookeeper_client as zk;

use super::{ROOT, ZooKeeperOptions};
use crate::{Error, Secret, namespace::check_format};

const RELOCKED_AT_ONCE: usize = 256;

/// The root admits the cluster's secret. A namespace and all below it admit that and the namespace's own.
pub(super) struct Access {
    secret: Secret,
    /// By the first segment of a path.
    lists: Mutex<HashMap<String, Arc<[zk::Acl]>>>,
}

/// One access list for each key of the secret.
pub(super) fn lists(secret: &Secret) -> impl Iterator<Item = Vec<zk::Acl>> {
    let entry = |id: String| zk::Acl::new(zk::Permission::ALL, zk::AuthId::new("digest", &id));
    secret.access_ids().into_iter().map(move |ids| ids.into_iter().map(entry).collect())
}

impl Access {
    pub fn new(secret: &Secret) -> Self {
        Self { secret: secret.clone(), lists: Mutex::default() }
    }

    /// Creates the root if it is missing, and refuses a cluster that others could write to.
    pub async fn establish(client: &zk::Client, options: &ZooKeeperOptions) -> Result<Self, Error> {
        let access = Self::new(&options.secret);
        match (options.secret.namespace(), &options.namespace) {
            (Some(own), Some(wanted)) if own == wanted => {
                if client.check_stat(&format!("{ROOT}/{}", escape(own))).await?.is_none() {
                    let problem = format!("namespace `{own}` does not exist yet; apply a job to it");
                    return Err(Error::Unavailable(problem));
                }
            }
            (Some(own), Some(wanted)) => {
                return Err(Error::Unusable(format!(
                    "the secret is for namespace `{own}`, not `{wanted}`; check --namespace"
                )));
            }
            (Some(own), None) => {
                return Err(Error::Unusable(format!(
                    "the secret is for namespace `{own}` alone; a server needs the cluster's"
                )));
            }
            (None, _) => access.open_root(client).await?,
        }
        if let Some(name) = &options.namespace {
            access.verify_namespace(client, &format!("/{}", escape(name))).await?;
        }
        Ok(access)
    }

    pub async fn verify_namespace(&self, client: &zk::Client, root: &str) -> Result<(), Error> {
        let below = NodeKey::skeleton().map(|(key, _)| key.path());
        try_join_all(below.map(|path| self.verify(client, format!("{root}{path}")))).await.map(drop)
    }

    /// What a new node at `path` is locked with.
    pub fn list_for(&self, path: &str) -> Arc<[zk::Acl]> {
        let mut known = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        let list = known.entry(top_of(path).into());
        list.or_insert_with(|| lists(&self.secret_for(path)).take(1).flatten().collect()).clone()
    }

    fn secret_for(&self, path: &str) -> Secret {
        unescape(top_of(path)).and_then(|name| self.secret.for_namespace(&name)).unwrap_or(self.secret.clone())
    }

    /// Locks every node with the first key alone. Returns how many there are.
    pub async fn relock(&self, client: &zk::Client) -> Result<usize, Error> {
        let (mut level, mut count) = (vec![String::new()], 0);
        while !level.is_empty() {
            let mut below = Vec::new();
            for paths in level.chunks(RELOCKED_AT_ONCE) {
                below.extend(try_join_all(paths.iter().map(|path| self.relock_one(client, path))).await?.concat());
            }
            count += std::mem::replace(&mut level, below).len();
        }
        Ok(count)
    }

    /// Returns the node's children.
    async fn relock_one(&self, client: &zk::Client, path: &str) -> Result<Vec<String>, Error> {
        let whole = format!("{ROOT}{path}");
        let relock = async {
            client.set_acl(&whole, &self.list_for(path), None).await?;
            client.list_children(&whole).await
        };
        match relock.await {
            Ok(names) => Ok(names.into_iter().map(|name| format!("{path}/{name}")).collect()),
            Err(zk::Error::NoNode) => Ok(Vec::new()),
            Err(error) => Err(error.into()),
        }
    }

    async fn open_root(&self, client: &zk::Client) -> Result<(), Error> {
        if client.check_stat(ROOT).await?.is_none() {
            let list = self.list_for("");
            match client
                .create(ROOT, &encode(&Format::default()), &zk::CreateMode::Persistent.with_acls(zk::Acls::new(&list)))
                .await
            {
                Ok(_) | Err(zk::Error::NodeExists) => {}
                Err(zk::Error::NoNode) => {
                    return Err(Error::Unusable(format!(
                        "the chroot {} does not exist in ZooKeeper; create it",
                        client.path()
                    )));
                }
                Err(zk::Error::NoAuth) => {
                    return Err(Error::Unusable(format!(
                        "ZooKeeper does not let clients create {ROOT}; give a chroot that does"
                    )));
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.verify(client, String::new()).await?;
        check_format(&client.get_data(ROOT).await?.0)
    }

    async fn verify(&self, client: &zk::Client, path: String) -> Result<(), Error> {
        let expected: Vec<zk::Acl> = lists(&self.secret_for(&path)).flatten().collect();
        match client.get_acl(&format!("{ROOT}{path}")).await {
            Ok((list, _)) if list.iter().all(|acl| expected.contains(acl)) => Ok(()),
            Ok(_) => Err(Error::Unusable(format!(
                "{ROOT}{path} in ZooKeeper is open to others than this cluster, who could run code on the fleet; \
                 lock it with `daphnis relock`, or delete it if Daphnis did not make it"
            ))),
            Err(zk::Error::NoNode) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

fn top_of(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}
