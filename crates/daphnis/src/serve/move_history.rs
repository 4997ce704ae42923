//! `daphnis move-history`.

use anyhow::{Context, Result, ensure};
use daphnis_model::count;
use daphnis_service::{Authorities, HISTORY_FILE, PostgresUrl, copy_to_postgres};

use crate::{
    cli::{Global, MoveHistory, Usage},
    local, output,
};

pub async fn move_history(global: &Global, MoveHistory { database, data_dir }: MoveHistory) -> Result<()> {
    let url = database.url()?.ok_or(Usage("say where to, with --database or --database-file".into()))?;
    let (folder, authorities) =
        (local::data_dir(data_dir.as_deref(), "server")?, Authorities::read(global.ca_file.as_deref())?);
    let (_lock, file) = (local::lock(&folder)?, folder.join(HISTORY_FILE));
    ensure!(file.try_exists()?, "there is no {}; give the server's --data-dir", file.display());
    let copied = copy_to_postgres(&file, PostgresUrl { url: &url, authorities: &authorities.0 }).await;
    let copied = copied.context("nothing was moved")?;
    output::advise(format!("Now start the server with the same --database. {} is no longer needed.", file.display()));
    if global.json {
        return output::json(&copied);
    }
    let runs = copied.get("runs").copied().unwrap_or(0);
    output::print(format!("Copied {}, in {}.", count(runs, "run"), count(copied.values().sum::<u64>(), "row")))
}
