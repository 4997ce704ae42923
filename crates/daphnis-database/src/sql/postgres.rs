//! PostgreSQL keeps history for any number of servers, which share it.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use daphnis_model::Blob;
use deadpool_postgres::{Manager, Pool, PoolError, Runtime, Transaction};
use futures_util::future::try_join_all;
use rustls_platform_verifier::ConfigVerifierExt;
use serde::de::DeserializeOwned;
use tokio_postgres::{
    Config, NoTls, Row,
    config::SslMode,
    error::SqlState,
    types::{IsNull, ToSql, Type, private::BytesMut, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::sql::{
    migrations::{MIGRATIONS_TABLE, VERSION, upgrade},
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
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Postgres(Pool);

impl Postgres {
    /// Opens the database, and waits if it cannot be reached yet.
    pub async fn open(url: &str) -> Result<Self> {
        // The parser's error is discarded, because its message could quote the password.
        let mut config: Config = url.trim_start_matches('\u{feff}').trim().parse().map_err(|_| {
            anyhow!("--database is not valid; write it like postgres://USER:PASSWORD@HOST/NAME?sslmode=require")
        })?;
        config.application_name("daphnis").connect_timeout(CONNECT_TIMEOUT);
        config.keepalives_idle(2 * CONNECT_TIMEOUT).tcp_user_timeout(6 * CONNECT_TIMEOUT);
        let manager = match config.get_ssl_mode() {
            SslMode::Disable => Manager::new(config, NoTls),
            _ => Manager::new(config, MakeRustlsConnect::new(rustls::ClientConfig::with_platform_verifier()?)),
        };
        let pool = Pool::builder(manager).runtime(Runtime::Tokio1).max_size(CONNECTIONS);
        let pool = pool.create_timeout(Some(CONNECT_TIMEOUT)).wait_timeout(Some(2 * CONNECT_TIMEOUT)).build()?;
        let mut is_reported = false;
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
        let migrate = async {
            let transaction = client.transaction().await?;
            transaction.batch_execute(&format!("{TAKE_TURN}; {MIGRATIONS_TABLE}")).await?;
            let steps = upgrade(transaction.query_one(VERSION, &[]).await?.try_get(0)?)?;
            // Ids sort by their bytes, whatever the database's locale.
            let steps = steps.replace(" TEXT", " TEXT COLLATE \"C\"").replace(" BLOB", " BYTEA");
            transaction.batch_execute(&translate(&steps)).await?;
            anyhow::Ok(transaction.commit().await?)
        };
        migrate.await.context("cannot use the database")?;
        Ok(Self(pool))
    }

    pub async fn write(&self, guard: Option<Statement>, statements: Vec<Statement>) -> Result<bool> {
        let mut client = self.0.get().await.map_err(plain)?;
        let transaction = client.transaction().await?;
        transaction.batch_execute(TAKE_TURN).await?;
        if let Some(guard) = guard
            && execute(&transaction, vec![guard]).await? == [0]
        {
            return Ok(false);
        }
        execute(&transaction, statements).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn query<T: DeserializeOwned>(&self, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
        let client = self.0.get().await.map_err(plain)?;
        let statement = client.prepare_cached(&translate(sql)).await?;
        let values: Vec<Bound> = values.into_iter().map(Bound::One).collect();
        let rows = client.query(&statement, &values.iter().map(|value| value as _).collect::<Vec<_>>()).await?;
        rows.iter().map(|row| Ok(serde_json::from_value(json(row)?)?)).collect()
    }
}

/// Sends all statements in order before waiting for any answer. Returns how many rows each statement changed.
async fn execute(transaction: &Transaction<'_>, statements: Vec<Statement>) -> Result<Vec<u64>> {
    let (mut prepared, mut calls) = (HashMap::new(), Vec::new());
    for (sql, values) in statements {
        let mut statement = match prepared.get(sql) {
            Some(statement) => tokio_postgres::Statement::clone(statement),
            None => transaction.prepare_cached(&translate(sql)).await?,
        };
        prepared.insert(sql, statement.clone());
        let (width, values) = (statement.params().len(), values.into_iter().map(Bound::One));
        let parameters: Vec<Bound> = if values.len() > width && width > 0 {
            let mut columns: Vec<Vec<Bound>> = (0..width).map(|_| Vec::with_capacity(values.len() / width)).collect();
            values.zip((0..width).cycle()).for_each(|(value, column)| columns[column].push(value));
            statement = transaction.prepare_cached(&for_arrays(&translate(sql), statement.params())?).await?;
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

fn plain(error: PoolError) -> anyhow::Error {
    match error {
        PoolError::Backend(error) if error.to_string().contains("TLS") => anyhow::Error::from(error)
            .context("name the authority of its certificate in SSL_CERT_FILE, or add ?sslmode=disable to the URL"),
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
enum Bound {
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
