//! An executor keeps notes about its attempts on its host. After it has died, the notes are used to update the records
//! of those attempts.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    Blob,
    logs::AttemptId,
    name::Uid,
    record::{Ending, Record},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The executor is about to register as this incarnation.
    Joining(Uid),
    /// An attempt that a successor would wait for is about to be claimed.
    Claiming(AttemptId),
    /// An attempt has ended, with its last checkpoint if it wrote one.
    Ended(AttemptId, Ending, Option<Blob>),
    /// The record does not show this attempt, or no longer does.
    Released(AttemptId),
}

/// This is the combined result of all the notes of one executor process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unreleased {
    /// The process has a new incarnation for each session.
    pub incarnations: BTreeSet<Uid>,
    attempts: BTreeMap<AttemptId, Option<(Ending, Option<Blob>)>>,
}

/// What is known of the processes of a dead executor's attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Processes {
    Gone,
    Unkillable,
    /// The processes ran on another machine, or may have.
    Unknown,
}

impl Unreleased {
    pub fn add(&mut self, note: Note) {
        match note {
            Note::Joining(incarnation) => _ = self.incarnations.insert(incarnation),
            Note::Claiming(id) => _ = self.attempts.insert(id, None),
            Note::Ended(id, ending, checkpoint) => _ = self.attempts.insert(id, Some((ending, checkpoint))),
            Note::Released(id) => _ = self.attempts.remove(&id),
        }
    }

    /// Returns the fewest notes from which this state can be rebuilt.
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        let attempts = self.attempts.iter().map(|(id, ended)| match ended.clone() {
            Some((ending, checkpoint)) => Note::Ended(*id, ending, checkpoint),
            None => Note::Claiming(*id),
        });
        self.incarnations.iter().copied().map(Note::Joining).chain(attempts)
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.attempts.keys().copied()
    }

    /// Returns how many attempts have ended.
    pub fn outcomes(&self) -> usize {
        self.attempts.values().flatten().count()
    }

    /// Puts into a shard's record what its next owner needs to know: how the attempt ended, or whether to wait for it.
    pub fn amend(
        &self,
        (job, record_index): (Uid, u32),
        record: &mut Record,
        processes: impl Fn(AttemptId) -> Processes,
    ) {
        let Some(work) = &mut record.work else { return };
        let Some(attempt) = work.attempt.as_mut().filter(|held| self.incarnations.contains(&held.holder.incarnation))
        else {
            return;
        };
        let id = AttemptId { job, record_index, fence: attempt.fence };
        match (self.attempts.get(&id), processes(id)) {
            (Some(Some((ending, checkpoint))), _) => {
                attempt.ending = Some(Box::new(ending.clone()));
                checkpoint.iter().for_each(|checkpoint| work.set_checkpoint(checkpoint));
            }
            (_, Processes::Gone) => attempt.confirm_gone(),
            // A successor raises the alert when it begins to wait, so a wait that has begun starts again.
            (_, Processes::Unkillable) if !attempt.unkillable => (attempt.unkillable, attempt.wait) = (true, None),
            (_, Processes::Unkillable | Processes::Unknown) => {}
        }
    }
}
