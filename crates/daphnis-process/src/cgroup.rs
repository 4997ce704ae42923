//! Version 2 cgroups, used only below one that has been delegated to this process.
//!
//! Each keeper moves into a cgroup of its own once, because a move takes milliseconds. It runs one tree at a time, so
//! each attempt has a cgroup to itself. The kernel kills a cgroup whole, whichever users its processes run as.

use std::{
    io::Write,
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

/// The kernel limits memory below a cgroup only if no process is in that cgroup itself. So when a job first needs a
/// limit, the processes of the delegated cgroup move to a child with this name.
const MAIN: &str = "daphnis-main";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// Makes the cgroup of one executor process, if the cgroup that the process runs in is delegated.
    pub fn for_executor(id: Uid) -> Option<Self> {
        let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
        let mount = MOUNTS.into_iter().map(Path::new).find(|mount| mount.join("cgroup.controllers").exists())?;
        let own = mount.join(own.strip_suffix(MAIN).unwrap_or(own));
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

    /// Limits the memory of a keeper's cgroup. Returns whether the kernel enforces that.
    pub fn limit_memory(&self, bytes: u64) -> bool {
        if !self.0.join("memory.max").exists() {
            _ = self.enable_memory();
        }
        // With swap, the kernel would slow the job down and not end it.
        _ = self.set("memory.swap.max", "0");
        self.set("memory.max", &bytes.to_string()).is_ok()
    }

    pub fn lift_memory_limit(&self) {
        _ = (self.set("memory.max", "max"), self.set("memory.swap.max", "max"));
    }

    fn enable_memory(&self) -> Option<()> {
        let of_executor = Self(self.0.parent()?.into());
        let delegated = Self(of_executor.0.parent()?.into());
        let controllers = std::fs::read_to_string(delegated.0.join("cgroup.controllers")).ok()?;
        controllers.split_whitespace().find(|name| *name == "memory")?;
        let main = Self(delegated.0.join(MAIN));
        std::fs::create_dir_all(&main.0).ok()?;
        delegated.processes().into_iter().for_each(|pid| _ = main.set("cgroup.procs", &pid.to_string()));
        [delegated, of_executor].iter().try_for_each(|cgroup| cgroup.set("cgroup.subtree_control", "+memory")).ok()
    }

    /// Counts the processes that the kernel has killed for the cgroup's own limit.
    pub fn memory_kills(&self) -> u64 {
        let events = std::fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        let count = |name| events.lines().find_map(|line| line.strip_prefix(name)?.parse().ok()).unwrap_or(0);
        // `oom_kill` also counts a kill because the whole host ran out of memory, and `oom` does not.
        u64::min(count("oom "), count("oom_kill "))
    }

    /// Writes a file that the kernel has made.
    fn set(&self, file: &str, value: &str) -> std::io::Result<()> {
        std::fs::File::options().write(true).truncate(true).open(self.0.join(file))?.write_all(value.as_bytes())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_limited_only_where_the_kernel_has_the_controller() {
        let delegated = tempfile::tempdir().unwrap();
        let keeper = Cgroup(delegated.path().join("daphnis-1/keeper-7"));
        let write = |file: &str, text: &str| std::fs::write(delegated.path().join(file), text).unwrap();
        let read = |file: &str| std::fs::read_to_string(delegated.path().join(file)).unwrap();
        std::fs::create_dir_all(&keeper.0).unwrap();
        write("cgroup.controllers", "cpu pids\n");
        assert!(!keeper.limit_memory(1 << 20) && !delegated.path().join(MAIN).exists());

        std::fs::create_dir(delegated.path().join(MAIN)).unwrap();
        let changed = ["daphnis-main/cgroup.procs", "cgroup.subtree_control", "daphnis-1/cgroup.subtree_control"];
        changed.into_iter().for_each(|file| write(file, ""));
        write("cgroup.controllers", "cpu memory\n");
        write("cgroup.procs", "42\n");
        keeper.limit_memory(1 << 20);
        assert_eq!(changed.map(read), ["42", "+memory", "+memory"]);

        write("daphnis-1/keeper-7/memory.max", "max");
        write("daphnis-1/keeper-7/memory.events", "max 9\noom 2\noom_kill 3\noom_group_kill 0\n");
        assert!(keeper.limit_memory(1 << 20));
        assert_eq!((read("daphnis-1/keeper-7/memory.max"), keeper.memory_kills()), ("1048576".into(), 2));
    }
}
