//! Cleans up after an executor process that has died. Recovery kills what the process left running, stores the outcomes
//! that it had not stored yet, and only then releases its shards.
//!
//! The supervisor does that at once. If the supervisor died too, or could not reach the store, the next executor in the
//! same folder does it before it registers. Both read the *recovery file* that the dead process kept.

mod file;
mod place;
mod sweep;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use daphnis_engine::recovery::Processes;
use daphnis_model::logs::AttemptId;
use daphnis_store::{Error, Namespace};
pub use file::{Contents, Entry, Header, Recorder};
use place::Distance;
pub use place::Place;
use sweep::Sweep;
use tokio::{task::spawn_blocking, time::sleep};

use crate::{clock, scratch, session::CurrentSession};

/// A killed process may take this long to die. After that its shard is held, and the other shards are released.
pub const KILL_WAIT: Duration = Duration::from_secs(5);
const SURVIVOR_POLL: Duration = Duration::from_millis(500);

/// Holds what one dead executor process has left behind.
pub struct Remains {
    file: Option<PathBuf>,
    pub contents: Contents,
    distance: Distance,
    sweep: Sweep,
    /// These attempts have a process that cannot be killed.
    survivors: BTreeSet<AttemptId>,
    /// The store has been told about these survivors.
    held: BTreeSet<AttemptId>,
}

impl Remains {
    /// The file may be missing, if the disk was full or the process had not got that far.
    pub fn read(file: Option<PathBuf>, here: &Place) -> Self {
        let contents = file.as_deref().map(Contents::read).unwrap_or_default();
        let distance = contents.header.as_ref().map_or(Distance::Here, |header| here.distance_to(&header.place));
        Self { file, contents, distance, sweep: Sweep::default(), survivors: BTreeSet::new(), held: BTreeSet::new() }
    }

    /// Finds the dead processes that used this folder, and kills all that they left running.
    pub async fn collect(folder: &Path, here: &Place) -> Vec<Self> {
        let mut all = Vec::new();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let mut remains = Self::read(Some(entry.path()), here);
            // The process may still be alive: an executor whose folder was deleted loses its lock but keeps running.
            let is_alive = |header: &Header| remains.distance == Distance::Here && header.process.is_alive();
            if !remains.contents.header.as_ref().is_some_and(is_alive) {
                remains.confirm_death();
                all.extend(remains.kill_leftovers(KILL_WAIT).await);
            }
        }
        all
    }

    /// Notes that the process is dead by now. Only on the same boot does the clock say anything about its notes.
    pub fn confirm_death(&mut self) {
        if self.distance == Distance::Here {
            self.contents.unreleased.confirm_death(clock::monotonic());
        }
    }

    async fn kill_leftovers(mut self, patience: Duration) -> Option<Self> {
        let sweep = move || {
            if self.distance == Distance::Here {
                let keepers = self.sweep.kill_all(&self.contents, patience);
                self.note_survivors(&keepers);
            }
            self
        };
        spawn_blocking(sweep).await.ok()
    }

    /// Records that the trees of these keepers could not be killed.
    pub fn note_survivors(&mut self, keepers: &BTreeSet<i32>) {
        self.survivors = self.contents.attempts_below(keepers).collect();
    }

    /// Stores what the dead process knew, and then frees its shards. It does no harm to do that twice.
    pub async fn hand_over(&mut self, namespace: &Namespace) -> Result<(), Error> {
        let unreleased = &self.contents.unreleased;
        let mut members = namespace.members().await?;
        members.retain(|member| unreleased.incarnations.contains(&member.incarnation));
        let mut is_dead = self.distance != Distance::OtherMachine;
        // A folder that was copied with its disk can look like a folder from before a reboot. So the executor counts as
        // dead only if it has stopped renewing.
        for member in members.iter().filter(|_| self.distance == Distance::Ended) {
            is_dead = is_dead && !namespace.is_renewing(member).await?;
        }
        let processes = |id: AttemptId| match self.survivors.contains(&id) {
            true => Processes::Unkillable,
            false if is_dead => Processes::Gone,
            false => Processes::Unknown,
        };
        self.held.extend(&self.survivors);
        let attempts = unreleased.attempts().chain(self.held.iter().copied());
        let shards = Vec::from_iter(attempts.map(|id| (id.job, id.record_index)).collect::<BTreeSet<_>>());
        namespace.amend_records(shards, |shard, record| unreleased.amend(shard, record, processes)).await?;
        for member in members.iter().filter(|_| is_dead) {
            namespace.evict(member).await?;
        }
        self.held.clone_from(&self.survivors);
        if self.survivors.is_empty() {
            self.remove();
        }
        Ok(())
    }

    fn remove(&mut self) {
        if let Some(header) = self.contents.header.as_ref().filter(|_| self.distance != Distance::OtherMachine) {
            header.cgroup.iter().for_each(|cgroup| cgroup.remove());
            let id = header.id;
            spawn_blocking(move || scratch::remove_folders_of(id));
        }
        // If the file cannot be removed, the only harm is that its contents are handed over twice.
        _ = self.file.take().map(std::fs::remove_file);
    }

    /// Waits for the processes that cannot be killed, and releases each held shard as soon as its processes are gone.
    pub async fn outwait_survivors(mut self, session: CurrentSession) {
        for attempt in &self.survivors {
            tracing::error!("a process of attempt {attempt} cannot be killed; its shard is held until it is gone");
        }
        while !self.held.is_empty() {
            sleep(SURVIVOR_POLL).await;
            let Some(remains) = self.kill_leftovers(Duration::ZERO).await else { return };
            self = remains;
            if self.survivors != self.held {
                // After a failure `held` still differs from `survivors`, so the next round tries again.
                _ = self.hand_over(&session.namespace()).await;
            }
        }
    }
}
