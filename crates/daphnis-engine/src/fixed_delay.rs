//! `@delay` fires some time after the last run has ended on every shard. No shard can know that alone, so the leader
//! writes each fire into the control node.

use daphnis_model::{
    schedule::search,
    time::{SECOND, Span, WallTime},
};

use crate::{Job, backlog::Backlog, edit::Edit, snapshot::Snapshot};

/// Returns the delay, while the job is enabled.
pub fn delay_of(job: &Job) -> Option<Span> {
    job.spec.delay().filter(|_| job.control.current.enabled)
}

/// Sets the next fire, if the job has nothing left to run.
pub(crate) fn set_next_fire(edit: &mut Edit, job: &Job, snapshot: &Snapshot) {
    let is_busy = |backlog: Backlog<'_>| {
        backlog.runs().next().is_some() || backlog.unconsumed_fire(WallTime(0), WallTime::MAX).is_some()
    };
    let (current, spec) = (&job.control.current, &job.spec);
    let Some(Span(delay)) =
        delay_of(job).filter(|_| !current.roster.is_empty() && !snapshot.backlogs(job).any(is_busy))
    else {
        return;
    };
    let records = || snapshot.records.iter().map(|(record, _)| record);
    let ends = records().filter_map(|record| Some(record.ended_at? + delay - 1));
    let after = ends.chain(records().map(|record| record.fire)).fold(edit.now().max(current.from), WallTime::max);
    let calendars = spec.calendar_days.as_deref().map(|calendar| (calendar, spec.zone()));
    // A run is named by its time, which is a whole second.
    let next_second = |after: WallTime| Some(after.floor(SECOND) + SECOND);
    edit.control_mut().current.due = search::next_in_calendars(next_second, calendars.into_iter(), after);
}
