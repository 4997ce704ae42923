//! Brings a database to the format of this release. A released migration is never changed.

use anyhow::{Result, ensure};

/// The migration at index N takes the database from version N to version N + 1.
const MIGRATIONS: &[&str] = &[include_str!("1.sql"), include_str!("2.sql"), include_str!("3.sql")];
pub const MIGRATIONS_TABLE: &str = "CREATE TABLE migrations (version BIGINT PRIMARY KEY)";
pub const IS_TAKEN: &str = "it has tables of another application; give Daphnis a database or a schema of its own";
pub const VERSION: &str = "SELECT count(*) FROM migrations";

/// Returns the SQL that brings a database at `version` up to date.
pub fn upgrade(version: i64) -> Result<String> {
    let known = MIGRATIONS.len();
    ensure!(
        version <= known as i64,
        "it has format {version}, and this version of Daphnis reads up to {known}; upgrade Daphnis"
    );
    let steps = (1..).zip(MIGRATIONS).skip(version as usize);
    Ok(steps.map(|(number, sql)| format!("{sql}\nINSERT INTO migrations VALUES ({number});\n")).collect())
}
