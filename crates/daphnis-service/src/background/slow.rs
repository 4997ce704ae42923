//! Finds the runs that have lasted longer than their `slower_than` or, with no such setting, seem to hang.

use std::{collections::BTreeMap, sync::Arc};

use daphnis_database::Busy;
use daphnis_engine::{
    Job,
    alerts::Signal,
    chain::Days,
    health::{SHORTEST_HANG, hang_limit},
};
use daphnis_model::{
    alert::AlertEvent,
    explanation::AlertDetail,
    name::Name,
    time::{Millis, SECOND, Span, WallTime},
};

use crate::{
    Jobs, Result,
    namespace::{chain::Chain, service::NamespaceService},
};

const SOON: Millis = 20 * SECOND;

#[derive(Default)]
pub struct Slow {
    pub signals: BTreeMap<Name, Signal>,
    /// A run will be slow soon.
    pub is_close: bool,
}

pub async fn find(namespace: &NamespaceService, jobs: &Arc<Jobs>, now: WallTime) -> Result<Slow> {
    let shortest = jobs
        .values()
        .filter_map(|job| job.spec.alerts.slower_than)
        .fold(SHORTEST_HANG, |least, limit| least.min(limit.0));
    let (mut by_job, mut slow) = (BTreeMap::<Name, Vec<Busy>>::new(), Slow::default());
    for busy in namespace.database.busy_shards(namespace.name(), now - shortest + SOON).await? {
        by_job.entry(busy.job.clone()).or_default().push(busy);
    }
    let chain = Chain::new(&if by_job.is_empty() { Arc::default() } else { jobs.clone() }, []);
    for (name, mut shards) in by_job {
        let Some(job) = jobs.get(&name).filter(|job| !job.spec.service) else { continue };
        let (since, mut usual) = (shards.iter().fold(now, |first, busy| first.min(busy.since)), None);
        let limit = match job.spec.alerts.slower_than {
            Some(limit) => limit.0,
            None if now - since < SHORTEST_HANG - SOON || next_due(job, &chain, since).is_none_or(|due| due > now) => {
                continue;
            }
            None => {
                usual = namespace.database.usual_duration(namespace.name(), &name, since).await?;
                hang_limit(usual)
            }
        };
        slow.is_close |= shards.iter().any(|busy| (0..SOON).contains(&(busy.since + limit - now)));
        shards.retain(|busy| busy.since + limit < now);
        let (Some(run), shards) = (shards.iter().map(|busy| busy.run).min(), shards.len() as u32) else { continue };
        let detail = match job.spec.alerts.slower_than {
            Some(limit) => AlertDetail::Slow { shards, limit },
            None => AlertDetail::Hung { shards, usual: usual.map(Span) },
        };
        let signal = Signal { run: Some(run), ..Signal::new(String::new(), AlertEvent::Slow, &name, detail, now) };
        slow.signals.insert(name, signal);
    }
    Ok(slow)
}

/// Returns when a run that began at `since` costs its job a fire. A disabled job has no fires to lose, but its run
/// still hangs, so that makes no difference.
fn next_due(job: &Job, chain: &Chain, since: WallTime) -> Option<WallTime> {
    let spec = &job.spec;
    let own = spec.delay().map(|delay| since + delay.0).or_else(|| spec.first_allowed_fire(spec.next_fire(since)?));
    own.or_else(|| spec.after.as_ref().and_then(|_| chain.graph.timetable(&job.name, Days::OfCalendars).next(since)))
}
