//! The file behind the embedded store. While it cannot be written, as on a full disk, changes are refused.

use std::{
    collections::BTreeSet,
    fs::OpenOptions,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use daphnis_model::{encode, level::Format, txn::Version};
use redb::{Database, ReadableTable, TableDefinition};

use super::tree::{Node, Tree};

const NODES: TableDefinition<&str, (Version, &[u8])> = TableDefinition::new("nodes");
/// Tries to reopen the file are this far apart, because opening it after a failure repairs it, which reads all of it.
const REOPEN_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct File {
    path: PathBuf,
    /// After a failure the database takes no more writes, and has to be opened again.
    database: Option<Database>,
    failure: Option<(Instant, String)>,
    /// The last write of these paths failed, so the file may hold the old or the new value. The next write corrects
    /// them.
    doubtful: BTreeSet<String>,
}

impl File {
    pub fn open(path: &Path) -> Result<(Self, Tree), redb::Error> {
        // Only the owner may read the file, because job definitions may hold secrets.
        OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let (database, mut tree) = (open_database(path)?, Tree::default());
        let transaction = database.begin_write()?;
        {
            let mut table = transaction.open_table(NODES)?;
            if table.get("")?.is_none() {
                table.insert("", (0, &encode(&Format::default())[..]))?;
            }
            for row in table.iter()? {
                let (path, value) = row?;
                let (version, data) = value.value();
                tree.put(path.value(), Some(Node { data: data.to_vec(), version, owner: None }));
            }
        }
        transaction.commit()?;
        Ok((Self { path: path.into(), database: Some(database), failure: None, doubtful: BTreeSet::new() }, tree))
    }

    /// Makes the file agree with the tree at these paths. The error is a message for users.
    pub fn save(&mut self, tree: &Tree, mut paths: BTreeSet<String>) -> Result<(), String> {
        if paths.is_empty() {
            return Ok(());
        } else if let Some((_, problem)) = self.failure.as_ref().filter(|(at, _)| at.elapsed() < REOPEN_PAUSE) {
            return Err(problem.clone());
        }
        self.doubtful.append(&mut paths);
        if let Err(error) = self.write_doubtful(tree) {
            let problem = format!("cannot write {}: {error}; make room on its disk", self.path.display());
            if self.failure.replace((Instant::now(), problem.clone())).is_none() {
                tracing::error!("{problem}. Running attempts go on, and nothing starts until then");
            }
            return Err(problem);
        }
        self.doubtful.clear();
        if self.failure.take().is_some() {
            tracing::info!("{} can be written again", self.path.display());
        }
        Ok(())
    }

    fn write_doubtful(&mut self, tree: &Tree) -> Result<(), redb::Error> {
        let database = self.database.take().map_or_else(|| open_database(&self.path), Ok)?;
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(NODES)?;
        for path in self.doubtful.iter().map(String::as_str) {
            match tree.get(path).filter(|node| node.owner.is_none()) {
                Some(node) => table.insert(path, (node.version, &node.data[..]))?,
                None => table.remove(path)?,
            };
        }
        drop(table);
        transaction.commit()?;
        self.database = Some(database);
        Ok(())
    }
}

fn open_database(path: &Path) -> Result<Database, redb::Error> {
    Ok(Database::builder().set_cache_size(1 << 20).create(path)?)
}
