//! SQLite keeps history in one file, for one server.

use std::{os::unix::fs::OpenOptionsExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use daphnis_model::Blob;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior::Immediate, params_from_iter, types::ValueRef};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::sql::{
    migrations::{IS_TAKEN, MIGRATIONS_TABLE, VERSION, upgrade},
    statement::{Statement, Value},
};

pub const BYTES: &str = "SELECT (page_count - freelist_count) * page_size AS value
    FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()";
pub const AUDIT_BYTES: &str = "SELECT sum(pgsize) AS value FROM dbstat
    WHERE aggregate = 1 AND name IN (SELECT name FROM sqlite_schema WHERE tbl_name = 'audit')";
const READERS: usize = 4;

/// One connection writes and others read, so that listings wait neither for the journal nor for a slow listing.
#[derive(Clone)]
pub struct Sqlite {
    writer: Arc<Mutex<Connection>>,
    /// These are the idle read connections. `permits` has one permit for each of them.
    readers: Arc<Mutex<Vec<Connection>>>,
    permits: Arc<Semaphore>,
}

impl Sqlite {
    pub fn open(file: &Path) -> Result<Self> {
        let connect = |cache_kib: u32| {
            // Only the owner may read the file, because it holds logs. SQLite gives its side files the same mode.
            std::fs::OpenOptions::new().create_new(true).write(true).mode(0o600).open(file).ok();
            let connection = Connection::open(file)?;
            connection.busy_timeout(Duration::from_secs(30))?;
            connection.set_prepared_statement_cache_capacity(128);
            // Every commit has to reach the disk, because the events written here are then deleted from the journal.
            connection.execute_batch(&format!(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;
                PRAGMA cache_size = -{cache_kib}; PRAGMA wal_autocheckpoint = 10000"
            ))?;
            anyhow::Ok(connection)
        };
        let mut writer = connect(64 << 10)?;
        let transaction = writer.transaction_with_behavior(Immediate)?;
        if !transaction.table_exists(None, "identity")? {
            ensure!(!transaction.table_exists(None, "migrations")?, IS_TAKEN);
            transaction.execute_batch(MIGRATIONS_TABLE)?;
        }
        transaction.execute_batch(&upgrade(transaction.query_row(VERSION, [], |row| row.get(0))?)?)?;
        transaction.commit()?;
        Ok(Self {
            writer: Arc::new(Mutex::new(writer)),
            readers: Arc::new(Mutex::new((0..READERS).map(|_| connect(8 << 10)).collect::<Result<_>>()?)),
            permits: Arc::new(Semaphore::new(READERS)),
        })
    }

    pub async fn write(&self, guard: Option<Statement>, statements: Vec<Statement>) -> Result<bool> {
        let writer = self.writer.clone();
        let write = move || {
            let mut connection = writer.lock();
            let transaction = connection.transaction_with_behavior(Immediate)?;
            let execute = |(sql, values): Statement| -> rusqlite::Result<usize> {
                let mut statement = transaction.prepare_cached(sql)?;
                match statement.parameter_count() {
                    0 => statement.execute([]),
                    width => values.chunks(width).map(|row| statement.execute(params_from_iter(row))).sum(),
                }
            };
            if guard.map(execute).transpose()? == Some(0) {
                return Ok(false);
            }
            statements.into_iter().try_for_each(|statement| execute(statement).map(drop))?;
            transaction.commit()?;
            Ok(true)
        };
        tokio::task::spawn_blocking(write).await?
    }

    pub async fn query<T: DeserializeOwned + Send + 'static>(&self, sql: String, values: Vec<Value>) -> Result<Vec<T>> {
        let (permit, readers) = (self.permits.clone().acquire_owned().await?, self.readers.clone());
        let query = move || {
            let idle = || readers.lock();
            let connection = idle().pop().ok_or_else(|| anyhow::anyhow!("no connection is left"))?;
            let rows = read(&connection, &sql, values);
            idle().push(connection);
            drop(permit);
            rows
        };
        tokio::task::spawn_blocking(query).await?
    }
}

fn read<T: DeserializeOwned>(connection: &Connection, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
    let mut statement = connection.prepare_cached(sql)?;
    let columns: Vec<String> = statement.column_names().map(Into::into).collect();
    let rows = statement.query_and_then(params_from_iter(values), |row| {
        let fields = columns.iter().enumerate().map(|(index, name)| Ok((name.clone(), json(row.get_ref(index)?))));
        Ok(serde_json::from_value(fields.collect::<Result<_>>()?)?)
    })?;
    rows.collect()
}

fn json(value: ValueRef<'_>) -> serde_json::Value {
    match value {
        ValueRef::Null => serde_json::Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => Blob(bytes.to_vec().into()).to_string().into(),
    }
}
