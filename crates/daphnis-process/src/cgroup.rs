//! Version 2 cgroups, used only below one that has been delegated to this process.
//!
//! Each keeper moves into a cgroup of its own once, because a move takes milliseconds. It runs one tree at a time, so
//! each attempt has a cgroup to itself. The kernel kills a cgroup whole, whichever users its processes run as.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use daphnis_model::name::Uid;
use nix::unistd::{Pid, geteuid};
use serde::{Deserialize, Serialize};

/// The hierarchy is mounted at the first path when it is the only one, and at the second when version 1 is there too.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// systemd marks a cgroup that it has delegated with these attributes.
const DELEGATION_MARKS: [&str; 2] = ["user.delegate", "trusted.delegate"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Makes the cgroup of one executor process, if the cgroup that the process runs in is delegated.
    pub fn for_executor(id: Uid) -> Option<Self> {
        let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.into_iter().map(Path::new).find(|mount| mount.join("cgroup.controllers").exists())?;
        let own = mount.join(own);
        let is_marked = |name| {
            let mut value = [0; 1];
            rustix::fs::getxattr(&own, name, &mut value[..]).is_ok() && value == *b"1"
        };
        // Root owns every cgroup, so ownership does not show delegation when this process is root.
        let is_owned = !geteuid().is_root() && own.metadata().ok()?.uid() == geteuid().as_raw();
        if !is_owned && !DELEGATION_MARKS.into_iter().any(is_marked) {
            return None;
        }
        let path = own.join(format!("daphnis-{id}"));
        let made = std::fs::create_dir(&path);
        made.inspect_err(|error| tracing::warn!("attempts get no cgroups: cannot create {}: {error}", path.display()))
            .ok()?;
        Some(Self(path))
    }

    pub fn of_keeper(&self, keeper: Pid) -> Self {
        Self(self.0.join(format!("keeper-{keeper}")))
    }

    /// Creates the cgroup, and moves the calling process into it.
    pub fn enter(&self) -> std::io::Result<()> {
        std::fs::create_dir_all(&self.0)?;
        std::fs::write(self.0.join("cgroup.procs"), "0")
    }

    /// Kills every process in or below the cgroup. Returns whether the kernel supports that, which it does from Linux
    /// 5.14.
    pub fn kill(&self) -> bool {
        std::fs::write(self.0.join("cgroup.kill"), "1").is_ok()
    }

    pub fn processes(&self) -> Vec<Pid> {
        let list = std::fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        list.lines().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw).collect()
    }

    /// Removes the cgroup and those below it, except any that still has a process.
    pub fn remove(&self) {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        for child in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            Self(child.path()).remove();
        }
        _ = std::fs::remove_dir(&self.0);
    }
}
