//! Finds, signals and reaps the descendants of this process, which is a subreaper.

use anyhow::{Context, Result};
use daphnis_model::time::Millis;
use nix::{
    errno::Errno,
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpid},
};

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

/// The living descendants of `root`, each with the time of its start on the steady clock, rounded down.
pub fn descendants(root: Pid) -> Vec<(Pid, Millis)> {
    /// The kernel counts in hundredths of a second, whatever its real tick.
    const TICK: Millis = 10;
    let started = |pid: Pid| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields
            .next()
            .filter(|state| *state != "Z")
            .and(fields.nth(18)?.parse::<Millis>().ok())
            .map(|ticks| (pid, ticks * TICK))
    };
    let (mut found, mut next) = (children(root), 0);
    while let Some(&pid) = found.get(next) {
        found.extend(children(pid));
        next += 1;
    }
    found.into_iter().filter_map(started).collect()
}

/// Signals every child that is not spared, and all below it. Returns whether there was one.
///
/// A process forked during the walk can escape one call, but not the next: it is adopted when its parent dies.
pub fn signal_descendants(signal: Signal, is_spared: impl Fn(Pid) -> bool) -> bool {
    let mut found: Vec<Pid> = children(getpid()).into_iter().filter(|child| !is_spared(*child)).collect();
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(children(pid));
        // Killing at once keeps a fork bomb from outrunning the walk.
        if signal == Signal::SIGKILL {
            _ = kill(pid, signal);
        }
        next += 1;
    }
    if signal != Signal::SIGKILL {
        // A stopped process acts on a signal only once it continues.
        for signal in [signal, Signal::SIGCONT] {
            found.iter().for_each(|pid| _ = kill(*pid, signal));
        }
    }
    !found.is_empty()
}

/// Reaps every child that has ended. Returns whether any child is left.
pub fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
            Ok(WaitStatus::StillAlive) => return true,
            Ok(status) => status.pid().into_iter().for_each(|pid| ended(pid, status)),
            Err(Errno::ECHILD) => return false,
            // A child that died of a real-time signal is reaped, but `nix` cannot name the signal.
            Err(_) => {}
        }
    }
}
