//! What has happened, in SQL. The store is the only truth for the present; this only remembers the past.

mod attempts;
mod database;
mod ingest;
mod jobs;
mod logs;
mod retention;
mod runs;

use std::path::Path;

use anyhow::Result;
use daphnis_model::name::Uid;
use database::{Database, params};
pub use runs::PastRun;

#[derive(Clone)]
pub struct History(Database);

impl History {
    pub async fn open(file: &Path) -> Result<Self> {
        Database::open(file).await.map(Self)
    }

    /// The same for every server that uses this database.
    pub async fn identity(&self) -> Result<Uid> {
        #[derive(serde::Deserialize)]
        struct Row {
            uid: Uid,
        }
        let uid = daphnis_store::new_uid();
        self.0.write(vec![("INSERT INTO identity VALUES (1, ?1) ON CONFLICT DO NOTHING", params![uid])]).await?;
        Ok(self.0.query::<Row>("SELECT uid FROM identity", Vec::new()).await?.pop().map_or(uid, |row| row.uid))
    }
}

/// A `WHERE` clause that has only the conditions in use, so that the planner can pick an index for them.
#[derive(Default)]
struct Filter {
    conditions: Vec<String>,
    values: Vec<database::Value>,
}

impl Filter {
    /// `test` is the condition up to its parameter, like `job =`.
    fn and(mut self, test: &str, value: Option<impl database::Param>) -> Self {
        if let Some(value) = value {
            self.values.push(value.value());
            self.conditions.push(format!("{test} ?{}", self.values.len()));
        }
        self
    }

    fn clause(&self) -> String {
        self.conditions.join(" AND ")
    }
}
