//! Gathers the keys that a listing gives: the standard output of a command, or the messages of a handler.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use daphnis_model::{
    cause::Reason,
    keys::{self, NewList},
    limits::LIST_BYTES,
    name::Uid,
};
use daphnis_process::{Output, Spawn};
use nix::{sys::stat::Mode, unistd::mkfifo};
use parking_lot::Mutex;
use tokio::net::unix::pipe;

use crate::{
    log::Log,
    scratch::{Scratch, ScratchFolder},
};

const READ_BYTES: usize = 64 << 10;

/// The lines of the list so far. It takes a little more than the limit, so that the limit is seen to be passed.
#[derive(Clone, Default)]
pub struct Keys(Arc<Mutex<Vec<u8>>>);

impl Keys {
    fn add(&self, bytes: &[u8]) {
        let mut all = self.0.lock();
        let room = (LIST_BYTES + 1).saturating_sub(all.len());
        all.extend(&bytes[..bytes.len().min(room)]);
    }

    /// A line break within a key would make two keys of it, so it becomes a NUL, which fails the listing.
    pub fn add_key(&self, key: &str) {
        self.add((key.replace(['\r', '\n'], "\0") + "\n").as_bytes());
    }

    pub fn add_lines(&self, text: &str) {
        self.add(text.as_bytes());
    }

    pub fn is_too_large(&self) -> bool {
        self.0.lock().len() > LIST_BYTES
    }

    /// This runs on a blocking thread, because a list may have millions of lines.
    pub async fn into_list(self, unfinished: Arc<BTreeSet<Uid>>) -> Result<NewList, Reason> {
        let make = move || NewList::of_keys(&keys::lines(&self.0.lock())?, &unfinished, 0);
        tokio::task::spawn_blocking(make).await.map_err(|error| error.to_string())?
    }
}

/// The standard output of a command that lists keys. Its standard error goes only to the log.
pub struct Stdout {
    pipe: pipe::Receiver,
    _folder: ScratchFolder,
}

impl Stdout {
    pub fn attach(scratch: &Scratch, spawn: &mut Spawn) -> Result<Self> {
        let folder = scratch.new_folder(spawn.account.as_ref())?;
        let path = folder.path().join("keys");
        mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Both ends are open here, so the pipe never reports an end. Only the keeper knows when the tree is gone.
        let pipe = pipe::OpenOptions::new().read_write(true).open_receiver(&path)?;
        folder.hand_over(&[&path])?;
        spawn.stdout = Some(path.to_string_lossy().into());
        Ok(Self { pipe, _folder: folder })
    }

    /// Copies the output to `keys` and to the log, and returns only if the list is too large.
    pub async fn copy(&self, keys: &Keys, log: &Log) {
        while !keys.is_too_large() {
            _ = self.pipe.readable().await;
            let mut bytes = Vec::with_capacity(READ_BYTES);
            if self.pipe.try_read_buf(&mut bytes).is_ok() {
                keys.add(&bytes);
                log.write(&bytes).await;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Copies what is left once the tree is gone. It asks the kernel directly, because the runtime may not have noticed
    /// the last writes yet.
    pub async fn copy_rest(&self, keys: &Keys, log: &Log) {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(count @ 1..) = nix::unistd::read(&self.pipe, &mut buffer) {
            keys.add(&buffer[..count]);
            log.write(&buffer[..count]).await;
        }
    }
}
