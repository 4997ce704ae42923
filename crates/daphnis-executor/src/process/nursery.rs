//! The process that forks keepers. They share its pages, so each costs a fraction of a program of its own.

use std::{
    collections::HashMap,
    io::{IoSliceMut, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    sync::Arc,
};

use anyhow::{Context, Result};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        socket::{AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, socketpair},
        wait::WaitStatus,
    },
    unistd::{ForkResult, Pid, fork},
};

use super::{
    keeper, tree,
    wire::{self, Reply, Status},
};

/// The first argument that makes the binary a nursery.
pub const NURSERY_COMMAND: &str = "keepers";

pub struct Nursery {
    process: tokio::process::Child,
    /// Takes the two descriptors of each new keeper: its socket and its output pipe.
    pub(super) requests: OwnedFd,
}

impl Nursery {
    pub fn start() -> Result<Self> {
        tree::check_support()?;
        let (requests, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        // Jobs inherit the nursery's environment, so the secret and the executor's settings stop here.
        let environment = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"DAPHNIS_"));
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("daphnis").arg(NURSERY_COMMAND).env_clear().envs(environment).stdin(theirs);
        let process = command.spawn().context("cannot start the process that starts attempts")?;
        raise_descriptor_limit()?;
        Ok(Self { process, requests })
    }

    pub async fn exited(&mut self) {
        _ = self.process.wait().await;
    }
}

/// Returns the limits as they were.
fn raise_descriptor_limit() -> nix::Result<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| (soft, hard))
}

/// The nursery's whole life. It must be called before any thread is started.
pub fn run_nursery() -> Result<()> {
    nix::sys::prctl::set_name(c"daphnis-keeper")?;
    tree::adopt_orphans()?;
    let limits = raise_descriptor_limit()?;
    // Handlers, unlike ignoring, do not pass to jobs. A signal to every `daphnis` process must drain, not orphan.
    for signal in signal_hook::consts::TERM_SIGNALS.iter().chain(&[signal_hook::consts::SIGHUP]) {
        signal_hook::flag::register(*signal, Arc::default())?;
    }
    let mask = SigSet::from(Signal::SIGCHLD);
    mask.thread_block()?;
    let child_signals = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let requests = std::io::stdin();
    // The nursery holds each keeper's socket too, to speak for one that has been killed.
    let mut keepers: HashMap<Pid, UnixStream> = HashMap::new();
    let mut killed: Vec<UnixStream> = Vec::new();
    let mut is_orphaned = false;
    loop {
        let has_children = tree::reap(|pid, status| {
            killed.extend(keepers.remove(&pid).filter(|_| !matches!(status, WaitStatus::Exited(_, 0))));
        });
        if !killed.is_empty() && !tree::signal_descendants(Signal::SIGKILL, |pid| keepers.contains_key(&pid)) {
            for mut socket in killed.drain(..) {
                _ = socket.write_all(&wire::line(&Reply::Gone(Status::KeeperDied)));
            }
        }
        if is_orphaned && !has_children {
            return Ok(());
        }
        let mut sources =
            [child_signals.as_fd(), requests.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        _ = poll(
            &mut sources[..if is_orphaned { 1 } else { 2 }],
            PollTimeout::from((!killed.is_empty()).then_some(10_u8)),
        );
        _ = child_signals.read_signal();
        if sources[1].any() != Some(true) {
            continue;
        }
        let Some([socket, output]) = receive(requests.as_raw_fd()) else {
            is_orphaned = true;
            continue;
        };
        let mut socket = UnixStream::from(socket);
        #[expect(unsafe_code)]
        // SAFETY: the nursery has one thread, so the child may do anything that its parent could.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { child }) => _ = keepers.insert(child, socket),
            Ok(ForkResult::Child) => {
                drop((keepers, killed));
                nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
                setrlimit(Resource::RLIMIT_NOFILE, limits.0, limits.1)?;
                return keeper::run(socket, &output, &child_signals);
            }
            Err(error) => {
                _ = socket.write_all(&wire::line(&Reply::Gone(Status::NotStarted(format!("cannot fork: {error}")))))
            }
        }
    }
}

/// `None` when the executor is gone.
fn receive(requests: RawFd) -> Option<[OwnedFd; 2]> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 2]));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(requests, &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC).ok()?;
    let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else { return None };
    #[expect(unsafe_code)]
    // SAFETY: `recvmsg` has just opened these descriptors, and nothing else knows of them.
    let owned: Vec<_> = descriptors.into_iter().map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }).collect();
    owned.try_into().ok()
}
