//! Looks a namespace over for trouble, and for the end of trouble, and decides what its channels are told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use daphnis_engine::eligibility::Fleet;
use daphnis_model::{
    alert::AlertEvent,
    api::AttemptQuery,
    count,
    journal::{Event, Transition},
    level::Level,
    name::Name,
    run::State,
    time::{DAY, MINUTE, Millis, SECOND, Span, WallTime},
};
use daphnis_store::new_uid;
use tokio::sync::{Notify, oneshot};

use super::{Jobs, NamespaceService};
use crate::{
    alerts::{Incident, Notice, is_time_to_tell},
    error::Result,
    history::{Activity, Changes, Paging, Signal},
};

const BUSY_PAUSE: Duration = Duration::from_secs(1);
const IDLE_PAUSE: Duration = Duration::from_secs(15);
/// Tips die with a server, so now and then every failed job is looked at without one.
const SWEEP: Duration = Duration::from_secs(120);
const OUTPUT_BYTES: usize = 16 << 10;
const OUTPUTS_PER_PASS: usize = 50;

/// What the journal and the watches have shown since the last pass.
#[derive(Default)]
pub struct Hints {
    pub wake: Notify,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    succeeded: BTreeSet<Name>,
    activity: BTreeMap<WallTime, Activity>,
}

impl Hints {
    pub fn lock(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Seen {
    pub fn add(&mut self, event: &Event, transition: &Transition) {
        self.activity.entry(event.at.floor(MINUTE)).or_default().add(transition);
        if transition.state == State::Succeeded && !self.succeeded.contains(&event.job) {
            self.succeeded.insert(event.job.clone());
        }
    }
}

pub async fn run(start: oneshot::Receiver<Weak<NamespaceService>>, hints: Arc<Hints>) {
    let Ok(weak) = start.await else { return };
    let (mut swept, mut is_failing) = (None::<Instant>, false);
    while let Some(space) = weak.upgrade() {
        let started = Instant::now();
        let sweeps = swept.is_none_or(|at| at.elapsed() > SWEEP);
        // A failure here is the store's, which the pass reports. It is tried again with the next one.
        _ = space.follow_upgrade().await;
        let result = space.look_over(sweeps).await;
        match &result {
            Ok(_) if sweeps => swept = Some(started),
            Err(error) if !is_failing => tracing::warn!("no alerts for `{}` for now: {}", space.name(), error.message),
            _ => {}
        }
        drop(space);
        is_failing = result.is_err();
        tokio::time::sleep((started.elapsed() * 4).clamp(BUSY_PAUSE, 5 * BUSY_PAUSE)).await;
        if matches!(result, Ok(false)) {
            _ = tokio::time::timeout(IDLE_PAUSE, hints.wake.notified()).await;
        }
    }
}

/// One look at a namespace.
struct Pass<'a> {
    space: &'a NamespaceService,
    now: WallTime,
    jobs: Arc<Jobs>,
    fleet: Arc<Fleet>,
    incidents: BTreeMap<(Name, AlertEvent), Incident>,
    changes: Changes,
    /// Something may need another look soon, although nothing happens.
    is_busy: bool,
}

impl NamespaceService {
    /// Returns whether to look again soon.
    async fn look_over(&self, sweeps: bool) -> Result<bool> {
        let Seen { mut succeeded, activity } = std::mem::take(&mut *self.hints.lock());
        self.history.add_activity(self.name(), activity).await?;
        let now = crate::now();
        let changes = self.history.begin_alert_pass(self.name(), now).await?;
        let live = self.history.live_incidents(self.name()).await?.into_iter();
        let before: BTreeMap<_, _> =
            live.map(|incident| ((incident.subject.clone(), incident.event), incident)).collect();
        let signals = self.history.uncounted_signals(self.name()).await?;
        let (jobs, fleet) = (self.recent_jobs().await?, self.recent_fleet().await?);
        let mut pass = Pass { space: self, now, jobs, fleet, incidents: before.clone(), changes, is_busy: false };
        for signal in signals {
            pass.changes.count(&signal);
            pass.raise(&signal);
            succeeded.insert(signal.subject);
        }
        pass.find_unplaced();
        pass.find_sick_executors().await?;
        pass.find_slow().await?;
        pass.find_lost_executors().await?;
        pass.find_recoveries(|job| sweeps || succeeded.contains(job)).await?;
        let has_told = pass.tell().await?;

        let Pass { incidents, mut changes, mut is_busy, .. } = pass;
        for (key, incident) in incidents {
            let is_live = incident.is_live(now, &self.common.notifier.options);
            is_busy |= incident.is_ripening();
            if incident.was_a_blip() {
                changes.discard(&incident);
            } else if !is_live || before.get(&key) != Some(&incident) {
                changes.save(&incident, is_live);
            }
        }
        if !self.history.finish_alert_pass(changes).await? {
            self.hints.lock().succeeded.append(&mut succeeded);
            return Ok(true);
        } else if has_told {
            self.common.notifier.wake.notify_one();
        }
        Ok(is_busy)
    }
}

impl Pass<'_> {
    fn raise(&mut self, signal: &Signal) {
        let now = self.now;
        let entry = self.incidents.entry((signal.subject.clone(), signal.event));
        entry
            .and_modify(|incident| incident.add(signal, now))
            .or_insert_with(|| Incident::open(new_uid(), signal, now));
    }

