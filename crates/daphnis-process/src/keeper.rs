//! A keeper runs one process tree at a time, and kills it when the executor is gone or the lease has ended.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use anyhow::Result;
use daphnis_model::{
    record::Usage,
    time::{Millis, Monotonic},
};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signalfd::SignalFd,
    unistd::{Pid, getpid},
};

use crate::{
    cgroup::Cgroup,
    death_signal::DeathSignals,
    launch::{self, Started},
    meter::Meter,
    tree::{self, Change, Found, ProcessId},
    wire::{self, Reply, Request, Spawn, Status},
};

/// The pause between rounds of killing starts at this value. It doubles, because a process that survives the first few
/// rounds is stuck in the kernel.
const FIRST_PAUSE: Millis = 2;
/// This also limits how long a tree keeps running after a suspend, because `poll` does not count suspended time.
const LONGEST_PAUSE: Millis = 250;
/// A shell exits with the first status when it cannot run a program, and with the second when it cannot find one.
const SHELL_CANNOT_RUN: [i32; 2] = [126, 127];

struct Keeper {
    executor: UnixStream,
    output: OwnedFd,
    cgroup: Option<Cgroup>,
    death_signals: DeathSignals,
    is_orphaned: bool,
    tree: Option<Tree>,
}

struct Tree {
    started: Started,
    meter: Meter,
    status: Option<Status>,
    is_status_reported: bool,
    is_unkillable: bool,
    lease: Monotonic,
    /// This is set once the tree is being killed.
    kill_pause: Option<Millis>,
}

