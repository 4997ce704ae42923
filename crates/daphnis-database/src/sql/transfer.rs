//! Copies a whole SQLite database into an empty PostgreSQL, in one transaction.

use std::{collections::BTreeMap, path::Path, pin::pin};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use tokio_postgres::{Transaction, binary_copy::BinaryCopyInWriter, types::Type};

use crate::sql::{
    postgres::{Bound, begin, migrate, plain},
    postgres_url::PostgresUrl,
    sqlite::Sqlite,
};

const TABLES: &str =
    "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name <> 'migrations'";

/// Returns the number of rows of each table. No server may be using either database. `file` is brought to the format
/// of this release, and otherwise stays as it is.
pub async fn copy_to_postgres(file: &Path, url: PostgresUrl<'_>) -> Result<BTreeMap<String, u64>> {
    let mut client = url.pool(1)?.get().await.map_err(plain).context("cannot reach the database")?;
    let target = begin(&mut client).await?;
    migrate(&target).await.context("cannot use the database")?;
    let is_unused: bool = target.query_typed_one("SELECT count(*) = 0 FROM identity", &[]).await?.try_get(0)?;
    ensure!(is_unused, "that PostgreSQL database has a history already; give an empty one, which no server has used");
    // Reading and upgrading a large file takes longer than a server may be idle in a transaction.
    target.batch_execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0").await?;

    drop(Sqlite::open(file).with_context(|| format!("cannot open {}", file.display()))?);
    let source = Connection::open(file)?;
    let tables: Vec<String> = source.prepare(TABLES)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut copied = BTreeMap::new();
    for table in tables {
        let rows =
            copy_table(&source, &target, &table).await.with_context(|| format!("cannot copy the table {table}"))?;
        copied.insert(table, rows);
    }
    // Without statistics, the first queries would scan whole tables.
    target.batch_execute(&format!("ANALYZE {}", Vec::from_iter(copied.keys().cloned()).join(", "))).await?;
    target.commit().await?;
    Ok(copied)
}

async fn copy_table(source: &Connection, target: &Transaction<'_>, table: &str) -> Result<u64> {
    let (names, types): (Vec<String>, Vec<Type>) = {
        let all = target.prepare(&format!("SELECT * FROM {table}")).await?;
        all.columns().iter().map(|column| (column.name().into(), column.type_().clone())).unzip()
    };
    let names = names.join(", ");
    // A new database starts with a row in some tables.
    target.batch_execute(&format!("DELETE FROM {table}")).await?;
    let sink = target.copy_in(&format!("COPY {table} ({names}) FROM STDIN BINARY")).await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
    let mut statement = source.prepare(&format!("SELECT {names} FROM {table}"))?;
    let (mut rows, mut read) = (statement.query([])?, 0);
    while let Some(row) = rows.next()? {
        let values: Vec<Bound> =
            (0..types.len()).map(|index| row.get(index).map(Bound::One)).collect::<Result<_, _>>()?;
        writer.as_mut().write_raw(values).await?;
        read += 1;
    }
    let written = writer.finish().await?;
    ensure!(written == read, "PostgreSQL took {written} of {read} rows");
    Ok(written)
}