    fn signal(&self, event: AlertEvent, subject: &Name, detail: String) -> Signal {
        Signal::new(String::new(), event, subject, detail, self.now)
    }

    /// For trouble that is a state: `holding` is all of that kind that there is now.
    fn observe(&mut self, event: AlertEvent, holding: BTreeMap<Name, Signal>) {
        for incident in self.incidents.values_mut().filter(|incident| incident.event == event) {
            if !holding.contains_key(&incident.subject) {
                incident.resolve(self.now);
            }
        }
        for (subject, signal) in holding {
            let known = self.incidents.get(&(subject, event));
            if known.is_none_or(|incident| incident.resolved_at.is_some() || incident.run != signal.run) {
                self.raise(&signal);
            }
        }
    }

    fn find_unplaced(&mut self) {
        let (mut reasons, mut holding) = (BTreeMap::new(), BTreeMap::new());
        for job in self.jobs.values().filter(|job| job.control.current.enabled) {
            let rule = &job.spec.placement;
            if let Some(reason) = reasons.entry(rule).or_insert_with(|| self.fleet.why_none_is_eligible(rule)) {
                holding.insert(job.name.clone(), self.signal(AlertEvent::Unplaced, &job.name, reason.clone()));
            }
        }
        for incident in self.incidents.values_mut().filter(|incident| incident.event == AlertEvent::Unplaced) {
            if self.jobs.get(&incident.subject).is_none_or(|job| !job.control.current.enabled) {
                incident.abandon(self.now);
            }
        }
        self.observe(AlertEvent::Unplaced, holding);
    }