/// `child_signals` reports SIGCHLD, which is blocked.
pub fn run(executor: UnixStream, output: OwnedFd, cgroup: Option<Cgroup>, child_signals: &SignalFd) -> Result<()> {
    tree::adopt_orphans()?;
    // The keeper can work without a cgroup, as it does on hosts where none is delegated.
    let cgroup = cgroup.filter(|cgroup| cgroup.enter().is_ok());
    let death_signals = DeathSignals::new()?;
    let mut keeper = Keeper { executor, output, cgroup, death_signals, is_orphaned: false, tree: None };
    keeper.reply(&Reply::Born(ProcessId::own()?));
    let mut received = Vec::new();
    loop {
        keeper.tend();
        match &mut keeper.tree {
            None if keeper.is_orphaned => return Ok(()),
            Some(tree) if keeper.is_orphaned => _ = tree.kill_pause.get_or_insert(0),
            _ => {}
        }
        let pause = keeper.tree.as_ref().map(|tree| {
            tree.kill_pause.unwrap_or(
                tree.lease.min(keeper.death_signals.next_search).min(tree.meter.next_measure)
                    - daphnis_clock::monotonic(),
            )
        });
        let timeout = PollTimeout::from(pause.map(|pause| pause.clamp(0, LONGEST_PAUSE) as u16));
        let mut sources =
            [child_signals.as_fd(), keeper.executor.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        // An interrupted wait only means another round.
        _ = poll(&mut sources[..if keeper.is_orphaned { 1 } else { 2 }], timeout);
        let [has_signal, has_request] = sources.map(|source| source.any().unwrap_or(true));
        if has_signal {
            _ = child_signals.read_signal();
        }
        if has_request {
            let mut buffer = [0; 4096];
            match keeper.executor.read(&mut buffer) {
                Ok(count @ 1..) => received.extend(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => keeper.is_orphaned = true,
            }
        } else if let Some(tree) =
            keeper.tree.as_mut().filter(|tree| tree.kill_pause.is_none() && daphnis_clock::monotonic() >= tree.lease)
        {
            tree.kill_for(Status::LeaseEnded);
        }
        while let Some(end) = received.iter().position(|byte| *byte == b'\n') {
            keeper.serve(daphnis_model::decode(received.drain(..=end).as_slice())?)?;
        }
    }
}

impl Keeper {
    fn reply(&mut self, reply: &Reply) {
        self.is_orphaned |= self.executor.write_all(&wire::line(reply)).is_err();
    }

    fn serve(&mut self, request: Request) -> Result<()> {
        match (request, &mut self.tree) {
            (Request::Spawn(_, lease), None) if daphnis_clock::monotonic() >= lease => {
                self.reply(&Reply::Gone(Status::LeaseEnded))
            }
            (Request::Spawn(spawn, lease), None) => match self.start(&spawn)? {
                Ok((started, meter)) => {
                    self.death_signals.begin_tree(started.main, daphnis_clock::monotonic());
                    self.death_signals.set_lease(Some(lease));
                    self.reply(&Reply::Started(started.main.as_raw()));
                    let (status, is_status_reported, is_unkillable) = (None, false, false);
                    self.tree = Some(Tree {
                        started,
                        meter,
                        status,
                        is_status_reported,
                        is_unkillable,
                        lease,
                        kill_pause: None,
                    });
                }
                Err(error) => self.reply(&Reply::Gone(Status::NotStarted(format!("{error:#}")))),
            },
            (Request::Lease(lease), Some(tree)) if tree.kill_pause.is_none() => {
                tree.lease = lease;
                self.death_signals.set_lease(Some(lease));
            }
            (Request::Terminate, Some(_)) => tree::terminate_descendants(),
            (Request::Kill, Some(tree)) => tree.kill_pause = Some(0),
            // The executor sent this request before it received the reply that the tree is gone.
            _ => {}
        }
        Ok(())
    }

    fn start(&self, spawn: &Spawn) -> Result<Result<(Started, Meter)>> {
        let meter = Meter::new(spawn.memory, self.cgroup.as_ref(), daphnis_clock::monotonic());
        Ok(launch::start(spawn, &self.output)?.map(|started| (started, meter)))
    }

    fn tend(&mut self) {
        let Some(mut tree) = self.tree.take() else { return };
        let is_alive = tree::reap_with_usage(|pid, change, used| tree.note(pid, change, used));
        if tree.kill_pause.is_none()
            && let Some(limit) = tree.meter.enforced_limit().or_else(|| tree.meter.exceeded_limit())
        {
            tree.kill_for(Status::OutOfMemory(limit));
        }
        if !is_alive {
            self.death_signals.set_lease(None);
            // Both go in one write, so that the executor wakes only once.
            let replies = [Reply::Used(tree.meter.usage), Reply::Gone(tree.status.unwrap_or(Status::KeeperDied))];
            self.is_orphaned |= self.executor.write_all(&replies.map(|reply| wire::line(&reply)).concat()).is_err();
            return;
        }
        if let Some(status) = tree.status.clone().filter(|_| !std::mem::replace(&mut tree.is_status_reported, true)) {
            self.reply(&Reply::Lingering(status));
        }
        self.death_signals.follow_groups(daphnis_clock::monotonic());
        if let Some(pause) = &mut tree.kill_pause {
            *pause = (*pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            let is_stuck = tree::kill_descendants(getpid(), |_| false) == Found::OnlyForbidden;
            self.death_signals.set_lease(None);
            if is_stuck && !std::mem::replace(&mut tree.is_unkillable, true) {
                // Killing the cgroup ends this keeper too, and then the fork server reports that the tree is gone.
                if let Some(cgroup) = self.cgroup.clone() {
                    tree.status.iter().for_each(|status| self.reply(&Reply::Lingering(status.clone())));
                    cgroup.kill();
                }
                self.reply(&Reply::Unkillable);
            }
        }
        self.tree = Some(tree);
    }
}

impl Tree {
    /// The cause replaces the main process's status. If that process has ended, the executor already has its status.
    fn kill_for(&mut self, cause: Status) {
        (self.status, self.is_status_reported, self.kill_pause) = (Some(cause), true, Some(0));
    }

    fn note(&mut self, child: Pid, change: Change, used: Usage) {
        if change != Change::Stopped {
            self.meter.add(used);
        }
        let status = match (change, self.started.program_missing.clone()) {
            _ if child != self.started.main => return,
            (Change::Exited(code), Some(reason)) if SHELL_CANNOT_RUN.contains(&code) => {
                Status::ProgramMissing(code, reason)
            }
            (Change::Exited(code), _) => Status::Exited(code),
            (Change::Signalled(signal), _) => Status::Signalled(signal),
            (Change::Stopped, _) => return,
        };
        self.status.get_or_insert(status);
    }
}
