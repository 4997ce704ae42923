//! An executor's own part of the data folder.

use std::{
    fs::{DirBuilder, File, TryLockError},
    hash::Hasher,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::Options;

pub struct Folder {
    /// Logs that no server has taken yet.
    pub spool: PathBuf,
    /// Events that the journal had no room for.
    pub backlog: PathBuf,
    /// Files of running attempts.
    pub scratch: PathBuf,
    _lock: File,
}

impl Folder {
    pub async fn claim(options: &Options) -> Result<Self> {
        // A name can be too long for a file.
        let mut hash = fnv::FnvHasher::default();
        hash.write(format!("{}/{}", options.namespace, options.name).as_bytes());
        let name = format!("{:.32}-{:016x}", options.name, hash.finish());
        let root = std::path::absolute(options.data_dir.join("executors").join(name))?;
        let unusable = || format!("cannot use {}; choose another folder with --data-dir", root.display());
        let make = |path: &PathBuf| DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable);

        let (spool, backlog, scratch) = (root.join("spool"), root.join("backlog"), root.join("scratch"));
        make(&spool)?;
        make(&backlog)?;
        let lock = File::create(root.join("lock")).with_context(unusable)?;
        for tries in 0_u64.. {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
                Err(TryLockError::WouldBlock) if tries == 0 => tracing::warn!(
                    "an executor named `{}` is already running on this host; waiting for it to leave. \
                     To run both, give this one another --name",
                    options.name
                ),
                Err(TryLockError::WouldBlock) => {}
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        make(&scratch)?;
        std::fs::remove_dir_all(&scratch).with_context(unusable)?;
        make(&scratch)?;
        Ok(Self { spool, backlog, scratch, _lock: lock })
    }
}
