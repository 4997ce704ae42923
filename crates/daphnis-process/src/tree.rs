//! Finds, signals and reaps the descendants of this process, which is a subreaper.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Context, Result};
use daphnis_model::{
    record::Usage,
    time::{Millis, Monotonic},
};
use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{Signal, kill},
        time::{TimeVal, TimeValLike},
    },
    unistd::{Pid, getpid},
};
use serde::{Deserialize, Serialize};

/// Names a process for as long as the host stays up, although its number may be used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub number: i32,
    /// This time is on the monotonic clock, rounded down to a hundredth of a second.
    pub started_at: Monotonic,
}

/// A process that has not exited.
pub struct Process {
    pub id: ProcessId,
    pub parent: i32,
    pub session: i32,
}

impl ProcessId {
    pub fn own() -> Result<Self> {
        Ok(Process::find(getpid()).context("cannot read this process in /proc")?.id)
    }

    pub fn pid(self) -> Pid {
        Pid::from_raw(self.number)
    }

    pub fn is_alive(self) -> bool {
        Process::find(self.pid()).is_some_and(|process| process.id == self)
    }
}

impl Process {
    pub fn find(pid: Pid) -> Option<Self> {
        /// The kernel counts in hundredths of a second, whatever its real tick.
        const TICK: Millis = 10;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let [state, parent, _, session, ..] = fields[..] else { return None };
        let (threads, started) = (*fields.get(17)?, fields.get(19)?.parse::<Millis>().ok()?);
        // A process whose first thread has exited looks like a zombie while the others run on.
        if ["Z", "X"].contains(&state) && threads.parse::<u32>().ok()? <= 1 {
            return None;
        }
        let id = ProcessId { number: pid.as_raw(), started_at: Monotonic(started * TICK) };
        Some(Self { id, parent: parent.parse().ok()?, session: session.parse().ok()? })
    }

    pub fn all() -> Vec<Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::find(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))).collect()
    }
}

/// Says how a child has ended, or that it has been stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Exited(i32),
    Signalled(i32),
    Stopped,
}

/// Says what a round of killing found.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Default)]
pub enum Found {
    #[default]
    Nothing,
    /// The round found only processes that run as another user, and that this process may not signal.
    OnlyForbidden,
    /// The round killed processes, which may take a moment to die.
    Killed,
}

impl Found {
    pub fn by_killing(pid: Pid) -> Self {
        match kill(pid, Signal::SIGKILL) {
            Err(Errno::EPERM) if Process::find(pid).is_some() => Self::OnlyForbidden,
            // The process's children may have moved to another parent since it was listed, so another round is needed.
            _ => Self::Killed,
        }
    }

    pub fn and(self, other: Self) -> Self {
        if other > self { other } else { self }
    }
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or_else(|_| "a real-time signal".into(), |signal| signal.to_string())
}

/// Makes orphaned descendants this process's children.
pub fn adopt_orphans() -> Result<()> {
    nix::sys::prctl::set_child_subreaper(true).context("cannot become a subreaper")
}

pub fn check_support() -> Result<()> {
    let children = format!("/proc/{0}/task/{0}/children", getpid());
    std::fs::read(children)
        .map(drop)
        .context("Daphnis needs /proc, of its own PID namespace and with CONFIG_PROC_CHILDREN")
}

pub fn children(parent: Pid) -> Vec<Pid> {
    // A process that ends meanwhile has no children any more.
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists
        .flat_map(|list| {
            list.split_whitespace().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect::<Vec<_>>()
        })
        .collect()
}

/// Calls `visit` with each descendant of `root`, parents first. If `visit` returns false, the processes below that
/// descendant are skipped.
///
/// A process forked during the walk can escape one call, but not the next: it is adopted when its parent dies.
pub fn walk(root: Pid, mut visit: impl FnMut(Pid) -> bool) {
    let mut unvisited = VecDeque::from(children(root));
    while let Some(pid) = unvisited.pop_front() {
        // The children are listed first, because they move to another parent if the visit kills this process.
        let below = children(pid);
        if visit(pid) {
            unvisited.extend(below);
        }
    }
}

/// Returns the living descendants of `root`.
pub fn descendants(root: Pid) -> Vec<ProcessId> {
    let mut found = Vec::new();
    walk(root, |pid| {
        found.extend(Process::find(pid).map(|process| process.id));
        true
    });
    found
}

/// Kills every descendant of `root`, except the spared processes and all processes below them.
pub fn kill_descendants(root: Pid, is_spared: impl Fn(Pid) -> bool) -> Found {
    let own: BTreeSet<Pid> = if root == getpid() { children(root).into_iter().collect() } else { BTreeSet::new() };
    let mut found = Found::Nothing;
    walk(root, |pid| {
        let is_target = !is_spared(pid);
        // Killing at once keeps a fork bomb from outrunning the walk. A child that has just died counts too, as its
        // own children may have been adopted since the walk began.
        if is_target && (own.contains(&pid) || Process::find(pid).is_some()) {
            found = found.and(Found::by_killing(pid));
        }
        is_target
    });
    found
}

/// Asks every descendant to end.
pub fn terminate_descendants() {
    let found = descendants(getpid());
    // A stopped process acts on a signal only once it continues.
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        found.iter().for_each(|process| _ = kill(process.pid(), signal));
    }
}

/// Reaps every child that has ended, and reports those that have been stopped. Returns whether any child is left.
pub fn reap(mut changed: impl FnMut(Pid, Change)) -> bool {
    reap_with_usage(|pid, change, _| changed(pid, change))
}

/// Works like [`reap`]. The usage is that of the child and of all that it has waited for, and its peak is that of the
/// largest of those.
pub fn reap_with_usage(mut changed: impl FnMut(Pid, Change, Usage)) -> bool {
    loop {
        match wait_for_any() {
            Ok((0, ..)) => return true,
            Ok((pid, status, used)) => {
                let change = match status {
                    _ if libc::WIFEXITED(status) => Change::Exited(libc::WEXITSTATUS(status)),
                    _ if libc::WIFSIGNALED(status) => Change::Signalled(libc::WTERMSIG(status)),
                    _ => Change::Stopped,
                };
                let cpu = (TimeVal::from(used.ru_utime) + TimeVal::from(used.ru_stime)).num_milliseconds();
                changed(Pid::from_raw(pid), change, Usage { peak_memory: used.ru_maxrss.unsigned_abs() << 10, cpu });
            }
            Err(Errno::EINTR) => {}
            Err(_) => return false,
        }
    }
}

#[expect(unsafe_code)]
fn wait_for_any() -> nix::Result<(i32, i32, libc::rusage)> {
    // `__WALL` also waits for children that do not signal their exit.
    let (mut status, options) = (0, libc::WNOHANG | libc::WUNTRACED | libc::__WALL);
    // SAFETY: neither `nix` nor `rustix` wraps `wait4`, the one call that gives a single child's usage. `rusage` has
    // only integers, so all zeroes is a valid one, and both pointers are to locals that outlive the call.
    unsafe {
        let mut used: libc::rusage = std::mem::zeroed();
        Errno::result(libc::wait4(-1, &raw mut status, options, &raw mut used)).map(|pid| (pid, status, used))
    }
}
