//! Finds what threatens a whole namespace: old copies of its data, and certificates that expire.

use std::collections::BTreeMap;

use daphnis_engine::{Job, alerts::Signal, chain::cycles};
use daphnis_model::{
    alert::{AlertEvent, Closure},
    cause::Reason,
    explanation::AlertDetail,
    fleet::{Expiry, Server},
    layout::NodeKey,
    name::Name,
    time::{DAY, Millis, WallTime},
};

use super::alert_evaluator::Pass;
use crate::Result;

const CERTIFICATE_NOTICE: Millis = 30 * DAY;

fn name_of(server: &Server) -> Option<Name> {
    server.url.split('/').nth(2)?.parse().ok()
}

impl Pass<'_> {
    /// Returns whether the store has gone back.
    pub(super) async fn find_old_store(&mut self) -> Result<bool> {
        let (event, name, went_back) =
            (AlertEvent::StoreWentBack, self.namespace.name(), self.namespace.store.went_back().await?);
        let signal =
            went_back.map(|went_back| self.signal(event, name, AlertDetail::StoreWentBack { to: went_back.to }));
        self.observe(event, signal.map(|signal| (name.clone(), signal)).into_iter().collect());
        Ok(went_back.is_some())
    }

    pub(super) async fn find_expiring_certificates(&mut self) -> Result<()> {
        let (event, namespace) = (AlertEvent::CertificateExpiring, self.namespace);
        let own = name_of(&namespace.server.1);
        let of_executors =
            self.fleet.members.iter().map(|(id, member)| (Some(id.name.clone()), member.certificate.clone()));
        let mut holding: BTreeMap<Name, Signal> = BTreeMap::new();
        for (subject, expiry) in of_executors.chain([(own.clone(), namespace.shared.certificates.earliest())]) {
            if let Some((subject, Expiry { at, file })) =
                subject.zip(expiry.filter(|expiry| expiry.at < self.now + CERTIFICATE_NOTICE))
            {
                holding.insert(
                    subject.clone(),
                    self.signal(event, &subject, AlertDetail::CertificateExpiring { file, at }),
                );
            }
        }
        for incident in self.incidents.values_mut().filter(|one| one.event == event && one.resolved_at.is_none()) {
            let subject = &incident.subject.clone();
            if own.as_ref() == Some(subject) || self.fleet.members.keys().any(|id| id.name == *subject) {
                continue;
            }
            // Only the other server can tell whether its certificate has been renewed.
            let servers = namespace.store.get_all::<Server>(&namespace.store.children(NodeKey::Servers).await?).await?;
            match servers.iter().flatten().any(|(server, _)| name_of(server).as_ref() == Some(subject)) {
                true => {
                    _ = holding.insert(
                        subject.clone(),
                        Signal::new(String::new(), event, subject, incident.detail.clone(), self.now),
                    )
                }
                false => incident.close(Closure::Gone, self.now),
            }
        }
        self.observe(event, holding);
        Ok(())
    }

    /// The backup shows runs as unfinished whose ends lie in its gap. No event will ever end them.
    pub(super) async fn end_runs_of_backup(&self, gap_end: WallTime) -> Result<()> {
        if self.namespace.store.went_back().await?.is_none() {
            self.namespace.relearn_jobs(gap_end).await?;
        }
        for job in self.jobs.values() {
            self.end_forgotten_runs(job, gap_end).await?;
        }
        Ok(())
    }

    async fn end_forgotten_runs(&self, job: &Job, gap_end: WallTime) -> Result<()> {
        let (namespace, uid) = (self.namespace, job.control.uid);
        let unfinished = || namespace.database.unfinished_runs(namespace.name(), &job.name, uid);
        let mut forgotten = unfinished().await?;
        if forgotten.is_empty() {
            return Ok(());
        }
        // A run that the store no longer has may have just ended. So the store is read before history catches up.
        let Some(job) = namespace.catalog.find_job(&job.name).await? else { return Ok(()) };
        let (snapshot, waiting) = (namespace.store.snapshot(&job).await?, cycles::waiting(&job));
        namespace.require_history().await?;
        let still = unfinished().await?;
        forgotten.retain(|run| {
            let is_pending =
                snapshot.backlogs(&job).any(|backlog| backlog.has(*run)) || waiting.iter().any(|(owed, _)| owed == run);
            run.at <= gap_end && still.contains(run) && !is_pending
        });
        Ok(namespace.database.end_as_lost(namespace.name(), uid, &forgotten, Reason::DatabaseWentBack, gap_end).await?)
    }
}
