//! A thin way to SQL: statements with numbered parameters in, rows as structs out.
//!
//! Statements are written for SQLite, in the part of it that [`postgres`] can translate.

mod postgres;
mod sqlite;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use daphnis_model::{
    Blob,
    access::{AuditResult, Role},
    alert::AlertEvent,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, RunKind, State},
    time::WallTime,
};
use postgres::Postgres;
pub use rusqlite::types::Value;
use serde::de::DeserializeOwned;
use sqlite::Sqlite;

/// Each takes the database from the version that is its index to the next.
const MIGRATIONS: &[&str] = &[include_str!("../schema.sql")];
const MIGRATIONS_TABLE: &str = "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)";
const VERSION: &str = "SELECT count(*) FROM migrations";

pub type Statement = (&'static str, Vec<Value>);

pub trait Param {
    fn value(&self) -> Value;
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::history::database::Param::value(&$value)),*] };
}
pub(crate) use params;

macro_rules! param_as {
    ($variant:ident, $convert:expr; $($type:ty),+) => {
        $(impl Param for $type {
            fn value(&self) -> Value {
                Value::$variant($convert(self))
            }
        })+
    };
}

// PostgreSQL refuses a NUL in text, and one in a job's message would hold up the journal for ever.
param_as!(Text, |text: &str| text.replace('\0', "\u{fffd}"); str, String);
param_as!(Text, ToString::to_string; Name, Uid, RunId, RunKind, State, Blob, AttemptId, AlertEvent, Role, AuditResult);
param_as!(Integer, |number: &Self| i64::from(*number); u8, i32, u32, bool);
param_as!(Integer, |number: &Self| *number; i64);
param_as!(Integer, |number: &Self| i64::try_from(*number).unwrap_or(i64::MAX); u64);
param_as!(Integer, |time: &Self| time.0; WallTime);
param_as!(Blob, <[u8]>::to_vec; [u8]);

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> Value {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::value)
    }
}

#[derive(Clone)]
pub enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl Database {
    /// With no `url`, it is SQLite, in `file`.
    pub async fn open(url: Option<&str>, file: &Path) -> Result<Self> {
        match url {
            Some(url) => Postgres::open(url).await.map(Self::Postgres),
            None => Sqlite::open(file).map(Self::Sqlite).with_context(|| format!("cannot open {}", file.display())),
        }
    }

    /// Runs all of `statements`, or none.
    pub async fn write(&self, statements: Vec<Statement>) -> Result<()> {
        if statements.is_empty() { Ok(()) } else { self.transact(None, statements).await.map(drop) }
    }

    /// Runs `guard` and, if that changes a row, `statements` with it. Returns whether it did.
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

    /// Columns fill the fields of the same name.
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

    /// For a query with one column, named `value`.
    pub async fn values<T: DeserializeOwned + Send + 'static>(&self, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
        #[derive(serde::Deserialize)]
        struct Row<T> {
            value: Option<T>,
        }
        Ok(self.query::<Row<T>>(sql, values).await?.into_iter().filter_map(|row| row.value).collect())
    }

    /// What its files take, less what SQLite knows to be free in them. It is quick.
    pub async fn bytes(&self) -> Result<u64> {
        let sql = match self {
            Self::Sqlite(_) => sqlite::BYTES,
            Self::Postgres(_) => postgres::BYTES,
        };
        Ok(self.values(sql, Vec::new()).await?.pop().unwrap_or(0))
    }

    /// What all but the audit trail takes. PostgreSQL's files do not shrink, so there this has to count rows.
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

/// The SQL that brings a database at `version` up to date.
fn upgrade(version: i64) -> Result<String> {
    let known = MIGRATIONS.len();
    ensure!(
        version <= known as i64,
        "it has format {version}, and this version of Daphnis reads up to {known}; upgrade Daphnis"
    );
    let steps = (1..).zip(MIGRATIONS).skip(version as usize);
    Ok(steps.map(|(number, sql)| format!("{sql}\nINSERT INTO migrations VALUES ({number});\n")).collect())
}
