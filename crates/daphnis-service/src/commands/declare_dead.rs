//! An admin can declare that an executor is dead. That ends every wait for the executor.

use std::collections::{BTreeMap, BTreeSet};

use daphnis_model::{
    api::DeclaredDead,
    control::Control,
    fleet::MemberId,
    layout::NodeKey,
    name::{Name, Uid},
    record::{Attempt, Record},
    suggest,
};

use crate::{
    error::{Error, Result},
    namespace::service::NamespaceService,
};

const RECORDS_AT_ONCE: usize = 10_000;

impl NamespaceService {
    /// If an executor of this name is renewing its lease, it is left alone, and only its earlier incarnations are
    /// declared dead.
    pub(super) async fn declare_dead(&self, name: &Name, dry_run: bool) -> Result<DeclaredDead> {
        let members = self.store.members().await?;
        let (mut living, mut silent) = (None, None);
        if let Some(member) = members.iter().find(|id| id.name == *name) {
            *(if self.store.is_renewing(member).await? { &mut living } else { &mut silent }) = Some(member);
        }
        // A member that registers after this point has a higher sequence number, and is alive.
        let newest = members.iter().max().map(|id| id.sequence);
        let now_registered = self.store.members().await?;
        let is_dead = |holder: &MemberId| {
            let is_newcomer = now_registered.contains(holder) && Some(holder.sequence) > newest;
            holder.name == *name && Some(holder) != living && !is_newcomer
        };
        let awaited = self.find_attempts(|attempt| attempt.may_outlive_holder() && is_dead(&attempt.holder)).await?;
        if awaited.is_empty() && living.is_some() {
            return Err(Error::conflict(format!(
                "executor `{name}` is alive: it has just renewed its lease. To take it out of service, drain it"
            )));
        }
        let expecting = if living.is_none() { self.jobs_with_host(name).await? } else { Vec::new() };
        if awaited.is_empty() && silent.is_none() && expecting.is_empty() {
            self.require_known(name, &members).await?;
        }
        let mut released = BTreeMap::<Name, u32>::new();
        awaited.values().for_each(|(job, _)| *released.entry(job.clone()).or_default() += 1);
        if !dry_run {
            let confirm = |shard, record: &mut Record| {
                let attempt = record.work.as_mut().and_then(|work| work.attempt.as_mut());
                let holder = awaited.get(&shard).map(|(_, holder)| holder);
                attempt.filter(|attempt| Some(&attempt.holder) == holder).into_iter().for_each(Attempt::confirm_gone);
            };
            self.store.amend_records(awaited.keys().copied().collect(), confirm).await?;
            if let Some(member) = silent {
                self.store.evict(member).await?;
            }
            for job in &expecting {
                self.edit(job, |edit| {
                    edit.remove_host(name);
                    Ok(())
                })
                .await?;
            }
            // If no executor is left, only this server can finish a stop that was waiting for the dead executor.
            for job in released.keys() {
                self.reconcile(job).await?;
            }
        }
        Ok(DeclaredDead { executor: name.clone(), had_session: silent.is_some(), released })
    }

    /// Returns the job's name and the holder of each wanted attempt, keyed by job id and record index. This reads every
    /// record in the store, because history may be behind.
    async fn find_attempts(
        &self,
        is_wanted: impl Fn(&Attempt) -> bool,
    ) -> Result<BTreeMap<(Uid, u32), (Name, MemberId)>> {
        let jobs = self.catalog.all_jobs().await?;
        let names: BTreeMap<Uid, &Name> = jobs.values().map(|job| (job.control.uid, &job.name)).collect();
        let mut records = Vec::new();
        for Control { uid, extent, has_keys, .. } in jobs.values().map(|job| &job.control) {
            records.extend((0..*extent).map(|record_index| NodeKey::Record(*uid, record_index)));
            if *has_keys {
                records
                    .extend(self.store.children(NodeKey::Keys(*uid)).await?.iter().filter_map(NodeKey::marked_record));
            }
        }
        let mut found = BTreeMap::new();
        for some in records.chunks(RECORDS_AT_ONCE) {
            for (key, stored) in some.iter().zip(self.store.get_all::<Record>(some).await?) {
                let attempt = stored.as_ref().and_then(|(record, _)| record.attempt());
                if let (NodeKey::Record(uid, record_index), Some(attempt)) =
                    (key, attempt.filter(|attempt| is_wanted(attempt)))
                    && let Some(&name) = names.get(uid)
                {
                    found.insert((*uid, *record_index), (name.clone(), attempt.holder.clone()));
                }
            }
        }
        Ok(found)
    }

    /// Fails if the executor's name is unknown, so that a mistyped name does not look like a success.
    async fn require_known(&self, name: &Name, members: &[MemberId]) -> Result<()> {
        self.catch_up().await;
        let mut known: BTreeSet<Name> = self.database.executor_names(self.name()).await?.into_iter().collect();
        known.extend(members.iter().map(|id| id.name.clone()));
        if known.contains(name) {
            return Ok(());
        }
        let hint = suggest(name, known.iter().map(|name| &**name)).map(|likely| format!("; did you mean `{likely}`?"));
        Err(Error::not_found(format!(
            "namespace `{}` has had no executor `{name}`{}",
            self.name(),
            hint.unwrap_or_default()
        )))
    }
}
