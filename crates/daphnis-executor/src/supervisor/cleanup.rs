//! The supervisor cleans up here after an executor process has ended.

use std::{collections::BTreeSet, time::Duration};

use daphnis_engine::recovery::Note;
use daphnis_process::{
    cgroup::Cgroup,
    tree,
    tree::{Change, Found, Process, ProcessId},
};
use daphnis_store::{Error, Namespace};
use nix::{
    sys::signal::{SIGKILL, kill},
    unistd::{Pid, getpid},
};
use tokio::time::{Instant, sleep};

use crate::{
    recovery::{KILL_WAIT, Remains},
    supervisor::{Ended, StoreAccess, Supervisor},
};

/// If the store cannot be reached in this time, the next executor hands over what is left.
const STORE_WAIT: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_millis(200);

pub(super) fn living_children() -> Vec<ProcessId> {
    tree::children(getpid()).into_iter().filter_map(|pid| Some(Process::find(pid)?.id)).collect()
}

impl Supervisor {
    /// Returns how many outcomes are left on the disk, for the next executor to store.
    pub(super) async fn clean_up(&mut self, ended: &Ended) -> usize {
        let mut remains = Remains::read(ended.recovery_file.clone(), &self.place);
        remains.confirm_death();
        ended.incarnation.into_iter().for_each(|last| remains.contents.unreleased.add(Note::Joining(last)));
        let has_left_in_order = ended.status == Some(Change::Exited(0)) && remains.contents.header.is_none();
        let tells_store = ended.incarnation.is_some() && !has_left_in_order && ended.absence.is_none();
        let store_access = self.store_access.clone().filter(|_| tells_store);
        // The session is opened while the processes are being killed, because a failover has to wait for both.
        let connecting = store_access.map(|store_access| tokio::spawn(connect(store_access)));

        let keepers = remains.contents.trees.values().map(|tree| tree.keeper).collect();
        let cgroup = remains.contents.header.as_ref().and_then(|header| header.cgroup.clone());
        let survivors = self.kill_all(keepers, cgroup).await;
        let Some(connecting) = connecting else { return 0 };
        let outcomes = remains.contents.unreleased.outcomes();
        let hand_over = async {
            let Some(namespace) = connecting.await.map_err(|_| Error::Ended)?? else { return Ok(()) };
            // A surviving process of unknown origin is left to the next executor, which searches more widely.
            let result = match &survivors {
                Some(keepers) => {
                    remains.note_survivors(keepers);
                    remains.hand_over(&namespace).await
                }
                None => Ok(()),
            };
            namespace.store.close().await;
            result
        };
        let result = tokio::time::timeout(STORE_WAIT, hand_over).await;
        if let Ok(Err(Error::Unusable(reason))) = &result {
            tracing::warn!("the executor's shards cannot be freed at once: {reason}");
        }
        if matches!(result, Ok(Ok(()))) && survivors.is_some() { 0 } else { outcomes }
    }

    /// Kills everything that the executor started. Returns the keepers whose trees cannot be killed, or `None` if some
    /// other process cannot be killed. Such a keeper is left alive, because it keeps its tree together.
    async fn kill_all(&mut self, mut keepers: Vec<ProcessId>, cgroup: Option<Cgroup>) -> Option<BTreeSet<i32>> {
        let started = Instant::now();
        // With a cgroup, the kernel kills even the processes that this process may not signal.
        let is_all_killable = cgroup.as_ref().is_some_and(Cgroup::kill);
        loop {
            tree::reap(|_, _| {});
            keepers.retain(|keeper| keeper.is_alive());
            self.strangers.retain(|stranger| stranger.is_alive());
            let spared: BTreeSet<Pid> = keepers.iter().chain(&self.strangers).map(|process| process.pid()).collect();
            let others = tree::kill_descendants(getpid(), |pid| spared.contains(&pid));
            let mut found = others;
            for keeper in &keepers {
                let below = tree::kill_descendants(keeper.pid(), |_| false);
                if below == Found::Nothing {
                    _ = kill(keeper.pid(), SIGKILL);
                }
                found = found.and(if below == Found::Nothing { Found::Killed } else { below });
            }
            if found == Found::Nothing {
                cgroup.inspect(Cgroup::remove);
                return Some(BTreeSet::new());
            } else if (found == Found::OnlyForbidden && !is_all_killable) || started.elapsed() > KILL_WAIT {
                tracing::error!("some processes of the executor cannot be killed");
                self.strangers = living_children();
                return (others == Found::Nothing).then(|| keepers.iter().map(|keeper| keeper.number).collect());
            }
            sleep((started.elapsed() / 4).max(Duration::from_millis(1))).await;
        }
    }
}

/// Returns `None` if there is no such namespace.
async fn connect(StoreAccess { connector, namespace }: StoreAccess) -> Result<Option<Namespace>, Error> {
    let started = Instant::now();
    loop {
        match async { Namespace::find(&connector.connect().await?, &namespace).await }.await {
            Err(Error::Unavailable(_) | Error::Ended) if started.elapsed() < STORE_WAIT => sleep(STORE_RETRY).await,
            result => return result,
        }
    }
}
