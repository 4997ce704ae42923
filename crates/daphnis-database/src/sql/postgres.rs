//! PostgreSQL keeps history for any number of servers, which share it.
//!
//! No prepared statement outlives its transaction, because a pooler such as PgBouncer may give the next transaction
//! another connection.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, ensure};
use daphnis_model::Blob;
use deadpool_postgres::{Object, Pool, PoolError};
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use tokio_postgres::{
    Row, Transaction,
    error::SqlState,
    types::{IsNull, ToSql, Type, private::BytesMut, to_sql_checked},
};

use crate::sql::{
    migrations::{IS_TAKEN, MIGRATIONS_TABLE, VERSION, upgrade},
    postgres_probe::Probe,
    postgres_url::PostgresUrl,
    statement::{Statement, Value},
};

pub const BYTES: &str = "SELECT CAST(sum(pg_total_relation_size(oid)) AS BIGINT) AS value FROM pg_class
    WHERE relkind = 'r' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())";
/// Each factor is the approximate size in bytes of one row with its index entries.
pub const USED_BYTES: &str = "SELECT 200 * (SELECT count(*) FROM runs) + 270 * (SELECT count(*) FROM shard_rows)
    + (SELECT CAST(coalesce(sum(250 + length(bytes)), 0) AS BIGINT) FROM logs) AS value";
/// Writers take turns, as in SQLite, so that two servers that move the same batches cannot deadlock. If a server
/// freezes during its turn, PostgreSQL ends its session.
const TAKE_TURN: &str = "SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT pg_advisory_xact_lock(hashtext('daphnis.' || current_schema()))";
const CONNECTIONS: usize = 12;
/// Another application may have tables of the same names, but hardly one with these columns.
const IS_OURS: &str = "SELECT count(*) = 3 FROM information_schema.columns
    WHERE table_schema = current_schema() AND table_name = 'identity' AND column_name IN ('one', 'uid', 'at')";
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Postgres {
    pool: Pool,
    pub probe: Probe,
}

impl Postgres {
    /// Opens the database, and waits if it cannot be reached yet.
    pub async fn open(url: PostgresUrl<'_>) -> Result<Self> {
        let (pool, mut is_reported) = (url.pool(CONNECTIONS)?, false);
        let mut client = loop {
            match pool.get().await {
                Err(error) if may_pass(&error) => {
                    if !std::mem::replace(&mut is_reported, true) {
                        tracing::warn!(
                            "not ready: cannot reach the database: {:#}. Trying until it answers",
                            plain(error)
                        );
                    }
                    tokio::time::sleep(RETRY).await;
                }
                other => break other.map_err(plain).context("cannot use the database")?,
            }
        };
        let prepare = async {
            let transaction = begin(&mut client).await?;
            migrate(&transaction).await?;
            anyhow::Ok(transaction.commit().await?)
        };
        prepare.await.context("cannot use the database")?;
        Ok(Self { probe: Probe::start(url.pool(1)?, pool.clone()), pool })
    }

    pub async fn write(&self, guard: Option<Statement>, statements: Vec<Statement>) -> Result<bool> {
        let write = async {
            let mut client = self.pool.get().await.map_err(plain)?;
            let result = transact(&mut client, guard, statements).await;
            // The connection leads to a former primary. It would never fail in a way that makes the pool replace it.
            if result.as_ref().err().and_then(sql_state) == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) {
                drop(Object::take(client));
                self.pool.retain(|_, _| false);
            }
            result
        };
        self.probe.unless_silent(write).await
    }

    pub async fn query<T: DeserializeOwned>(&self, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
        let values: Vec<(Type, Bound)> = values.into_iter().map(|value| (type_of(&value), Bound::One(value))).collect();
        let typed: Vec<_> = values.iter().map(|(kind, value)| (value as _, kind.clone())).collect();
        let read = async { Ok(self.pool.get().await.map_err(plain)?.query_typed(&translate(sql), &typed).await?) };
        self.probe.unless_silent(read).await?.iter().map(|row| Ok(serde_json::from_value(json(row)?)?)).collect()
    }
}

pub async fn begin(client: &mut tokio_postgres::Client) -> Result<Transaction<'_>> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(TAKE_TURN).await?;
    Ok(transaction)
}

/// Brings the tables to the format of this release, or creates them.
pub async fn migrate(transaction: &Transaction<'_>) -> Result<()> {
    let ask = async |sql| transaction.query_typed_one(sql, &[]).await;
    let encoding: String = ask("SELECT current_setting('server_encoding')").await?.try_get(0)?;
    // SQL_ASCII stores any bytes as they are.
    ensure!(
        ["UTF8", "SQL_ASCII"].contains(&&*encoding),
        "its encoding is {encoding}, which cannot hold every text; use a database that was created with ENCODING 'UTF8'"
    );
    let is_ours: bool = ask(IS_OURS).await?.try_get(0)?;
    let steps = match is_ours {
        true => upgrade(ask(VERSION).await?.try_get(0)?)?,
        false => format!("{MIGRATIONS_TABLE};\n{}", upgrade(0)?),
    };
    // Ids sort by their bytes, whatever the database's locale.
    let steps = steps.replace(" TEXT", " TEXT COLLATE \"C\"").replace(" BLOB", " BYTEA");
    transaction.batch_execute(&translate(&steps)).await.map_err(|error| match error.as_db_error() {
        Some(cause) if *cause.code() == SqlState::DUPLICATE_TABLE => {
            anyhow::anyhow!("{IS_TAKEN} ({})", cause.message())
        }
        _ => error.into(),
    })
}

