//! The pool is the executor's side of its keepers.

use std::{io::IoSlice, os::fd::AsRawFd, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use bytes::BytesMut;
use daphnis_model::{
    cause::Reason,
    logs::AttemptId,
    record::Usage,
    time::{Millis, Monotonic},
};
use nix::{
    sys::{
        signal::{SIGKILL, kill},
        socket::{ControlMessage, MsgFlags, sendmsg},
        stat::{Mode, fchmod},
    },
    unistd::Pid,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines},
    net::{
        UnixDatagram, UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf, pipe},
    },
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Body, Outcome, Remote, Signal,
    tree::{self, Found, ProcessId},
    wire::{self, Reply, Request, Spawn, Status},
};

/// An idle keeper is kept this long, which is enough to serve a job that runs every minute.
const IDLE_LIFE: Duration = Duration::from_secs(90);
const READ_BYTES: usize = 32 << 10;
/// A keeper that has not carried out a kill in this time may be frozen, so the executor kills the tree as well.
const KILL_WAIT: Duration = Duration::from_secs(1);
/// A fork server that has not forked a keeper, or answered for a dead one, in this time is frozen.
const FORK_SERVER_WAIT: Duration = Duration::from_secs(15);

/// Takes what a process tree writes.
pub trait Output: Send + Sync + 'static {
    fn write(&self, bytes: &[u8]) -> impl Future<Output = ()> + Send;

    /// The pool calls this to say which keeper the tree runs below.
    fn starts_below(&self, _keeper: Pid) {}
}

/// The terms say on whose behalf a tree runs, and for how long.
#[derive(Clone, Copy)]
pub struct Terms {
    /// This is `None` for a worker, which serves several attempts.
    pub attempt: Option<AttemptId>,
    pub lease_extension: Millis,
}

/// These events tell another process what it needs to know to end a tree after this process has died.
pub enum TreeEvent {
    Begins {
        keeper: ProcessId,
        attempt: Option<AttemptId>,
    },
    /// The main process of the keeper's tree leads this session of processes.
    Session {
        keeper: i32,
        session: i32,
    },
    Gone {
        keeper: i32,
    },
}

#[derive(Clone)]
pub struct Keepers(Arc<Pool>);

struct Pool {
    /// Only one request is sent at a time, because each holds two more descriptors until it is sent.
    fork_server: tokio::sync::Mutex<UnixDatagram>,
    fork_server_pid: Pid,
    /// The most recently used keeper comes last.
    idle: Mutex<Vec<(Instant, Keeper)>>,
    lease: watch::Receiver<Monotonic>,
    record: Box<dyn Fn(TreeEvent) + Send + Sync>,
}

struct Keeper {
    line: Line,
    /// This pipe carries the standard output and error of whatever runs under the keeper.
    output: pipe::Receiver,
}

/// This is the executor's end of a keeper's socket.
struct Line {
    keeper: ProcessId,
    requests: OwnedWriteHalf,
    /// The last tree has used this much.
    usage: Option<Usage>,
    replies: Replies,
}

type Replies = Lines<BufReader<OwnedReadHalf>>;

impl Keepers {
    /// `lease` is when keepers kill their trees, on the monotonic clock.
    pub fn new(
        fork_server: &crate::ForkServer,
        lease: watch::Receiver<Monotonic>,
        record: impl Fn(TreeEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        let requests = std::os::unix::net::UnixDatagram::from(fork_server.requests.try_clone()?);
        requests.set_nonblocking(true)?;
        let (fork_server_pid, fork_server) = (fork_server.pid, UnixDatagram::from_std(requests)?.into());
        let pool =
            Arc::new(Pool { fork_server, fork_server_pid, idle: Mutex::default(), lease, record: Box::new(record) });
        let retired = pool.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE_LIFE / 3).await;
                retired.idle().retain(|(since, _)| since.elapsed() < IDLE_LIFE);
            }
        });
        Ok(Self(pool))
    }

    pub fn spawn(&self, spawn: Spawn, terms: Terms, output: Arc<impl Output>) -> Body {
        let pool = self.0.clone();
        Body::start(|mut remote| async move {
            let idle = std::iter::from_fn(|| pool.idle().pop()).map(|(_, keeper)| keeper).find(Keeper::is_waiting);
            let mut keeper = match idle {
                Some(keeper) => keeper,
                None => tokio::select! {
                    keeper = pool.new_keeper() => match keeper {
                        Ok(keeper) => keeper,
                        Err(error) => return Outcome::not_started(format!("cannot start a keeper: {error:#}")),
                    },
                    _ = remote.signal() => return Outcome::failure("it was stopped before it started"),
                },
            };
            let id = keeper.line.keeper;
            output.starts_below(id.pid());
            (pool.record)(TreeEvent::Begins { keeper: id, attempt: terms.attempt });
            let (status, is_reusable) = keeper.run(&pool, spawn, terms, remote, &*output).await;
            (pool.record)(TreeEvent::Gone { keeper: id.number });
            let usage = keeper.line.usage.take();
            if is_reusable {
                pool.idle().push((Instant::now(), keeper));
            }
            Outcome { usage, ..outcome(status) }
        })
    }
}

