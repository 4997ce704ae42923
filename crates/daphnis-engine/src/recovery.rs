//! An executor keeps notes about its attempts on its host. After it has died, the notes are used to update the records
//! of those attempts.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    Blob,
    logs::AttemptId,
    name::Uid,
    record::{Ending, Record},
    time::Monotonic,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The executor is about to register as this incarnation.
    Joining(Uid),
    /// An attempt that a successor would wait for is about to be claimed.
    Claiming(AttemptId),
    /// An attempt is about to be claimed early. It will not start before this time.
    ClaimingEarly(AttemptId, Monotonic),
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
    attempts: BTreeMap<AttemptId, Known>,
    /// The process was dead at this time, on the clock of its own notes.
    dead_at: Option<Monotonic>,
}

/// The last that is known of an attempt.
#[derive(Clone, Debug, PartialEq)]
enum Known {
    Claimed,
    NotBefore(Monotonic),
    Ended(Box<Ending>, Option<Blob>),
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
            Note::Claiming(id) => _ = self.attempts.insert(id, Known::Claimed),
            Note::ClaimingEarly(id, time) => _ = self.attempts.insert(id, Known::NotBefore(time)),
            Note::Ended(id, ending, checkpoint) => {
                _ = self.attempts.insert(id, Known::Ended(Box::new(ending), checkpoint))
            }
            Note::Released(id) => _ = self.attempts.remove(&id),
        }
    }

    /// Returns the fewest notes from which this state can be rebuilt.
    pub fn notes(&self) -> impl Iterator<Item = Note> {
        let attempts = self.attempts.iter().map(|(id, known)| match known.clone() {
            Known::Claimed => Note::Claiming(*id),
            Known::NotBefore(time) => Note::ClaimingEarly(*id, time),
            Known::Ended(ending, checkpoint) => Note::Ended(*id, *ending, checkpoint),
        });
        self.incarnations.iter().copied().map(Note::Joining).chain(attempts)
    }

    /// Notes that the process is dead by `now`, so it never started the early claims that were for a later time.
    pub fn confirm_death(&mut self, now: Monotonic) {
        self.dead_at.get_or_insert(now);
    }

    pub fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.attempts.keys().copied()
    }

    /// Returns how many attempts have ended.
    pub fn outcomes(&self) -> usize {
        self.attempts.values().filter(|known| matches!(known, Known::Ended(..))).count()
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
            (Some(Known::NotBefore(time)), _) if attempt.is_early && self.dead_at.is_some_and(|dead| dead < *time) => {
                record.withdraw_early_claim();
            }
            (Some(Known::Ended(ending, checkpoint)), _) => {
                attempt.ending = Some(ending.clone());
                checkpoint.iter().for_each(|checkpoint| work.set_checkpoint(checkpoint));
            }
            (_, Processes::Gone) => attempt.confirm_gone(),
            // A successor raises the alert when it begins to wait, so a wait that has begun starts again.
            (_, Processes::Unkillable) if !attempt.unkillable => (attempt.unkillable, attempt.wait) = (true, None),
            (_, Processes::Unkillable | Processes::Unknown) => {}
        }
    }
}