async fn transact(client: &mut Object, guard: Option<Statement>, statements: Vec<Statement>) -> Result<bool> {
    let transaction = begin(client).await?;
    if let Some(guard) = guard
        && execute(&transaction, vec![guard]).await? == [0]
    {
        return Ok(false);
    }
    execute(&transaction, statements).await?;
    transaction.commit().await?;
    Ok(true)
}

pub fn sql_state(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::UNKNOWN,
        Value::Integer(_) => Type::INT8,
        Value::Real(_) => Type::FLOAT8,
        Value::Text(_) => Type::TEXT,
        Value::Blob(_) => Type::BYTEA,
    }
}

/// Sends all statements in order before waiting for any answer. Returns how many rows each statement changed.
async fn execute(transaction: &Transaction<'_>, statements: Vec<Statement>) -> Result<Vec<u64>> {
    let (mut prepared, mut calls) = (HashMap::new(), Vec::new());
    for (sql, values) in statements {
        let mut statement = match prepared.get(sql) {
            Some(statement) => tokio_postgres::Statement::clone(statement),
            None => transaction.prepare(&translate(sql)).await?,
        };
        prepared.insert(sql, statement.clone());
        let (width, values) = (statement.params().len(), values.into_iter().map(Bound::One));
        let parameters: Vec<Bound> = if values.len() > width && width > 0 {
            let mut columns: Vec<Vec<Bound>> = (0..width).map(|_| Vec::with_capacity(values.len() / width)).collect();
            values.zip((0..width).cycle()).for_each(|(value, column)| columns[column].push(value));
            statement = transaction.prepare(&for_arrays(&translate(sql), statement.params())?).await?;
            columns.into_iter().map(Bound::Many).collect()
        } else {
            values.collect()
        };
        calls.push(async move { transaction.execute_raw(&statement, parameters).await });
    }
    Ok(try_join_all(calls).await?)
}

/// Turns an `INSERT` of one row into one that takes an array for each column. A statement for each row would cost
/// several times as much as the row itself.
fn for_arrays(sql: &str, types: &[Type]) -> Result<String> {
    let parts = sql.split_once("VALUES (").and_then(|(head, rest)| Some((head, rest.split_once(')')?.1)));
    let (head, tail) = parts.context("only an INSERT can take many rows")?;
    let arrays: Vec<String> = (1..).zip(types).map(|(number, kind)| format!("${number}::{}[]", kind.name())).collect();
    Ok(format!("{head}SELECT * FROM unnest({}){tail}", arrays.join(", ")))
}

/// The statements give SQLite hints: a cross join fixes the join order, and some statements name an index. The
/// translation removes these hints, because PostgreSQL makes both choices itself.
fn translate(sql: &str) -> String {
    let sql = sql.replace('?', "$").replace("CROSS JOIN", "JOIN").replace(" WITHOUT ROWID", "");
    // A list is passed as JSON text, and is always the first parameter.
    let sql = sql.replace("json_each($1)", "json_array_elements($1::text::json)");
    let mut parts = sql.split(" INDEXED BY ");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |sql, part| sql + part.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_'))
}

fn may_pass(error: &PoolError) -> bool {
    let PoolError::Backend(error) = error else { return true };
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    error.code() == Some(&SqlState::CANNOT_CONNECT_NOW)
        || error.is_closed()
        || cause.is_some_and(|cause| cause.kind() != std::io::ErrorKind::InvalidData)
}

pub fn plain(error: PoolError) -> anyhow::Error {
    match error {
        PoolError::Backend(error) if error.to_string().contains("TLS") => anyhow::Error::from(error)
            .context("name the authority of its certificate with --ca-file, or with sslrootcert=FILE in the URL"),
        PoolError::Backend(error) => error.into(),
        other => other.into(),
    }
}

fn json(row: &Row) -> Result<serde_json::Value> {
    let fields = row.columns().iter().enumerate().map(|(index, column)| {
        let value: serde_json::Value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
            Type::INT4 => row.try_get::<_, Option<i32>>(index)?.into(),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index)?.map(|bytes| Blob(bytes.into()).to_string()).into(),
            _ => row.try_get::<_, Option<String>>(index)?.into(),
        };
        Ok((column.name(), value))
    });
    fields.collect()
}

#[derive(Debug)]
pub enum Bound {
    One(Value),
    Many(Vec<Bound>),
}

impl ToSql for Bound {
    fn to_sql(&self, kind: &Type, to: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::One(Value::Null) => Ok(IsNull::Yes),
            Self::One(Value::Integer(number)) => number.to_sql_checked(kind, to),
            Self::One(Value::Real(number)) => number.to_sql_checked(kind, to),
            Self::One(Value::Text(text)) => text.to_sql_checked(kind, to),
            Self::One(Value::Blob(bytes)) => bytes.to_sql_checked(kind, to),
            Self::Many(values) => values.to_sql_checked(kind, to),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
