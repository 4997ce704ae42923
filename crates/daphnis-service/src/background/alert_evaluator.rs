//! Opens and resolves the alerts of a namespace, and stores what has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use daphnis_database::{AlertChanges, Paging};
use daphnis_engine::{
    Job,
    alerts::{Incident, Signal},
    eligibility::Fleet,
    service,
};
use daphnis_model::{
    alert::{AlertEvent, Closure},
    api::AttemptQuery,
    explanation::AlertDetail,
    fleet::Member,
    level::Level,
    name::Name,
    time::{DAY, SECOND, WallTime},
};
use daphnis_store::new_uid;
use tokio::time::Instant;

use super::{overdue, slow};
use crate::{
    error::Result,
    namespace::{catalog::Jobs, hints::Seen, service::NamespaceService},
};

const BUSY_PAUSE: Duration = Duration::from_secs(1);
const IDLE_PAUSE: Duration = Duration::from_secs(15);
/// Recent successes are kept only in memory. So every failed job is also checked this often, in case a server restart
/// lost a success.
const SWEEP: Duration = Duration::from_secs(120);

pub async fn run(namespace: Arc<NamespaceService>) {
    let (mut swept, mut is_failing) = (None::<Instant>, false);
    loop {
        let started = Instant::now();
        let sweeps = swept.is_none_or(|at| at.elapsed() > SWEEP);
        // An error here comes from the store, and the pass below reports it. The call is tried again with the next
        // pass.
        _ = namespace.follow_upgrade().await;
        let result = namespace.evaluate_alerts(sweeps).await;
        match &result {
            Ok(_) if sweeps => swept = Some(started),
            Err(error) if !is_failing => {
                tracing::warn!("no alerts for `{}` for now: {}", namespace.name(), error.message)
            }
            _ => {}
        }
        is_failing = result.is_err();
        tokio::time::sleep((started.elapsed() * 4).clamp(BUSY_PAUSE, 5 * BUSY_PAUSE)).await;
        if matches!(result, Ok(false)) {
            _ = tokio::time::timeout(IDLE_PAUSE, namespace.hints.wake.notified()).await;
        }
    }
}

pub(super) type Incidents = BTreeMap<(Name, AlertEvent), Incident>;

/// Returns why the job can no longer recover, if that is so.
fn switched_off(jobs: &Jobs, name: &Name) -> Option<Closure> {
    jobs.get(name).map_or(Some(Closure::Deleted), |job| (!job.control.current.enabled).then_some(Closure::Disabled))
}

/// A pass is one evaluation of the alerts of a namespace.
pub(super) struct Pass<'a> {
    pub namespace: &'a NamespaceService,
    pub now: WallTime,
    pub jobs: Arc<Jobs>,
    pub fleet: Arc<Fleet>,
    pub incidents: Incidents,
    pub changes: AlertChanges,
    /// This is true if another pass may be needed soon, even if nothing new happens.
    is_busy: bool,
}

impl NamespaceService {
    /// Runs one pass, and returns whether another pass is needed soon.
    async fn evaluate_alerts(&self, sweeps: bool) -> Result<bool> {
        let Seen { mut succeeded, activity } = std::mem::take(&mut *self.hints.lock());
        self.database.add_activity(self.name(), activity).await?;
        let now = daphnis_clock::wall();
        let changes = self.database.begin_alert_pass(self.name(), now).await?;
        let live = self.database.live_incidents(self.name()).await?.into_iter();
        let before: BTreeMap<_, _> =
            live.map(|incident| ((incident.subject.clone(), incident.event), incident)).collect();
        let signals = self.database.uncounted_signals(self.name()).await?;
        let (jobs, fleet) = (self.recent_jobs().await?, self.recent_fleet().await?);
        let mut pass = Pass { namespace: self, now, jobs, fleet, incidents: before.clone(), changes, is_busy: false };
        for signal in signals {
            if let AlertDetail::DatabaseWentBack { to, .. } = signal.detail {
                pass.end_runs_of_backup(to).await?;
            }
            pass.changes.count(&signal);
            pass.raise(&signal);
            succeeded.insert(signal.subject);
        }
        // An old copy of the store says nothing true about executors and jobs.
        if !pass.find_old_store().await? {
            pass.find_unplaced();
            pass.find_unhealthy_executors().await?;
            pass.find_slow().await?;
            pass.find_overdue().await?;
            pass.find_lost_executors().await?;
        }
        if sweeps {
            pass.find_expiring_certificates().await?;
        }
        pass.find_recoveries(|job| sweeps || succeeded.contains(job)).await?;
        pass.follow_failures().await?;
        let has_queued = pass.queue_messages(&before).await?;

        let Pass { incidents, mut changes, mut is_busy, .. } = pass;
        for (key, incident) in incidents {
            let is_live = incident.is_live(now, &self.shared.notifier.timing());
            is_busy |= incident.is_about_to_be_news();
            if incident.was_transient() {
                changes.discard(&incident);
            } else if !is_live || before.get(&key) != Some(&incident) {
                changes.save(&incident, is_live);
            }
        }
        if !self.database.finish_alert_pass(changes).await? {
            self.hints.lock().succeeded.append(&mut succeeded);
            return Ok(true);
        } else if has_queued {
            self.shared.notifier.wake.notify_one();
        }
        Ok(is_busy)
    }
}

