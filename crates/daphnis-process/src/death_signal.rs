//! Has the kernel kill a tree's process groups when its keeper dies, even of SIGKILL.
//!
//! The usual parent-death signal reaches only the main process. So for each group the keeper holds both ends of a pipe,
//! and asks for SIGKILL to the group as the pipe's I/O signal. The kernel sends that signal when it closes either end.
//!
//! A keeper may be frozen together with every process that could continue it. Its tree would then outlive the lease, so
//! a kernel timer kills the keeper just after the lease has ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::{AsRawFd, OwnedFd},
};

use daphnis_model::time::{Millis, Monotonic, Span};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::{
        signal::{SIGKILL, SigEvent, SigevNotify},
        time::TimeSpec,
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
    unistd::{Pid, getpgid, getpid},
};

use crate::tree;

/// The number of groups is limited, because each group takes two descriptors.
const MOST_GROUPS: usize = 128;
/// Programs such as `timeout` and `setsid` make groups of their own. A young tree is searched for them more often.
const SHORTEST_PAUSE: Millis = 100;
const LONGEST_PAUSE: Millis = 2000;
/// A keeper has this long to act on the end of its lease. The shortest session leaves 125 ms until its expiry.
const TIMER_DELAY: Millis = 100;

pub struct DeathSignals {
    timer: Timer,
    /// This pipe serves one tree after another, so that a start needs no new pipe.
    main: Pipe,
    others: BTreeMap<Pid, Pipe>,
    main_group: Pid,
    started_at: Monotonic,
    pub next_search: Monotonic,
}

impl DeathSignals {
    pub fn new() -> nix::Result<Self> {
        let (main, others) = (Pipe::new()?, BTreeMap::new());
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: SIGKILL, si_value: 0 });
        let timer = Timer::new(ClockId::CLOCK_BOOTTIME, kill)?;
        Ok(Self { timer, main, others, main_group: getpid(), started_at: Monotonic::MIN, next_search: Monotonic::MIN })
    }

    pub fn begin_tree(&mut self, main: Pid, now: Monotonic) {
        self.main.aim_at(main);
        self.others.clear();
        (self.main_group, self.started_at, self.next_search) = (main, now, now + SHORTEST_PAUSE);
    }

    /// `lease` is `None` once the keeper has no tree, or has begun to kill its tree.
    pub fn set_lease(&mut self, lease: Option<Monotonic>) {
        // A time of zero stops the timer.
        let at = TimeSpec::from_duration(Span(lease.map_or(0, |lease| lease.0 + TIMER_DELAY)).duration());
        // Setting the timer fails only for an invalid time, and then the keeper still watches the lease itself.
        _ = self.timer.set(Expiration::OneShot(at), TimerSetTimeFlags::TFD_TIMER_ABSTIME);
    }

    pub fn follow_groups(&mut self, now: Monotonic) {
        if now < self.next_search {
            return;
        }
        self.next_search = now + ((now - self.started_at) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let mut groups = BTreeSet::new();
        tree::walk(getpid(), |pid| {
            groups.extend(getpgid(Some(pid)).ok().filter(|group| *group != self.main_group));
            true
        });
        self.others.retain(|group, _| groups.contains(group));
        for group in groups {
            // A group that cannot get a pipe is left to the sweep at the executor's next start.
            if self.others.len() < MOST_GROUPS
                && !self.others.contains_key(&group)
                && let Ok(pipe) = Pipe::new()
            {
                self.others.entry(group).or_insert(pipe).aim_at(group);
            }
        }
    }
}

struct Pipe([OwnedFd; 2]);

impl Pipe {
    fn new() -> nix::Result<Self> {
        /// The `libc` crate lacks this constant. Its value is the same on every Linux architecture except PA-RISC.
        const F_SETSIG: i32 = 10;
        let pipe = Self(nix::unistd::pipe2(OFlag::O_CLOEXEC)?.into());
        pipe.set(F_SETSIG, nix::libc::SIGKILL)?;
        pipe.0.iter().try_for_each(|end| fcntl(end, FcntlArg::F_SETFL(OFlag::O_ASYNC)).map(drop))?;
        Ok(pipe)
    }

    fn aim_at(&self, group: Pid) {
        // The call fails only for a group that is already gone.
        _ = self.set(nix::libc::F_SETOWN, -group.as_raw());
    }

    #[expect(unsafe_code)]
    fn set(&self, command: i32, value: i32) -> nix::Result<()> {
        // SAFETY: `nix` wraps neither command. Both take an integer and touch no memory, and the descriptors are open.
        let set = |end: &OwnedFd| Errno::result(unsafe { nix::libc::fcntl(end.as_raw_fd(), command, value) });
        self.0.iter().try_for_each(|end| set(end).map(drop))
    }
}

impl Drop for Pipe {
    /// Clears the owner, so that closing the pipe kills nothing. A search can miss a group whose process is just moving
    /// to another parent, and that group must not be killed.
    fn drop(&mut self) {
        _ = self.set(nix::libc::F_SETOWN, 0);
    }
}
