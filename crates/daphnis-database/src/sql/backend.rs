//! Runs statements on whichever of the two databases is in use.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::sql::{
    postgres,
    postgres::Postgres,
    postgres_url::PostgresUrl,
    sqlite,
    sqlite::Sqlite,
    statement::{Statement, Value},
};

#[derive(Clone)]
pub enum Backend {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl Backend {
    /// Opens PostgreSQL at `url`. If there is no `url`, opens SQLite in `file`.
    pub async fn open(url: Option<PostgresUrl<'_>>, file: &Path) -> Result<Self> {
        match url {
            Some(url) => Postgres::open(url).await.map(Self::Postgres),
            None => Sqlite::open(file).map(Self::Sqlite).with_context(|| format!("cannot open {}", file.display())),
        }
    }

    /// Fails if the database was found to take no writes a moment ago.
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(postgres) => postgres.probe.check(),
        }
    }

    /// Runs all of `statements`, or none.
    pub async fn write(&self, statements: Vec<Statement>) -> Result<()> {
        if statements.is_empty() { Ok(()) } else { self.transact(None, statements).await.map(drop) }
    }

    /// Runs `guard`. If it changes a row, runs `statements` in the same transaction and returns true.
    pub async fn write_if(&self, guard: Statement, statements: Vec<Statement>) -> Result<bool> {
        self.transact(Some(guard), statements).await
    }

    async fn transact(&self, guard: Option<Statement>, statements: Vec<Statement>) -> Result<bool> {
        match self {
            Self::Sqlite(sqlite) => sqlite.write(guard, statements).await,
            Self::Postgres(postgres) => postgres.write(guard, statements).await,
        }
        .context("cannot write history")
    }

    /// Runs a query. Each column fills the field of `T` that has the same name.
    pub async fn query<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: impl Into<String>,
        values: Vec<Value>,
    ) -> Result<Vec<T>> {
        match self {
            Self::Sqlite(sqlite) => sqlite.query(sql.into(), values).await,
            Self::Postgres(postgres) => postgres.query(&sql.into(), values).await,
        }
        .context("cannot read history")
    }

    /// Runs a query that has only one column, which must be named `value`.
    pub async fn values<T: DeserializeOwned + Send + 'static>(&self, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct Row<T> {
            value: Option<T>,
        }
        Ok(self.query::<Row<T>>(sql, values).await?.into_iter().filter_map(|row| row.value).collect())
    }

    /// Returns the size of the database's files, minus the space that SQLite knows to be free. This query is quick.
    pub async fn bytes(&self) -> Result<u64> {
        let sql = match self {
            Self::Sqlite(_) => sqlite::BYTES,
            Self::Postgres(_) => postgres::BYTES,
        };
        Ok(self.values(sql, Vec::new()).await?.pop().unwrap_or(0))
    }

    /// Returns the size of everything except the audit trail. On PostgreSQL this has to count rows, because its files
    /// do not shrink.
    pub async fn used_bytes(&self) -> Result<u64> {
        match self {
            Self::Sqlite(_) => {
                let audit = self.values(sqlite::AUDIT_BYTES, Vec::new()).await?.pop().unwrap_or(0);
                Ok(self.bytes().await?.saturating_sub(audit))
            }
            Self::Postgres(_) => Ok(self.values(postgres::USED_BYTES, Vec::new()).await?.pop().unwrap_or(0)),
        }
    }
}

/// Returns whether the database refused the values of a write, so that the same write would always fail.
pub fn is_refusal_of_data(error: &anyhow::Error) -> bool {
    use rusqlite::ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    // The classes are those of cardinality, data, constraints and limits.
    let class = postgres::sql_state(error).and_then(|state| state.code().get(..2));
    matches!(code, Some(ConstraintViolation | TooBig | TypeMismatch))
        || matches!(class, Some("21" | "22" | "23" | "54"))
}
