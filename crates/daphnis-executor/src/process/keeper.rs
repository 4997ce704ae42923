//! A keeper: runs one process tree at a time, and kills it when the executor is gone or its lease has ended.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use daphnis_model::time::Millis;
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::{SigSet, Signal},
        signalfd::SignalFd,
        wait::WaitStatus,
    },
    unistd::{Gid, Pid, Uid, setgid, setgroups, setuid},
};

use super::{
    tree,
    wire::{self, Account, Reply, Request, Spawn, Status},
};
use crate::clock;

/// The pause between rounds of killing. It doubles, as what outlives the first few is stuck in the kernel.
const FIRST_PAUSE: Millis = 2;
/// Also bounds how long a tree runs on after a suspend, which `poll` does not count.
const LONGEST_PAUSE: Millis = 250;

struct Tree {
    main: Pid,
    status: Option<Status>,
    is_reported: bool,
    lease: Millis,
    /// Set once the tree is being killed.
    kill_pause: Option<Millis>,
}

/// `child_signals` reports SIGCHLD, which is blocked.
pub fn run(mut executor: UnixStream, output: &OwnedFd, child_signals: &SignalFd) -> Result<()> {
    tree::adopt_orphans()?;
    let mut current: Option<Tree> = None;
    let mut is_orphaned = executor.write_all(&wire::line(&Reply::Born(nix::unistd::getpid().as_raw()))).is_err();
    let mut received = Vec::new();
    loop {
        if let Some(reply) = current.as_mut().and_then(Tree::tend) {
            current.take_if(|_| matches!(reply, Reply::Gone(_)));
            is_orphaned |= executor.write_all(&wire::line(&reply)).is_err();
        }
        match &mut current {
            None if is_orphaned => return Ok(()),
            Some(tree) if is_orphaned => _ = tree.kill_pause.get_or_insert(0),
            _ => {}
        }
        let pause = current.as_ref().map(|tree| tree.kill_pause.unwrap_or(tree.lease - clock::steady()));
        let timeout = PollTimeout::from(pause.map(|pause| pause.clamp(0, LONGEST_PAUSE) as u16));
        let mut sources =
            [child_signals.as_fd(), executor.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        // An interrupted wait only means another round.
        _ = poll(&mut sources[..if is_orphaned { 1 } else { 2 }], timeout);
        let [has_signal, has_request] = sources.map(|source| source.any().unwrap_or(true));
        if has_signal {
            _ = child_signals.read_signal();
        }
        if has_request {
            let mut buffer = [0; 4096];
            match executor.read(&mut buffer) {
                Ok(count @ 1..) => received.extend(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => is_orphaned = true,
            }
        } else if let Some(tree) =
            current.as_mut().filter(|tree| tree.kill_pause.is_none() && clock::steady() >= tree.lease)
        {
            tree.status.get_or_insert(Status::LeaseEnded);
            (tree.kill_pause, tree.is_reported) = (Some(0), true);
        }
        while let Some(end) = received.iter().position(|byte| *byte == b'\n') {
            let request = daphnis_model::decode(received.drain(..=end).as_slice())?;
            if let Some(status) = serve(request, &mut current, output) {
                is_orphaned |= executor.write_all(&wire::line(&Reply::Gone(status))).is_err();
            }
        }
    }
}

/// Returns the status of a tree that could not be started.
fn serve(request: Request, current: &mut Option<Tree>, output: &OwnedFd) -> Option<Status> {
    match (request, current.as_mut()) {
        (Request::Spawn(_, lease), None) if clock::steady() >= lease => return Some(Status::LeaseEnded),
        (Request::Spawn(spawn, lease), None) => match start(spawn, output) {
            Ok(main) => *current = Some(Tree { main, status: None, is_reported: false, lease, kill_pause: None }),
            Err(error) => return Some(Status::NotStarted(format!("{error:#}"))),
        },
        (Request::Lease(lease), Some(tree)) => tree.lease = lease,
        (Request::Terminate, Some(_)) => _ = tree::signal_descendants(Signal::SIGTERM, |_| false),
        (Request::Kill, Some(tree)) => tree.kill_pause = Some(0),
        // It crossed the reply that the tree is gone.
        _ => {}
    }
    None
}

impl Tree {
    fn tend(&mut self) -> Option<Reply> {
        let has_children = tree::reap(|pid, status| match status {
            WaitStatus::Exited(_, code) if pid == self.main => _ = self.status.get_or_insert(Status::Exited(code)),
            WaitStatus::Signaled(_, signal, _) if pid == self.main => {
                _ = self.status.get_or_insert(Status::Signalled(signal as i32))
            }
            _ => {}
        });
        if !has_children {
            return Some(Reply::Gone(self.status.take().unwrap_or(Status::Signalled(nix::libc::SIGRTMIN()))));
        }
        if let Some(pause) = &mut self.kill_pause {
            tree::signal_descendants(Signal::SIGKILL, |_| false);
            *pause = (*pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
        self.status.clone().filter(|_| !std::mem::replace(&mut self.is_reported, true)).map(Reply::Lingering)
    }
}

fn start(Spawn { argv, env, workdir, account, stdin }: Spawn, output: &OwnedFd) -> Result<Pid> {
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    // The last tree may have made the shared pipe non-blocking.
    fcntl(output, FcntlArg::F_SETFL(OFlag::empty()))?;
    command.args(arguments).envs(env).process_group(0).stdout(output.try_clone()?).stderr(output.try_clone()?);
    command.stdin(stdin.map_or(Ok(Stdio::null()), |text| input(&text))?);
    if let Some(workdir) = workdir {
        std::fs::metadata(&workdir).with_context(|| format!("cannot use the workdir {workdir}"))?;
        command.current_dir(workdir);
    }
    if let Some(account) = account {
        run_as(&mut command, account);
    }
    // A child inherits the mask. A SIGCHLD dropped meanwhile is made up for, as reaping comes before waiting.
    let child_signal = SigSet::from(Signal::SIGCHLD);
    child_signal.thread_unblock()?;
    let child = command.spawn();
    child_signal.thread_block()?;
    Ok(Pid::from_raw(child.with_context(|| format!("cannot start {program}"))?.id() as i32))
}

fn input(text: &str) -> Result<Stdio> {
    let mut file = File::from(memfd_create(c"stdin", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

#[expect(unsafe_code)]
fn run_as(command: &mut Command, Account { uid, gid, groups }: Account) {
    let groups: Vec<Gid> = groups.into_iter().map(Gid::from_raw).collect();
    let switch = move || {
        setgroups(&groups)?;
        setgid(Gid::from_raw(gid))?;
        Ok(setuid(Uid::from_raw(uid))?)
    };
    // SAFETY: the standard library cannot set supplementary groups. These three calls allocate nothing, and a keeper
    // has one thread.
    unsafe { command.pre_exec(switch) };
}
