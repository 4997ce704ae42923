//! Finds and kills what a dead executor's attempts left running, when no living ancestor can confirm that it is gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use daphnis_model::time::Millis;
use daphnis_process::{
    MARK_VARIABLE, tree,
    tree::{Found, Process, ProcessId},
};
use nix::unistd::{Pid, getpid};

use crate::recovery::{Contents, Header, file::TICK};

const ROUND_PAUSE: Duration = Duration::from_millis(10);

/// The owner is the keeper whose tree a process belongs to, or `None` if that is not known.
type Owner = Option<i32>;

#[derive(Default)]
pub(super) struct Sweep {
    /// A process that has been recognised once stays known when its parent dies.
    known: BTreeMap<ProcessId, Owner>,
    /// The environment of these processes has been read already.
    examined: BTreeSet<ProcessId>,
}

impl Sweep {
    /// Returns the keepers whose trees still have a process after `patience`, or have one that may not be signalled.
    pub fn kill_all(&mut self, contents: &Contents, patience: Duration) -> BTreeSet<i32> {
        let Some(header) = &contents.header else { return BTreeSet::new() };
        let started = Instant::now();
        loop {
            self.find(contents, header);
            let has_killed_cgroup = header.cgroup.as_ref().is_some_and(|cgroup| cgroup.kill());
            let found =
                self.known.keys().map(|process| Found::by_killing(process.pid())).fold(Found::Nothing, Found::and);
            let is_stuck = found == Found::OnlyForbidden && !has_killed_cgroup;
            if found == Found::Nothing || is_stuck || started.elapsed() >= patience {
                break;
            }
            std::thread::sleep(ROUND_PAUSE);
        }
        // A survivor of unknown origin could belong to any tree.
        let trees =
            |owner: &Owner| owner.map_or_else(|| contents.trees.keys().copied().collect(), |keeper| vec![keeper]);
        self.known.values().flat_map(trees).collect()
    }

    /// Leaves in `known` exactly the living processes of the dead executor's trees.
    fn find(&mut self, contents: &Contents, header: &Header) {
        let all: BTreeMap<i32, Process> =
            Process::all().into_iter().map(|process| (process.id.number, process)).collect();
        let is_alive = |id: &ProcessId| all.get(&id.number).is_some_and(|process| process.id == *id);
        self.known.retain(|id, _| is_alive(id));
        self.examined.retain(is_alive);

        // A session's id can be used again once all its processes are gone, but not while the executor lived.
        let last_alive = contents.alive_at + 3 * TICK.as_millis() as Millis;
        let old_sessions: BTreeSet<i32> =
            all.values().filter(|process| process.id.started_at <= last_alive).map(|process| process.session).collect();
        let (mut by_session, mut by_parent) = (BTreeMap::new(), BTreeMap::new());
        for (&keeper, tree) in &contents.trees {
            by_session.extend(tree.session.filter(|id| old_sessions.contains(id)).map(|id| (id, Some(keeper))));
            by_parent.extend(is_alive(&tree.keeper).then_some((keeper, Some(keeper))));
            let in_cgroup = header.cgroup.iter().flat_map(|cgroup| cgroup.of_keeper(Pid::from_raw(keeper)).processes());
            self.known.extend(in_cgroup.filter_map(|pid| Some((all.get(&pid.as_raw())?.id, Some(keeper)))));
        }

        // A job may have started this executor, which then looks like one of that job's processes. So this process, its
        // ancestors and its descendants are spared.
        let ancestors = std::iter::successors(all.get(&getpid().as_raw()), |process| all.get(&process.parent));
        let mut own: BTreeSet<i32> = ancestors.take(all.len()).map(|process| process.id.number).collect();
        own.extend(tree::descendants(getpid()).iter().map(|process| process.number));
        let mut candidates: Vec<&Process> = all.values().filter(|process| !own.contains(&process.id.number)).collect();
        candidates.retain(|process| process.id.started_at >= header.process.started_at);
        // Sorting puts parents before their children, unless they started in the same instant.
        candidates.sort_by_key(|process| (process.id.started_at, process.id.number));
        let mark = format!("{MARK_VARIABLE}={}", header.id);
        for process in candidates {
            // A keeper is not killed. It keeps its tree together, and exits by itself once the tree is gone.
            if contents.trees.get(&process.id.number).is_some_and(|tree| tree.keeper == process.id) {
                continue;
            }
            let owner =
                self.known.get(&process.id).or(by_session.get(&process.session)).or(by_parent.get(&process.parent));
            let mut is_marked = || self.examined.insert(process.id) && has_variable(process.id, &mark);
            let owner = owner.copied().or_else(|| is_marked().then_some(None));
            if let Some(owner) = owner {
                self.known.insert(process.id, owner);
                by_parent.insert(process.id.number, owner);
            }
        }
        self.known.retain(|id, _| !own.contains(&id.number));
    }
}

fn has_variable(process: ProcessId, assignment: &str) -> bool {
    let environment = std::fs::read(format!("/proc/{}/environ", process.number)).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry == assignment.as_bytes())
}
