//! The executor's side of its keepers.

use std::{
    io::IoSlice,
    os::fd::AsRawFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use daphnis_model::time::Millis;
use nix::sys::{
    signal::Signal as UnixSignal,
    socket::{ControlMessage, MsgFlags, sendmsg},
    stat::{Mode, fchmod},
};
use nix::unistd::Pid;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines},
    net::{
        UnixDatagram, UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf, pipe},
    },
    sync::{Notify, watch},
    time::Instant,
};

use super::wire::{self, Reply, Request, Spawn, Status};
use crate::attempt::{Body, Outcome, Remote, Signal};

/// Long enough to serve a job that runs every minute.
const IDLE_LIFE: Duration = Duration::from_secs(90);
const READ_BYTES: usize = 32 << 10;

/// Takes what a process tree writes.
pub trait Output: Send + Sync + 'static {
    fn write(&self, bytes: &[u8]) -> impl Future<Output = ()> + Send;

    /// Told below which process the tree is.
    fn starts_below(&self, _keeper: Pid) {}
}

#[derive(Clone)]
pub struct Keepers(Arc<Pool>);

struct Pool {
    nursery: UnixDatagram,
    /// The most recently used last.
    idle: Mutex<Vec<(Instant, Keeper)>>,
    lease: watch::Receiver<Millis>,
}

struct Keeper {
    pid: Option<Pid>,
    requests: OwnedWriteHalf,
    replies: Lines<BufReader<OwnedReadHalf>>,
    /// Standard output and error of whatever runs under it.
    output: pipe::Receiver,
}

impl Keepers {
    /// `lease` is when keepers kill their trees, on the steady clock.
    pub fn new(nursery: &super::Nursery, lease: watch::Receiver<Millis>) -> Result<Self> {
        let requests = std::os::unix::net::UnixDatagram::from(nursery.requests.try_clone()?);
        requests.set_nonblocking(true)?;
        let nursery = UnixDatagram::from_std(requests)?;
        let pool = Arc::new(Pool { nursery, idle: Mutex::default(), lease });
        let retired = pool.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE_LIFE / 3).await;
                retired.idle().retain(|(since, _)| since.elapsed() < IDLE_LIFE);
            }
        });
        Ok(Self(pool))
    }

    pub fn spawn(&self, spawn: Spawn, output: Arc<impl Output>) -> Body {
        let pool = self.0.clone();
        Body::start(|remote| async move {
            let idle = std::iter::from_fn(|| pool.idle().pop()).map(|(_, keeper)| keeper).find(Keeper::is_waiting);
            let mut keeper = match idle {
                Some(keeper) => keeper,
                None => match pool.new_keeper().await {
                    Ok(keeper) => keeper,
                    Err(error) => return Outcome::failure(format!("cannot start a keeper: {error:#}")),
                },
            };
            let status = keeper.run(spawn, pool.lease.clone(), remote, &*output).await;
            if matches!(status, Status::Exited(_) | Status::Signalled(_)) {
                pool.idle().push((Instant::now(), keeper));
            }
            outcome(status)
        })
    }
}

impl Pool {
    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Keeper)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn new_keeper(&self) -> Result<Keeper> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (reader, writer) = std::io::pipe()?;
        // So that a job under another account can open /dev/stdout.
        fchmod(&writer, Mode::from_bits_truncate(0o622))?;
        let descriptors = [theirs.as_raw_fd(), writer.as_raw_fd()];
        let send = || {
            let rights = [ControlMessage::ScmRights(&descriptors)];
            Ok(sendmsg::<()>(self.nursery.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_DONTWAIT, None)?)
        };
        self.nursery.async_io(Interest::WRITABLE, send).await?;
        ours.set_nonblocking(true)?;
        let (replies, requests) = UnixStream::from_std(ours)?.into_split();
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        Ok(Keeper { pid: None, requests, replies: BufReader::with_capacity(128, replies).lines(), output })
    }
}

impl Keeper {
    /// False if it was killed while idle.
    fn is_waiting(&self) -> bool {
        self.requests.as_ref().try_read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }

    async fn run(
        &mut self,
        spawn: Spawn,
        mut lease: watch::Receiver<Millis>,
        mut remote: Remote,
        output: &impl Output,
    ) -> Status {
        let Self { pid, requests, replies, output: pipe } = self;
        pid.inspect(|pid| output.starts_below(*pid));
        let gone = Notify::new();
        let control = async {
            let mut request = Some(Request::Spawn(spawn, *lease.borrow_and_update()));
            let status = loop {
                if let Some(request) = request.take() {
                    // If the keeper has died, the nursery answers for it.
                    _ = requests.write_all(&wire::line(&request)).await;
                }
                tokio::select! {
                    signal = remote.signal() => request = Some(if signal == Signal::Kill { Request::Kill } else { Request::Terminate }),
                    Ok(()) = lease.changed() => request = Some(Request::Lease(*lease.borrow_and_update())),
                    line = replies.next_line() => match line.ok().flatten().and_then(|line| daphnis_model::decode(line.as_bytes()).ok()) {
                        Some(Reply::Born(id)) => output.starts_below(*pid.insert(Pid::from_raw(id))),
                        Some(Reply::Lingering(status)) => remote.linger(outcome(status)),
                        Some(Reply::Gone(status)) => break status,
                        // The nursery has died too. Nobody can say that the tree is gone, and the executor is ending.
                        None => std::future::pending().await,
                    },
                }
            };
            gone.notify_one();
            status
        };
        // Apart from the control, so that output which cannot be stored yet never holds up a kill.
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
                        tokio::task::coop::consume_budget().await;
                    }
                }
            }
            // Asks the kernel, as the runtime may not have noticed the last writes yet.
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
        Status::Exited(code) => Outcome { exit_code: Some(code), ..Outcome::failure(format!("exit status {code}")) },
        Status::Signalled(number) => Outcome::failure(match UnixSignal::try_from(number) {
            Ok(signal) => format!("killed by {signal}"),
            Err(_) => "killed by a real-time signal".into(),
        }),
        Status::NotStarted(reason) => Outcome::failure(reason),
        Status::KeeperDied => Outcome::failure("the keeper of its processes was killed".into()),
        Status::LeaseEnded => Outcome::lease_lost(),
    }
}
