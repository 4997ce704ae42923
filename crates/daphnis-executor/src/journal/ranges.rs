//! As a last resort, outcomes are kept in memory. Consecutive fires of one shard with the same state become one event.

use std::collections::BTreeMap;

use daphnis_model::{
    cause::Reason,
    journal::{Event, Stretch, Transition, What},
    name::Uid,
    run::{Source, State},
    time::WallTime,
};

/// This many ranges take about 50 MiB. Further outcomes are only counted.
const MOST_RANGES: usize = 100_000;

/// The key consists of a job's revision, source and shard, a state, and the fire that would continue the range.
type Series = (Uid, u32, Source, u32, State, WallTime);

#[derive(Default)]
pub struct Ranges(BTreeMap<Series, Event>);

impl Ranges {
    /// Returns whether the event's outcome is kept. `next_fire` is the fire after the last one that the event covers.
    pub fn fold(&mut self, mut event: Event, next_fire: Option<WallTime>) -> bool {
        let What::Shard(new) = &mut event.what else { return false };
        let Transition { run, shard, state, .. } = **new;
        let key = |fire| (event.uid, run.revision, run.source, shard, state, fire);
        if !state.is_final() {
            return false;
        }
        let last = new.stretch.map_or(run.id.at, |stretch| stretch.last);
        // A rerun goes on from the stage and the checkpoint, and a downstream run needs the output. A range has none.
        // Neither has it keys.
        let is_plain = !(run.is_listed && run.shards > 1)
            && new.output.is_none()
            && (state == State::Succeeded || (new.stage.is_none() && new.checkpoint.is_none()));
        match is_plain.then(|| self.0.remove(&key(run.id.at))).flatten() {
            Some(Event { what: What::Shard(earlier), .. }) => {
                (new.stretch, new.run) =
                    (Some(Stretch { last, count: earlier.outcomes() + new.outcomes() }), earlier.run);
            }
            _ if self.0.len() >= MOST_RANGES => return false,
            _ => {}
        }
        // A range that nothing can continue still needs a key of its own.
        let key = key(next_fire.filter(|_| is_plain).unwrap_or(WallTime(-last.0)));
        (new.attempt, new.cause) = (None, Some(Reason::OnlyOutcomeKept.into()));
        self.0.insert(key, event);
        true
    }

    pub fn take(&mut self, most: usize) -> Vec<Event> {
        std::iter::from_fn(|| self.0.pop_first()).take(most).map(|(_, event)| event).collect()
    }
}
