//! A chroot of a drill's own, so that it needs no secret of the real cluster and can reach none of its nodes.

use zookeeper_client as zk;

use super::{ZooKeeperOptions, access::lists, read_error};
use crate::{Error, new_uid};

pub struct ScratchRoot {
    options: ZooKeeperOptions,
    /// Below the chroot of `options`, if they have one.
    pub path: String,
}

impl ScratchRoot {
    pub async fn create(options: ZooKeeperOptions) -> Result<Self, Error> {
        let root = Self { options, path: format!("/daphnis-drill-{}", new_uid()) };
        let list: Vec<zk::Acl> = lists(&root.options.secret).flatten().collect();
        let client = root.options.open_session().await?;
        match client.create(&root.path, &[], &zk::CreateMode::Persistent.with_acls(zk::Acls::new(&list))).await {
            Ok(_) => Ok(root),
            Err(error) => Err(Error::Unusable(format!(
                "cannot create {} in ZooKeeper: {error}; give a chroot that allows it",
                root.path
            ))),
        }
    }

    /// The paths below it, each parent before its children.
    pub async fn nodes(&self) -> Result<Vec<String>, Error> {
        self.walk(&self.options.open_session().await?).await
    }

    pub async fn remove(&self) -> Result<(), Error> {
        let client = self.options.open_session().await?;
        for path in self.walk(&client).await?.iter().rev().map(String::as_str).chain([""]) {
            match client.delete(&format!("{}{path}", self.path), None).await {
                Ok(()) | Err(zk::Error::NoNode) => {}
                Err(error) => return Err(read_error(error)),
            }
        }
        Ok(())
    }

    async fn walk(&self, client: &zk::Client) -> Result<Vec<String>, Error> {
        client.sync(&self.path).await.map_err(read_error)?;
        let (mut paths, mut unlisted) = (Vec::new(), vec![String::new()]);
        while let Some(parent) = unlisted.pop() {
            match client.list_children(&format!("{}{parent}", self.path)).await {
                Ok(names) => unlisted.extend(names.into_iter().map(|name| format!("{parent}/{name}"))),
                Err(zk::Error::NoNode) => continue,
                Err(error) => return Err(read_error(error)),
            }
            paths.extend(Some(parent).filter(|path| !path.is_empty()));
        }
        Ok(paths)
    }
}
