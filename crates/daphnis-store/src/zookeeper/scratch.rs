//! A drill gets its own chroot, so that it needs no secret of the real cluster and cannot reach the cluster's nodes.

use zookeeper_client as zk;

use super::{ZooKeeperOptions, access::lists};
use crate::{Error, new_uid};

pub struct ScratchRoot {
    options: ZooKeeperOptions,
    /// This path is below the chroot of `options`, if `options` has one.
    pub path: String,
}

impl ScratchRoot {
    pub async fn create(options: ZooKeeperOptions) -> Result<Self, Error> {
        let root = Self { options, path: format!("/daphnis-drill-{}", new_uid()) };
        let list: Vec<zk::Acl> = lists(&root.options.secret).flatten().collect();
        let connection = root.options.open_session().await?;
        let mode = zk::CreateMode::Persistent.with_acls(zk::Acls::new(&list));
        match connection.answer(connection.client.create(&root.path, &[], &mode)).await {
            Ok(_) => Ok(root),
            Err(error) => Err(Error::Unusable(format!(
                "cannot create {} in ZooKeeper: {error}; give a chroot that allows it",
                root.path
            ))),
        }
    }

    /// Returns the paths below this chroot. Each parent comes before its children.
    pub async fn nodes(&self) -> Result<Vec<String>, Error> {
        let connection = self.options.open_session().await?;
        connection.answer(self.walk(&connection.client)).await
    }

    pub async fn remove(&self) -> Result<(), Error> {
        let connection = self.options.open_session().await?;
        connection.answer(self.remove_with(&connection.client)).await
    }

    async fn remove_with(&self, client: &zk::Client) -> Result<(), Error> {
        for path in self.walk(client).await?.iter().rev().map(String::as_str).chain([""]) {
            match client.delete(&format!("{}{path}", self.path), None).await {
                Ok(()) | Err(zk::Error::NoNode) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn walk(&self, client: &zk::Client) -> Result<Vec<String>, Error> {
        client.sync(&self.path).await?;
        let (mut paths, mut unlisted) = (Vec::new(), vec![String::new()]);
        while let Some(parent) = unlisted.pop() {
            match client.list_children(&format!("{}{parent}", self.path)).await {
                Ok(names) => unlisted.extend(names.into_iter().map(|name| format!("{parent}/{name}"))),
                Err(zk::Error::NoNode) => continue,
                Err(error) => return Err(error.into()),
            }
            paths.extend(Some(parent).filter(|path| !path.is_empty()));
        }
        Ok(paths)
    }
}
