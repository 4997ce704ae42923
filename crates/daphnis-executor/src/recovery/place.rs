//! A place says where a process ran. That decides what a later process can find out about it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    hostname: String,
    machine_id: String,
    boot_id: String,
    /// A process id has a meaning only within its PID namespace.
    pid_namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Distance {
    /// The executor ran here, so its processes can be found and killed.
    Here,
    /// The executor ran before a reboot, or in an earlier container on this kernel, so none of its processes is left.
    Ended,
    /// The folder has been moved, and the old machine may still be running.
    OtherMachine,
}

impl Place {
    pub fn here() -> Self {
        // A container may have no machine id. Then its host name is used to identify it.
        let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        Self {
            hostname: crate::hostname(),
            machine_id: read("/etc/machine-id"),
            boot_id: read("/proc/sys/kernel/random/boot_id"),
            pid_namespace: std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().display().to_string(),
        }
    }

    pub(super) fn distance_to(&self, other: &Self) -> Distance {
        let is_same_machine = (&self.hostname, &self.machine_id) == (&other.hostname, &other.machine_id);
        match self.boot_id == other.boot_id {
            true if self.pid_namespace == other.pid_namespace => Distance::Here,
            false if !is_same_machine => Distance::OtherMachine,
            _ => Distance::Ended,
        }
    }
}
