//! Measures the memory of a keeper's tree, and finds out when it is over its limit.
//!
//! Where the keeper's cgroup can limit memory, the kernel enforces the limit at once. The tree is measured in any case,
//! because few hosts give an executor such a cgroup.

use daphnis_model::{
    record::Usage,
    size::Size,
    time::{Millis, Monotonic, SECOND},
};
use nix::unistd::{Pid, getpid};

use crate::{cgroup::Cgroup, tree};

/// A process can fill about 100 MiB in this time.
const LIMITED_PAUSE: Millis = 50;
/// With no limit, measuring only adds up the processes for the peak.
const PAUSE: Millis = SECOND / 2;
/// The pause is at least this many times as long as a measurement, which is slow for a large tree.
const PAUSE_PER_MEASURE: Millis = 20;

pub struct Meter {
    limit: Option<Size>,
    /// The kernel enforces the limit in this cgroup, and had killed this many of its processes before the tree began.
    enforced: Option<(Cgroup, u64)>,
    pub usage: Usage,
    pub next_measure: Monotonic,
}

impl Meter {
    /// The tree has to start after this, so that it never runs without its limit.
    pub fn new(limit: Option<Size>, cgroup: Option<&Cgroup>, now: Monotonic) -> Self {
        let enforcer = cgroup.filter(|cgroup| limit.is_some_and(|limit| cgroup.limit_memory(limit.0)));
        let enforced = enforcer.map(|cgroup| (cgroup.clone(), cgroup.memory_kills()));
        Self { limit, enforced, usage: Usage::default(), next_measure: now + Self::pause(limit) }
    }

    fn pause(limit: Option<Size>) -> Millis {
        if limit.is_some() { LIMITED_PAUSE } else { PAUSE }
    }

    /// Counts a process that has ended.
    pub fn add(&mut self, used: Usage) {
        self.usage =
            Usage { peak_memory: self.usage.peak_memory.max(used.peak_memory), cpu: self.usage.cpu + used.cpu };
    }

    /// Returns the limit if the kernel has killed a process of the tree for it.
    pub fn enforced_limit(&self) -> Option<Size> {
        self.limit.filter(|_| self.enforced.as_ref().is_some_and(|(cgroup, before)| cgroup.memory_kills() > *before))
    }

    /// Measures the tree if that is due. Returns the limit if the tree is over it.
    pub fn exceeded_limit(&mut self) -> Option<Size> {
        let started = daphnis_clock::monotonic();
        if started < self.next_measure {
            return None;
        }
        let mut processes = Vec::new();
        tree::walk(getpid(), |pid| {
            processes.push((pid, kibibytes(&read(pid, "status"), &["RssAnon:", "RssShmem:"]).unwrap_or(0) << 10));
            true
        });
        let (mut bytes, limit) =
            (processes.iter().map(|(_, bytes)| bytes).sum::<u64>(), self.limit.map_or(u64::MAX, |size| size.0));
        // That sum counts a page once for each process that shares it. The exact figure is slow to read.
        if processes.len() > 1 && bytes > self.usage.peak_memory.min(limit) {
            let exact = |pid, own: u64| Some(own.min(share(&read(pid, "smaps_rollup"))? << 10));
            let is_alive = |pid| tree::Process::find(pid).is_some();
            bytes =
                processes.into_iter().filter_map(|(pid, own)| exact(pid, own).or(is_alive(pid).then_some(own))).sum();
        }
        self.usage.peak_memory = self.usage.peak_memory.max(bytes);
        let now = daphnis_clock::monotonic();
        self.next_measure = now + Self::pause(self.limit).max((now - started) * PAUSE_PER_MEASURE);
        self.limit.filter(|_| bytes > limit)
    }
}

/// The next tree of the keeper may have no limit.
impl Drop for Meter {
    fn drop(&mut self) {
        self.enforced.iter().for_each(|(cgroup, _)| cgroup.lift_memory_limit());
    }
}

/// Returns a file of the process in `/proc`, which is empty if the process has gone.
fn read(pid: Pid, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// Returns a process's share of its pages. The pages of files are left out, because the kernel can drop them at any
/// time. Before Linux 5.3, as in RHEL 8, the kernel gives only a share that includes them.
fn share(rollup: &str) -> Option<u64> {
    kibibytes(rollup, &["Pss_Anon:", "Pss_Shmem:"]).or_else(|| kibibytes(rollup, &["Pss:"]))
}

fn kibibytes(text: &str, fields: &[&str]) -> Option<u64> {
    let value =
        |field| text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok());
    fields.iter().copied().map(value).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_pages_count_once_on_an_old_kernel_too() {
        let old = "Rss: 900 kB\nPss: 310 kB\n";
        assert_eq!(share(old), Some(310));
        assert_eq!(share(&format!("{old}Pss_Anon: 290 kB\nPss_File: 10 kB\nPss_Shmem: 10 kB\n")), Some(300));
        assert_eq!(share(""), None);
    }
}
