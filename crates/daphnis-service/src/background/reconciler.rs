//! Finishes stops and deletions while a namespace has no executor, because then there is no leader to finish them.

use std::{sync::Arc, time::Duration};

use crate::{error::Result, namespace::service::NamespaceService};

const INTERVAL: Duration = Duration::from_secs(1);
/// After an outage of the store, executors need a moment to register again and hand in the outcomes that they kept.
/// A server that acted first would record those attempts as stopped.
const CHECKS_BEFORE_ACTING: u32 = 3;

pub async fn run(namespace: Arc<NamespaceService>) {
    let mut checks_without_executor = 0_u32;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let is_empty = namespace.recent_fleet().await.is_ok_and(|fleet| fleet.members.is_empty());
        checks_without_executor = if is_empty { checks_without_executor.saturating_add(1) } else { 0 };
        if checks_without_executor >= CHECKS_BEFORE_ACTING {
            // The code that keeps the store session reports errors of the store. The next round tries again.
            _ = reconcile_all(&namespace).await;
        } else if !is_empty {
            namespace.countdowns.lock().clear();
        }
    }
}

async fn reconcile_all(namespace: &NamespaceService) -> Result<()> {
    for job in namespace.catalog.jobs_being_stopped().await? {
        // The stops in an old copy of the store were finished long ago.
        if namespace.store.went_back().await?.is_none() {
            namespace.reconcile(&job).await?;
        }
    }
    Ok(())
}