impl Pool {
    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Keeper)>> {
        self.idle.lock()
    }

    async fn new_keeper(&self) -> Result<Keeper> {
        let fork = async {
            let (socket, output) = self.ask_fork_server().await?;
            let (replies, requests) = socket.into_split();
            let mut replies = BufReader::with_capacity(128, replies).lines();
            match next_reply(&mut replies).await {
                Some(Reply::Born(keeper)) => {
                    Ok(Keeper { line: Line { keeper, requests, replies, usage: None }, output })
                }
                Some(Reply::Gone(Status::NotStarted(reason))) => bail!(reason),
                _ => bail!("it died at once"),
            }
        };
        match timeout(FORK_SERVER_WAIT, fork).await {
            Ok(keeper) => keeper,
            Err(_) => bail!("the process that forks keepers does not answer"),
        }
    }

    async fn ask_fork_server(&self) -> Result<(UnixStream, pipe::Receiver)> {
        let fork_server = self.fork_server.lock().await;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (reader, writer) = std::io::pipe()?;
        // The pipe is writable by everyone, so that a job under another account can open /dev/stdout.
        fchmod(&writer, Mode::from_bits_truncate(0o622))?;
        let descriptors = [theirs.as_raw_fd(), writer.as_raw_fd()];
        let send = || {
            let rights = [ControlMessage::ScmRights(&descriptors)];
            Ok(sendmsg::<()>(fork_server.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_DONTWAIT, None)?)
        };
        fork_server.async_io(Interest::WRITABLE, send).await?;
        ours.set_nonblocking(true)?;
        Ok((UnixStream::from_std(ours)?, pipe::Receiver::from_owned_fd(reader.into())?))
    }
}

async fn next_reply(replies: &mut Replies) -> Option<Reply> {
    daphnis_model::decode(replies.next_line().await.ok()??.as_bytes()).ok()
}

impl Line {
    /// Returns when the tree is gone. The flag says whether the keeper can run another tree.
    async fn control(&mut self, pool: &Pool, spawn: Spawn, terms: Terms, mut remote: Remote) -> (Status, bool) {
        let mut lease = pool.lease.clone();
        // A keeper that does not read must not hold up this loop, so requests wait here.
        let mut unsent = BytesMut::new();
        unsent.extend(wire::line(&Request::Spawn(spawn, *lease.borrow_and_update() + terms.lease_extension)));
        let (mut main_status, mut is_unkillable) = (None, false);
        let (mut kill_ordered_at, mut next_check) = (None::<Instant>, Instant::now());
        loop {
            tokio::select! {
                biased;
                // If the keeper has died, the fork server answers for it.
                sent = self.requests.write_buf(&mut unsent), if !unsent.is_empty() => if sent.is_err() {
                    unsent.clear();
                },
                reply = next_reply(&mut self.replies) => match reply {
                    Some(Reply::Born(_)) => {}
                    Some(Reply::Used(usage)) => self.usage = Some(usage),
                    Some(Reply::Started(session)) => {
                        (pool.record)(TreeEvent::Session { keeper: self.keeper.number, session });
                    }
                    Some(Reply::Lingering(status)) => remote.linger(outcome(main_status.insert(status).clone())),
                    Some(Reply::Unkillable) => {
                        is_unkillable = true;
                        remote.report_unkillable();
                    }
                    Some(Reply::Gone(Status::KeeperDied)) => {
                        // The kernel kills a keeper that was frozen when its lease ended.
                        let is_overdue = daphnis_clock::monotonic() >= *lease.borrow() + terms.lease_extension;
                        let status = if is_overdue { Status::LeaseEnded } else { Status::KeeperDied };
                        // The main process's success says nothing about the processes that died with the keeper.
                        let stands = |status: &Status| kill_ordered_at.is_some() || !matches!(status, Status::Exited(0));
                        return (main_status.filter(stands).unwrap_or(status), false);
                    }
                    Some(Reply::Gone(status)) => return (status, unsent.is_empty()),
                    // The fork server has died too. Nobody can say that the tree is gone, and the executor is ending.
                    None => std::future::pending().await,
                },
                signal = remote.signal() => if signal == Signal::Kill {
                    next_check = *kill_ordered_at.get_or_insert_with(Instant::now) + KILL_WAIT;
                    unsent.extend(wire::line(&Request::Kill));
                } else {
                    unsent.extend(wire::line(&Request::Terminate));
                },
                Ok(()) = lease.changed(), if unsent.is_empty() => {
                    unsent.extend(wire::line(&Request::Lease(*lease.borrow_and_update() + terms.lease_extension)));
                }
                () = async { sleep_until(next_check).await }, if kill_ordered_at.is_some() && !is_unkillable => {
                    next_check = Instant::now() + KILL_WAIT / 4;
                    if kill_ordered_at.is_some_and(|ordered| self.kill_without_keeper(pool, ordered.elapsed())) {
                        return (main_status.unwrap_or(Status::KeeperDied), false);
                    }
                }
            }
        }
    }

