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
use database::Database;
pub use runs::PastRun;

#[derive(Clone)]
pub struct History(Database);

impl History {
    pub async fn open(file: &Path) -> Result<Self> {
        Database::open(file).await.map(Self)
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
