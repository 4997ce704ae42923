//! The one definition of a job's health, and of a run that seems to hang.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    alert::AlertEvent,
    health::Health,
    name::Name,
    time::{MINUTE, Millis},
};

use crate::{Job, alerts::Incident, eligibility::Fleet};

/// No run seems to hang before it has lasted this long.
pub const SHORTEST_HANG: Millis = MINUTE;
const TIMES_USUAL: Millis = 3;
/// Nothing is known of a job with no success, so it gets longer.
const HANG_WITHOUT_HISTORY: Millis = 5 * MINUTE;

/// Returns how long a run that has cost its job a fire may last. `usual` is the longest of the job's recent durations.
pub fn hang_limit(usual: Option<Millis>) -> Millis {
    usual.map_or(HANG_WITHOUT_HISTORY, |usual| usual.saturating_mul(TIMES_USUAL).max(SHORTEST_HANG))
}

/// Has each kind of trouble of each job.
#[derive(Default)]
pub struct Troubles(BTreeMap<Health, BTreeSet<Name>>);

impl Troubles {
    /// `failing` are the jobs with an unrepaired run and no success since. History says that, so disabling a job, which
    /// closes its alerts, does not make it healthy.
    pub fn new<'a>(
        jobs: impl IntoIterator<Item = &'a Job>,
        fleet: &Fleet,
        failing: &BTreeSet<Name>,
        incidents: &[Incident],
    ) -> Self {
        let mut alerted: BTreeMap<&Name, Vec<Health>> = BTreeMap::new();
        for incident in incidents.iter().filter(|incident| incident.resolved_at.is_none()) {
            alerted.entry(&incident.subject).or_default().push(match incident.event {
                AlertEvent::CrashLoop => Health::Failed,
                AlertEvent::Slow | AlertEvent::Unkillable => Health::Hung,
                AlertEvent::Overdue => Health::Overdue,
                AlertEvent::Missed => Health::Missed,
                _ => continue,
            });
        }
        // The answer is kept for each rule, because thousands of jobs share only a few rules.
        let (mut troubles, mut is_unplaced) = (Self::default(), BTreeMap::new());
        let unable: BTreeSet<&Name> = fleet.members.values().flat_map(|member| member.cannot_start.keys()).collect();
        for job @ Job { name, spec, control, .. } in jobs {
            let rule = &spec.placement;
            let is_unplaced =
                *is_unplaced.entry(&rule.require).or_insert_with(|| fleet.eligible(rule).next().is_none())
                    || (unable.contains(name) && fleet.start_failures(job).count() == fleet.eligible(rule).count());
            let kinds = (alerted.remove(name).into_iter().flatten())
                .chain(failing.contains(name).then_some(Health::Failed))
                .chain((is_unplaced && control.current.enabled).then_some(Health::Unplaced));
            kinds.for_each(|kind| _ = troubles.0.entry(kind).or_default().insert(name.clone()));
        }
        troubles
    }

    pub fn jobs(&self, kind: Health) -> &BTreeSet<Name> {
        static NONE: BTreeSet<Name> = BTreeSet::new();
        self.0.get(&kind).unwrap_or(&NONE)
    }

    pub fn health(&self, job: &Name) -> Health {
        self.0.iter().find(|(_, jobs)| jobs.contains(job)).map_or(Health::Healthy, |(kind, _)| *kind)
    }
}

#[cfg(test)]
mod tests {
    use daphnis_model::time::SECOND;

    use super::*;

    #[test]
    fn a_run_hangs_after_a_minute_and_three_times_its_usual_length() {
        let limits = [Some(SECOND), Some(10 * MINUTE), None].map(hang_limit);
        assert_eq!(limits, [MINUTE, 30 * MINUTE, 5 * MINUTE]);
    }
}
