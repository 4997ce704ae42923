//! Access lists. Whoever can write a job can run code on the fleet, so no node is ever open to all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_model::{
    layout::{Key, escape, unescape},
    name::Name,
};
use futures_util::future::try_join_all;
use sha1::{Digest, Sha1};
use zookeeper_client as zk;

use super::{ROOT, ZooKeeperOptions, read_error};
use crate::{Error, Secret, namespace::Format};

/// The root admits the cluster's secret. A namespace and all below it admit that and the namespace's own.
pub(super) struct Access {
    secret: Secret,
    /// By the first segment of a path.
    lists: Mutex<HashMap<String, Arc<[zk::Acl]>>>,
}

pub(super) fn entry(secret: &Secret) -> zk::Acl {
    let credentials = secret.credentials();
    let user = credentials.split(':').next().unwrap_or_default();
    let id = format!("{user}:{}", BASE64_STANDARD.encode(Sha1::digest(&credentials)));
    zk::Acl::new(zk::Permission::ALL, zk::AuthId::new("digest", &id))
}

impl Access {
    /// Creates the root if it is missing, and refuses a cluster that others could write to.
    pub async fn establish(client: &zk::Client, options: &ZooKeeperOptions) -> Result<Self, Error> {
        let access = Self { secret: options.secret.clone(), lists: Mutex::default() };
        let namespaces = match (options.secret.namespace(), &options.namespace) {
            (Some(own), Some(wanted)) if own == wanted => {
                access.adopt_list(client, own).await?;
                vec![escape(own)]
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
            (None, wanted) => {
                access.open_root(client).await?;
                match wanted {
                    Some(name) => vec![escape(name)],
                    None => client.list_children(ROOT).await.map_err(read_error)?,
                }
            }
        };
        let paths = namespaces.iter().flat_map(|namespace| {
            let below = Key::skeleton().map(|(key, _)| key.path());
            below.chain([String::new()]).map(move |path| format!("/{namespace}{path}"))
        });
        try_join_all(paths.map(|path| access.verify(client, path))).await?;
        Ok(access)
    }

    pub fn list_for(&self, path: &str) -> Arc<[zk::Acl]> {
        let segment = path.split('/').nth(1).unwrap_or_default();
        let mut lists = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        let list = lists.entry(segment.into()).or_insert_with(|| {
            let derived = unescape(segment).and_then(|name| self.secret.for_namespace(&name));
            [&self.secret].into_iter().chain(&derived).map(entry).collect()
        });
        list.clone()
    }

    async fn open_root(&self, client: &zk::Client) -> Result<(), Error> {
        if client.check_stat(ROOT).await.map_err(read_error)?.is_none() {
            let list = self.list_for("");
            match client
                .create(ROOT, &Format::current(), &zk::CreateMode::Persistent.with_acls(zk::Acls::new(&list)))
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
                Err(error) => return Err(read_error(error)),
            }
        }
        self.verify(client, String::new()).await?;
        Format::check(&client.get_data(ROOT).await.map_err(read_error)?.0)
    }

    /// A namespace's secret cannot work out the cluster's entry, so it copies the list that a server wrote.
    async fn adopt_list(&self, client: &zk::Client, name: &Name) -> Result<(), Error> {
        let mut list = match client.get_acl(&format!("{ROOT}/{}", escape(name))).await {
            Err(zk::Error::NoNode) => {
                return Err(Error::Unavailable(format!("namespace `{name}` does not exist yet; apply a job to it")));
            }
            other => other.map_err(read_error)?.0,
        };
        list.retain(|acl| acl.scheme() == "digest" && acl.id().starts_with("daphnis:"));
        list.truncate(1);
        list.push(entry(&self.secret));
        self.lists.lock().unwrap_or_else(PoisonError::into_inner).insert(escape(name), list.into());
        Ok(())
    }

    async fn verify(&self, client: &zk::Client, path: String) -> Result<(), Error> {
        let expected = self.list_for(&path);
        match client.get_acl(&format!("{ROOT}{path}")).await {
            Ok((list, _)) if list.iter().all(|acl| expected.contains(acl)) => Ok(()),
            Ok(_) => Err(Error::Unusable(format!(
                "{ROOT}{path} in ZooKeeper is open to others than this cluster, who could run code on the fleet; \
                 restore its ACL, or delete {ROOT} if Daphnis did not make it"
            ))),
            Err(zk::Error::NoNode) => Ok(()),
            Err(error) => Err(read_error(error)),
        }
    }
}
