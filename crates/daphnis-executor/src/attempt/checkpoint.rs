//! An attempt's scratch folder, and in it the file behind `DAPHNIS_CHECKPOINT`.

use std::{
    fs::OpenOptions,
    io::Read,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use daphnis_engine::executor::Launch;
use daphnis_model::{Blob, limits::CHECKPOINT_BYTES};
use daphnis_process::Account;
use nix::libc::{EIO, EMFILE, ENFILE, ENOMEM, O_NOFOLLOW, O_NONBLOCK};

use crate::scratch::{Scratch, ScratchFolder};

/// The file is hidden, so that a job which empties its scratch folder with `rm *` keeps its checkpoint.
const FILE: &str = ".checkpoint";

pub struct Checkpoint {
    folder: ScratchFolder,
    seen: bytes::Bytes,
}

impl Checkpoint {
    pub fn create(scratch: &Scratch, launch: &Launch, account: Option<&Account>) -> Result<Self> {
        let seen = launch.checkpoint.clone().unwrap_or_default().0;
        if account.is_none()
            && seen.is_empty()
            && let Some(folder) = scratch.reuse().filter(|folder| is_empty_file(&folder.path().join(FILE)))
        {
            return Ok(Self { folder, seen });
        }
        let folder = scratch.new_folder(account).context("cannot create the scratch folder")?;
        let checkpoint = Self { folder, seen };
        let written = std::fs::write(checkpoint.path(), &checkpoint.seen);
        written
            .and_then(|()| checkpoint.folder.hand_over(&[&checkpoint.path()]))
            .context("cannot create the checkpoint file")?;
        Ok(checkpoint)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join(FILE)
    }

    /// Returns the contents of the checkpoint file if they have changed.
    pub fn take_change(&mut self, may_be_empty: bool) -> Result<Option<Blob>, &'static str> {
        let mut data = Vec::new();
        // The job may have replaced the file with anything. Such a replacement counts as an empty file.
        let file = OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(self.path());
        let error = file.and_then(|file| file.take(CHECKPOINT_BYTES as u64 + 1).read_to_end(&mut data)).err();
        // A fault of the host, such as a data folder that somebody has deleted, must not erase the stored checkpoint.
        let is_fault_of_host = error.is_some_and(|error| {
            matches!(error.raw_os_error(), Some(EIO | EMFILE | ENFILE | ENOMEM)) || !self.folder().exists()
        });
        if is_fault_of_host || data == self.seen || (data.is_empty() && !may_be_empty) {
            return Ok(None);
        }
        self.seen = data.into();
        if self.seen.len() > CHECKPOINT_BYTES {
            Err("the checkpoint is over the limit of 4 KiB, and was not stored")
        } else {
            Ok(Some(Blob(self.seen.clone())))
        }
    }

    /// Removes the scratch folder, unless the job left it unused, so that another attempt can have it.
    pub fn finish(self, scratch: &Scratch) {
        if is_empty_file(&self.path()) && self.folder.holds_only(1) {
            scratch.keep(self.folder);
        }
    }
}

fn is_empty_file(path: &Path) -> bool {
    let is_usable = |file: std::fs::Metadata| file.is_file() && file.nlink() == 1 && file.mode() & 0o600 == 0o600;
    path.symlink_metadata().is_ok_and(|file| file.len() == 0 && is_usable(file))
}
