//! The executor's small parent. A dead process need not cost a session timeout: the warden kills what the executor
//! started, confirms that, frees its shards at once, and starts another.

mod link;

use std::{
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, ExitCode},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use daphnis_engine::node::Exit;
use daphnis_model::{
    layout::Key,
    name::{Name, Uid},
    time::{Millis, Span},
    txn::{Op, Rejection},
};
use daphnis_store::{Connector, Error, Namespace, Store};
use link::Signals;
pub(crate) use link::{Link, Order, Report, Reporter};
use nix::{
    sys::{signal::Signal, wait::WaitStatus},
    unistd::{Pid, getpid},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep, timeout},
};

use crate::{clock, join::find_member, process::tree};

const CHILD_MARK: &str = "DAPHNIS_WARDEN_PID";
const EXIT_RESTART: u8 = 75;
const EXIT_EXPELLED: u8 = 76;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// An executor that lasted this long starts the backoff afresh.
const HEALTHY: Duration = Duration::from_secs(10);
/// After this, what has not died is stuck in the kernel, and the session is left to expire.
const KILL_WAIT: Duration = Duration::from_secs(30);
const EVICTION_WAIT: Duration = Duration::from_secs(2);
/// Sleeping does not count suspend, so the deadline is checked at least this often.
const LONGEST_SLEEP: Millis = 250;

/// Where the executor registers. The embedded store needs none, as it dies with the executor.
#[derive(Clone)]
pub struct Registry {
    pub connector: Arc<dyn Connector>,
    pub namespace: Name,
}

/// Whether this process is a warden's child, and so should do the work itself.
pub fn is_supervised() -> bool {
    std::env::var_os(CHILD_MARK).is_some()
}

/// How the child tells its warden what to do next.
pub fn exit_code(exit: Exit) -> ExitCode {
    ExitCode::from(match exit {
        Exit::Drained => 0,
        Exit::Restart => EXIT_RESTART,
        Exit::Expelled => EXIT_EXPELLED,
    })
}

struct Warden {
    /// By path, so that a restart picks up a binary that has been upgraded in place.
    program: PathBuf,
    signals: Signals,
    child_signals: tokio::signal::unix::Signal,
    /// Children from before this program began, such as a sidecar that an entry script left.
    strangers: Vec<Pid>,
    is_leaving: bool,
    has_worked: bool,
}

