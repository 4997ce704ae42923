//! Persistent watches that outlive a reconnect.
//!
//! The client does not send its persistent watches to the new server, so each is set again. No one-shot watch is
//! ever used: on ZooKeeper 3.8 it would destroy a recursive one on the same path.

use std::time::Duration;

use zookeeper_client::{AddWatchMode, EventType, SessionState};

use super::{ROOT, SharedClient, client_of, read_error};
use crate::Error;

const RETRY: Duration = Duration::from_millis(100);

pub(super) async fn keep(
    shared: SharedClient,
    path: String,
    recursive: bool,
    changed: Box<dyn Fn(&str) + Send + Sync>,
) {
    let mode = if recursive { AddWatchMode::PersistentRecursive } else { AddWatchMode::Persistent };
    while let Some(client) = client_of(&shared) {
        let result = client.watch(&format!("{ROOT}{path}"), mode).await;
        drop(client);
        let mut watcher = match result.map_err(read_error) {
            Ok(watcher) => watcher,
            Err(Error::Ended) => return,
            Err(_) => {
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
        changed(&path);
        loop {
            let event = watcher.changed().await;
            match event.event_type {
                // The watcher panics if it is polled after such an event.
                EventType::Session if event.session_state.is_terminated() => return,
                EventType::Session if event.session_state == SessionState::SyncConnected => break,
                EventType::Session => {}
                _ => changed(event.path.strip_prefix(ROOT).unwrap_or(&path)),
            }
        }
    }
}
