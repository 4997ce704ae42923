//! A thin way to SQL: statements with numbered parameters in, rows as structs out.

use std::{
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use daphnis_model::{
    Blob,
    name::{Name, Uid},
    run::{RunId, RunKind, State},
};
use rusqlite::{Connection, params_from_iter, types::ValueRef};
use serde::de::DeserializeOwned;

pub use rusqlite::types::Value;

/// Each takes the database from the version that is its index to the next.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];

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

param_as!(Text, ToString::to_string; str, String, Name, Uid, RunId, RunKind, State, Blob);
param_as!(Integer, |number: &Self| i64::from(*number); i32, u32, bool);
param_as!(Integer, |number: &Self| *number; i64);
param_as!(Integer, |number: &Self| i64::try_from(*number).unwrap_or(i64::MAX); u64);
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

/// One connection writes and one reads, so that listings never wait for the journal.
#[derive(Clone)]
pub struct Database {
    writer: Arc<Mutex<Connection>>,
    reader: Arc<Mutex<Connection>>,
}

impl Database {
    pub async fn open(file: &Path) -> Result<Self> {
        let connect = || {
            // Logs are in it. SQLite gives its side files the same mode.
            std::fs::OpenOptions::new().create(true).append(true).mode(0o600).open(file)?;
            let connection = Connection::open(file)?;
            connection.busy_timeout(Duration::from_secs(30))?;
            connection.set_prepared_statement_cache_capacity(64);
            // What is written here is then deleted from the journal, so it has to be on the disk.
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;
                PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 10000",
            )?;
            anyhow::Ok(connection)
        };
        let open = || {
            let mut writer = connect()?;
            migrate(&mut writer)?;
            anyhow::Ok(Self { writer: Arc::new(Mutex::new(writer)), reader: Arc::new(Mutex::new(connect()?)) })
        };
        open().with_context(|| format!("cannot open {}", file.display()))
    }

    /// Runs all of `statements`, or none. Returns how many rows the last one changed.
    pub async fn write(&self, statements: Vec<Statement>) -> Result<usize> {
        with(&self.writer, move |connection| {
            let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            let mut changed = 0;
            for (sql, values) in statements {
                changed = transaction.prepare_cached(sql)?.execute(params_from_iter(values))?;
            }
            transaction.commit()?;
            Ok(changed)
        })
        .await
        .context("cannot write history")
    }

    /// Columns fill the fields of the same name.
    pub async fn query<T: DeserializeOwned + Send + 'static>(
        &self,
        sql: impl Into<String>,
        values: Vec<Value>,
    ) -> Result<Vec<T>> {
        let sql = sql.into();
        with(&self.reader, move |connection| {
            let mut statement = connection.prepare_cached(&sql)?;
            let columns: Vec<String> = statement.column_names().map(Into::into).collect();
            let rows = statement.query_and_then(params_from_iter(values), |row| {
                let fields =
                    columns.iter().enumerate().map(|(index, name)| Ok((name.clone(), json(row.get_ref(index)?))));
                Ok(serde_json::from_value(fields.collect::<Result<_>>()?)?)
            })?;
            rows.collect()
        })
        .await
        .context("cannot read history")
    }
}

async fn with<T: Send + 'static>(
    connection: &Arc<Mutex<Connection>>,
    work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
) -> Result<T> {
    let connection = connection.clone();
    tokio::task::spawn_blocking(move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner))).await?
}

fn json(value: ValueRef<'_>) -> serde_json::Value {
    match value {
        ValueRef::Null => serde_json::Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => Blob(bytes.to_vec()).to_string().into(),
    }
}

fn migrate(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    transaction.execute_batch("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
    let version: u32 = transaction.query_row("SELECT count(*) FROM migrations", [], |row| row.get(0))?;
    let known = MIGRATIONS.len();
    ensure!(
        version as usize <= known,
        "it has format {version}, and this version of Daphnis reads up to {known}; upgrade Daphnis"
    );
    for (number, migration) in (1..).zip(MIGRATIONS).skip(version as usize) {
        transaction.execute_batch(migration)?;
        transaction.execute("INSERT INTO migrations VALUES (?1)", [number])?;
    }
    Ok(transaction.commit()?)
}
