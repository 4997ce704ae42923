//! An executor and a worker talk over two named pipes, because paths, unlike descriptors, pass through any launcher.

use anyhow::{Context, Result, bail};
use daphnis_process::Spawn;
use nix::{sys::stat::Mode, unistd::mkfifo};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
};

use crate::{
    scratch,
    scratch::{Scratch, ScratchFolder},
    worker::wire::{FromWorker, LINE_BYTES},
};

const TURN_BYTES: usize = 16 << 10;

pub struct Inbox {
    pipe: BufReader<pipe::Receiver>,
    line: Vec<u8>,
    /// This many bytes have been read since other tasks last had their turn.
    read_in_turn: usize,
    _folder: ScratchFolder,
}

/// Adds the paths of the pipes, and of the scratch folder that they are in, to the worker's environment.
pub fn open(scratch: &Scratch, spawn: &mut Spawn) -> Result<(pipe::Sender, Inbox)> {
    let folder = scratch.new_folder(spawn.account.as_ref())?;
    spawn.env.push((scratch::VARIABLE.into(), folder.path().to_string_lossy().into()));
    let [to_worker, from_worker] = [".in", ".out"].map(|name| folder.path().join(name));
    for (variable, path) in [("DAPHNIS_WORKER_IN", &to_worker), ("DAPHNIS_WORKER_OUT", &from_worker)] {
        mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        spawn.env.push((variable.into(), path.to_string_lossy().into()));
    }
    // The executor opens both ends of each pipe, so that neither side blocks in `open`. As a result, only the keeper
    // can report that the worker has ended.
    let mut options = pipe::OpenOptions::new();
    let (sender, receiver) = (options.read_write(true).open_sender(&to_worker)?, options.open_receiver(&from_worker)?);
    folder.hand_over(&[&to_worker, &from_worker])?;
    Ok((sender, Inbox { pipe: BufReader::new(receiver), line: Vec::new(), read_in_turn: 0, _folder: folder }))
}

impl Inbox {
    /// Returns the next message. No data is lost if the future is cancelled.
    pub async fn next(&mut self) -> Result<FromWorker> {
        let room = LINE_BYTES + 1 - self.line.len() as u64;
        (&mut self.pipe).take(room).read_until(b'\n', &mut self.line).await?;
        if !self.line.ends_with(b"\n") {
            bail!("it flooded its channel, with a line over the limit of 1 MiB");
        }
        let message =
            daphnis_model::decode(&self.line).context("it wrote something to its channel that is not a message");
        self.read_in_turn += self.line.len();
        self.line.clear();
        self.line.shrink_to(4096);
        message
    }

    /// Lets other tasks run. Reading buffered messages never yields, so a flood of them could keep the lease from being
    /// renewed.
    pub async fn take_turns(&mut self) {
        if self.read_in_turn > TURN_BYTES {
            self.read_in_turn = 0;
            tokio::task::yield_now().await;
        }
    }

    /// Returns whether the worker wrote more before it died.
    pub fn has_more(&self) -> bool {
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
        let pipe = std::os::fd::AsFd::as_fd(self.pipe.get_ref());
        !self.pipe.buffer().is_empty() || poll(&mut [PollFd::new(pipe, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}
