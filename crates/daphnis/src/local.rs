//! Data folders on this machine, and how clients find a `daphnis up` that is running on it.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const PRIVATE_POINTER: &str = "address.json";

/// Left by a running `up`, which holds a lock on it.
#[derive(Serialize, Deserialize)]
pub struct Pointer {
    pub url: String,
    pub token_file: PathBuf,
}

pub fn home() -> Result<PathBuf> {
    Ok(dirs::data_local_dir().context("this user has no home folder; give --data-dir")?.join("daphnis"))
}

fn create_private(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}; choose another folder with --data-dir", folder.display()))
}

/// The folder given, or else the default for `role`, created if need be.
pub fn data_dir(given: Option<&Path>, role: &str) -> Result<PathBuf> {
    let folder =
        std::path::absolute(given.map_or_else(|| home().map(|home| home.join(role)), |given| Ok(given.into()))?)?;
    create_private(&folder).map(|()| folder)
}

/// Holds the folder for as long as the file is kept.
pub fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join("lock")).with_context(|| format!("cannot write to {}", folder.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another Daphnis is using {}; stop it, or choose another folder with --data-dir", folder.display())
        }
        result => Ok(result.map(|()| file)?),
    }
}

impl Pointer {
    /// Only a process that knows the data folder finds this one.
    pub fn write_private(&self, data_dir: &Path) -> Result<()> {
        Ok(std::fs::write(data_dir.join(PRIVATE_POINTER), daphnis_model::encode(self))?)
    }

    pub fn read_private(data_dir: &Path) -> Option<Self> {
        daphnis_model::decode(&std::fs::read(data_dir.join(PRIVATE_POINTER)).ok()?).ok()
    }

    /// Stands for as long as the file is kept.
    pub fn publish(&self) -> Result<NamedTempFile> {
        let folder = home()?.join("running");
        create_private(&folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.as_file().lock()?;
        file.write_all(&daphnis_model::encode(self))?;
        Ok(file)
    }

    pub fn running() -> Vec<Self> {
        let entries = home().ok().and_then(|home| std::fs::read_dir(home.join("running")).ok());
        let read = |path: PathBuf| {
            let pointer = daphnis_model::decode(&std::fs::read(&path).ok()?).ok()?;
            // Whoever has the port of a dead `up` now must not be sent its token.
            if File::open(&path).ok()?.try_lock_shared().is_ok() {
                _ = std::fs::remove_file(path);
                return None;
            }
            Some(pointer)
        };
        entries.into_iter().flatten().flatten().filter_map(|entry| read(entry.path())).collect()
    }
}