    /// Kills the tree in place of a keeper that a debugger or a freezer holds. Returns whether the tree is gone.
    fn kill_without_keeper(&self, pool: &Pool, waited: Duration) -> bool {
        if !self.keeper.is_alive() {
            if waited > FORK_SERVER_WAIT {
                // Killing the fork server ends the executor, and then the supervisor kills all that is left.
                _ = kill(pool.fork_server_pid, SIGKILL);
            }
            return false;
        }
        // The second round finds a process that moved to the keeper during the first.
        let is_gone = (0..2).all(|_| tree::kill_descendants(self.keeper.pid(), |_| false) == Found::Nothing);
        is_gone && self.keeper.is_alive() && kill(self.keeper.pid(), SIGKILL).is_ok()
    }
}

impl Keeper {
    /// Returns false if the keeper was killed while it was idle.
    fn is_waiting(&self) -> bool {
        let socket = self.line.requests.as_ref();
        socket.try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }

    async fn run(
        &mut self,
        pool: &Pool,
        spawn: Spawn,
        terms: Terms,
        remote: Remote,
        output: &impl Output,
    ) -> (Status, bool) {
        let Self { line, output: pipe } = self;
        let gone = Notify::new();
        let control = async {
            let ended = line.control(pool, spawn, terms, remote).await;
            gone.notify_one();
            ended
        };
        // Output is copied separately from the control loop, so that output which cannot be stored yet never delays a
        // kill.
        let pump = async {
            loop {
                tokio::select! {
                    biased;
                    () = gone.notified() => break,
                    _ = pipe.readable() => {
                        let mut bytes = Vec::with_capacity(READ_BYTES);
                        match pipe.try_read_buf(&mut bytes) {
                            Ok(0) => break gone.notified().await,
                            Ok(_) => output.write(&bytes).await,
                            Err(_) => {}
                        }
                        // Other jobs and the lease get their turn after each piece, however much this one writes.
                        tokio::task::yield_now().await;
                    }
                }
            }
            // This read asks the kernel directly, because the runtime may not have noticed the last writes yet.
            while let Some(bytes) = read_now(pipe) {
                output.write(&bytes).await;
            }
        };
        tokio::join!(control, pump).0
    }
}

fn read_now(pipe: &pipe::Receiver) -> Option<Vec<u8>> {
    let mut buffer = [0; 4096];
    nix::unistd::read(pipe, &mut buffer).ok().filter(|count| *count > 0).map(|count| buffer[..count].to_vec())
}

fn outcome(status: Status) -> Outcome {
    match status {
        Status::Exited(0) => Outcome { exit_code: Some(0), ..Outcome::success() },
        Status::Exited(code) => {
            Outcome { exit_code: Some(code), ..Outcome::failure(Reason::ExitStatus { status: code }) }
        }
        Status::Signalled(number) => Outcome::failure(Reason::KilledBySignal { signal: tree::signal_name(number) }),
        Status::NotStarted(reason) => Outcome::not_started(reason),
        Status::ProgramMissing(code, reason) => Outcome { exit_code: Some(code), ..Outcome::not_started(reason) },
        Status::KeeperDied => Outcome::failure("the keeper of its processes was killed"),
        Status::OutOfMemory(limit) => Outcome::failure(Reason::OutOfMemory { limit }),
        Status::LeaseEnded => Outcome::lease_lost(),
    }
}
