//! Persistent watches that outlive a connection.
//!
//! One-shot watches are never used, because on ZooKeeper 3.8 one would destroy a recursive watch on the same path.

use std::time::Duration;

use zookeeper_client::{AddWatchMode, EventType};

use super::{ROOT, session::Connections};

const RETRY: Duration = Duration::from_millis(100);

pub(super) async fn keep(
    mut connections: Connections,
    path: String,
    recursive: bool,
    changed: Box<dyn Fn(&str) + Send + Sync>,
) {
    let mode = if recursive { AddWatchMode::PersistentRecursive } else { AddWatchMode::Persistent };
    while let Ok(connection) = connections.current().await {
        let watcher = connection.answer(connection.client.watch(&format!("{ROOT}{path}"), mode)).await;
        // Holding the connection would keep the session from being closed.
        drop(connection);
        let Ok(mut watcher) = watcher else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        changed(&path);
        loop {
            let event = watcher.changed().await;
            // The connection is lost, and the watcher panics if it is polled after that.
            if event.event_type == EventType::Session {
                break;
            }
            changed(event.path.strip_prefix(ROOT).unwrap_or(&path));
        }
    }
}
