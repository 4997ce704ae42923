//! The profile is what an executor publishes about itself in its member node.

use std::collections::BTreeMap;

use daphnis_model::{
    cause::LAST_OUTPUT,
    encode,
    fleet::{Member, MemberId, StartFailure},
    layout::NodeKey,
    name::Name,
    time::{MINUTE, Millis, Monotonic, SECOND},
    txn::{Op, Rejection},
};

use crate::executor::io::{Io, ShardId, Writer};

/// How long a job is kept away from an executor that could not start it.
pub const KEEP_AWAY: Millis = 5 * MINUTE;
/// These limits bound the size of the member node. Beyond `MOST_START_FAILURES`, a job's shards move one by one. Beyond
/// `MOST_MOVES`, an attempt waits for a move that does not come, and then starts where it is.
const MOST_START_FAILURES: usize = 200;
const MOST_MOVES: usize = 500;
const REASON_CHARS: usize = 300;

pub(super) struct Profile {
    member: Member,
    /// When each of the member's start failures is forgotten, on the monotonic clock.
    expiries: BTreeMap<Name, Monotonic>,
    moves: usize,
    is_changed: bool,
    is_writing: bool,
    resume_at: Monotonic,
}

impl Profile {
    pub fn new(member: Member) -> Self {
        Self {
            member,
            expiries: BTreeMap::new(),
            moves: 0,
            is_changed: false,
            is_writing: false,
            resume_at: Monotonic::MIN,
        }
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    pub fn change(&mut self) -> &mut Member {
        self.is_changed = true;
        &mut self.member
    }

    /// The fault of an unhealthy executor is not about the job, and ends when the executor is healthy again.
    pub fn note_start_failure(&mut self, job: &Name, failure: StartFailure, now: Monotonic) {
        let has_room = self.expiries.len() < MOST_START_FAILURES || self.expiries.contains_key(job);
        if has_room && self.member.unhealthy.is_none() {
            self.expiries.insert(job.clone(), now + KEEP_AWAY);
            if self.member.start_failure(job, failure.revision).is_none() {
                let failure = StartFailure { reason: shorten(&failure.reason), ..failure };
                self.change().cannot_start.insert(job.clone(), failure);
            }
        }
    }

    pub fn clear_start_failure(&mut self, job: &Name) {
        if self.expiries.remove(job).is_some() {
            self.change().cannot_start.remove(job);
        }
    }

    /// Asks the leader to move the shard to `target`. `None` withdraws the request.
    pub fn set_move(&mut self, (job, record_index): &ShardId, target: Option<Name>) {
        let asked = self.member.moves.get(job).and_then(|indexes| indexes.get(record_index));
        if asked == target.as_ref() || (asked.is_none() && self.moves >= MOST_MOVES) {
            return;
        }
        self.moves = self.moves + usize::from(target.is_some()) - usize::from(asked.is_some());
        let moves = &mut self.change().moves;
        let indexes = moves.entry(job.clone()).or_default();
        indexes.remove(record_index);
        indexes.extend(target.map(|target| (*record_index, target)));
        if indexes.is_empty() {
            moves.remove(job);
        }
    }

    /// Sends one write at a time, so that a burst of changes needs only a few writes.
    pub fn publish(&mut self, me: &MemberId, now: Monotonic, io: &mut Io) {
        let expired: Vec<Name> =
            self.expiries.iter().filter(|(_, at)| **at <= now).map(|(job, _)| job.clone()).collect();
        expired.iter().for_each(|job| self.clear_start_failure(job));
        if self.is_changed && !self.is_writing && self.resume_at <= now {
            (self.is_changed, self.is_writing) = (false, true);
            io.commit(Writer::Member, vec![Op::Set(NodeKey::Member(me.clone()), encode(&self.member), None)].into());
        }
    }

    pub fn on_committed(&mut self, result: &Result<(), Rejection>, now: Monotonic) {
        self.is_writing = false;
        self.is_changed |= result.is_err();
        if matches!(result, Err(Rejection::Refused(_) | Rejection::Conflict(_))) {
            self.resume_at = now + SECOND;
        }
    }
}

/// Keeps one line of a worker's output. The last line that is not indented has the cause, also in a stack trace.
fn shorten(reason: &str) -> String {
    let reason = reason.split_once(LAST_OUTPUT).map_or(reason.into(), |(what, output)| {
        let cause = output.lines().rfind(|line| line.starts_with(|first: char| !first.is_whitespace()));
        format!("{what}{LAST_OUTPUT}{}", cause.unwrap_or(output))
    });
    let mut chars = reason.chars();
    let kept: String = chars.by_ref().take(REASON_CHARS).collect();
    kept + chars.next().map_or("", |_| "…")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_failure_keeps_the_cause_from_a_stack_trace() {
        let python = "Traceback:\n  File \"w.py\"\n    import x\nModuleNotFoundError: x";
        let java = "at a.b()\nCaused by: IOException: x\n\tat c.d()\n\t... 3 more";
        for (output, cause) in [(python, "ModuleNotFoundError: x"), (java, "Caused by: IOException: x")] {
            assert_eq!(shorten(&format!("it exited{LAST_OUTPUT}{output}")), format!("it exited{LAST_OUTPUT}{cause}"));
        }
        assert_eq!(shorten(&"北".repeat(1000)), "北".repeat(REASON_CHARS) + "…");
    }
}
