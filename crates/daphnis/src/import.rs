//! `daphnis import`.

use anyhow::{Result, bail};

use crate::cli::Global;

#[derive(clap::Args)]
pub struct Import {}

pub async fn run(_global: &Global, _arguments: Import) -> Result<()> {
    bail!("there is no format to import")
}
