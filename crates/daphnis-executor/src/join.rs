//! Registers the executor in a new session, waiting for the store and for the name to be free.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use daphnis_engine::{executor::Registration, recovery::Note};
use daphnis_model::{
    encode,
    fleet::{Member, MemberId, NameHold, Server},
    layout::NodeKey,
    level::{Format, Level},
    name::Uid,
    time::{Millis, Monotonic, Span},
    txn::{Life, Op, Rejection},
};
use daphnis_store::{Error, Namespace, WriteError, new_uid};
use tokio::sync::Notify;

use crate::{
    Options, clock,
    progress::StoreProgress,
    recovery::{Entry, Recorder, Remains},
    session::Joined,
    supervisor::{Report, Reporter},
};

const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Joiner<'a> {
    pub options: &'a Options,
    pub supervisor: &'a Reporter,
    pub recorder: &'a Recorder,
    pub progress: &'a StoreProgress,
}

impl Joiner<'_> {
    /// What dead executor processes have left is handed over first, because they may still hold the name.
    pub async fn join(self, member: &Member, predecessors: &mut [Remains]) -> Result<Joined> {
        let mut reported = BTreeSet::new();
        loop {
            let error = match self.try_to_join(member, predecessors).await {
                Ok(Some(joined)) => return Ok(joined),
                // A lease counts from the opening of its session, so the executor opens a new session after a wait.
                Ok(None) => continue,
                Err(error @ Error::Unusable(_)) => return Err(error.into()),
                Err(error) => error,
            };
            if reported.insert(error.to_string()) {
                tracing::warn!("not ready: {error}. Trying until it answers");
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn try_to_join(self, member: &Member, predecessors: &mut [Remains]) -> Result<Option<Joined>, Error> {
        let connecting = clock::monotonic();
        let store = self.options.connector.connect().await?;
        let joined = async {
            let namespace = Namespace::open(&store, &self.options.namespace).await?;
            self.progress.check(&namespace).await?;
            if member.reserved {
                exclude_old_leaders(&namespace).await?;
            }
            for remains in predecessors {
                remains.hand_over(&namespace).await?;
            }
            self.register(namespace, member, connecting).await
        };
        let joined = joined.await;
        if !matches!(joined, Ok(Some(_))) {
            store.close().await;
        }
        joined
    }

    /// If the name is taken, waits until it is free and then returns `None`.
    async fn register(
        self,
        namespace: Namespace,
        member: &Member,
        connecting: Monotonic,
    ) -> Result<Option<Joined>, Error> {
        let (options, store, incarnation) = (self.options, &namespace.store, new_uid());
        let session_timeout = store.session_timeout().as_millis() as Millis;
        let secret = namespace.secret(&options.secret).await?;
        let hold = namespace.path(&NodeKey::NameHold(options.name.clone()));
        let latch = format!("{}/{}", namespace.path(&NodeKey::Members), MemberId::prefix(&options.name, incarnation));
        let ops = [
            Op::Create(hold.clone(), Vec::new(), Life::Ephemeral),
            Op::Create(latch, encode(&Member { session_timeout, ..member.clone() }), Life::Numbered),
            // The data is set as well, because only a write of data returns the store's time.
            Op::Set(hold, encode(&NameHold { incarnation, clock_skew: 0 }), None),
        ];
        self.supervisor.send(Report::Joining(incarnation));
        self.recorder.record(Entry::Note(Note::Joining(incarnation)));
        let sent = clock::monotonic();
        let written = match store.write(&ops).await {
            Ok(written) => written,
            Err(WriteError::Conflict(0)) => return wait_for_name(options, &namespace).await.map(|()| None),
            // The registration may have succeeded although its reply was lost. Closing the session takes it back.
            Err(WriteError::Unknown(reason)) => return Err(Error::Unavailable(reason)),
            Err(error) => return Err(Error::Unusable(format!("cannot register: {error}"))),
        };
        let store_time = (written.time.unwrap_or(clock::wall()), sent, clock::monotonic());
        let me = find_member(&namespace, incarnation).await?.ok_or(Error::Ended)?;
        let granted = Span(session_timeout);
        tracing::info!(
            "executor `{}` joined namespace `{}`, with a session timeout of {granted}",
            me.name,
            namespace.name
        );
        if let Some(asked) = options.session_timeout.filter(|asked| *asked != granted) {
            tracing::warn!(
                "ZooKeeper granted a session timeout of {granted}, not {asked}; see its minSessionTimeout and maxSessionTimeout"
            );
        }
        Ok(Some(Joined {
            namespace,
            secret,
            registration: Registration { me, session_timeout, connecting, store_time },
        }))
    }
}

/// An older leader would give a reserved executor any job. So the level of the namespace is raised, which keeps older
/// processes out from then on.
async fn exclude_old_leaders(namespace: &Namespace) -> Result<(), Error> {
    let level = Level::LIMITS;
    let Some((_, version)) = namespace.get::<Format>(NodeKey::Format).await?.filter(|(format, _)| format.level < level)
    else {
        return Ok(());
    };
    let members = namespace.get_all::<Member>(&namespace.children(NodeKey::Members).await?).await?;
    let servers = namespace.get_all::<Server>(&namespace.children(NodeKey::Servers).await?).await?;
    if members.iter().flatten().any(|(member, _)| member.level < level)
        || servers.iter().flatten().any(|(server, _)| server.level < level)
    {
        return Err(Error::Unusable(format!(
            "--reserved needs feature level {level}; first upgrade all servers and the other executors of the namespace"
        )));
    }
    match namespace.write_now(vec![Op::Set(NodeKey::Format, encode(&Format { level }), Some(version))]).await {
        // The level only rises, so whoever has changed it has raised it.
        Ok(_) | Err(Rejection::Conflict(_)) => Ok(()),
        Err(Rejection::Unknown(reason)) => Err(Error::Unavailable(reason)),
        Err(Rejection::Refused(reason)) => Err(Error::Unusable(format!("cannot raise the feature level: {reason}"))),
    }
}

async fn find_member(namespace: &Namespace, incarnation: Uid) -> Result<Option<MemberId>, Error> {
    Ok(namespace.members().await?.into_iter().find(|id| id.incarnation == incarnation))
}

async fn wait_for_name(options: &Options, namespace: &Namespace) -> Result<(), Error> {
    let Some((NameHold { incarnation, .. }, _)) = namespace.get(NodeKey::NameHold(options.name.clone())).await? else {
        return Ok(());
    };
    let Some(holder) = find_member(namespace, incarnation).await?.map(NodeKey::Member) else {
        tokio::time::sleep(RETRY).await;
        return Ok(());
    };
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let _watch = namespace.watch(&holder, move |_| notify.notify_one());
    let mut is_reported = false;
    while let Some((Member { host, pid, .. }, _)) = namespace.get(holder.clone()).await? {
        if !std::mem::replace(&mut is_reported, true) {
            tracing::warn!(
                "an executor named `{}` is already registered (host {host}, pid {pid}); waiting for it to leave or for \
                 its session to expire. To run both, give this one another --name",
                options.name
            );
        }
        tokio::select! {
            () = changed.notified() => {}
            () = namespace.store.ended() => return Err(Error::Ended),
        }
    }
    Ok(())
}
