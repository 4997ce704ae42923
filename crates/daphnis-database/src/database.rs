//! The handle on the database. Each other file of this crate adds the queries of its own tables to it.

use std::path::Path;

use anyhow::Result;
use daphnis_model::name::Uid;

use crate::sql::{backend::Backend, statement::params};

#[derive(Clone)]
pub struct Database {
    pub(crate) sql: Backend,
}

impl Database {
    /// Opens PostgreSQL at `url` or, with no URL, SQLite in `file`.
    pub async fn open(url: Option<&str>, file: &Path) -> Result<Self> {
        Backend::open(url, file).await.map(|sql| Self { sql })
    }

    /// Returns an id that is the same for every server that uses this database.
    pub async fn identity(&self) -> Result<Uid> {
        let (uid, insert) = (new_uid(), "INSERT INTO identity VALUES (1, ?1, ?2) ON CONFLICT DO NOTHING");
        self.sql.write(vec![(insert, params![uid, daphnis_clock::wall()])]).await?;
        Ok(self.sql.values("SELECT uid AS value FROM identity", Vec::new()).await?.pop().unwrap_or(uid))
    }

    pub async fn bytes(&self) -> Result<u64> {
        self.sql.bytes().await
    }
}

pub(crate) fn new_uid() -> Uid {
    Uid(uuid::Uuid::new_v4().as_u128())
}
