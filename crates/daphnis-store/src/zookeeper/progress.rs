//! An old copy of ZooKeeper's data also has the sessions of its time, so ZooKeeper would let a client resume one. All
//! that the client knows would then be wrong.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_model::{
    decode,
    progress::{Counter, Sightings},
    time::WallTime,
};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use zookeeper_client as zk;

use super::{ROOT, connection::Connection};
use crate::{Error, Sighting};

/// The counters that one session has read, by their paths.
#[derive(Clone, Default)]
pub(super) struct Seen(Arc<Mutex<BTreeMap<String, Sightings>>>);

impl Seen {
    pub async fn read(&self, connection: &Connection, path: &str) -> Result<Sighting, Error> {
        let now = read(connection, path).await?;
        self.0.lock().insert(path.into(), [(now.created_at, now.progress.count)].into());
        Ok(now)
    }

    /// Fails if the session must not go on with this connection.
    pub async fn check(&self, connection: &Connection) -> Result<(), Error> {
        let seen = self.0.lock().clone();
        let check = async |(path, seen): (&String, &Sightings)| match read(connection, path).await {
            Ok(now) if now.is_behind(seen, Counter::OfAll) => Err(Error::Ended),
            // The namespace has been deleted, and a new one has another secret.
            Err(Error::Unusable(_)) => Ok(()),
            other => other.map(drop),
        };
        try_join_all(Vec::from_iter(seen.iter().map(check))).await.map(drop)
    }
}

async fn read(connection: &Connection, path: &str) -> Result<Sighting, Error> {
    match connection.answer(connection.client.get_data(&format!("{ROOT}{path}"))).await {
        Ok((data, stat)) => Ok(Sighting {
            progress: decode(&data).unwrap_or_default(),
            created_at: WallTime(stat.ctime),
            changed_at: WallTime(stat.mtime),
            version: stat.version,
        }),
        Err(zk::Error::NoNode) => Ok(Sighting::default()),
        Err(error) => Err(error.into()),
    }
}
