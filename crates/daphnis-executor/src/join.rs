//! Registers an incarnation, waiting for the store and for the name to be free.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use daphnis_engine::node::Config;
use daphnis_model::{
    encode,
    fleet::{Member, MemberId, NameHold},
    layout::Key,
    name::Uid,
    time::{Millis, Span},
    txn::{Life, Op},
};
use daphnis_store::{Error, Namespace, Store, WriteError, new_uid};
use tokio::sync::Notify;

use crate::{
    Options, clock,
    warden::{Report, Reporter},
};

const RETRY: Duration = Duration::from_millis(500);

pub struct Joined {
    pub namespace: Namespace,
    pub config: Config,
}

pub async fn join(options: &Options, warden: &Reporter) -> Result<Joined> {
    let mut is_reported = false;
    loop {
        let connecting = clock::steady();
        let error = match options.connector.connect().await {
            Ok(store) => {
                let result = register(options, &store, connecting, warden).await;
                if !matches!(result, Ok(Some(_))) {
                    store.close().await;
                }
                match result {
                    Ok(Some(joined)) => return Ok(joined),
                    // A lease counts from the opening of its session, so after a wait there is a new one.
                    Ok(None) => continue,
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        if matches!(error, Error::Unusable(_)) {
            return Err(error.into());
        } else if !std::mem::replace(&mut is_reported, true) {
            tracing::warn!("not ready: {error}. Trying until it answers");
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// `None` if the name was taken, once it no longer is.
async fn register(
    options: &Options,
    store: &Arc<dyn Store>,
    connecting: Millis,
    warden: &Reporter,
) -> Result<Option<Joined>, Error> {
    let namespace = Namespace::open(store, &options.namespace).await?;
    let incarnation = new_uid();
    let member = Member {
        labels: options.labels.clone(),
        slots: options.slots,
        failover_slots: options.failover_slots,
        host: crate::hostname(),
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        started_at: clock::now().wall,
        session_timeout: store.session_timeout().as_millis() as Millis,
        leaving: false,
        drained: false,
    };
    let hold = namespace.path(&Key::NameHold(options.name.clone()));
    let latch = format!("{}/{}", namespace.path(&Key::Members), MemberId::prefix(&options.name, incarnation));
    let ops = [
        Op::Create(hold.clone(), Vec::new(), Life::Ephemeral),
        Op::Create(latch, encode(&member), Life::Numbered),
        // Only a write of data tells the store's time.
        Op::Set(hold, encode(&NameHold { incarnation, clock_skew: 0 }), None),
    ];
    warden.send(Report::Joining(incarnation));
    let sent = clock::steady();
    let written = match store.write(&ops).await {
        Ok(written) => written,
        Err(WriteError::Conflict(0)) => return wait_for_name(options, &namespace).await.map(|()| None),
        // Closing the session takes back a registration whose reply was lost.
        Err(WriteError::Unknown(reason)) => return Err(Error::Unavailable(reason)),
        Err(error) => return Err(Error::Unusable(format!("cannot register: {error}"))),
    };
    let store_time = (written.time.unwrap_or(clock::now().wall), sent, clock::steady());
    let me = find_member(&namespace, incarnation).await?.ok_or(Error::Ended)?;
    tracing::info!(
        "executor `{}` joined namespace `{}`, with a session timeout of {}",
        me.name,
        namespace.name,
        Span(member.session_timeout)
    );
    if let Some(asked) = options.session_timeout.filter(|asked| asked.0 != member.session_timeout) {
        let granted = Span(member.session_timeout);
        tracing::warn!(
            "ZooKeeper granted a session timeout of {granted}, not {asked}; see its minSessionTimeout and maxSessionTimeout"
        );
    }
    let drain_timeout = options.drain_timeout.map(|timeout| timeout.0);
    Ok(Some(Joined { namespace, config: Config { me, member, drain_timeout, connecting, store_time } }))
}

pub async fn find_member(namespace: &Namespace, incarnation: Uid) -> Result<Option<MemberId>, Error> {
    Ok(namespace.children(Key::Members).await?.into_iter().find_map(|key| match key {
        Key::Member(id) if id.incarnation == incarnation => Some(id),
        _ => None,
    }))
}

async fn wait_for_name(options: &Options, namespace: &Namespace) -> Result<(), Error> {
    let Some((NameHold { incarnation, .. }, _)) = namespace.get(Key::NameHold(options.name.clone())).await? else {
        return Ok(());
    };
    let Some(holder) = find_member(namespace, incarnation).await?.map(Key::Member) else {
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
