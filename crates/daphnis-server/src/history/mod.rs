//! What has happened, in SQL. The store is the only truth for the present; this only remembers the past.

mod activity;
mod alerts;
mod attempts;
mod audit;
mod channels;
mod database;
mod deliveries;
mod fleet;
mod ingest;
mod jobs;
mod logs;
mod page;
mod retention;
mod runs;
mod sessions;
mod summaries;
mod tokens;

use std::path::Path;

pub use activity::Activity;
pub use alerts::{Changes, Signal};
use anyhow::Result;
use daphnis_model::name::Uid;
use database::{Database, params};
pub use deliveries::Delivery;
pub use fleet::Gap;
pub use page::{Page, Paging};
pub use retention::Retention;
pub use runs::PastRun;
pub use sessions::SignIn;
pub use summaries::UnfinishedAttempt;

#[derive(Clone)]
pub struct History(Database);

impl History {
    /// With no `url`, it is SQLite, in `file`.
    pub async fn open(url: Option<&str>, file: &Path) -> Result<Self> {
        Database::open(url, file).await.map(Self)
    }

    /// The same for every server that uses this database.
    pub async fn identity(&self) -> Result<Uid> {
        let uid = daphnis_store::new_uid();
        self.0
            .write(vec![("INSERT INTO identity VALUES (1, ?1, ?2) ON CONFLICT DO NOTHING", params![uid, crate::now()])])
            .await?;
        Ok(self.0.values("SELECT uid AS value FROM identity", Vec::new()).await?.pop().unwrap_or(uid))
    }

    pub async fn bytes(&self) -> Result<u64> {
        self.0.bytes().await
    }
}

fn json(value: &impl serde::Serialize) -> String {
    String::from_utf8_lossy(&daphnis_model::encode(value)).into()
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
            let parameter = self.bind(value.value());
            self.conditions.push(format!("{test} {parameter}"));
        }
        self
    }

    /// Keeps the rows that sort below `key` by `columns`.
    fn below(mut self, columns: &[&str], key: Option<Vec<database::Value>>) -> Self {
        let parameters: Vec<String> = key.into_iter().flatten().map(|value| self.bind(value)).collect();
        if let Some((column, parameter)) = columns.first().zip(parameters.first()) {
            // The first alone is what an index can serve.
            let (columns, parameters) = (columns.join(", "), parameters.join(", "));
            self.conditions.push(format!("{column} <= {parameter} AND ({columns}) < ({parameters})"));
        }
        self
    }

    fn bind(&mut self, value: database::Value) -> String {
        self.values.push(value);
        format!("?{}", self.values.len())
    }

    /// With the order and the limit of a page.
    fn finish(mut self, select: &str, columns: &[&str], paging: &Paging) -> (String, Vec<database::Value>) {
        let limit = self.bind(database::Param::value(&(paging.limit + 1)));
        let conditions = if self.conditions.is_empty() { "1 = 1".into() } else { self.conditions.join(" AND ") };
        (format!("{select} WHERE {conditions} ORDER BY {} DESC LIMIT {limit}", columns.join(" DESC, ")), self.values)
    }
}
