//! Sets and checks access lists. Whoever can write a job can run code on the fleet, so no node is ever open to all.

use std::{collections::HashMap, sync::Arc};

use daphnis_model::{
    encode,
    layout::{NodeKey, namespace_at},
    level::Format,
    name::{Name, escape},
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use zookeeper_client as zk;

use crate::{
    Error, FIRST_GENERATION, Secret, generation,
    namespace::check_format,
    zookeeper::{ROOT, ZooKeeperOptions},
};

const RELOCKED_AT_ONCE: usize = 256;

/// The root admits only the cluster's secret. The nodes of a namespace also admit the namespace's own secret.
pub(super) struct Access {
    secret: Secret,
    /// This holds the generation of each namespace, as it was last read.
    generations: Mutex<HashMap<Name, u32>>,
    /// This holds the access list for new nodes, keyed by the first segment of their paths.
    lists: Mutex<HashMap<String, Arc<[zk::Acl]>>>,
}

/// Returns one access list for each key of the secret.
pub(super) fn lists(secret: &Secret) -> impl Iterator<Item = Vec<zk::Acl>> {
    let entry = |id: String| zk::Acl::new(zk::Permission::ALL, zk::AuthId::new("digest", &id));
    secret.access_ids().into_iter().map(move |ids| ids.into_iter().map(entry).collect())
}

impl Access {
    pub fn new(secret: &Secret) -> Self {
        Self { secret: secret.clone(), generations: Mutex::default(), lists: Mutex::default() }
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
        self.read_generation(client, root).await?;
        let below = NodeKey::skeleton().map(|(key, _)| key.path());
        try_join_all(below.map(|path| self.verify(client, format!("{root}{path}")))).await.map(drop)
    }

    /// Returns the access list for a new node at `path`.
    pub fn list_for(&self, path: &str) -> Arc<[zk::Acl]> {
        let mut known = self.lists.lock();
        let list = known.entry(top_of(path).into());
        list.or_insert_with(|| lists(&self.secret_for(path)).take(1).flatten().collect()).clone()
    }

    fn secret_for(&self, path: &str) -> Secret {
        let generation = |name: &Name| self.generations.lock().get(name).copied().unwrap_or(FIRST_GENERATION);
        let derived = namespace_at(top_of(path)).and_then(|name| self.secret.for_namespace(&name, generation(&name)));
        derived.unwrap_or(self.secret.clone())
    }

    /// If `path` is the root of a namespace, reads its generation. Another process may have deleted the namespace since
    /// the last read, and that changes the generation.
    pub async fn read_generation(&self, client: &zk::Client, path: &str) -> Result<(), Error> {
        let name =
            namespace_at(top_of(path)).filter(|_| path.rfind('/') == Some(0) && self.secret.namespace().is_none());
        let Some(name) = name else { return Ok(()) };
        let generation = match client.get_data(&format!("{ROOT}{}", generation::path(&name))).await {
            Ok((data, _)) => generation::decode(&name, &data)?,
            Err(zk::Error::NoNode) => FIRST_GENERATION,
            Err(error) => return Err(error.into()),
        };
        self.generations.lock().insert(name, generation);
        self.lists.lock().remove(top_of(path));
        Ok(())
    }

    /// Locks every node with only the first key. Returns the number of nodes.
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

    /// Locks one node with only the first key, and returns the node's children.
    async fn relock_one(&self, client: &zk::Client, path: &str) -> Result<Vec<String>, Error> {
        let whole = format!("{ROOT}{path}");
        self.read_generation(client, path).await?;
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