/// Runs this same command line as a child until it exits on purpose.
pub async fn supervise(registry: Option<Registry>) -> Result<ExitCode> {
    tree::check_support()?;
    tree::adopt_orphans()?;
    let mut warden = Warden {
        program: std::env::current_exe()?,
        signals: Signals::new()?,
        child_signals: signal(SignalKind::child())?,
        strangers: tree::children(getpid()),
        is_leaving: false,
        has_worked: false,
    };
    let mut backoff = FIRST_BACKOFF;
    loop {
        let started = Instant::now();
        let (status, incarnation) = match warden.watch_one().await {
            // The binary may be in the middle of an upgrade, or the host short of memory.
            Err(error) if warden.has_worked => {
                tracing::error!("{error:#}");
                (WaitStatus::Exited(getpid(), 1), None)
            }
            ended => ended?,
        };
        if warden.kill_all().await
            && !matches!(status, WaitStatus::Exited(_, 0))
            && let Some((registry, incarnation)) = registry.clone().zip(incarnation)
        {
            // If the store is out of reach, this goes on beside the next executor, which waits for the name.
            _ = timeout(EVICTION_WAIT, tokio::spawn(evict(registry, incarnation))).await;
        }
        if started.elapsed() > HEALTHY {
            backoff = FIRST_BACKOFF;
        }
        let ending = match status {
            WaitStatus::Exited(_, 0) => return Ok(ExitCode::SUCCESS),
            // It has said what is wrong with its set-up, and starting again would only repeat that.
            WaitStatus::Exited(_, code @ (1 | 2)) if !warden.has_worked => return Ok(ExitCode::from(code as u8)),
            WaitStatus::Exited(_, code) if code == i32::from(EXIT_RESTART) && !warden.is_leaving => continue,
            WaitStatus::Exited(_, code) if code == i32::from(EXIT_EXPELLED) => "lost its session".into(),
            WaitStatus::Exited(_, code) => format!("exited with status {code}"),
            WaitStatus::Signaled(_, signal, _) => format!("was killed by {signal}"),
            _ => "stopped renewing its lease, and was killed".into(),
        };
        if warden.is_leaving {
            tracing::warn!("the executor {ending}");
            return Ok(ExitCode::FAILURE);
        }
        tracing::warn!("the executor {ending}; starting another in {}", Span(backoff.as_millis() as Millis));
        if timeout(backoff, warden.signals.next()).await.is_ok() {
            return Ok(ExitCode::SUCCESS);
        }
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

impl Warden {
    /// Starts an executor, and returns when it has ended or, as `StillAlive`, is frozen.
    async fn watch_one(&mut self) -> Result<(WaitStatus, Option<Uid>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command.args(std::env::args_os().skip(1)).env(CHILD_MARK, getpid().to_string()).stdin(OwnedFd::from(theirs));
        // In a group of its own, a Ctrl-C reaches it once, through the warden.
        let child = command.process_group(0).spawn().context("cannot start the executor")?;
        let executor = Pid::from_raw(child.id() as i32);
        drop(command);
        let (orders, mut reports) = link::open(ours)?;
        let (mut incarnation, mut deadline, mut is_linked) = (None, None, true);
        loop {
            let pause = deadline.map(|deadline: Millis| (deadline - clock::steady()).min(LONGEST_SLEEP));
            tokio::select! {
                // Reports first: after a pause of the warden's own, a renewal may be waiting to be read.
                biased;
                report = reports.next(), if is_linked => match report {
                    Some(Report::Joining(uid)) => incarnation = Some(uid),
                    Some(Report::Deadline(at)) => (deadline, self.has_worked) = (Some(at), true),
                    None => is_linked = false,
                },
                _ = self.child_signals.recv() => {
                    let mut ended = None;
                    tree::reap(|pid, status| ended = ended.or((pid == executor).then_some(status)));
                    if let Some(status) = ended {
                        return Ok((status, incarnation));
                    }
                }
                order = self.signals.next() => {
                    self.is_leaving = true;
                    orders.send(order);
                }
                () = sleep(Span(pause.unwrap_or_default().max(1)).duration()), if pause.is_some() => if pause <= Some(0) {
                    return Ok((WaitStatus::StillAlive, incarnation));
                },
            }
        }
    }

    /// Returns whether everything that the executor started is confirmed gone.
    async fn kill_all(&mut self) -> bool {
        let started = Instant::now();
        loop {
            tree::reap(|pid, _| self.strangers.retain(|stranger| *stranger != pid));
            if !tree::signal_descendants(Signal::SIGKILL, |pid| self.strangers.contains(&pid)) {
                return true;
            } else if started.elapsed() > KILL_WAIT {
                tracing::error!("some processes of the executor cannot be killed");
                return false;
            }
            sleep((started.elapsed() / 4).max(Duration::from_millis(1))).await;
        }
    }
}

/// Deletes a dead incarnation's ephemeral nodes, from a session of the warden's own.
async fn evict(registry: Registry, incarnation: Uid) {
    loop {
        let result = async {
            let store = registry.connector.connect().await?;
            let result = delete_nodes(&store, &registry.namespace, incarnation).await;
            store.close().await;
            result
        };
        match result.await {
            Ok(()) => return,
            Err(Error::Unusable(reason)) => {
                return tracing::warn!("the executor's session is left to expire: {reason}");
            }
            Err(_) => sleep(FIRST_BACKOFF).await,
        }
    }
}

async fn delete_nodes(store: &Arc<dyn Store>, namespace: &Name, incarnation: Uid) -> Result<(), Error> {
    let Some(namespace) = Namespace::find(store, namespace).await? else { return Ok(()) };
    let Some(member) = find_member(&namespace, incarnation).await? else { return Ok(()) };
    // The two nodes come and go together, so while the member exists, the name is its own.
    let hold = Key::NameHold(member.name.clone());
    match namespace.write_now(vec![Op::Delete(Key::Member(member), None), Op::Delete(hold, None)]).await {
        Ok(_) | Err(Rejection::Conflict(_)) => Ok(()),
        Err(Rejection::Unknown(reason)) => Err(Error::Unavailable(reason)),
        Err(Rejection::Refused(reason)) => Err(Error::Unusable(reason)),
    }
}