    async fn find_sick_executors(&mut self) -> Result<()> {
        let (mut unhealthy, mut unable) = (BTreeMap::new(), BTreeMap::new());
        for (id, member) in &self.fleet.members {
            if let Some(problem) = member.unhealthy.clone() {
                unhealthy.insert(id.name.clone(), self.signal(AlertEvent::ExecutorUnhealthy, &id.name, problem));
            }
        }
        let names: BTreeSet<&Name> =
            self.fleet.members.values().flat_map(|member| member.cannot_start.keys()).collect();
        for job in names.into_iter().filter_map(|name| self.jobs.get(name)) {
            let failures: Vec<_> = self.fleet.start_failures(job).collect();
            // When no executor can start it, its shards fail, and that is the alert.
            if let Some((executor, reason)) = failures.first()
                && failures.len() < self.fleet.eligible(&job.spec.placement).count()
            {
                let others =
                    if failures.len() > 1 { format!(" and {} more", failures.len() - 1) } else { String::new() };
                let detail = format!("on {executor}{others}: {reason}");
                unable.insert(job.name.clone(), self.signal(AlertEvent::CannotStart, &job.name, detail));
            }
        }
        // An older server could not read these incidents.
        if unhealthy.len() + unable.len() > 0 && !self.space.reach_level(Level::OUTAGES, &self.fleet).await? {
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
                incident.abandon(self.now);
            }
        }
        self.observe(AlertEvent::ExecutorUnhealthy, unhealthy);
        self.observe(AlertEvent::CannotStart, unable);
        Ok(())
    }

    async fn find_slow(&mut self) -> Result<()> {
        let mut slow = BTreeMap::new();
        if self.jobs.values().any(|job| job.spec.alerts.slower_than.is_some()) {
            for busy in self.space.history.busy_shards(self.space.name()).await? {
                let Some(limit) = self.jobs.get(&busy.job).and_then(|job| job.spec.alerts.slower_than) else {
                    continue;
                };
                let left = busy.since + limit.0 - self.now;
                self.is_busy |= (0..20 * SECOND).contains(&left);
                if left < 0 {
                    let (run, shards, _) = slow.entry(busy.job).or_insert((busy.run, 0_u32, limit));
                    (*run, *shards) = (busy.run.min(*run), *shards + 1);
                }
            }
        }
        // A shard looks as if it were running for as long as its end has not reached history.
        if !slow.is_empty() && self.space.is_stuck() {
            return Ok(());
        }
        let signal = |(job, (run, shards, limit)): (Name, (_, u32, Span))| {
            let detail = format!("{} running for more than {limit}", count(shards, "shard"));
            let signal = Signal { run: Some(run), ..self.signal(AlertEvent::Slow, &job, detail) };
            (job, signal)
        };
        self.observe(AlertEvent::Slow, slow.into_iter().map(signal).collect());
        Ok(())
    }

    async fn find_lost_executors(&mut self) -> Result<()> {
        let (history, namespace) = (&self.space.history, self.space.name());
        let present = |fleet: &Fleet| fleet.members.keys().map(|id| id.incarnation).collect::<BTreeSet<_>>();
        let (mut gone, here) = (history.incarnations(namespace).await?, present(&self.fleet));
        gone.retain(|incarnation| !here.contains(&incarnation.uid));
        if gone.is_empty() {
            return Ok(());
        }
        // One that left said so before it went, so history has that once it has caught up.
        self.fleet = Arc::new(self.space.fleet().await?);
        if !self.space.journal.catch_up().await {
            self.is_busy = true;
            return Ok(());
        }
        let (still, here) = (history.incarnations(namespace).await?, present(&self.fleet));
        gone.retain(|lost| !here.contains(&lost.uid) && still.iter().any(|other| other.uid == lost.uid));
        for lost in gone {
            self.changes.lose(lost.uid);
            let detail = "it crashed, froze or was cut off from ZooKeeper".into();
            self.raise(&self.signal(AlertEvent::ExecutorLost, &lost.executor, detail));
        }
        Ok(())
    }

    /// `may_have_succeeded` spares a query for each job that has not.
    async fn find_recoveries(&mut self, may_have_succeeded: impl Fn(&Name) -> bool) -> Result<()> {
        let (history, namespace, now) = (&self.space.history, self.space.name(), self.now);
        for incident in self.incidents.values_mut().filter(|incident| incident.resolved_at.is_none()) {
            let subject = &incident.subject.clone();
            let is_connected = || self.fleet.members.keys().any(|id| id.name == *subject);
            let (is_over, is_moot) = match incident.event {
                AlertEvent::Output | AlertEvent::Raised | AlertEvent::Slow | AlertEvent::Unplaced => continue,
                AlertEvent::CannotStart | AlertEvent::ExecutorUnhealthy => continue,
                AlertEvent::ExecutorLost => (is_connected(), now - incident.last_at > DAY),
                AlertEvent::HistoryGap => {
                    let mut gaps = history.gaps(namespace, WallTime::MAX, WallTime::MAX).await?;
                    gaps.retain(|gap| gap.executor == *subject);
                    if !gaps.is_empty() && !is_connected() {
                        let loss = "it is gone, and so are the outcomes on its disk unless it comes back";
                        gaps.iter().for_each(|gap| self.changes.abandon_gap(gap.uid, loss));
                        incident.detail = loss.into();
                    }
                    (gaps.is_empty() && is_connected(), gaps.is_empty() && now - incident.last_at > DAY)
                }
                AlertEvent::Unkillable => {
                    let query =
                        AttemptQuery { job: Some(subject.clone()), run: incident.run, ..AttemptQuery::default() };
                    let attempts = history.attempts(namespace, &query, None, &Paging::first(100_000)).await?.rows;
                    (attempts.iter().all(|attempt| attempt.state.is_final()), false)
                }
                AlertEvent::Failed
                | AlertEvent::TimedOut
                | AlertEvent::Lost
                | AlertEvent::Missed
                | AlertEvent::Skipped => (
                    may_have_succeeded(subject)
                        && history.has_recovered(namespace, subject, incident.run, incident.last_at).await?,
                    self.jobs.get(subject).is_none_or(|job| !job.control.current.enabled),
                ),
            };
            if is_over {
                incident.resolve(now);
            } else if is_moot {
                incident.abandon(now);
            }
        }
        Ok(())
    }

    /// Returns whether there is something for the courier.
    async fn tell(&mut self) -> Result<bool> {
        let (space, now) = (self.space, self.now);
        let options = &space.common.notifier.options;
        let all = self.incidents.values_mut();
        let mut due: Vec<_> =
            all.filter_map(|incident| incident.news(now, options).map(|news| (incident, news))).collect();
        if due.is_empty() || !is_time_to_tell(due.iter().map(|(incident, _)| &**incident), now) {
            return Ok(false);
        }
        // The rest are still due at the next pass.
        let mut outputs = 0;
        due.retain(|(incident, _)| {
            outputs += usize::from(incident.event == AlertEvent::Output);
            incident.event != AlertEvent::Output || outputs <= OUTPUTS_PER_PASS
        });
        let channels = space.history.channels(space.name()).await?;
        let mut asked: BTreeMap<AlertEvent, BTreeSet<&Name>> = BTreeMap::new();
        let mut mail: BTreeMap<&Name, Vec<_>> = BTreeMap::new();
        for (incident, news) in &due {
            let event = incident.event;
            // For trouble with an executor, any job of the namespace may have asked.
            let to = asked.entry(event).or_insert_with(|| {
                let whole =
                    channels.iter().filter(|(_, channel)| channel.events.contains(&event)).map(|(name, _)| name);
                let jobs = self.jobs.values().filter(|job| event.is_about_executor() && job.spec.alerts.covers(event));
                whole.chain(jobs.flat_map(|job| &job.spec.alerts.notify)).collect()
            });
            let job = self
                .jobs
                .get(&incident.subject)
                .filter(|job| !event.is_about_executor() && job.spec.alerts.covers(event));
            let to: BTreeSet<&Name> =
                job.into_iter().flat_map(|job| &job.spec.alerts.notify).chain(to.iter().copied()).collect();
            let mut output = None;
            if let Some(log) = incident.log.filter(|_| event == AlertEvent::Output) {
                let bytes = space.history.log(space.name(), log, 0).await?.bytes.0;
                output = Some(String::from_utf8_lossy(&bytes[..bytes.len().min(OUTPUT_BYTES)]).into_owned());
            }
            to.into_iter()
                .for_each(|channel| mail.entry(channel).or_default().push((&**incident, *news, output.clone())));
        }
        for (channel, news) in mail {
            self.changes.send(channel, &Notice::new(space.name(), options.public_url.as_deref(), news));
        }
        due.into_iter().for_each(|(incident, news)| incident.mark_told(news, now));
        Ok(true)
    }
}
