//! The file behind `DAPHNIS_CHECKPOINT`.

use std::{
    fs::OpenOptions,
    io::Read,
    os::unix::fs::{OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use daphnis_engine::node::Launch;
use daphnis_model::{Blob, limits::CHECKPOINT_BYTES};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use tempfile::TempDir;

use crate::process::Account;

/// Files that are still empty. Most jobs never use theirs, and creating one costs a tenth of starting a process.
static UNUSED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unused() -> MutexGuard<'static, Vec<PathBuf>> {
    UNUSED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Checkpoint {
    path: PathBuf,
    seen: Vec<u8>,
    /// It started with a checkpoint in it.
    was_given: bool,
    /// Another account cannot reach the executor's folder, so it gets one of its own.
    folder: Option<TempDir>,
}

/// A temporary folder that only its owner can enter.
pub fn private_folder() -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("daphnis-").permissions(PermissionsExt::from_mode(0o700)).tempdir()
}

impl Checkpoint {
    pub fn create(scratch: &Path, launch: &Launch, account: Option<&Account>) -> Result<Self> {
        let seen = launch.checkpoint.clone().unwrap_or_default().0;
        if account.is_none()
            && seen.is_empty()
            && let Some(path) = unused().pop().filter(|path| is_empty_file(path))
        {
            return Ok(Self { path, seen, was_given: false, folder: None });
        }
        let create = || {
            let folder = account.map(|_| private_folder()).transpose()?;
            let path = folder.as_ref().map_or(scratch, TempDir::path).join(launch.id.to_string());
            std::fs::write(&path, &seen)?;
            if let Some((account, folder)) = account.zip(folder.as_ref()) {
                for path in [&path, folder.path()] {
                    chown(path, Some(account.uid), Some(account.gid))?;
                }
            }
            std::io::Result::Ok((path, folder))
        };
        let (path, folder) = create().context("cannot create the checkpoint file")?;
        Ok(Self { path, was_given: !seen.is_empty(), seen, folder })
    }

    pub fn path(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }

    /// What the file holds, if that is new.
    pub fn take_change(&mut self, may_be_empty: bool) -> Result<Option<Blob>, &'static str> {
        let mut data = Vec::new();
        // The job may have put anything in its place. What is missing or unreadable counts as empty.
        let file = OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(&self.path);
        _ = file.and_then(|file| file.take(CHECKPOINT_BYTES as u64 + 1).read_to_end(&mut data));
        if data == self.seen || (data.is_empty() && !may_be_empty) {
            return Ok(None);
        }
        self.seen.clone_from(&data);
        if data.len() > CHECKPOINT_BYTES {
            Err("the checkpoint is over the limit of 4 KiB, and was not stored")
        } else {
            Ok(Some(Blob(data)))
        }
    }
}

fn is_empty_file(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|file| file.is_file() && file.len() == 0 && file.permissions().mode() & 0o600 == 0o600)
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        if self.folder.is_none() && !self.was_given && is_empty_file(&self.path) {
            return unused().push(std::mem::take(&mut self.path));
        }
        // What stays behind goes when the executor next starts.
        _ = std::fs::remove_file(&self.path);
    }
}
