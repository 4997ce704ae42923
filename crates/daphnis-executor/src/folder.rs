//! An executor's own part of the data folder.

use std::{
    fs::{File, TryLockError},
    hash::Hasher,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{
    Options,
    scratch::{check_room, create_private, remove_whole},
};

const LOCK_POLL: Duration = Duration::from_millis(200);

pub struct Folder {
    root: PathBuf,
    lock: File,
}

impl Folder {
    pub async fn claim(options: &Options) -> Result<Self> {
        // The name is shortened and given a hash, because a full name can be too long for a file name.
        let mut hash = fnv::FnvHasher::default();
        hash.write(format!("{}/{}", options.namespace, options.name).as_bytes());
        let name = format!("{:.32}-{:016x}", options.name, hash.finish());
        let root = std::path::absolute(options.data_dir.join("executors").join(name))?;
        let unusable = || format!("cannot use {}; choose another folder with --data-dir", root.display());
        // Paths in this folder are given to jobs, and to keepers, as text.
        ensure!(root.to_str().is_some(), "{}, one whose path is valid UTF-8", unusable());

        let mut is_reported = false;
        let lock = loop {
            if let Some(lock) = try_lock(&root).with_context(unusable)? {
                break lock;
            } else if !std::mem::replace(&mut is_reported, true) {
                tracing::warn!(
                    "an executor named `{}` is already running on this host; waiting for it to leave. \
                     To run both, give this one another --name",
                    options.name
                );
            }
            tokio::time::sleep(LOCK_POLL).await;
        };
        let folder = Self { root: root.clone(), lock };
        folder.create_parts().with_context(unusable)?;
        Ok(folder)
    }

    /// This folder holds logs that no server has taken yet.
    pub fn spool(&self) -> PathBuf {
        self.root.join("spool")
    }

    /// This folder holds events that the journal had no room for.
    pub fn backlog(&self) -> PathBuf {
        self.root.join("backlog")
    }

    /// This folder holds the scratch folders of running attempts.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    /// This folder holds the files that are needed to clean up after an executor process dies.
    pub fn recovery(&self) -> PathBuf {
        self.root.join("recovery")
    }

    /// This file says how far the store had come.
    pub fn progress(&self) -> PathBuf {
        self.root.join("progress")
    }

    /// Removes what the attempts of an earlier process left. Call it before this process starts any attempt.
    pub fn clear_scratch(&self) {
        let left: Vec<PathBuf> =
            self.scratch().read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        tokio::task::spawn_blocking(move || left.iter().for_each(|path| remove_whole(path)));
    }

    fn create_parts(&self) -> io::Result<()> {
        [self.spool(), self.backlog(), self.scratch(), self.recovery()].iter().try_for_each(|part| create_private(part))
    }

    /// Recreates whatever somebody has deleted, and then tests whether an attempt could use the folder.
    pub fn repair(&mut self) -> Result<()> {
        let unusable = format!("cannot use {}", self.root.display());
        if self.lock.metadata().is_ok_and(|lock| lock.nlink() == 0) {
            let Some(lock) = try_lock(&self.root).context(unusable.clone())? else {
                bail!("{unusable}: another executor has taken it");
            };
            tracing::warn!("{} was deleted, and has been made again", self.root.display());
            self.lock = lock;
        }
        let try_out = || {
            self.create_parts()?;
            check_room(&self.scratch())?;
            // The test writes real data, because only a real write shows that a quota is used up.
            io::Write::write_all(&mut tempfile::tempfile_in(self.scratch())?, &[0; 4096])
        };
        try_out().context(unusable)
    }
}

/// Returns `None` if another process holds the lock.
fn try_lock(root: &Path) -> io::Result<Option<File>> {
    create_private(root)?;
    let lock = File::create(root.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
