//! Sends the messages that wait in the database, and tries again until they are accepted.
//!
//! Only one server can claim each try, so any number of servers send each message once.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use daphnis_clock::wall as now;
use daphnis_database::Delivery;
use daphnis_model::time::{DAY, MINUTE, Millis, SECOND};
use tokio::{task::JoinSet, time::timeout};

use crate::{alerts::notifier::Refusal, shared::Shared};

/// A claim lasts this long. If a server dies while it is sending, another server tries again after this time.
const CLAIM: Millis = 30 * SECOND;
const LONGEST_BACKOFF: Millis = 5 * MINUTE;
const GIVE_UP: Millis = DAY;
const BUSY_POLL: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_secs(15);
/// A message that is refused is given up after this many tries, so that later messages do not wait for it.
const TRIES_WHEN_REFUSED: u32 = 3;
/// One round begins at most this many tries for a channel, however many recipients or incidents wait.
const TRIES_PER_ROUND: usize = 8;

pub async fn run(shared: Arc<Shared>) -> ! {
    let mut sending = JoinSet::new();
    loop {
        // Nothing can be sent while the database is down. The error is ignored here, because it is reported elsewhere.
        let pending = shared.database.next_deliveries().await.unwrap_or_default();
        let pause = if pending.is_empty() { IDLE_POLL } else { BUSY_POLL };
        for of_channel in pending.chunk_by(|a, b| (&a.namespace, &a.channel) == (&b.namespace, &b.channel)) {
            for delivery in of_channel.iter().filter(|delivery| delivery.next_at <= now()).take(TRIES_PER_ROUND) {
                if shared.database.claim_delivery(delivery, now() + CLAIM).await.unwrap_or(false) {
                    sending.spawn(try_once(shared.clone(), delivery.clone()));
                }
            }
        }
        tokio::select! {
            Some(_) = sending.join_next() => {}
            _ = timeout(pause, shared.notifier.wake.notified()) => {}
        }
    }
}

async fn try_once(shared: Arc<Shared>, delivery: Delivery) -> Result<()> {
    let Shared { database, metrics, notifier, .. } = &*shared;
    let Delivery { id, ref namespace, ref channel, ref part, ref notice, at, tries, .. } = delivery;
    let Some(found) = database.stored_channels(namespace).await?.remove(channel) else {
        return database.mark_unsent(id, "the channel has been removed", None).await;
    };
    match &found.channel.email {
        Some(to) if part.is_empty() => return database.split_delivery(&delivery, &to.0).await,
        Some(to) if !to.0.contains(part) => {
            return database.mark_unsent(id, "the recipient has been removed", None).await;
        }
        _ => {}
    }
    let Err(error) = async { notifier.send(namespace, &found, part, &serde_json::from_str(notice)?).await }.await
    else {
        metrics.count_notification("sent");
        return database.mark_sent(id, now()).await;
    };
    let is_futile = error.is::<Refusal>() && tries + 1 >= TRIES_WHEN_REFUSED;
    let next_at =
        Some(now() + (SECOND << tries.min(16)).min(LONGEST_BACKOFF)).filter(|next| *next - at < GIVE_UP && !is_futile);
    metrics.count_notification(if next_at.is_some() { "failed" } else { "dropped" });
    if tries == 0 || next_at.is_none() {
        let next = if next_at.is_some() { "trying again for a day" } else { "giving up" };
        tracing::warn!("channel `{channel}` of `{namespace}` did not take a message: {error:#}; {next}");
    }
    database.mark_unsent(id, &format!("{error:#}"), next_at).await
}
