//! The supervisor is the executor's small parent process. When the executor dies, the supervisor kills what it started,
//! confirms that, frees its shards at once, and starts another executor. So a failover need not wait for a session
//! timeout.

mod cleanup;
mod link;

use std::{
    os::{
        fd::OwnedFd,
        unix::{fs::MetadataExt, net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use daphnis_engine::executor::Exit;
use daphnis_model::{
    count,
    name::{Name, Uid},
    time::{Millis, Monotonic, Span},
};
use daphnis_process::{
    tree,
    tree::{Change, ProcessId},
};
use daphnis_store::Connector;
use link::Signals;
pub(crate) use link::{Link, Report, Reporter, Shutdown};
use nix::unistd::{AccessFlags, Pid, access, getpid};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep, timeout},
};

use crate::{clock, recovery::Place};

/// This name must not change, because a supervisor of version 0.1.0 sets it when it restarts an upgraded executor.
const CHILD_MARK: &str = "DAPHNIS_WARDEN_PID";
const START_FOLDER: &str = "DAPHNIS_START_FOLDER";
const EXIT_RESTART: u8 = 75;
const EXIT_EXPELLED: u8 = 76;
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// The restart backoff is reset after an executor has run for this long.
const HEALTHY: Duration = Duration::from_secs(10);
/// Sleeping does not count suspend, so the deadline is checked at least this often.
const LONGEST_SLEEP: Millis = 250;

/// Says where the executor registers. This is not needed with the embedded store, which dies with the executor.
#[derive(Clone)]
pub struct StoreAccess {
    pub connector: Arc<dyn Connector>,
    pub namespace: Name,
}

/// Returns whether this process is a supervisor's child, and so should do the work itself.
pub fn is_supervised() -> bool {
    std::env::var_os(CHILD_MARK).is_some()
}

/// Returns the folder in which the supervisor was started, by the path that the user took to it. If that path leads
/// through a link such as `current`, each attempt follows the link afresh.
pub(crate) fn start_folder() -> PathBuf {
    let is_here = |path: &PathBuf| {
        let identity = |path: &Path| path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
        path.is_absolute() && identity(path).is_some_and(|folder| Some(folder) == identity(Path::new(".")))
    };
    let by_path = || {
        let paths = [std::env::var_os("PWD").map(PathBuf::from), std::env::current_dir().ok()];
        paths.into_iter().flatten().find(|path| is_here(path) && path.to_str().is_some())
    };
    // A process can be in a folder that it has no path to, as after `sudo -u` in another user's home.
    let by_process = || {
        access(".", AccessFlags::X_OK)
            .map_or_else(|_| "/".into(), |()| PathBuf::from(format!("/proc/{}/cwd", getpid())))
    };
    std::env::var_os(START_FOLDER).map(PathBuf::from).or_else(by_path).unwrap_or_else(by_process)
}

/// Returns the exit code with which the executor tells its supervisor what to do next.
pub fn exit_code(exit: Exit) -> ExitCode {
    ExitCode::from(match exit {
        Exit::Drained => 0,
        Exit::Restart => EXIT_RESTART,
        Exit::Expelled => EXIT_EXPELLED,
    })
}

struct Supervisor {
    /// The program is started by its path, so that a restart picks up a binary that has been upgraded in place.
    program: PathBuf,
    start_folder: PathBuf,
    place: Place,
    store_access: Option<StoreAccess>,
    signals: Signals,
    child_signals: tokio::signal::unix::Signal,
    /// These children do not belong to the present executor. They are sidecars that an entry script left, or processes
    /// that could not be killed.
    strangers: Vec<ProcessId>,
    is_leaving: bool,
    has_worked: bool,
}

/// Holds what the supervisor knows of an executor process that has ended, or is to be ended.
#[derive(Default)]
struct Ended {
    /// This is `None` if the executor is frozen.
    status: Option<Change>,
    incarnation: Option<Uid>,
    recovery_file: Option<PathBuf>,
    /// A drill has the host stay away for this long.
    absence: Option<Millis>,
}

/// Runs this same command line as a child until it exits on purpose.
pub async fn supervise(store_access: Option<StoreAccess>) -> Result<ExitCode> {
    tree::check_support()?;
    tree::adopt_orphans()?;
    let mut supervisor = Supervisor {
        program: std::env::current_exe()?,
        start_folder: start_folder(),
        place: Place::here(),
        store_access,
        signals: Signals::new()?,
        child_signals: signal(SignalKind::child())?,
        strangers: cleanup::living_children(),
        is_leaving: false,
        has_worked: false,
    };
    let mut backoff = FIRST_BACKOFF;
    loop {
        let started = Instant::now();
        let ended = match supervisor.watch_one().await {
            // The binary may be in the middle of an upgrade, or the host short of memory.
            Err(error) if supervisor.has_worked => {
                tracing::error!("{error:#}");
                Ended { status: Some(Change::Exited(1)), ..Ended::default() }
            }
            ended => ended?,
        };
        let unstored = supervisor.clean_up(&ended).await;
        if unstored > 0 && (supervisor.is_leaving || ended.status == Some(Change::Exited(0))) {
            tracing::error!(
                "ZooKeeper has not taken {}; start this executor again before ZooKeeper is back, or that work may run \
                 again or be recorded as lost",
                count(unstored as u64, "outcome")
            );
            return Ok(ExitCode::FAILURE);
        }
        if started.elapsed() > HEALTHY {
            backoff = FIRST_BACKOFF;
        }
        let ending = match ended.status {
            Some(Change::Exited(0)) => return Ok(ExitCode::SUCCESS),
            // The executor has reported what is wrong with its set-up, and a restart would only repeat that.
            Some(Change::Exited(code @ (1 | 2))) if !supervisor.has_worked => return Ok(ExitCode::from(code as u8)),
            Some(Change::Exited(code)) if code == i32::from(EXIT_RESTART) && !supervisor.is_leaving => continue,
            Some(Change::Exited(code)) if code == i32::from(EXIT_EXPELLED) => "was declared dead".into(),
            Some(Change::Exited(code)) => format!("exited with status {code}"),
            Some(Change::Signalled(signal)) => format!("was killed by {}", tree::signal_name(signal)),
            None if ended.absence.is_some() => "was killed for a drill".into(),
            Some(Change::Stopped) | None => "stopped renewing its lease, and was killed".into(),
        };
        if supervisor.is_leaving {
            tracing::warn!("the executor {ending}");
            return Ok(ExitCode::FAILURE);
        }
        let pause = ended.absence.map_or(backoff, |length| Span(length).duration());
        tracing::warn!("the executor {ending}; starting another in {}", Span(pause.as_millis() as Millis));
        if timeout(pause, supervisor.signals.next()).await.is_ok() {
            return Ok(ExitCode::SUCCESS);
        }
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}

impl Supervisor {
    /// Starts an executor, and returns when it has ended or is frozen.
    async fn watch_one(&mut self) -> Result<Ended> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command.args(std::env::args_os().skip(1)).env(CHILD_MARK, getpid().to_string()).stdin(OwnedFd::from(theirs));
        command.env(START_FOLDER, &self.start_folder);
        // The executor gets its own process group, so that a Ctrl-C reaches it only once, through the supervisor.
        let child = command.process_group(0).spawn().context("cannot start the executor")?;
        let executor = Pid::from_raw(child.id() as i32);
        drop(command);
        let (shutdowns, mut reports) = link::open(ours)?;
        let (mut ended, mut deadline, mut is_linked) = (Ended::default(), None, true);
        loop {
            let pause = deadline.map(|deadline: Monotonic| (deadline - clock::monotonic()).min(LONGEST_SLEEP));
            tokio::select! {
                // Reports are read before the deadline is checked. If the supervisor itself was paused, a renewal may
                // be waiting to be read.
                biased;
                report = reports.next(), if is_linked => match report {
                    Some(Report::Joining(uid)) => ended.incarnation = Some(uid),
                    Some(Report::RecoveryFile(path)) => ended.recovery_file = Some(path),
                    Some(Report::Deadline(at)) => (deadline, self.has_worked) = (Some(at), true),
                    Some(Report::LoseHost(length)) => return Ok(Ended { absence: Some(length), ..ended }),
                    None => is_linked = false,
                },
                _ = self.child_signals.recv() => {
                    tree::reap(|pid, change| if pid == executor && change != Change::Stopped {
                        ended.status = Some(change);
                    });
                    if ended.status.is_some() {
                        return Ok(ended);
                    }
                }
                shutdown = self.signals.next() => {
                    self.is_leaving = true;
                    shutdowns.send(shutdown);
                }
                () = sleep(Span(pause.unwrap_or_default().max(1)).duration()), if pause.is_some() => if pause <= Some(0) {
                    return Ok(ended);
                },
            }
        }
    }
}