impl Pass<'_> {
    fn raise(&mut self, signal: &Signal) {
        let (now, key) = (self.now, (signal.subject.clone(), signal.event));
        let drill = self.fleet.orders.drill.as_ref();
        // Trouble that was there before the drill is real, whatever the drill adds to it.
        let is_drill = drill.is_some_and(|drill| drill.explains(signal.event, &signal.subject, signal.at))
            && self.incidents.get(&key).is_none_or(|known| known.is_drill || known.resolved_at.is_some());
        let entry = self.incidents.entry(key).and_modify(|incident| incident.add(signal, now));
        entry.or_insert_with(|| Incident::open(new_uid(), signal, now)).is_drill = is_drill;
    }

    pub(super) fn signal(&self, event: AlertEvent, subject: &Name, detail: AlertDetail) -> Signal {
        Signal::new(String::new(), event, subject, detail, self.now)
    }

    /// Handles an event that is a lasting condition. `holding` has every subject that is in this condition now, so the
    /// incidents of all other subjects are resolved.
    pub(super) fn observe(&mut self, event: AlertEvent, holding: BTreeMap<Name, Signal>) {
        for incident in self.incidents.values_mut().filter(|incident| incident.event == event) {
            if !holding.contains_key(&incident.subject) {
                incident.resolve(self.now);
            }
        }
        for (subject, signal) in holding {
            let known = self.incidents.get(&(subject, event));
            let is_another = |incident: &Incident| match (&incident.detail, &signal.detail) {
                (AlertDetail::Overdue { deadline, .. }, AlertDetail::Overdue { deadline: new, .. }) => deadline != new,
                _ => incident.run != signal.run,
            };
            if known.is_none_or(|incident| incident.resolved_at.is_some() || is_another(incident)) {
                self.raise(&signal);
            }
        }
    }

    fn find_unplaced(&mut self) {
        let (mut reasons, mut holding) = (BTreeMap::new(), BTreeMap::new());
        for job in self.jobs.values().filter(|job| job.control.current.enabled) {
            let rule = &job.spec.placement;
            if let Some(reason) = reasons.entry(rule).or_insert_with(|| self.fleet.why_none_is_eligible(rule)) {
                let detail = AlertDetail::Unplaced { ineligibility: reason.clone() };
                holding.insert(job.name.clone(), self.signal(AlertEvent::Unplaced, &job.name, detail));
            }
        }
        for incident in self.incidents.values_mut().filter(|incident| incident.event == AlertEvent::Unplaced) {
            switched_off(&self.jobs, &incident.subject)
                .into_iter()
                .for_each(|closure| incident.abandon(closure, self.now));
        }
        self.observe(AlertEvent::Unplaced, holding);
    }

    async fn find_unhealthy_executors(&mut self) -> Result<()> {
        let (mut unhealthy, mut unable) = (BTreeMap::new(), BTreeMap::new());
        for (id, member) in &self.fleet.members {
            if let Some(problem) = member.unhealthy.clone() {
                unhealthy.insert(id.name.clone(), self.signal(AlertEvent::ExecutorUnhealthy, &id.name, problem.into()));
            }
        }
        let names: BTreeSet<&Name> =
            self.fleet.members.values().flat_map(|member| member.cannot_start.keys()).collect();
        for job in names.into_iter().filter_map(|name| self.jobs.get(name)) {
            let failures: Vec<_> = self.fleet.start_failures(job).collect();
            let is_early = |member: &Member| member.cannot_start.get(&job.name).is_some_and(|it| it.is_before_attempt);
            // If attempts have found that no executor can start the job, the alert about their failure is enough.
            if let Some((executor, reason)) = failures.first()
                && (failures.len() < self.fleet.eligible(&job.spec.placement).count()
                    || self.fleet.members.values().any(is_early))
            {
                let (executor, others) = (Name::clone(executor), failures.len() as u32 - 1);
                let detail = AlertDetail::CannotStart { executor, others, problem: reason.to_string() };
                unable.insert(job.name.clone(), self.signal(AlertEvent::CannotStart, &job.name, detail));
            }
        }
        // An older server could not read these incidents, so they are opened only once the namespace has this level.
        if unhealthy.len() + unable.len() > 0 && !self.namespace.reach_level(Level::OUTAGES, &self.fleet).await? {
            return Ok(());
        }
        for incident in self.incidents.values_mut().filter(|incident| incident.resolved_at.is_none()) {
            let subject = &incident.subject;
            // An executor that has gone has not recovered, and neither has a job that now starts nowhere.
            let is_moot = match incident.event {
                AlertEvent::ExecutorUnhealthy => self.fleet.members.keys().all(|id| id.name != *subject),
                AlertEvent::CannotStart if !unable.contains_key(subject) => {
                    self.jobs.get(subject).is_none_or(|job| self.fleet.start_failures(job).next().is_some())
                }
                _ => false,
            };
            if is_moot {
                incident.abandon(
                    if incident.event.is_about_executor() { Closure::Gone } else { Closure::Expired },
                    self.now,
                );
            }
        }
        self.observe(AlertEvent::ExecutorUnhealthy, unhealthy);
        self.observe(AlertEvent::CannotStart, unable);
        Ok(())
    }

    async fn find_slow(&mut self) -> Result<()> {
        let found = slow::find(self.namespace, &self.jobs, self.now).await?;
        self.is_busy |= found.is_close;
        // A shard looks as if it were running for as long as its end has not reached history.
        if found.signals.is_empty() || !self.namespace.journal.is_stuck() {
            self.observe(AlertEvent::Slow, found.signals);
        }
        Ok(())
    }

    /// A job is failing for as long as history says so. Disabling it closes its alert, so enabling it opens one again.
    async fn follow_failures(&mut self) -> Result<()> {
        let (database, namespace, now) = (&self.namespace.database, self.namespace.name(), self.now);
        let (failures, jobs, mut alerted) = (self.namespace.failures().await?, self.jobs.clone(), BTreeSet::new());
        let failing_since = |job: &Job| failures.get(&job.control.uid)?.failing_since;
        for incident in
            self.incidents.values_mut().filter(|incident| incident.event.is_failure() && incident.resolved_at.is_none())
        {
            match (jobs.get(&incident.subject), incident.run) {
                (Some(job), _) if failing_since(job).is_some() && job.control.current.enabled => {
                    _ = alerted.insert(&job.name)
                }
                (Some(job), _) if failing_since(job).is_some() => incident.abandon(Closure::Disabled, now),
                (Some(job), Some(run)) if database.is_acknowledged(namespace, job.control.uid, run).await? => {
                    incident.close(Closure::Acknowledged, now);
                }
                (Some(_), _) => incident.resolve(now),
                (None, _) => incident.abandon(Closure::Deleted, now),
            }
        }
        for job in jobs.values().filter(|job| job.control.current.enabled && !alerted.contains(&job.name)) {
            // A failure since the job was enabled has a signal of its own, which this pass may not have seen yet.
            if failing_since(job).is_some_and(|at| at < job.control.current.from) {
                let run = database.unrepaired(namespace, job.control.uid).await?.newest.first().copied();
                self.raise(&Signal { run, ..self.signal(AlertEvent::Failed, &job.name, AlertDetail::StillFailed) });
            }
        }
        Ok(())
    }

    async fn find_overdue(&mut self) -> Result<()> {
        let Some(found) = overdue::find(self.namespace, &self.jobs, self.now).await? else {
            self.is_busy = true;
            return Ok(());
        };
        self.is_busy |= found.next_deadline.is_some_and(|deadline| deadline - self.now < 20 * SECOND);
        for incident in self.incidents.values_mut().filter(|incident| incident.event == AlertEvent::Overdue) {
            if self.jobs.get(&incident.subject).is_none_or(|job| !overdue::is_watched(job)) {
                incident.abandon(switched_off(&self.jobs, &incident.subject).unwrap_or(Closure::Expired), self.now);
            }
        }
        self.observe(AlertEvent::Overdue, found.signals);
        Ok(())
    }

    async fn find_lost_executors(&mut self) -> Result<()> {
        let (database, namespace) = (&self.namespace.database, self.namespace.name());
        let present = |fleet: &Fleet| fleet.members.keys().map(|id| id.incarnation).collect::<BTreeSet<_>>();
        let (mut gone, here) = (database.incarnations(namespace).await?, present(&self.fleet));
        gone.retain(|incarnation| !here.contains(&incarnation.uid));
        if gone.is_empty() {
            return Ok(());
        }
        // An executor that leaves cleanly records that before it goes. So the fleet is read first, and then history
        // catches up. After that, an executor that left cleanly cannot be mistaken for a lost one.
        self.fleet = Arc::new(self.namespace.fleet().await?);
        if !self.namespace.journal.catch_up().await {
            self.is_busy = true;
            return Ok(());
        }
        let (still, here) = (database.incarnations(namespace).await?, present(&self.fleet));
        gone.retain(|lost| !here.contains(&lost.uid) && still.iter().any(|other| other.uid == lost.uid));
        for lost in gone {
            self.changes.lose(lost.uid);
            let detail = AlertDetail::ExecutorLost;
            self.raise(&self.signal(AlertEvent::ExecutorLost, &lost.executor, detail));
        }
        Ok(())
    }

    /// Finds the incidents that are over. `may_have_succeeded` saves a query for each job that cannot have succeeded.
    async fn find_recoveries(&mut self, may_have_succeeded: impl Fn(&Name) -> bool) -> Result<()> {
        let (database, namespace, now) = (&self.namespace.database, self.namespace.name(), self.now);
        for incident in self.incidents.values_mut().filter(|incident| incident.resolved_at.is_none()) {
            let subject = &incident.subject.clone();
            let is_connected = || self.fleet.members.keys().any(|id| id.name == *subject);
            let (is_over, is_moot) = match incident.event {
                AlertEvent::Output | AlertEvent::Raised | AlertEvent::Slow | AlertEvent::Unplaced => continue,
                AlertEvent::CannotStart | AlertEvent::ExecutorUnhealthy | AlertEvent::Overdue => continue,
                AlertEvent::Failed | AlertEvent::TimedOut | AlertEvent::Lost => continue,
                AlertEvent::CertificateExpiring | AlertEvent::StoreWentBack => continue,
                AlertEvent::DatabaseWentBack => (false, now - incident.last_at > DAY),
                AlertEvent::ExecutorLost => (is_connected(), now - incident.last_at > DAY),
                AlertEvent::HistoryGap => {
                    let mut gaps = database.gaps(namespace, WallTime::MAX, WallTime::MAX).await?;
                    gaps.retain(|gap| gap.executor == *subject);
                    if !gaps.is_empty() && !is_connected() {
                        let loss = AlertDetail::BacklogAbandoned;
                        gaps.iter().for_each(|gap| self.changes.abandon_gap(gap.uid, &loss.to_string()));
                        incident.detail = loss;
                    }
                    (gaps.is_empty() && is_connected(), gaps.is_empty() && now - incident.last_at > DAY)
                }
                AlertEvent::Unkillable => {
                    let query =
                        AttemptQuery { job: Some(subject.clone()), run: incident.run, ..AttemptQuery::default() };
                    let attempts = database.attempts(namespace, &query, None, &Paging::first(100_000)).await?.rows;
                    (attempts.iter().all(|attempt| attempt.state.is_final()), false)
                }
                AlertEvent::CrashLoop => match self.jobs.get(subject) {
                    Some(job) => {
                        let snapshot = self.namespace.store.snapshot(job).await?;
                        let is_up = snapshot.backlogs(job).any(|backlog| service::is_up(backlog, None));
                        (is_up && !service::is_crashing(job, &snapshot, now), !is_up)
                    }
                    None => (false, true),
                },
                AlertEvent::Missed | AlertEvent::Skipped => match self.jobs.get(subject) {
                    Some(job) => {
                        let is_over =
                            may_have_succeeded(subject) && self.namespace.has_made_up_for(job, incident).await?;
                        (is_over, !job.control.current.enabled)
                    }
                    None => (false, true),
                },
            };
            if is_over {
                incident.resolve(now);
            } else if is_moot {
                let closure = match incident.event.is_about_executor() {
                    true => Closure::Gone,
                    false if incident.event.is_for_everybody() => Closure::Expired,
                    false => switched_off(&self.jobs, subject).unwrap_or(Closure::Stopped),
                };
                incident.abandon(closure, now);
            }
        }
        Ok(())
    }
}
