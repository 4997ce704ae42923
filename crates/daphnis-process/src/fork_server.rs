//! The fork server forks keepers. Keepers share its memory pages, so each costs a fraction of a separate program.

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
use daphnis_model::name::Uid;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigSet, Signal, kill},
        signalfd::{SfdFlags, SignalFd},
        socket::{AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, socketpair},
    },
    unistd::{ForkResult, Pid, fork, getpid},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cgroup::Cgroup,
    keeper,
    tree::{self, Change, Found},
    wire::{self, Reply, Status},
};

/// The binary runs as a fork server when this is its first argument.
pub const FORK_SERVER_COMMAND: &str = "keepers";
/// Every process of a job inherits this variable, which names the executor process that started it.
pub const MARK_VARIABLE: &str = "DAPHNIS_PROCESS_MARK";

pub struct ForkServer {
    process: tokio::process::Child,
    pub(crate) pid: Pid,
    pub cgroup: Option<Cgroup>,
    /// The executor sends the two descriptors of each new keeper through this socket: the keeper's socket and its
    /// output pipe.
    pub(crate) requests: OwnedFd,
}

impl ForkServer {
    /// `id` names this executor process.
    pub fn start(id: Uid) -> Result<Self> {
        tree::check_support()?;
        let (requests, theirs) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let cgroup = Cgroup::for_executor(id);
        // Jobs inherit the fork server's environment, so the secret and the executor's settings are removed from it.
        let environment = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"DAPHNIS_"));
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("daphnis").arg(FORK_SERVER_COMMAND).args(cgroup.iter().map(|cgroup| &cgroup.0));
        command.env_clear().envs(environment).env(MARK_VARIABLE, id.to_string()).stdin(theirs);
        let mut child_signals = signal(SignalKind::child())?;
        let process = command.spawn().context("cannot start the process that starts attempts")?;
        let pid = Pid::from_raw(process.id().context("the process that starts attempts has died")? as i32);
        // If somebody stops the fork server, the executor continues it at once. The fork server does the same for its
        // keepers.
        tokio::spawn(async move {
            while child_signals.recv().await.is_some() && tree::children(getpid()).contains(&pid) {
                _ = kill(pid, Signal::SIGCONT);
            }
        });
        raise_descriptor_limit()?;
        Ok(Self { process, pid, cgroup, requests })
    }

    pub async fn exited(&mut self) {
        _ = self.process.wait().await;
    }
}

/// Returns the previous soft and hard limits.
fn raise_descriptor_limit() -> nix::Result<(u64, u64)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| (soft, hard))
}

/// Whoever started the executor may have left files open, such as a lock or a deploy script's pipe.
fn close_inherited_descriptors() -> Result<()> {
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // One of the descriptors belonged to the listing itself, and is closed by now.
    open.into_iter().filter(|descriptor| *descriptor > 2).for_each(|descriptor| _ = nix::unistd::close(descriptor));
    Ok(())
}

/// Runs the fork server until it exits. This function must be called before any thread is started.
pub fn run_fork_server() -> Result<()> {
    nix::sys::prctl::set_name(c"daphnis-keeper")?;
    close_inherited_descriptors()?;
    tree::adopt_orphans()?;
    let cgroup = std::env::args_os().nth(2).map(|path| Cgroup(path.into()));
    let cgroup_of = |keeper| cgroup.as_ref().map(|cgroup| cgroup.of_keeper(keeper));
    let limits = raise_descriptor_limit()?;
    // A signal sent to every `daphnis` process must drain the executor, not orphan the jobs, so the fork server
    // survives it. It uses handlers, because jobs would inherit an ignored signal.
    for signal in signal_hook::consts::TERM_SIGNALS.iter().chain(&[signal_hook::consts::SIGHUP]) {
        signal_hook::flag::register(*signal, Arc::default())?;
    }
    let mask = SigSet::from(Signal::SIGCHLD);
    mask.thread_block()?;
    let child_signals = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let requests = std::io::stdin();
    // The fork server also holds each keeper's socket, so that it can reply for a keeper that has been killed.
    let mut keepers: HashMap<Pid, UnixStream> = HashMap::new();
    // The flag of each killed keeper says whether the executor has been told that its tree cannot be killed.
    let mut killed: Vec<(Pid, UnixStream, bool)> = Vec::new();
    let mut is_orphaned = false;
    loop {
        let has_children = tree::reap(|pid, change| match change {
            _ if !keepers.contains_key(&pid) => {}
            Change::Stopped => _ = kill(pid, Signal::SIGCONT),
            Change::Exited(0) => {
                keepers.remove(&pid);
                cgroup_of(pid).inspect(Cgroup::remove);
            }
            _ => {
                cgroup_of(pid).inspect(|cgroup| _ = cgroup.kill());
                killed.extend(keepers.remove(&pid).map(|socket| (pid, socket, false)));
            }
        });
        let left = (!killed.is_empty()).then(|| tree::kill_descendants(getpid(), |pid| keepers.contains_key(&pid)));
        if left == Some(Found::Nothing) {
            for (pid, mut socket, _) in killed.drain(..) {
                cgroup_of(pid).inspect(Cgroup::remove);
                _ = socket.write_all(&wire::line(&Reply::Gone(Status::KeeperDied)));
            }
        } else if left == Some(Found::OnlyForbidden) && cgroup.is_none() {
            for (_, socket, is_told) in killed.iter_mut().filter(|(.., is_told)| !is_told) {
                *is_told = socket.write_all(&wire::line(&Reply::Unkillable)).is_ok();
            }
        }
        if is_orphaned && !has_children {
            cgroup.inspect(Cgroup::remove);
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
        // SAFETY: the fork server has one thread, so the child may do anything that its parent could.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { child }) => _ = keepers.insert(child, socket),
            Ok(ForkResult::Child) => {
                drop((keepers, killed));
                nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
                setrlimit(Resource::RLIMIT_NOFILE, limits.0, limits.1)?;
                return keeper::run(socket, output, cgroup_of(getpid()), &child_signals);
            }
            Err(error) => {
                _ = socket.write_all(&wire::line(&Reply::Gone(Status::NotStarted(format!("cannot fork: {error}")))))
            }
        }
    }
}

/// Returns `None` when the executor is gone.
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
