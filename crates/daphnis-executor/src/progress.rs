//! Remembers how far the store had come, also through a restart, so that an old copy of it starts nothing.

use std::{io::Write, path::PathBuf, sync::Arc, time::Duration};

use daphnis_model::{
    decode, encode_text,
    progress::{Counter, Sightings},
    time::to_the_second,
};
use daphnis_store::{Error, Namespace, Sighting};
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);
/// A folder can outlive several namespaces of one name.
const KEPT_SIGHTINGS: usize = 8;
/// The file is overwritten in place, which needs no free space and costs no write to the disk each time.
const FILE_BYTES: usize = 512;

#[derive(Clone)]
pub struct StoreProgress {
    file: PathBuf,
    seen: Arc<Mutex<Sightings>>,
}

impl StoreProgress {
    pub fn open(file: PathBuf) -> Self {
        let seen = std::fs::read(&file).ok().and_then(|bytes| decode(&bytes).ok()).unwrap_or_default();
        Self { file, seen: Arc::new(Mutex::new(seen)) }
    }

    /// Fails if the store has gone back in time, and no restore has begun.
    pub async fn check(&self, namespace: &Namespace) -> Result<Sighting, Error> {
        let seen = self.seen.lock().clone();
        let now = namespace.check_progress(&seen, Counter::OfAll).await?;
        match now.progress.went_back.filter(|_| now.progress.keeps_executors_out()) {
            None => Ok(now),
            Some(went_back) => Err(Error::Unavailable(format!(
                "ZooKeeper's data has gone back to about {}, so nothing starts until an admin runs `daphnis restore`",
                to_the_second(went_back.to)
            ))),
        }
    }

    /// Keeps the counter rising. Returns when the session has ended, or another process has found the store gone back.
    pub async fn follow(self, namespace: Namespace) {
        let mut last = None;
        loop {
            let seen = self.seen.lock().clone();
            match namespace.check_progress(&seen, Counter::OfAll).await {
                Ok(now) if now.progress.keeps_executors_out() => return,
                Ok(now) => {
                    // However many executors there are, one write in each interval is enough.
                    let is_still = last.is_none_or(|last| last == now.progress.count);
                    let raised =
                        if is_still { namespace.advance_progress(&now, Counter::OfAll).await.ok() } else { None };
                    let count = *last.insert(raised.unwrap_or(now.progress.count));
                    self.remember(&now, count).await;
                }
                Err(Error::Ended) => return,
                Err(_) => {}
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn remember(&self, now: &Sighting, count: u64) {
        let text = {
            let mut seen = self.seen.lock();
            if !seen.contains_key(&now.created_at) && seen.len() >= KEPT_SIGHTINGS {
                seen.pop_first();
            }
            seen.insert(now.created_at, count);
            format!("{:FILE_BYTES$}", encode_text(&*seen))
        };
        let file = self.file.clone();
        let write = move || {
            std::fs::File::options().write(true).create(true).truncate(false).open(file)?.write_all(text.as_bytes())
        };
        // The check of the executor's health reports a folder that cannot be written.
        _ = tokio::task::spawn_blocking(write).await;
    }
}
