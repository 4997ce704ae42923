//! The two named pipes between an executor and a worker. Paths, unlike descriptors, pass through any launcher.

use std::{os::unix::fs::chown, path::Path};

use anyhow::{Context, Result, bail};
use nix::{sys::stat::Mode, unistd::mkfifo};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
};

use super::wire::{FromWorker, LINE_BYTES};
use crate::{attempt::private_folder, process::Spawn};

pub struct Inbox {
    pipe: BufReader<pipe::Receiver>,
    line: Vec<u8>,
    _folder: TempDir,
}

/// Adds the pipes' paths to the worker's environment.
pub fn open(scratch: &Path, spawn: &mut Spawn) -> Result<(pipe::Sender, Inbox)> {
    let folder = if spawn.account.is_some() { private_folder()? } else { tempfile::tempdir_in(scratch)? };
    let [to_worker, from_worker] = ["in", "out"].map(|name| folder.path().join(name));
    for (variable, path) in [("DAPHNIS_WORKER_IN", &to_worker), ("DAPHNIS_WORKER_OUT", &from_worker)] {
        mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        spawn.env.push((variable.into(), path.to_string_lossy().into()));
    }
    // Open at both ends, neither side's open blocks, and a worker's end is learnt from its keeper alone.
    let mut options = pipe::OpenOptions::new();
    let (sender, receiver) = (options.read_write(true).open_sender(&to_worker)?, options.open_receiver(&from_worker)?);
    if let Some(account) = &spawn.account {
        for path in [&to_worker, &from_worker, folder.path()] {
            chown(path, Some(account.uid), Some(account.gid))?;
        }
    }
    Ok((sender, Inbox { pipe: BufReader::new(receiver), line: Vec::new(), _folder: folder }))
}

impl Inbox {
    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<FromWorker> {
        let room = LINE_BYTES + 1 - self.line.len() as u64;
        (&mut self.pipe).take(room).read_until(b'\n', &mut self.line).await?;
        if !self.line.ends_with(b"\n") {
            bail!("it flooded its channel, with a line over the limit of 1 MiB");
        }
        let message =
            daphnis_model::decode(&self.line).context("it wrote something to its channel that is not a message");
        self.line.clear();
        self.line.shrink_to(4096);
        message
    }

    /// Whether the worker wrote more before it died.
    pub fn has_more(&self) -> bool {
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
        let pipe = std::os::fd::AsFd::as_fd(self.pipe.get_ref());
        !self.pipe.buffer().is_empty() || poll(&mut [PollFd::new(pipe, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}
