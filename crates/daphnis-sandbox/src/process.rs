//! Processes that the testbed started, and their descendants.

use std::{
    fs::OpenOptions,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result};
pub use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// Killed, with all below it, when it is dropped.
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
}

impl Process {
    /// Its output is appended to `log`. It has a process group of its own, so a Ctrl-C is for its owner to handle.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let log = OpenOptions::new().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot start {}", command.get_program().display()))?,
            status: None,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.status = self.status.or_else(|| self.child.try_wait().ok().flatten());
        self.status
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            send(self.pid(), signal);
        }
    }

    /// As a power cut does: all are stopped before any dies, so none gets to act on another's death.
    pub fn kill_tree(&mut self) {
        if self.status().is_some() {
            return;
        }
        let mut stopped = Vec::new();
        while let new @ [_, ..] =
            &tree(self.pid()).into_iter().filter(|pid| !stopped.contains(pid)).collect::<Vec<_>>()[..]
        {
            new.iter().for_each(|pid| send(*pid, Signal::SIGSTOP));
            stopped.extend(new);
        }
        // Children first: a stopped group whose parent dies is woken by the kernel.
        stopped.iter().rev().for_each(|pid| send(*pid, Signal::SIGKILL));
        self.status = self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_tree();
    }
}

/// One that has ended meanwhile needs no signal.
pub fn send(pid: u32, signal: Signal) {
    _ = nix::sys::signal::kill(Pid::from_raw(pid as i32), signal);
}

fn all() -> impl Iterator<Item = u32> {
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// `None` for one that is gone, or is only waiting to be reaped.
pub fn parent(pid: u32) -> Option<u32> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state)).and(fields.next()?.parse().ok())
}

/// Empty if there is none, or the process is gone.
pub fn first_argument(pid: u32) -> String {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(line.split(|byte| *byte == 0).nth(1).unwrap_or_default()).into()
}

pub fn is_alive(pid: u32) -> bool {
    parent(pid).is_some()
}

/// `root` and its descendants, each parent before its children.
pub fn tree(root: u32) -> Vec<u32> {
    let parents: Vec<(u32, u32)> = all().filter_map(|pid| Some((pid, parent(pid)?))).collect();
    let (mut tree, mut next) = (vec![root], 0);
    while let Some(&above) = tree.get(next) {
        tree.extend(parents.iter().filter(|(_, parent)| *parent == above).map(|(pid, _)| pid));
        next += 1;
    }
    tree
}

/// The processes that have `name=value` in their environment, wherever they are in the tree.
pub fn marked(name: &str, value: &Path) -> Vec<u32> {
    let mark = [name.as_bytes(), b"=", value.as_os_str().as_encoded_bytes()].concat();
    let is_marked = |environment: Vec<u8>| environment.split(|byte| *byte == 0).any(|entry| entry == mark);
    all().filter(|pid| std::fs::read(format!("/proc/{pid}/environ")).is_ok_and(is_marked)).collect()
}

/// Proportional set size in KiB: shared pages are divided among those that share them.
pub fn memory(pid: u32) -> u64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
