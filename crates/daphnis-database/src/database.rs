//! The handle on the database. Each other file of this crate adds the queries of its own tables to it.

use std::path::Path;

use anyhow::Result;
use daphnis_model::{name::Uid, time::WallTime};

use crate::sql::{backend::Backend, postgres_url::PostgresUrl, statement::params};

#[derive(Clone)]
pub struct Database {
    pub(crate) sql: Backend,
}

impl Database {
    /// Opens PostgreSQL at `url` or, with no URL, SQLite in `file`.
    pub async fn open(url: Option<PostgresUrl<'_>>, file: &Path) -> Result<Self> {
        Backend::open(url, file).await.map(|sql| Self { sql })
    }

    /// Returns an id that is the same for every server that uses this database.
    pub async fn identity(&self) -> Result<Uid> {
        let (uid, insert) = (new_uid(), "INSERT INTO identity VALUES (1, ?1, ?2) ON CONFLICT DO NOTHING");
        self.sql.write(vec![(insert, params![uid, daphnis_clock::wall()])]).await?;
        Ok(self.sql.values("SELECT uid AS value FROM identity", Vec::new()).await?.pop().unwrap_or(uid))
    }

    pub async fn created_at(&self) -> Result<WallTime> {
        Ok(self.sql.values("SELECT at AS value FROM identity", Vec::new()).await?.pop().unwrap_or_default())
    }

    /// Fails if the database was found to take no writes a moment ago.
    pub fn check(&self) -> Result<()> {
        self.sql.check()
    }

    pub async fn bytes(&self) -> Result<u64> {
        self.sql.bytes().await
    }
}

pub(crate) fn new_uid() -> Uid {
    Uid(uuid::Uuid::new_v4().as_u128())
}
